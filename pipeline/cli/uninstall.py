"""Implements `uninstall`."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated

from typer import Option

from pipeline.api.uninstall import UninstallResult, uninstall_home
from pipeline.cli import output
from pipeline.cli.command import CommandContext, ask_confirmation, define_command
from pipeline.cli.options import Yes
from pipeline.plugin import installer
from pipeline.util.formatting import format_count, format_size, to_single_line


@define_command
def run_uninstall(
    context: CommandContext,
    dry_run: Annotated[bool, Option("--dry-run", help="Check, and say what it would do.")] = False,
    yes: Yes = False,
) -> bool:
    """Restore every cold session, remove the schedule and the plugin, and say what may then be deleted.

    It destroys no session, and removes nothing if one cannot be restored. It can be repeated.

    Example: coldstore uninstall --dry-run
    """
    store = context.open_store()
    if not (dry_run or yes):
        entries = store.catalog.get_entries().values()
        sessions = f"{format_count(len(entries), 'cold session')} ({format_size(sum(entry.size for entry in entries))})"
        ask_confirmation(f"Restore {sessions}, and remove the schedule and the plugin?")
    result = uninstall_home(store, partial(installer.remove_plugin, context.get_options()), dry_run=dry_run)
    failures = (session for session in result.data.sessions if session.outcome == "failed")
    output.print_warnings(*(to_single_line(f"failed {failure.id}: {failure.detail}") for failure in failures))
    context.print_result(result.data, _format_result(result.data), result.notices)
    return not result.data.ok


def _format_result(result: UninstallResult) -> Iterator[str]:
    restored_count = sum(session.outcome != "failed" for session in result.sessions)
    yield f"{'Would restore' if result.dry_run else 'Restored'} {format_count(restored_count, 'session')}."
    if not result.ok:
        return
    verb = "Would remove" if result.dry_run else "Removed"
    yield f"{verb} the schedule from {', '.join(result.schedule)}." if result.schedule else "No sweep is scheduled."
    yield f"{verb} the plugin." if result.plugin else "The plugin is not installed."
    if result.trash:
        yield from ("", "Still in the trash:")
        yield from (to_single_line(f"  {item['id']}  {item['title'] or ''}") for item in result.trash)
    if result.deletable:
        yield from ("", "You may now delete:", *(f"  {path}" for path in result.deletable))
        yield "Then remove the program, for example with `uv tool uninstall dsh-coldstore`."
    elif not result.dry_run:
        yield from ("", "Delete nothing yet. Resolve the following, and run `coldstore uninstall` again.")
