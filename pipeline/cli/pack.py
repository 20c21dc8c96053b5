"""Implements `pack` and `unpack`."""

from typing import Annotated

from typer import Option

from pipeline.api import maintenance as api
from pipeline.cli.command import CommandContext, define_command
from pipeline.cli.options import ColdIds
from pipeline.cli.restore import print_session_results
from pipeline.notices.errors import InvalidInputError
from pipeline.util.formatting import format_disk_change

SelectAll = Annotated[bool, Option("--all", help="Every cold session.")]


def _validate_selection(ids: list[str] | None, select_all: bool) -> list[str] | None:
    """Return `ids`, or None for --all. Raise unless exactly one of the two is given."""
    if bool(ids) == select_all:
        raise InvalidInputError(
            "Name sessions or give --all, not both." if select_all else "Name sessions, or give --all."
        )
    return ids or None


@define_command
def run_pack(context: CommandContext, ids: ColdIds = None, select_all: SelectAll = False) -> bool:
    """Pack cold sessions now, which takes them to about a quarter of their size. A sweep does it after packAfterDays.

    Example: coldstore pack --all
    """
    result = api.pack_sessions(context.open_store(), _validate_selection(ids, select_all))
    line = (
        format_disk_change(len(result.data.packed), result.data.freed)
        if result.data.packed or result.data.freed > 0
        else "Packed 0 sessions." + (" No cold session was waiting to be." if result.data.ok else "")
    )
    context.print_result(result.data, [line], result.notices)
    return not result.data.ok


@define_command
def run_unpack(context: CommandContext, ids: ColdIds = None, select_all: SelectAll = False) -> bool:
    """Make packed sessions plain directories again. They stay cold.

    Example: coldstore unpack --all
    """
    result = api.unpack_sessions(context.open_store(), _validate_selection(ids, select_all))
    return print_session_results(context, result.data, "unpacked", result.notices)
