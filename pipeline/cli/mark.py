"""Implements `star`, `unstar` and `mark-read`."""

from typing import Annotated

from typer import Option

from pipeline.api import marks as marking
from pipeline.cli.command import CommandContext, define_command
from pipeline.cli.options import Ids, OptionalIds, Project
from pipeline.notices.errors import InvalidInputError
from pipeline.util.formatting import format_count, to_single_line


def _set_stars(context: CommandContext, names: list[str], starred: bool) -> None:
    ids = marking.set_stars(context.open_store(), names, starred).data
    lines = (f"{'starred' if starred else 'unstarred'} {to_single_line(session_id)}" for session_id in ids)
    context.print_result({"sessions": [{"id": session_id, "starred": starred} for session_id in ids]}, lines)


@define_command
def run_star(context: CommandContext, ids: Ids) -> None:
    """Star sessions. A starred session is never frozen or deleted; one that is already cold stays there.

    Example: coldstore star session-5e55
    """
    _set_stars(context, ids, True)


@define_command
def run_unstar(context: CommandContext, ids: Ids) -> None:
    """Remove the star from sessions.

    Example: coldstore unstar session-5e55
    """
    _set_stars(context, ids, False)


@define_command
def run_mark_read(
    context: CommandContext,
    ids: OptionalIds = None,
    select_all: Annotated[bool, Option("--all", help="Every live session.")] = False,
    project: Project = None,
) -> None:
    """Mark sessions as read, so that keepUnread no longer holds them.

    Example: coldstore mark-read --all
    """
    if not (ids or select_all or project):
        raise InvalidInputError("Name sessions, or give --all or --project DIR.")
    marked_ids = marking.mark_read(context.open_store(), ids or [], select_all=select_all, project=project).data
    context.print_result(
        {"sessions": [{"id": session_id, "read": True} for session_id in marked_ids]},
        [f"Marked {format_count(len(marked_ids), 'session')} as read."],
    )
