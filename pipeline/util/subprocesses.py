"""Runs other programs, and formats command lines that users can paste into a shell."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence

# Pass this as `creationflags`. A scheduled run has no console, so Windows would open one for each child process.
if sys.platform == "win32":
    NO_WINDOW = subprocess.CREATE_NO_WINDOW
else:
    NO_WINDOW = 0

_NEEDS_NO_QUOTES = re.compile(r"[\w./\\:][\w./\\:~+-]*|--?[\w-]+")
# PowerShell treats typographic quotes as ASCII quotes.
_SPECIAL_IN_DOUBLE_QUOTES = re.compile('[$`"\u201c-\u201e]')
_SINGLE_QUOTE = re.compile("['\u2018-\u201b]")


def run_program(
    command: Sequence[str], *, timeout: float | None, stdin: bytes = b"", variables: Mapping[str, str] = {}
) -> subprocess.CompletedProcess[bytes]:
    """Run `command` with `stdin` as its stdin and `variables` added to its environment, and capture its output."""
    environment = {**os.environ, **variables}
    return subprocess.run(
        command, input=stdin, capture_output=True, timeout=timeout, env=environment, creationflags=NO_WINDOW
    )


def get_error_output(result: subprocess.CompletedProcess[bytes]) -> str:
    """Return the stderr, or else the stdout, of a system program. Windows programs use the OEM code page."""
    return (result.stderr or result.stdout).decode("oem" if sys.platform == "win32" else "utf-8", "replace").strip()


def format_command_line(arguments: Iterable[object]) -> str:
    """Join `arguments` into a command line that is quoted for this system's shell."""
    if sys.platform == "win32":
        # Only cmd sets PROMPT.
        return " ".join(quote_for_windows(str(argument), in_cmd="PROMPT" in os.environ) for argument in arguments)
    return shlex.join(map(str, arguments))


def quote_for_windows(argument: str, *, in_cmd: bool) -> str:
    """Quote `argument` for cmd if `in_cmd` is set, and otherwise for PowerShell.

    The result is the same for both unless `argument` contains a character that only one of them expands.
    """
    if _NEEDS_NO_QUOTES.fullmatch(argument):
        return argument
    if not in_cmd and _SPECIAL_IN_DOUBLE_QUOTES.search(argument):
        return "'" + _SINGLE_QUOTE.sub(r"\g<0>\g<0>", argument) + "'"
    # Quotes between two % signs prevent cmd from expanding the text as a variable.
    parts = argument.split("%") if in_cmd and argument.count("%") > 1 else [argument]
    return "%".join('"' + re.sub(r'(\\+)(?="|$)', r"\1\1", part).replace('"', '""') + '"' for part in parts)
