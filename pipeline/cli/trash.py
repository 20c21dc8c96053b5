"""Implements `delete` and the `trash` subcommands."""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated

from typer import Argument, Option

from pipeline.api.expiry import delete_idle_sessions, preview_idle_deletion
from pipeline.api.trash import (
    delete_sessions,
    empty_trash,
    list_trash,
    preview_delete,
    preview_empty,
    restore_from_trash,
)
from pipeline.archive.operations import delete, trash
from pipeline.cli import output
from pipeline.cli.command import CommandContext, ask_confirmation, create_group, define_command
from pipeline.cli.options import Force, OptionalIds, Project, Tier, Yes
from pipeline.cli.restore import print_session_results
from pipeline.notices.errors import InvalidInputError
from pipeline.policy import time_input
from pipeline.util import clock
from pipeline.util.formatting import format_count, format_size

trash_commands = create_group()


@define_command
def run_delete(
    context: CommandContext,
    ids: OptionalIds = None,
    project: Project = None,
    tier: Tier = None,
    older_than: Annotated[
        str | None,
        Option(
            "--older-than",
            metavar="AGE",
            help="The cold families idle for this long, like 1y or 6mo, or since before a date like 2026-08.",
        ),
    ] = None,
    yes: Yes = False,
) -> bool:
    """Move sessions, live or cold, to the trash with their subagents. Open, pinned and starred ones are refused.

    --older-than takes whole cold families, and omits those that `deleteAfterDays` would keep.

    Example: coldstore delete session-5e55 --yes
    """
    if not (ids or project or older_than):
        raise InvalidInputError("Name sessions, or give --project DIR or --older-than AGE.")
    if older_than is not None and (ids or tier == "live"):
        raise InvalidInputError("--older-than selects cold families itself, so it takes neither ids nor --tier live.")
    cutoff = None if older_than is None else time_input.parse_cutoff(older_than)
    store, request, confirmed = context.open_store(), delete.DeleteRequest(ids or [], project, tier), None
    if not yes:
        preview = preview_delete(store, request) if cutoff is None else preview_idle_deletion(store, cutoff, project)
        candidates = preview.data.sessions
        confirmed = {session.id for session in candidates}
        if candidates:
            rows = (
                (output.abbreviate_id(session.id), session.tier, format_size(session.size), session.title)
                for session in candidates
            )
            output.print_warnings(
                *output.format_table(("Session", "Tier", "Size", "Title"), rows, right=("Size",), shrink=("Title",)),
                *map(str, preview.notices),
            )
            ask_confirmation(f"Move {format_count(len(candidates), 'session')} to the trash?")
    result = (
        delete_sessions(store, request, confirmed)
        if cutoff is None
        else delete_idle_sessions(store, cutoff, project, confirmed)
    )
    return print_session_results(context, result.data, "deleted", result.notices)


@trash_commands.command("list")
@define_command
def run_trash_list(context: CommandContext) -> None:
    """List what is in the trash, and where each came from.

    Example: coldstore trash list
    """
    result = list_trash(context.open_store())
    items = result.data
    context.print_result(
        {"total": len(items), "sessions": [item.to_public_dict() for item in items]},
        _format_items(items),
        result.notices,
    )


def _format_total_size(items: list[trash.TrashItem]) -> str:
    return format_size(sum(item.size for item in items))


def _format_items(items: list[trash.TrashItem]) -> Iterator[str]:
    if items:
        copy_counts = Counter(item.id for item in items)
        rows = (
            (
                output.abbreviate_id(item.id) if copy_counts[item.id] == 1 else item.key,
                clock.format_local_minute(item.deleted_at),
                "quarantined" if item.quarantined else item.origin,
                format_size(item.size),
                item.to_public_dict()["title"],
            )
            for item in items
        )
        yield from output.format_table(
            ("Session", "Deleted", "From", "Size", "Title"), rows, right=("Size",), shrink=("Title",)
        )
        yield ""
    yield f"{format_count(len(items), 'item')} in the trash, {_format_total_size(items)}"


@trash_commands.command("restore")
@define_command
def run_trash_restore(
    context: CommandContext,
    ids: Annotated[list[str], Argument(metavar="ID", help="Session ids, a prefix of each, or names in the trash.")],
    force: Force = False,
) -> bool:
    """Put sessions back in the tier that they were deleted from.

    Example: coldstore trash restore session-5e55
    """
    return print_session_results(context, restore_from_trash(context.open_store(), ids, force=force).data, "restored")


@trash_commands.command("empty")
@define_command
def run_trash_empty(
    context: CommandContext,
    ids: Annotated[
        list[str] | None, Argument(metavar="ID", help="Only these ids, or names in the trash, with their subagents.")
    ] = None,
    older_than: Annotated[
        str | None,
        Option(
            "--older-than",
            metavar="AGE",
            help="Only what was deleted this long ago, like 30d or 6mo, or before a date like 2026-08.",
        ),
    ] = None,
    yes: Yes = False,
) -> bool:
    """Destroy what is in the trash, and its text in the index, caches and batches. This cannot be undone.

    What recovery has quarantined stays, unless it is named. The backup's earlier snapshots keep the text.

    Example: coldstore trash empty --older-than 30d --yes
    """
    store, cutoff = context.open_store(), None if older_than is None else time_input.parse_cutoff(older_than)
    confirmed = None
    if not yes:
        items = preview_empty(store, before=cutoff, names=ids or ()).data
        confirmed = {item.key for item in items}
        if items:
            ask_confirmation(f"Destroy {format_count(len(items), 'item')} ({_format_total_size(items)}) for good?")
    result = empty_trash(store, before=cutoff, names=ids or (), confirmed=confirmed)
    line = f"Destroyed {format_count(len(result.data.destroyed), 'item')} ({format_size(result.data.size)})."
    if remaining := result.data.remaining:
        line += f" {format_count(len(remaining), 'item')} could not be destroyed."
    context.print_result(result.data, [line], result.notices)
    return bool(remaining)
