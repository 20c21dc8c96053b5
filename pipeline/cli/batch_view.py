"""Prints a batch: the sessions that move, those that stay with their reasons, and the next command."""

from collections.abc import Iterator

from pipeline.archive.store import Store
from pipeline.batch.model import STAGE_ORDER
from pipeline.cli import output
from pipeline.cli.command import CommandContext
from pipeline.notices import ApiResult, Notice, sweep as notices
from pipeline.notices.expiry import NOT_DELETED
from pipeline.reports.batch import BatchReport, SessionRow
from pipeline.util import clock, subprocesses
from pipeline.util.formatting import format_count, format_disk_change, format_size

_MAX_SUMMARY_ROW_COUNT = 20
_FAILURE_CODES = {
    template.code
    for template in (notices.NOT_FROZEN, NOT_DELETED, notices.STEP_FAILED, notices.STEP_POSTPONED, notices.NOT_NOTIFIED)
}


def print_batch(
    context: CommandContext,
    store: Store,
    result: ApiResult[BatchReport],
    *,
    show_all_rows: bool = False,
    show_kept: bool = False,
    quiet: bool = False,
) -> bool:
    """Print a batch's report, and return whether it has errors.

    `show_all_rows` lifts the row limit, `show_kept` adds the sessions that stay, and `quiet` prints only failures.
    """
    failures = [notice for notice in result.notices if notice.code in _FAILURE_CODES]
    if quiet:
        output.print_warnings(*map(str, failures))
    else:
        remarks = [notice for notice in result.notices if notice.code not in _FAILURE_CODES]
        lines = _format_batch(context, store, result.data, remarks, show_all_rows, show_kept)
        context.print_result(result.data, lines, result.notices if context.json else failures)
    return bool(result.data.errors)


def build_empty_document(store: Store) -> dict[str, object]:
    """Return the JSON document of a command that had no batch to process."""
    return {"batch": None, "path": None, "dryRun": store.policy.dry_run, "totals": {}, "sessions": []}


def _format_session_table(
    rows: list[SessionRow], last_header: str, limit: int | None = None, time_header: str = "Last used"
) -> Iterator[str]:
    """Yield a table of at most `limit` of `rows`. `last_header` is "Decided by" or "Reason"."""
    body = (
        (
            output.abbreviate_id(row.id),
            clock.format_local_time(row.active_at),
            format_size(row.size),
            row.title or output.UNTITLED,
            row.decided_by
            if last_header == "Decided by"
            else ": ".join(
                filter(None, (row.reason, row.detail or (row.decided_by if row.action == "keep" else None)))
            ),
        )
        for row in rows[:limit]
    )
    yield from output.format_table(
        ("Session", time_header, "Size", "Title", last_header), body, right=("Size",), shrink=("Title", "Reason")
    )
    if limit and len(rows) > limit:
        yield f"… and {len(rows) - limit:,} more; `sweep --verbose` and --json list them all."
    yield ""


def format_summary(report: BatchReport, *, moved: bool, show_all_rows: bool) -> Iterator[str]:
    """Yield the totals and tables of `report`. `moved` says whether its moves were executed or only planned."""
    totals, limit = report.totals, None if show_all_rows else _MAX_SUMMARY_ROW_COUNT
    moving_rows = [
        row for row in report.sessions if row.action == "freeze" and row.outcome == ("frozen" if moved else None)
    ]
    size_text = f" ({format_size(sum(row.size for row in moving_rows))})" if moving_rows else ""
    yield (
        f"{'Froze' if moved else 'Would freeze'} {format_count(len(moving_rows), 'session')}"
        f"{size_text} of {totals.sessions:,}."
    )
    if moved and report.next_stage is None and (moving_rows or totals.packed):
        yield format_disk_change(totals.packed, totals.freed)
    yield ""
    if moving_rows:
        yield from _format_session_table(moving_rows, "Decided by", limit)
    if skipped := [row for row in report.sessions if row.outcome == "skipped"]:
        yield f"Skipped {format_count(len(skipped), 'session')} that no longer qualified:"
        yield from _format_session_table(skipped, "Reason")
    yield from _format_expiry(report, moved, limit)
    if report.kept:
        rows = ((kept.reason, f"{kept.sessions:,}", kept.meaning, kept.released_by) for kept in report.kept)
        yield from output.format_table(
            ("Stays", "Sessions", "Why", "Released by"), rows, right=("Sessions",), shrink=("Why",)
        )
        yield ""
    reasons_with_detail = ("unreadable", "bound", "referenced")
    if detailed_rows := [row for row in report.sessions if row.reason in reasons_with_detail and not row.outcome]:
        yield from _format_session_table(detailed_rows, "Reason", limit)
    if totals.outside_budget is not None:
        yield (
            f"Outside the budget, because they stay for other reasons: "
            f"{format_count(totals.outside_budget, 'session')}."
        )
    if leftovers := totals.cleared if moved else totals.leftovers:
        yield (
            f"{'Cleared' if moved else 'Would clear'} "
            f"{format_count(leftovers, 'leftover cache document')}, to the trash."
        )
        yield from (f"  {name}" for name in report.leftovers if show_all_rows and not moved)


def _format_expiry(report: BatchReport, moved: bool, limit: int | None) -> Iterator[str]:
    """Yield the deletions and the destructions of `report`, if it plans any."""
    totals = report.totals
    if rows := [row for row in report.deletions if row.outcome == ("deleted" if moved else None)]:
        amount = f"{format_count(len(rows), 'cold session')} ({format_size(sum(row.size for row in rows))})"
        yield f"{'Moved' if moved else 'Would move'} {amount} to the trash:"
        yield from _format_session_table(rows, "Decided by", limit)
    if skipped := [row for row in report.deletions if row.outcome == "skipped"]:
        yield f"Did not delete {format_count(len(skipped), 'session')} that no longer qualified:"
        yield from _format_session_table(skipped, "Reason", limit)
    if report.destructions and not moved:
        size = format_size(sum(row.size for row in report.destructions))
        yield f"Would permanently destroy {format_count(totals.destroy, 'item')} ({size}) in the trash:"
        yield from _format_session_table(report.destructions, "Decided by", limit, time_header="Deleted")
    elif report.destructions and report.next_stage is None:
        amount = f"{totals.destroyed:,} of {format_count(totals.destroy, 'planned item')}"
        yield from (f"Destroyed {amount} ({format_size(totals.destroyed_bytes)}) in the trash.", "")


def _format_batch(
    context: CommandContext, store: Store, report: BatchReport, remarks: list[Notice], every_row: bool, kept_too: bool
) -> Iterator[str]:
    next_stage = report.next_stage
    stages_run = STAGE_ORDER[: STAGE_ORDER.index(next_stage)] if next_stage else STAGE_ORDER
    if "plan" in stages_run:
        yield from format_summary(report, moved="move" in stages_run, show_all_rows=every_row)
    if kept_too and (kept := [row for row in report.sessions if row.action == "keep"]):
        yield from _format_session_table(kept, "Reason")
    yield from map(str, remarks)
    if report.mode == "review":
        flags = ["--no-dry-run"] if store.policy.dry_run else []
        yield from (
            f"Nothing has moved. Batch {report.batch} is pending:",
            f"  {_format_command(context, store, 'commit', report.batch, *flags)}",
            "or `coldstore discard`.",
        )
    elif report.committable:
        flags = ["--no-dry-run"] if store.policy.dry_run else []
        yield "Nothing has moved. Once the plan is approved, apply it in this home:"
        yield f"  {_format_command(context, store, 'commit', report.path, *flags)}"
    elif report.mode == "simulation":
        yield (
            f"A simulation as of {clock.format_local_minute(report.now)}. "
            f"It is not pending, and can never be committed."
        )
    elif report.mode == "dry-run" and "plan" in stages_run:
        source = store.settings.sources.get("dryRun", "")
        policy_path = store.settings.options.policy_path
        if source.startswith("$") or source == "the command line":
            yield f"Dry run, set by {source}: nothing moved."
        else:
            hint = "" if policy_path.exists() else " (`coldstore init` writes it)"
            yield (
                f"Dry run: nothing moved. "
                f"To make it real, add --no-dry-run, or set `dryRun: false` in {policy_path}{hint}."
            )
    elif next_stage:
        yield (
            f"Batch {report.batch} has {format_count(report.totals.sessions, 'session')}. "
            f"Next: `coldstore run {next_stage}`."
        )
    elif report.totals.frozen or report.totals.deleted:
        summary = "To bring back all but the destroyed items" if report.totals.destroyed else "To bring them all back"
        yield f"{summary}: {_format_command(context, store, 'undo', report.batch)}"


def _format_command(context: CommandContext, store: Store, *arguments: str) -> str:
    """Return a command line that runs `arguments` on the same home, under the same policy."""
    options = {"--home": context.home, "--cold": context.cold, "--policy": context.policy}
    if arguments[0] == "commit":
        options["--retain-days"] = store.settings.options.flags.get("retainDays")
    return subprocesses.format_command_line(
        ["coldstore", *arguments, *(part for option, value in options.items() if value for part in (option, value))]
    )
