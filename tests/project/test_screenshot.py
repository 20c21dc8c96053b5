"""Tests that the README's screenshot can be regenerated."""

import subprocess
import sys

import pytest

from tests import ROOT
from tests.support.browser import needs_browser
from tests.support.home import require_program

# The signature, and the chunk that has the width and the height.
PNG_HEADER_BYTES = 24


@pytest.mark.slow
@needs_browser
def test_tool_writes_an_image_with_the_dimensions_of_the_committed_one(tmp_path):
    require_program("chromium")
    subprocess.run([sys.executable, "-m", "tools.screenshot", tmp_path / "page.png"], cwd=ROOT, check=True)
    expected_header = (ROOT / "docs" / "page.png").read_bytes()[:PNG_HEADER_BYTES]
    assert (tmp_path / "page.png").read_bytes()[:PNG_HEADER_BYTES] == expected_header
