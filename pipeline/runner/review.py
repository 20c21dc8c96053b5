"""Implements the review workflow: a plan is staged, and then committed or discarded.

Also replays and undoes batches.
"""

import os

from pipeline.archive.operations import expiry, trash
from pipeline.archive.operations.restore import restore_entries
from pipeline.archive.operations.results import OperationReport
from pipeline.archive.store import Store
from pipeline.archive.transaction.lock import open_for_dry_run, open_for_write
from pipeline.batch.model import Batch, BatchCommand
from pipeline.live.scanner import require_readable_state
from pipeline.notices import sweep as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.runner import approval
from pipeline.runner.audit import require_untampered
from pipeline.runner.executor import create_batch, require_real_mode, retire_pending, run_stages
from pipeline.util import clock
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import remove_file


def stage_plan(store: Store, *, now: int | None = None, redacted: bool = False) -> Batch:
    """Plan a sweep and make it the pending batch. With `redacted` or `now`, the plan never becomes pending.

    With `redacted`, return the redacted copy, which `commit_batch` accepts as a file unless `now` is set.
    """
    if redacted or now is not None:
        with open_for_dry_run(store):
            batch = run_stages(store, create_batch(store, "plan", "simulation", now))
            return approval.redact_plan(store, batch, sign=now is None) if redacted else batch
    with open_for_write(store):
        batch = run_stages(store, create_batch(store, "plan", "review"))
        store.batches.set_pending(batch)
        store.batches.prune_batches(store.policy.keep_batches)
        return batch


def commit_batch(store: Store, name: str) -> Batch:
    """Execute the pending batch, or the redacted plan in the file `name`.

    Raise InvalidInputError unless `name` identifies one of those, and it is unedited.
    """
    require_real_mode(store)
    with open_for_write(store):
        if name != "last" and os.path.isfile(name) and (plan := store.batches.read(name)).rules_digest:
            require_untampered(plan)
            require_readable_state(store)
            approval.resolve_plan(store, plan)
            return _execute_copy(store, plan, "commit")
        if not (pending_id := store.batches.get_pending_id()):
            raise InvalidInputError(notices.NOTHING_PENDING(name=name))
        batch = store.batches.read(pending_id)
        if name != batch.id:
            _require_reviewed_batch(store, name, batch)
        if batch.mode == "simulation":
            raise InvalidInputError(notices.IS_A_SIMULATION(batch=batch.id))
        require_untampered(batch)
        # Unreadable state must raise here, while the plan is still pending.
        require_readable_state(store)
        store.catalog.get_entries()
        batch.mode, batch.committed_at = "real", clock.now_ms()
        store.batches.write(batch)
        remove_file(store.batches.pending_path)
        return run_stages(store, batch)


def _require_reviewed_batch(store: Store, name: str, batch: Batch) -> None:
    """Raise InvalidInputError unless `name` resolves to a batch equal to `batch`.

    `last` means the newest batch, as in `audit`, so that the audited plan is the one that is executed.
    """
    may_match = name == "last" or os.path.isfile(name) or batch.id.startswith(name)
    reviewed = store.batches.read(name) if may_match else None
    if reviewed is None or reviewed.id != batch.id:
        raise InvalidInputError(notices.OTHER_IS_PENDING(name=name, batch=batch.id))
    if reviewed != batch:
        raise InvalidInputError(notices.DIFFERS_FROM_PENDING(name=name))


def discard_pending(store: Store, expected: str | None = None) -> str | None:
    """Discard the pending batch and return its id. Raise InvalidInputError if `expected` is set and is not that id."""
    with open_for_write(store):
        if expected and store.batches.get_pending_id() != expected:
            raise InvalidInputError(notices.NO_LONGER_PENDING(batch=expected))
        with suppress_and_log(InvalidInputError):
            return retire_pending(store, "discarded")
        remove_file(store.batches.pending_path)
        return None


def reexecute_batch(store: Store, name: str) -> Batch:
    """Execute the plan of the batch `name` in a new batch, with the same revalidation as a commit."""
    require_real_mode(store)
    original = store.batches.read(name)
    if original.mode == "simulation":
        raise InvalidInputError(
            f"Batch {original.id} was planned with --now or --redact, so it is never executed by `replay`. "
            "`coldstore commit FILE` applies a plan that was written with --redact."
        )
    if original.plan is None:
        raise InvalidInputError(f"Batch {original.id} has no plan yet. Finish it with `coldstore resume`.")
    require_untampered(original)
    with open_for_write(store):
        return _execute_copy(store, original, "replay")


def _execute_copy(store: Store, original: Batch, command: BatchCommand) -> Batch:
    """Run a new batch that has the policy, the facts and the plan of `original`."""
    batch = create_batch(store, command, "real", original.now)
    batch.policy, batch.rules_digest = original.policy, original.rules_digest
    batch.only, batch.force, batch.committed_at = original.only, original.force, batch.made_at
    batch.scan, batch.classify, batch.plan = original.scan, original.classify, original.plan
    store.batches.write(batch)
    return run_stages(store, batch)


def undo_batch(store: Store, name: str, *, force: bool = False) -> OperationReport:
    """Restore the sessions that are still cold from the batch `name`, and those that it moved to the trash.

    `last` is the newest batch that froze or deleted any.
    """
    with open_for_write(store):
        entries = store.catalog.get_entries().values()
        trash_records = store.catalog.read_manifest().trash.values()
        batch_ids = {entry.batch for entry in entries if entry.batch}
        batch_ids.update(record.entry.expired_by for record in trash_records if record.entry.expired_by)
        if name == "last":
            summaries = (summary for summary in store.batches.list_summaries() if summary.frozen or summary.deleted)
            name = max([*batch_ids, *(summary.id for summary in summaries)], default=name)
        # The manifest keeps a batch's id after its file is pruned.
        batch_id = name if name in batch_ids else store.batches.read(name).id
        report = restore_entries(store, [entry for entry in entries if entry.batch == batch_id], force=force)
        if trash_names := [item.key for item in expiry.list_expired_items(store, batch_id)]:
            trash_report = trash.restore_trash_items(store, trash_names, force=force)
            report.sessions += trash_report.sessions
            report.notices += [notice for notice in trash_report.notices if notice not in report.notices]
        return report
