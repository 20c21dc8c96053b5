"""Implements `sweep`, `freeze`, `run` and `resume`."""

from contextlib import nullcontext
from typing import Annotated

from typer import Argument, Option

from pipeline.api import sweep as api
from pipeline.cli import batch_view
from pipeline.cli.command import CommandContext, define_command
from pipeline.cli.options import DryRun, LiveIds, RetainDays, Verbose
from pipeline.notices import ApiResult
from pipeline.notices.errors import LockTimeoutError
from pipeline.runner import error_log
from pipeline.runner.executor import STEP_ORDER

BatchOption = Annotated[str | None, Option("--batch", metavar="ID", help="The batch to work on.")]


@define_command
def run_sweep(
    context: CommandContext,
    dry_run: DryRun = None,
    retain_days: RetainDays = None,
    if_due: Annotated[bool, Option("--if-due", help="Only if sweepIntervalMinutes or sweepOnBoot says so.")] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print only on failure.")] = False,
    verbose: Verbose = False,
) -> bool:
    """Move idle sessions to the cold tier. In dry run, which is the default, it only says what it would move.

    Example: coldstore sweep --no-dry-run
    """
    options = context.get_options(dryRun=dry_run, retainDays=retain_days)
    with error_log.record_stderr(options.home_path, quiet=quiet) if if_due else nullcontext():
        store = api.open_for_sweep(options, unattended=if_due or quiet)
        try:
            result = api.sweep_if_due(store) if if_due else api.run_sweep(store, unattended=quiet)
        except LockTimeoutError:
            # A long sweep outlasts the scheduler's next tick, which must not make cron send mail.
            if if_due and quiet:
                raise SystemExit(LockTimeoutError.exit_code) from None
            raise
        if result:
            return batch_view.print_batch(context, store, result, show_all_rows=verbose, show_kept=verbose, quiet=quiet)
    if not quiet:
        context.print_result(batch_view.build_empty_document(store), ["No sweep is due."])
    return False


@define_command
def run_freeze(
    context: CommandContext,
    ids: LiveIds,
    force: Annotated[
        bool,
        Option("--force", help="Override every reason that has a keep… switch, and minIdleMs with --retain-days 0."),
    ] = False,
    dry_run: DryRun = None,
    retain_days: RetainDays = None,
) -> bool:
    """Move the named sessions now. The policy evaluates them as in a sweep, and says why any of them stays.

    Example: coldstore freeze session-5e55 --retain-days 0 --no-dry-run
    """
    store = context.open_store(dryRun=dry_run, retainDays=retain_days)
    return batch_view.print_batch(
        context,
        store,
        api.freeze_sessions(store, ids, preview=bool(dry_run), force=force),
        show_all_rows=True,
        show_kept=True,
    )


@define_command
def run_stage(
    context: CommandContext,
    stage: Annotated[
        str, Argument(metavar="STAGE", help=", ".join(STEP_ORDER) + ".", autocompletion=lambda: list(STEP_ORDER))
    ],
    batch: BatchOption = None,
    dry_run: DryRun = None,
) -> bool:
    """Run one stage on the last batch. `run scan` starts a batch. Running a stage again changes nothing.

    The step `maintenance` stores attachments, verifies, packs and backs up. If it is still due, it runs before notify.

    Example: coldstore run scan
    """
    store = context.open_store(dryRun=dry_run)
    return batch_view.print_batch(context, store, api.run_stage(store, stage.lower(), batch))


@define_command
def run_resume(
    context: CommandContext, batch: BatchOption = None, dry_run: DryRun = None, retain_days: RetainDays = None
) -> bool:
    """Finish every interrupted batch. Sessions that have not moved yet are revalidated first.

    It runs the remaining stages, and maintenance before notify.

    Example: coldstore resume
    """
    store = context.open_store(dryRun=dry_run, retainDays=retain_days)
    result = api.resume_batches(store, batch)
    if result.data:
        return batch_view.print_batch(context, store, ApiResult(result.data, result.notices))
    context.print_result(batch_view.build_empty_document(store), ["No batch is unfinished."])
    return False
