"""Writes to stdout and stderr, and strips from session text the control characters that a terminal would act on."""

import errno
import os
import re
import shutil
import sys
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import TextIO

from pipeline.util import formatting
from pipeline.util.diagnostics import suppress_and_log

if sys.platform == "win32":
    from pipeline.util import win32

UNTITLED = "(untitled)"

_GENERATED_ID = re.compile(r"((?:session-)?[0-9a-f]{8})[0-9a-f-]{24,}")
_NON_ASCII = re.compile(r"[^\x00-\x7f]+")
_MIN_COLUMN_WIDTH = 12
_BAR_WIDTH = 8
# tabulate takes a millisecond for every few rows, so the rest of a long table follows the layout of its start.
_TABULATED_ROW_COUNT = 200


class Styled(str):
    """A line that is printed unchanged, because coldstore wrote all its escape sequences."""


def is_terminal(stream: TextIO | None) -> bool:
    """Return whether `stream` is an interactive terminal."""
    if not (stream and stream.isatty()):
        return False
    # On Windows, isatty() is also true for NUL.
    return sys.platform != "win32" or win32.get_console_mode(stream.fileno()) is not None


def is_stdout_terminal() -> bool:
    """Return whether stdout is an interactive terminal."""
    return is_terminal(sys.stdout)


def is_colour_enabled() -> bool:
    """Return whether stdout takes colours. On Windows, this also enables escape sequences."""
    if not is_stdout_terminal() or os.environ.get("NO_COLOR"):
        return False
    return sys.platform != "win32" or win32.enable_escape_sequences(sys.stdout.fileno())


def get_terminal_width() -> int | None:
    """Return the terminal's column count, or None in a pipe, where nothing is truncated."""
    return shutil.get_terminal_size().columns if is_stdout_terminal() else None


def write_stdout(chunks: Iterable[str]) -> None:
    """Write `chunks` to stdout unchanged. A closed pipe is not an error."""
    if sys.stdout is None:
        return
    try:
        sys.stdout.writelines(chunks)
        sys.stdout.flush()
    except OSError as error:
        if error.errno != errno.EPIPE and not (
            sys.platform == "win32" and error.errno == errno.EINVAL and not error.filename
        ):
            raise
        # The reader closed the pipe. Without the redirection, Python would raise again when it closes the stream.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def write_json(chunks: Iterable[str]) -> None:
    """Write JSON to stdout, escaped to ASCII in a Windows pipe, which PowerShell decodes in the console's code page."""
    if sys.platform == "win32" and not is_stdout_terminal():
        import json

        chunks = (_NON_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], chunk) for chunk in chunks)
    write_stdout(chunks)


def print_lines(lines: Iterable[str]) -> None:
    """Print `lines` to stdout, each as `render_line` returns it."""
    write_stdout(map(render_line, lines))


def render_line(line: str) -> str:
    """Return `line` with a newline, and without control characters unless it is Styled."""
    return f"{line if isinstance(line, Styled) else formatting.strip_control_characters(line)}\n"


def print_warnings(*lines: str) -> None:
    """Print `lines` to stderr without control characters."""
    for line in lines:
        print(formatting.strip_control_characters(line), file=sys.stderr)


def emphasize_text(text: str) -> str:
    """Return `text` in bold yellow if colours are enabled."""
    return f"\x1b[1;33m{text}\x1b[0m" if is_colour_enabled() else text


def abbreviate_id(session_id: str) -> str:
    """Return the first eight digits of a generated id on a terminal, and the complete id otherwise."""
    match = is_stdout_terminal() and _GENERATED_ID.fullmatch(session_id)
    return match[1] if match else formatting.to_single_line(session_id)


def format_bar(value: float, maximum: float) -> str:
    """Return a histogram bar whose length is proportional to `value` / `maximum`."""
    return "█" * max(1, round(_BAR_WIDTH * value / maximum)) if value else ""


def get_display_width(text: str) -> int:
    """Return the number of terminal columns that `text` occupies."""
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth

    return max(0, wcswidth(text))


def truncate_text(text: str, limit: int | None) -> str:
    """Truncate `text` to `limit` terminal columns, including the ellipsis. None means no limit."""
    if limit is None or 2 * len(text) <= limit or get_display_width(text) <= limit:
        return text
    text = text[: max(limit - 1, 0)]
    while (excess := get_display_width(text) - limit + 1) > 0 and text:
        text = text[: -(excess + 1) // 2 if excess > 1 else -1]
    return text + "…"


def _fit_cell(text: str, limit: int) -> str:
    """Truncate a cell to `limit` columns. A path loses its start, because paths differ at their ends."""
    return (
        truncate_text(text[::-1], limit)[::-1]
        if text.startswith("/") or text[1:3] == ":\\"
        else truncate_text(text, limit)
    )


def format_table(
    headers: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    right: Collection[str] = (),
    shrink: Collection[str] = (),
) -> list[str]:
    """Return the lines of a table.

    `right` names the right-aligned columns, and `shrink` those that are truncated to fit the terminal.
    """
    from tabulate import tabulate

    body = [[formatting.to_single_line("" if cell is None else str(cell)).strip() for cell in row] for row in rows]
    widths = [max(map(get_display_width, column)) for column in zip(headers, *body, strict=True)]
    if limit := get_terminal_width():
        shrinkable_columns = [index for index, header in enumerate(headers) if header in shrink]
        while shrinkable_columns and sum(widths) + 2 * (len(widths) - 1) > limit:
            widest = max(shrinkable_columns, key=widths.__getitem__)
            if widths[widest] <= _MIN_COLUMN_WIDTH:
                break
            widths[widest] = min(widths[widest] - 1, limit)
        body = [[_fit_cell(cell, width) for cell, width in zip(row, widths, strict=True)] for row in body]
    # The separator is a row, which fixes each column's width for the rows that tabulate does not see.
    first_rows = [headers, ["-" * width for width in widths], *body[:_TABULATED_ROW_COUNT]]
    alignment = ["right" if header in right else "left" for header in headers]
    lines = tabulate(first_rows, tablefmt="plain", disable_numparse=True, colalign=alignment).split("\n")
    for row in body[_TABULATED_ROW_COUNT:]:
        paddings = (" " * (width - get_display_width(cell)) for cell, width in zip(row, widths, strict=True))
        padded = (
            padding + cell if side == "right" else cell + padding
            for cell, padding, side in zip(row, paddings, alignment, strict=True)
        )
        lines.append("  ".join(padded).rstrip())
    return [truncate_text(line, limit) for line in lines] if shrink else lines


def page_lines(lines: Iterable[str]) -> None:
    """Print `lines` through $PAGER or less if they do not fit on the terminal, and directly otherwise."""
    lines, buffered_lines = iter(lines), []
    program = os.environ.get("PAGER", "less" if shutil.which("less") else "") if is_stdout_terminal() else ""
    if not (program and is_terminal(sys.stdin)):
        return print_lines(lines)
    columns, free_row_count = shutil.get_terminal_size()
    try:
        while free_row_count > 0 and (line := next(lines, None)) is not None:
            buffered_lines.append(line)
            free_row_count -= line.count("\n") + 1 + len(line) // columns
    finally:
        if free_row_count > 0:
            print_lines(buffered_lines)
    return _run_pager(program, chain(buffered_lines, lines)) if free_row_count <= 0 else None


def _run_pager(program: str, lines: Iterable[str]) -> None:
    import subprocess

    environment = {"LESS": "FRX", "LESSCHARSET": "utf-8"} | dict(os.environ)
    pager = subprocess.Popen(program, shell=True, stdin=subprocess.PIPE, env=environment)
    assert pager.stdin
    try:
        # A write fails once the user has quit the pager.
        with suppress_and_log(OSError), pager.stdin:
            for line in lines:
                pager.stdin.write(render_line(line).encode(errors="replace"))
    finally:
        while pager.returncode is None:
            # The pager handles Ctrl-C itself, and exiting before it would leave the terminal in raw mode.
            with suppress(KeyboardInterrupt):
                pager.wait()
