"""Implements `restore`, and prints the per-session results that other commands share."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from typer import Option

from pipeline.api import restore as api
from pipeline.archive.operations.results import OperationReport
from pipeline.cli import output
from pipeline.cli.command import CommandContext, define_command
from pipeline.cli.options import ColdIds, Force, Project
from pipeline.notices import Notice
from pipeline.notices.errors import ColdstoreError, InvalidInputError
from pipeline.notices.sessions import NOT_COLD
from pipeline.util.formatting import to_single_line


@define_command
def run_restore(
    context: CommandContext,
    ids: ColdIds = None,
    select_all: Annotated[bool, Option("--all", help="Every cold session.")] = False,
    project: Project = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check, and say where each would go.")] = False,
    force: Force = False,
) -> bool:
    """Bring cold sessions back, byte for byte, each with its family of subagents.

    Example: coldstore restore --all
    """
    if ids and (select_all or project):
        raise InvalidInputError("Name sessions, or give --all or --project, not both.")
    if not (ids or select_all or project):
        raise ColdstoreError("Nothing to restore. Name a session, or give --all.")
    result = api.restore_sessions(context.open_store(), ids or None, project=project, force=force, dry_run=dry_run)
    has_failed = print_session_results(context, result.data, "would restore" if dry_run else "restored", result.notices)
    return has_failed or not result.data.sessions


def print_session_results(
    context: CommandContext, report: OperationReport, verb: str, notices: Sequence[Notice] = ()
) -> bool:
    """Print a line for each session, and return whether any failed.

    Scripts parse these lines, which have the legacy plugin's format.
    """
    for failure in report.failures:
        is_unknown = failure.notice == NOT_COLD()
        output.print_warnings(
            to_single_line(f"not cold: {failure.id}" if is_unknown else f"failed {failure.id}: {failure.detail}")
        )
    context.print_result(report, _format_session_results(report, verb), notices or report.notices)
    return bool(report.failures)


def _format_session_results(report: OperationReport, verb: str) -> Iterator[str]:
    successes, limit = [result for result in report.sessions if result.outcome != "failed"], output.get_terminal_width()
    for result in successes:
        if result.outcome == "would-restore":
            yield to_single_line(f"{verb} {result.id} -> {result.path}")
        elif limit:
            yield output.truncate_text(
                to_single_line(f"{verb} {output.abbreviate_id(result.id)}  {result.title or ''}"), limit
            )
        else:
            yield to_single_line(f"{verb} {result.id}")
    if successes:
        yield ""
    yield f"{verb} {len(successes)}, failed {len(report.failures)}"
