"""Moves the planned sessions that still qualify under the current policy, roots and real clock."""

from pipeline.archive.operations import expiry, trash
from pipeline.archive.operations.freeze import (
    MovePreparer,
    PreparedMove,
    build_failed_outcomes,
    build_skipped_outcomes,
    move_from_live_tier,
)
from pipeline.archive.operations.revalidation import PlanRevalidator
from pipeline.archive.store import Store
from pipeline.archive.transaction import journal
from pipeline.batch.model import Batch, MoveOutcome, MoveResult
from pipeline.live import marks
from pipeline.notices.errors import describe_error
from pipeline.util.credentials import mask_credentials
from pipeline.util.progress import track_progress
from pipeline.util.system_causes import get_system_cause


def run(batch: Batch, store: Store) -> None:
    """Delete and freeze the planned families, clear the leftover cache documents, and set `batch.move`."""
    assert batch.scan and batch.plan
    marks.start_unread_tracking(store, batch.scan.sessions)
    batch.move = result = MoveResult([], [], [])
    if batch.plan.deletions:
        # Deletions are committed first, because the journal of the freezes stays pending for the manifest stage.
        result.deletions = expiry.execute_planned_deletions(store, batch)
    if not (batch.plan.moves or batch.plan.leftovers):
        return
    revalidator = initial_revalidator = PlanRevalidator(batch, store)
    # An interrupted attempt at this stage may have frozen some already.
    frozen_ids = {entry.id for entry in store.catalog.get_entries().values() if entry.batch == batch.id}
    preparer = MovePreparer(store, "cold", batch.id)
    prepared_families: list[tuple[list[str], list[PreparedMove]]] = []
    for move in batch.plan.moves:
        result.outcomes += [
            MoveOutcome(id=session_id, outcome="frozen") for session_id in move.ids if session_id in frozen_ids
        ]
        ids = [session_id for session_id in move.ids if session_id not in frozen_ids]
        try:
            if skip_reasons := revalidator.find_skip_reasons(ids):
                result.outcomes += build_skipped_outcomes(ids, skip_reasons)
            elif ids:
                prepared_families.append(
                    (ids, [preparer.prepare_move(revalidator.pop_session(session_id)) for session_id in ids])
                )
        except OSError as error:
            result.outcomes += build_failed_outcomes(ids, error)
    journal.write_move_intent(store, [prepared.move for _, family in prepared_families for prepared in family])
    for ids, family in track_progress(prepared_families, "Moving", len(prepared_families)):
        # Someone may pin a session while a long batch is under way.
        if revalidator.is_outdated():
            revalidator = PlanRevalidator(batch, store)
        skip_reasons = {} if revalidator is initial_revalidator else revalidator.find_skip_reasons(ids)
        result.outcomes += (
            build_skipped_outcomes(ids, skip_reasons) if skip_reasons else move_from_live_tier(store, family)
        )
    for outcome in result.outcomes:
        outcome.detail = outcome.detail and mask_credentials(outcome.detail)
    for session_id in sorted(revalidator.find_idle_leftovers().intersection(batch.plan.leftovers)):
        try:
            trash.move_cache_document_to_trash(store, session_id)
            result.cleared.append(session_id)
        except OSError as error:
            result.errors.append(f"Not cleared: the cache document of {session_id}. {describe_error(error)}.")
            result.system_cause = get_system_cause(error)
