"""Tests the commands that start the other front ends."""

import re
import sys

import pytest

from tests import ROOT


@pytest.mark.parametrize(("command", "module"), [("ui", "pipeline.web.server"), ("mcp", "pipeline.mcp.server")])
def test_missing_extra_names_the_install_command_of_the_readme(home, monkeypatch, command, module):
    monkeypatch.setitem(sys.modules, module, None)
    (install_command,) = re.findall(r'uv tool install "[^"]+"', (ROOT / "README.md").read_text("utf-8"))
    assert install_command in home.run(command, code=2).err
