"""Implements `usage`, as a table, JSON or CSV."""

import csv
import io
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal

import msgspec
from typer import Option

from pipeline.api import reports as api
from pipeline.cli import output
from pipeline.cli.command import CommandContext, define_command
from pipeline.notices.errors import InvalidInputError
from pipeline.reports import usage as reports
from pipeline.reports.file_usage import FileKind
from pipeline.util.formatting import format_size, to_single_line

_SESSION_LABELS = ("project", "date", "model")


@define_command
def run_usage(
    context: CommandContext,
    by: Annotated[
        list[str] | None,
        Option("--by", metavar="GROUP", help=", ".join(reports.GROUPINGS) + ". Can be repeated. Default: project."),
    ] = None,
    since: Annotated[
        str | None, Option("--since", metavar="DATE", help="From this day on, like 2027-01-31, 2027-01 or 30d.")
    ] = None,
    until: Annotated[str | None, Option("--until", metavar="DATE", help="Through this day or month.")] = None,
    files: Annotated[bool, Option("--files", help="Split the home's files by kind instead.")] = False,
    output_format: Annotated[
        Literal["table", "json", "csv"],
        Option("--format", metavar="FORMAT", case_sensitive=False, help="table, json or csv."),
    ] = "table",
) -> None:
    """Show sessions, turns, bytes and tokens. A fork's inherited events are not counted twice.

    Deleted sessions still count, except for their bytes.

    Example: coldstore usage --since 2027-01 --by month --by project --format csv
    """
    store, context = context.open_store(), replace(context, json=context.json or output_format == "json")
    if files and (by or since or until):
        raise InvalidInputError("--files shows the files as they are now. It takes no --by, --since or --until.")
    if files:
        kinds = api.get_file_usage(store).data
        lines = _format_csv(msgspec.to_builtins(kinds)) if output_format == "csv" else _format_file_table(kinds)
        context.print_result({"files": kinds}, lines)
        return
    groupings = [name.strip().lower() for text in by or ["project"] for name in text.split(",")]
    result = api.get_usage(store, groupings, since, until)
    usage = result.data
    lines = _format_csv(_build_csv_records(usage)) if output_format == "csv" else _format_usage_table(usage)
    context.print_result(usage, lines, result.notices)


def _abbreviate_number(number: int) -> str:
    for limit, suffix in ((10**9, "G"), (10**6, "M"), (10**3, "k")):
        if number >= 10 * limit:
            return f"{number / limit:.0f}{suffix}"
    return str(number)


def _format_usage_table(usage: reports.Usage) -> Iterator[str]:
    groupings = usage.by.split(",")
    total_labels = [usage.totals.name, *[""] * (len(groupings) - 1)]
    max_token_count = max((row.tokens for row in usage.rows), default=0)
    rows = (
        (
            *((output.abbreviate_id(row.labels[name]) for name in groupings) if row.labels else total_labels),
            *(f"{row.sessions:,}", f"{row.turns:,}", format_size(row.size)),
            *map(_abbreviate_number, (row.input, row.output, row.cache_read, row.compaction)),
            "" if row is usage.totals else output.format_bar(row.tokens, max_token_count),
        )
        for row in (*usage.rows, usage.totals)
    )
    if usage.since or usage.until:
        yield from (f"From {usage.since or 'the first session'} through {usage.until or 'today'}", "")
    names = tuple(map(str.capitalize, groupings))
    numeric_headers = ("Sessions", "Turns", "Size", "In", "Out", "Cached", "Compact")
    yield from output.format_table((*names, *numeric_headers, "Tokens"), rows, right=numeric_headers, shrink=names)


def _format_file_table(kinds: list[FileKind]) -> Iterator[str]:
    rows = (
        (kind.kind, f"{kind.files:,}", format_size(kind.size), "yes" if kind.rebuilt else "no", kind.note)
        for kind in kinds
    )
    yield from output.format_table(("Kind", "Files", "Size", "Rebuilt", "Note"), rows, right=("Files", "Size"))


def _build_csv_records(usage: reports.Usage) -> list[dict[str, Any]]:
    """Return the rows with the name first and the labels last, so that the figures are always in the same columns."""
    groupings = usage.by.split(",")
    label_names = [*(groupings if len(groupings) > 1 else ()), *(_SESSION_LABELS if "session" in groupings else ())]
    records = []
    for row in usage.rows or [usage.totals]:
        figures = msgspec.to_builtins(row)
        del figures["labels"]
        records.append({"name": row.name} | figures | {name: row.labels.get(name, "") for name in label_names})
    return records


def _format_csv(records: list[dict[str, Any]]) -> Iterator[str]:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _escape_cell(value) for name, value in record.items()} for record in records)
    yield text.getvalue().rstrip("\n")


def _escape_cell(value: object) -> object:
    """Prefix text that a spreadsheet would run as a formula with an apostrophe."""
    if not isinstance(value, str):
        return value
    line = to_single_line(value)
    return "'" + line if line.lstrip().startswith(("=", "+", "-", "@")) else line
