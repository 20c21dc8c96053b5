"""Implements the commands that plan, commit, list, replay and undo batches."""

from collections.abc import Iterator
from typing import Annotated

from typer import Option

from pipeline.api import review
from pipeline.batch.directory import read_batch
from pipeline.cli import batch_view, output
from pipeline.cli.audit import locate_batch
from pipeline.cli.command import CommandContext, define_command, resolve_output_file
from pipeline.cli.options import BatchName, DryRun, Force, Now, RetainDays, Verbose
from pipeline.cli.restore import print_session_results
from pipeline.notices.errors import InvalidInputError
from pipeline.policy import layers, time_input
from pipeline.reports import batch as report
from pipeline.reports.expiry import list_unevaluated_keys
from pipeline.runner.audit import derive_batch, find_differences
from pipeline.util import clock
from pipeline.util.formatting import format_count, to_single_line


@define_command
def run_plan(
    context: CommandContext,
    now: Now = None,
    out: Annotated[str | None, Option("--out", metavar="FILE", help="Also write the batch here.")] = None,
    redact: Annotated[bool, Option("--redact", help="Leave ids, titles and paths out of --out.")] = False,
    retain_days: RetainDays = None,
    verbose: Verbose = False,
) -> bool:
    """Stage a batch and move nothing. It stays pending until `commit` or `discard`.

    A plan made with --now or --redact is never pending. `commit FILE` applies a redacted one, in this home only.

    Example: coldstore plan --redact --out plan.json
    """
    if redact and not out:
        raise InvalidInputError("--redact needs --out FILE, to write the redacted plan to.")
    store = context.open_store(retainDays=retain_days)
    output_path = resolve_output_file(store, out) if out else None
    result = review.stage_plan(store, now=time_input.parse_time(now) if now else None, out=output_path, redacted=redact)
    return batch_view.print_batch(context, store, result, show_all_rows=True, show_kept=verbose)


@define_command
def run_commit(
    context: CommandContext, batch: BatchName, dry_run: DryRun = None, retain_days: RetainDays = None
) -> bool:
    """Move the pending batch: only sessions that were reviewed and still qualify.

    BATCH can also be a file that `plan --redact --out` wrote in this home.

    Example: coldstore commit last --no-dry-run
    """
    store = context.open_store(dryRun=dry_run, retainDays=retain_days)
    return batch_view.print_batch(context, store, review.commit_batch(store, batch))


@define_command
def run_discard(context: CommandContext) -> None:
    """Discard the pending batch.

    Example: coldstore discard
    """
    batch_id = review.discard_pending(context.open_store()).data
    context.print_result(
        {"discarded": batch_id}, [f"Discarded batch {batch_id}." if batch_id else "No batch is pending."]
    )


@define_command
def run_batches(context: CommandContext) -> None:
    """List the batches, newest first, with their state.

    Example: coldstore batches
    """
    summaries = review.list_batches(context.open_store()).data
    rows = [
        (
            batch.id,
            clock.format_local_minute(batch.now),
            batch.command,
            batch.state,
            batch.planned,
            batch.frozen,
            batch.deleted,
            batch.destroyed,
            batch.failed,
        )
        for batch in summaries
    ]
    numeric_headers = ("Planned", "Frozen", "Deleted", "Destroyed", "Failed")
    lines = (
        output.format_table(("Batch", "As of", "By", "State", *numeric_headers), rows, right=numeric_headers)
        if rows
        else ["No batches yet."]
    )
    context.print_result({"batches": summaries}, lines)


@define_command
def run_replay(
    context: CommandContext,
    batch: BatchName,
    now: Now = None,
    execute: Annotated[bool, Option("--execute", help="Apply the batch's moves again, as `commit` would.")] = False,
    dry_run: DryRun = None,
    retain_days: RetainDays = None,
) -> bool:
    """Derive a batch again from its recorded facts. With --policy or --now, show which decisions would change.

    Example: coldstore replay last --now +30d
    """
    if execute:
        if now:
            raise InvalidInputError("--execute always goes by the real clock, so it cannot take --now.")
        store = context.open_store(dryRun=dry_run, retainDays=retain_days)
        return batch_view.print_batch(context, store, review.reexecute_batch(store, batch))
    if retain_days:
        raise InvalidInputError("--retain-days goes with --execute. To try another retention, give a --policy.")
    path = locate_batch(context, batch)
    recorded = read_batch(path)
    derived = derive_batch(
        recorded,
        layers.load_policy_file(context.policy) if context.policy else None,
        time_input.parse_time(now) if now else None,
    )
    derived.mode, derived.signature = "simulation", None
    batch_report = report.build_batch_report(derived, path)
    batch_report.changes = report.list_decision_changes(recorded, derived)
    notices = report.list_omission_notices(recorded) + list_unevaluated_keys(recorded, derived)
    context.print_result(batch_report, _format_replay(batch_report, batch_report.changes), notices)
    edits = [
        f"The batch was edited. {difference.id or 'Its plan'}: {difference.detail}."
        for difference in find_differences(recorded)
    ]
    output.print_warnings(*map(to_single_line, edits))
    return bool(edits)


def _format_replay(batch_report: report.BatchReport, changes: list[report.DecisionChange]) -> Iterator[str]:
    yield from batch_view.format_summary(batch_report, moved=False, show_all_rows=False)
    yield (f"{format_count(len(changes), 'decision')} would change." if changes else "No decision would change.")
    if changes:
        rows = (
            (output.abbreviate_id(change.id), change.title or output.UNTITLED, change.before, change.after)
            for change in changes
        )
        yield from output.format_table(("Session", "Title", "Recorded", "Now"), rows, shrink=("Title",))


@define_command
def run_undo(context: CommandContext, batch: BatchName, force: Force = False) -> bool:
    """Restore what a batch froze or moved to the trash. Here `last` is the last batch that did either.

    Example: coldstore undo last
    """
    result = review.undo_batch(context.open_store(), batch, force=force)
    return print_session_results(context, result.data, "restored", result.notices)
