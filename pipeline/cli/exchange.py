"""Implements `export` and `import`. The bundle code is imported on demand, because a text export does not need it."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from pipeline.api import export, read
from pipeline.archive.session_lookup import list_omissions
from pipeline.archive.store import Store
from pipeline.cli import output
from pipeline.cli.command import CommandContext, define_command, resolve_output_file, resolve_output_files
from pipeline.cli.options import OptionalIds, Tier, Unmasked
from pipeline.notices.errors import InvalidInputError
from pipeline.policy.layers import to_absolute_path
from pipeline.util.errors import ColdstoreError
from pipeline.util.formatting import format_count, format_size, to_single_line
from pipeline.util.progress import track_progress

if TYPE_CHECKING:
    from pipeline.api.exchange import ImportResult


@define_command
def run_export(
    context: CommandContext,
    ids: OptionalIds = None,
    select_all: Annotated[bool, Option("--all", help="Every session, or every one of --tier.")] = False,
    output_format: Annotated[
        Literal["markdown", "md", "jsonl", "bundle"] | None,
        Option("--format", metavar="FORMAT", case_sensitive=False, help="markdown, jsonl as with --json, or bundle."),
    ] = None,
    out: Annotated[
        str | None,
        Option("--out", metavar="PATH", help="Write to a file; with --all, to a file each in this directory."),
    ] = None,
    tools: Annotated[bool, Option("--tools/--no-tools", help="With tool calls and their output.")] = True,
    tier: Tier = None,
    unmasked: Unmasked = False,
) -> bool:
    """Write a live or cold session as Markdown, or as JSONL with one message on each line.

    A bundle is one file for `import` in another home: the sessions as they are, with their families and attachments.

    Example: coldstore export session-5e55 --out session.md
    """
    is_bundle = output_format == "bundle" if output_format else (out or "").lower().endswith(".zip")
    if select_all == bool(ids) or (len(ids or ()) > 1 and not is_bundle):
        raise InvalidInputError("Name one session, or add --all. Only a bundle takes several names.")
    store, session = context.open_store_for_read(), ids[0] if ids else None
    if is_bundle:
        return _export_bundle(context, store, ids or None, tier, out)
    is_jsonl = output_format == "jsonl" if output_format else context.json or (out or "").lower().endswith(".jsonl")
    export_format = export.ExportFormat(is_jsonl, tools=tools, masked=not unmasked)
    if session is None:
        jobs = export.list_export_jobs(store, tier)
        omissions = list_omissions(store, tier) + export.list_manifest_errors(store, tier)
        has_failed = (
            _export_to_directory(store, jobs, out, export_format) if out else _export_to_stdout(jobs, export_format)
        )
        output.print_warnings(*map(str, omissions))
        return has_failed or bool(omissions)
    transcript = read.open_transcript(store, session, tier)
    if out:
        export.write_file(store, transcript, resolve_output_file(store, out), export_format)
    else:
        (output.write_json if is_jsonl else output.write_stdout)(export_format.render_chunks(transcript))
    return False


def _export_bundle(
    context: CommandContext, store: Store, ids: list[str] | None, tier: str | None, out: str | None
) -> bool:
    from pipeline.api import exchange

    if not out:
        raise InvalidInputError("A bundle is a zip file. Name it with --out, like --out sessions.zip.")
    result = exchange.export_bundle(store, ids, tier, resolve_output_file(store, out))
    bundle = result.data
    contents = f"{format_count(len(bundle.sessions), 'session')} and {format_count(bundle.attachments, 'attachment')}"
    lines = [
        f"Wrote {contents} to {bundle.path} ({format_size(bundle.size)}).",
        "Nothing in it is masked or encrypted.",
    ]
    context.print_result(bundle, lines, result.notices)
    return not bundle.ok


def _export_to_directory(
    store: Store, jobs: list[export.ExportJob], directory: str, output_format: export.ExportFormat
) -> bool:
    """Write each of `jobs` to a file in `directory`, and return whether any session was unreadable."""
    names = [f"{job.name}.{'jsonl' if output_format.is_jsonl else 'md'}" for job in jobs]
    problems = export.write_files(
        store, list(zip(jobs, resolve_output_files(store, directory, names), strict=True)), output_format
    )
    output.print_warnings(*problems, f"Exported {format_count(len(jobs) - len(problems), 'session')} to {directory}.")
    return bool(problems)


def _export_to_stdout(jobs: list[export.ExportJob], output_format: export.ExportFormat) -> bool:
    """Print each of `jobs`, continuing after an unreadable session, and return whether there was one."""
    problems = []
    for job in track_progress(jobs, "Exporting", len(jobs)):
        try:
            if output_format.is_jsonl:
                output.write_json(output_format.render_chunks(job.open()))
            else:
                output.write_stdout(chain(output_format.render_chunks(job.open()), ["\n"]))
        except ColdstoreError as error:
            problems.append(str(error))
    output.print_warnings(*problems)
    return bool(problems)


@define_command
def run_import(
    context: CommandContext,
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A bundle, a DSH home, a cold root, or a zip that DSH exported.")
    ],
    mappings: Annotated[
        list[str] | None, Option("--map", metavar="OLD=NEW", help="Projects in or below OLD are now in NEW.")
    ] = None,
) -> bool:
    """Copy sessions from elsewhere into the cold tier. The source is only read, and nothing is added twice.

    Example: coldstore import sessions.zip --map 'C:\\Users\\me\\code=~/code'
    """
    from pipeline.api import exchange

    result = exchange.import_sessions(context.open_store(), to_absolute_path(source), mappings or ())
    refused = [session for session in result.data.sessions if session.outcome == "refused"]
    output.print_warnings(*(to_single_line(session.detail or "") for session in refused))
    context.print_result(result.data, _format_import_result(result.data), result.notices)
    return not result.data.ok


def _format_import_result(result: "ImportResult") -> Iterator[str]:
    added = [session for session in result.sessions if session.outcome in ("imported", "replaced")]
    for session in added:
        yield output.truncate_text(
            to_single_line(f"{session.outcome} {output.abbreviate_id(session.id)}  {session.title or ''}"),
            output.get_terminal_width(),
        )
    if added:
        yield ""
    outcome_counts = Counter[str](session.outcome for session in result.sessions)
    yield "imported {imported}, replaced {replaced}, already here {present}, refused {refused}".format_map(
        outcome_counts
    )
    if added:
        yield "They are cold. `coldstore restore` brings them into DSH."
