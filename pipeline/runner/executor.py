"""Runs the stages and maintenance on a batch, and saves its progress.

Older batches are trimmed of their kept sessions, so that a batch's size follows its moves and not the home's size.
"""

import logging
from collections import Counter

import msgspec

from pipeline.archive.disk_usage import measure_disk_usage
from pipeline.archive.store import Store
from pipeline.batch import directory
from pipeline.batch.directory import BatchDirectory
from pipeline.batch.model import (
    STAGE_ORDER,
    Batch,
    BatchCommand,
    BatchMode,
    ClassifyResult,
    MoveOutcome,
    MoveResult,
    OmittedSessions,
    RetirementReason,
)
from pipeline.dsh.session_tree import group_family_indexes
from pipeline.notices import sweep as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.policy.validation import validate_policy
from pipeline.retention.budgets import list_budgeted_indexes
from pipeline.retention.rules import classify_sessions
from pipeline.runner.audit import find_differences
from pipeline.util import clock
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import remove_file

logger = logging.getLogger(__name__)

# The steps are the seven stages and maintenance, which runs before the last of them.
STEP_ORDER = (*STAGE_ORDER[:-1], "maintenance", STAGE_ORDER[-1])


def create_batch(store: Store, command: BatchCommand, mode: BatchMode, now: int | None = None) -> Batch:
    """Return an empty batch whose id sorts after all existing ones. The caller must hold the run lock."""
    # The manifest keeps a batch's id after its file is pruned.
    existing_ids = {*store.batches.list_ids(), *(entry.batch or "" for entry in store.catalog.get_entries().values())}
    made_at = clock.now_ms()
    return Batch(
        version=1,
        id=directory.generate_batch_id(existing_ids),
        command=command,
        mode=mode,
        now=made_at if now is None else now,
        made_at=made_at,
        policy=store.policy.to_public_dict(),
    )


def get_next_stage(batch: Batch) -> str | None:
    """Return the first of the seven stages that has not run on `batch`, or None if all have."""
    return next((stage for stage in STAGE_ORDER if getattr(batch, stage) is None), None)


def is_step_due(store: Store, batch: Batch, step: str) -> bool:
    """Return whether `step` has yet to run on `batch`. Maintenance is due until its backup has a result."""
    if step != "maintenance":
        return getattr(batch, step) is None
    if batch.notify:
        return False
    return batch.maintenance is None or (needs_backup(store, batch) and batch.maintenance.backup is None)


def needs_backup(store: Store, batch: Batch) -> bool:
    """Return whether the maintenance of `batch` includes a backup."""
    return bool(store.policy.backup_repository) and batch.command != "freeze"


def run_stages(store: Store, batch: Batch, *, through: str = STEP_ORDER[-1]) -> Batch:
    """Run the due steps up to and including `through`. A batch whose mode is not "real" stops before `move`."""
    saved_before = measure_disk_usage(store).saved_bytes if batch.mode == "real" else 0
    for step in STEP_ORDER[: STEP_ORDER.index(through) + 1]:
        if step == "move" and batch.mode != "real":
            break
        if is_step_due(store, batch, step):
            logger.debug("batch %s: running %s", batch.id, step)
            _run_step(store, batch, step, saved_before)
            # A write that fails on a full disk must not separate a move from its manifest, or prevent the notification.
            if step == through or step not in ("move", "maintenance"):
                store.batches.write(batch)
    has_moved = batch.list_outcomes("frozen") or batch.list_deletion_outcomes("deleted")
    if has_moved or (batch.mode == "real" and store.batches.get_pending_id() == batch.id):
        retire_pending(store, "superseded")
    store.batches.prune_batches(store.policy.keep_batches)
    trim_older_batches(store.batches)
    return batch


def _run_step(store: Store, batch: Batch, step: str, saved_before: int) -> None:
    # The imports are deferred: commands that only report on a batch need no stage, and a dry run needs only three.
    from stages import classify, plan, scan

    if stage := {"scan": scan, "classify": classify, "plan": plan}.get(step):
        stage.run(batch, store)
        return
    from pipeline.runner import maintenance
    from stages import index, manifest, move, notify

    if step == "maintenance":
        maintenance.run_maintenance(batch, store, saved_before, with_backup=needs_backup(store, batch))
    else:
        {"move": move, "manifest": manifest, "index": index, "notify": notify}[step].run(batch, store)


def retire_pending(store: Store, reason: RetirementReason) -> str | None:
    """Retire the pending batch with `reason`. Return its id, or None if no batch was pending."""
    pending_id = store.batches.get_pending_id()
    if pending_id:
        remove_file(store.batches.pending_path)
        try:
            batch = store.batches.read(pending_id)
        except InvalidInputError:
            return pending_id
        if batch.mode == "review":
            batch.retired = reason
            store.batches.write(batch)
    return pending_id


def supersede_unfinished(store: Store) -> None:
    """Mark each unfinished batch as superseded, because a real sweep does its remaining work.

    The batch keeps the record of the sessions that it froze or deleted.
    """
    for summary in store.batches.list_summaries():
        if summary.state == "unfinished":
            batch = store.batches.read(summary.id)
            frozen = [entry.id for entry in store.catalog.get_entries().values() if entry.batch == batch.id]
            records = store.catalog.read_manifest().trash.values()
            deleted = [record.entry.id for record in records if record.entry.expired_by == batch.id]
            if (frozen or deleted) and not batch.manifest:
                batch.move = MoveResult([MoveOutcome(id=session_id, outcome="frozen") for session_id in frozen], [], [])
                batch.move.deletions = [MoveOutcome(id=session_id, outcome="deleted") for session_id in deleted]
            batch.retired = "superseded"
            store.batches.write(batch)


def require_real_mode(store: Store) -> None:
    """Raise InvalidInputError if the policy sets dryRun."""
    if store.policy.dry_run:
        raise InvalidInputError(notices.IN_DRY_RUN())


# Omitting no more sessions than this saves too little to justify losing their replay.
_MIN_OMITTED_COUNT = 20


def trim_older_batches(directory: BatchDirectory) -> None:
    """Trim the finished batches in `directory`, except the newest and any that may still be executed."""
    for summary in directory.list_summaries()[1:]:
        is_finished = summary.state in ("done", "failed", "superseded") and summary.has_changes
        planned_count = summary.planned + summary.planned_deletions + summary.planned_destructions
        is_worthwhile = summary.listed - planned_count > max(_MIN_OMITTED_COUNT, planned_count)
        if is_finished and is_worthwhile and not summary.trimmed:
            with suppress_and_log(InvalidInputError, OSError):
                directory.write(trim_batch(directory.read(summary.id)))


def trim_batch(batch: Batch) -> Batch:
    """Return a copy of `batch` with the families that its plan affects, and the totals needed to derive that plan."""
    assert batch.scan and batch.classify
    sessions, decisions = batch.scan.sessions, batch.classify.decisions
    affected_ids = {*batch.get_planned_causes(), *(batch.only or ())}
    omitted_indexes = {
        index
        for family in group_family_indexes(sessions)
        if not any(sessions[index].id in affected_ids for index in family)
        for index in family
    }
    trimmed_batch = (
        _omit_unexpired(_omit_sessions(batch, omitted_indexes))
        if len(sessions) == len(decisions) and not any(find_differences(batch))
        else None
    )
    # An edited batch keeps its evidence, and a consistent batch must stay consistent.
    return trimmed_batch if trimmed_batch and not any(find_differences(trimmed_batch)) else _omit_sessions(batch, set())


def _omit_unexpired(batch: Batch) -> Batch:
    """Return a copy of `batch` without the cold sessions and trash items that its plan does not affect."""
    assert batch.scan
    if (expiry := batch.scan.expiry) is None:
        return batch
    deleted_ids = set(batch.list_planned_deletions())
    cold_sessions = [facts for facts in expiry.cold if facts.id in deleted_ids]
    expiry = msgspec.structs.replace(expiry, cold=cold_sessions, trash=batch.list_planned_destructions())
    return msgspec.structs.replace(batch, scan=msgspec.structs.replace(batch.scan, expiry=expiry))


def _omit_sessions(batch: Batch, omitted_indexes: set[int]) -> Batch:
    assert batch.scan and batch.classify
    sessions, decisions = batch.scan.sessions, batch.classify.decisions
    budgeted_indexes: set[int] = set()
    if omitted_indexes:
        early_decisions = classify_sessions(
            batch.scan, validate_policy(batch.policy, "The batch's policy"), batch.now, early=True
        )
        budgeted_indexes = omitted_indexes.intersection(list_budgeted_indexes(decisions, early_decisions))
    omitted = OmittedSessions(
        sessions=len(omitted_indexes),
        size=sum(sessions[index].size for index in omitted_indexes),
        reasons=dict(Counter(reason for index in sorted(omitted_indexes) if (reason := decisions[index].reason))),
        budgeted=len(budgeted_indexes),
        budgeted_bytes=sum(sessions[index].size for index in budgeted_indexes),
    )
    kept = [facts for index, facts in enumerate(sessions) if index not in omitted_indexes]
    return msgspec.structs.replace(
        batch,
        scan=msgspec.structs.replace(batch.scan, sessions=kept, omitted=omitted),
        classify=ClassifyResult([decision for index, decision in enumerate(decisions) if index not in omitted_indexes]),
    )
