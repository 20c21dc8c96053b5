"""Starts a sweep or a freeze, runs a single step, and resumes interrupted batches."""

from collections.abc import Sequence

from pipeline.archive.backup.state import require_no_upload
from pipeline.archive.session_lookup import create_session_resolver
from pipeline.archive.store import Store
from pipeline.archive.transaction.lock import open_for_dry_run, open_for_write
from pipeline.batch.model import STAGE_ORDER, Batch
from pipeline.dsh.sqlite_backend import SqliteBackendError
from pipeline.dsh.storage import UnsupportedVersionError
from pipeline.notices import ApiResult, sweep as notices
from pipeline.notices.errors import InvalidInputError, LockTimeoutError
from pipeline.runner import sweep_history
from pipeline.runner.audit import require_untampered
from pipeline.runner.executor import (
    STEP_ORDER,
    create_batch,
    get_next_stage,
    is_step_due,
    require_real_mode,
    run_stages,
    supersede_unfinished,
)
from pipeline.util.credentials import mask_credentials

_MAX_RECORDED_ERRORS = 5


def run_sweep(store: Store, *, unattended: bool = False) -> Batch:
    """Run a complete sweep and record its result.

    An exception is recorded and raised again, and also notified if the sweep is real or `unattended`.
    """
    dry_run = store.policy.dry_run
    try:
        with (open_for_dry_run if dry_run else open_for_write)(store):
            batch = run_stages(store, create_batch(store, "sweep", "dry-run")) if dry_run else _run_real_sweep(store)
    except LockTimeoutError:
        raise
    except Exception as error:
        sweep_history.report_sweep_failure(store, error, unattended=unattended)
        raise
    record = sweep_history.SweepRecord(at=batch.now, dry_run=dry_run, batch=batch.id)
    record.errors = [mask_credentials(error) for error in batch.errors[:_MAX_RECORDED_ERRORS]]
    record.planned, record.frozen = len(batch.get_planned_causes()), len(batch.list_outcomes("frozen"))
    sweep_history.record_sweep(store, record)
    # A dry run that --dry-run requested says nothing about the real sweeps.
    if dry_run and unattended and not store.settings.options.flags.get("dryRun"):
        sweep_history.report_dry_run_success(store)
    return batch


def _run_real_sweep(store: Store) -> Batch:
    """Run all steps. If this DSH is unsupported, maintain the cold tier, and raise with those errors as notes."""
    require_no_upload(store)
    supersede_unfinished(store)
    try:
        return run_stages(store, create_batch(store, "sweep", "real"))
    except (UnsupportedVersionError, SqliteBackendError) as error:
        from pipeline.runner.maintenance import run_maintenance_without_batch

        # This failure lasts until an upgrade, and verification and backups must not stop for that long.
        for message in run_maintenance_without_batch(store):
            error.add_note(message)
        raise


def freeze_sessions(store: Store, names: Sequence[str], *, preview: bool, force: bool = False) -> Batch:
    """Run a batch for the live sessions in `names` only.

    `preview` makes it a dry run, and `force` overrides the keep reasons that have a policy switch.
    """
    if not preview:
        require_real_mode(store)
    with (open_for_dry_run if preview else open_for_write)(store):
        store.home.require_roots()
        resolver = create_session_resolver(store, "live")
        batch = create_batch(store, "freeze", "dry-run" if preview else "real")
        batch.only, batch.force = [resolver.find_matches(name)[0].id for name in names], force
        return run_stages(store, batch)


def run_stage(store: Store, step: str, name: str | None) -> ApiResult[Batch]:
    """Run one stage, or maintenance, on the batch `name` or else the last batch. A completed step is not repeated.

    `scan` without a `name` starts a batch. A maintenance that is still due runs before `notify`, with a notice.
    Raise InvalidInputError if `step` is unknown or an earlier stage has not run.
    """
    if step not in STEP_ORDER:
        raise InvalidInputError(
            f'There is no stage "{step}". The stages are {", ".join(STAGE_ORDER)}. Maintenance runs before notify.'
        )
    step_index, move_index = STEP_ORDER.index(step), STEP_ORDER.index("move")
    is_real = step_index >= move_index and not store.policy.dry_run
    # The manifest stage commits the journal of `move` itself, because it can roll the batch back.
    with open_for_write(store, recover=step != "manifest") if is_real else open_for_dry_run(store):
        batch = (
            _create_manual_batch(store) if step == "scan" and name is None else _read_local_batch(store, name or "last")
        )
        next_stage = get_next_stage(batch)
        if next_stage is None or not is_step_due(store, batch, step):
            return ApiResult(batch)
        if STEP_ORDER.index(next_stage) <= move_index <= step_index:
            if batch.mode in ("review", "simulation"):
                raise InvalidInputError(
                    f"Batch {batch.id} was made by `plan`. Only `coldstore commit` moves a pending plan."
                )
            batch.mode = "real" if is_real else "dry-run"
            if not is_real and next_stage == "move":
                return ApiResult(batch)
        if next_stage != ("notify" if step == "maintenance" else step):
            raise InvalidInputError(
                f"Batch {batch.id} is not ready for {step}. Run `coldstore run {next_stage}` first."
            )
        return _continue_batch(store, batch, step)


def _continue_batch(store: Store, batch: Batch, through: str) -> ApiResult[Batch]:
    """Run the due steps up to `through`, and add a notice if maintenance has just run or is the next step."""
    require_untampered(batch)
    was_due = is_step_due(store, batch, "maintenance")
    run_stages(store, batch, through=through)
    if is_step_due(store, batch, "maintenance"):
        return ApiResult(batch, [notices.MAINTENANCE_DUE()] if batch.index else [])
    return ApiResult(batch, [notices.MAINTENANCE_RAN()] if was_due else [])


def _create_manual_batch(store: Store) -> Batch:
    batch = create_batch(store, "run", "dry-run" if store.policy.dry_run else "real")
    # A repeated scan replaces a batch that has only been scanned, so that none stays unfinished.
    for summary in store.batches.list_summaries()[:1]:
        if (summary.command, summary.state) == ("run", "unfinished") and not store.batches.read(summary.id).classify:
            batch.id = summary.id
    return batch


def _read_local_batch(store: Store, name: str) -> Batch:
    batch = store.batches.read(name)
    if batch.id not in store.batches.list_ids():
        raise InvalidInputError(notices.FOREIGN_BATCH(batch=batch.id, folder=store.batches.directory))
    batch = store.batches.read(batch.id)
    if batch.retired and batch.mode != "review":
        raise InvalidInputError(notices.BATCH_SUPERSEDED(batch=batch.id))
    return batch


def resume_batches(store: Store, name: str | None = None) -> ApiResult[Batch] | None:
    """Finish the batch `name`, or else every interrupted batch. Return the newest, or None if there is none."""
    with open_for_write(store):
        require_no_upload(store)
        interrupted = [
            summary.id for summary in reversed(store.batches.list_summaries()) if summary.state == "unfinished"
        ]
        result = None
        for batch_name in [name] if name else interrupted:
            batch = _read_local_batch(store, batch_name)
            if batch.mode == "real" and batch.move is None:
                require_real_mode(store)
            result = _continue_batch(store, batch, STEP_ORDER[-1])
        return result
