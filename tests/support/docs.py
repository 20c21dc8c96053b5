"""Extracts code blocks and commands from the documentation."""

import re
import shlex

from tests import ROOT

PAGES = [ROOT / "README.md", ROOT / "README.zh.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def list_code_blocks(page, language):
    """Return the text of each fenced block of `language` in `page`."""
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def list_page_commands(page):
    """Return the lines of the `sh` blocks in `page`, without comments."""
    return [
        shlex.join(shlex.split(line, comments=True))
        for block in list_code_blocks(page, "sh")
        for line in block.splitlines()
    ]
