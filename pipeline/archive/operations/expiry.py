"""Checks the planned expiry of a batch against the current state, and moves the expired families to the trash."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from pipeline.archive.operations import delete, trash
from pipeline.archive.operations.expiry_scan import scan_for_expiry
from pipeline.archive.operations.freeze import build_skipped_outcomes
from pipeline.archive.operations.results import SessionResult
from pipeline.archive.store import Store
from pipeline.batch.model import Batch, MoveOutcome, SessionFacts, SkipReason
from pipeline.live.scanner import require_readable_state, scan_live_tier
from pipeline.retention.expiry import classify_cold_families, select_expired_items
from pipeline.util import clock


def scan_live_sessions(store: Store) -> list[SessionFacts]:
    """Return the facts of the live sessions. Raise InvalidInputError if a file that protects sessions is unreadable."""
    require_readable_state(store)
    return scan_live_tier(store, store.catalog.get_ids(), update_cache=False).scan.sessions


def find_deletion_skip_reasons(store: Store, batch: Batch) -> dict[str, SkipReason]:
    """Return the reason for each planned deletion that the current facts, policy and clock do not allow, by id."""
    if not (batch.plan and batch.plan.deletions and batch.scan and batch.scan.expiry):
        return {}
    if not store.policy.deletes_sessions:
        return dict.fromkeys(batch.list_planned_deletions(), "too-new")
    scan = scan_for_expiry(store, batch.id, scan_live_sessions(store))
    decisions = classify_cold_families(scan, store.policy, str(Path.home()), clock.now_ms())
    decisions_by_id = {session_id: decision for decision in decisions for session_id in decision.ids}
    reviewed_digests = {facts.id: facts.digest for facts in batch.scan.expiry.cold}
    reasons: dict[str, SkipReason] = {}
    for deletion in batch.plan.deletions:
        planned_ids = set(deletion.ids)
        reasons |= dict.fromkeys(planned_ids - decisions_by_id.keys(), "missing")
        # Without a missing parent, the other members can form several families.
        families = {id(decision): decision for decision in map(decisions_by_id.get, deletion.ids) if decision}
        for decision in families.values():
            reason: SkipReason | None = decision.reason
            if not reason and not planned_ids.issuperset(decision.ids):
                reason = "family"
            elif not reason and any(member.digest != reviewed_digests[member.id] for member in decision.members):
                reason = "changed"
            if reason:
                reasons |= dict.fromkeys(planned_ids.intersection(decision.ids), reason)
    return reasons


def execute_planned_deletions(store: Store, batch: Batch) -> list[MoveOutcome]:
    """Move the planned families that still qualify to the trash, and commit. The caller holds the run lock."""
    assert batch.plan
    # An interrupted attempt may have moved some already.
    deleted_ids = {item.id for item in list_expired_items(store, batch.id)}
    reasons = find_deletion_skip_reasons(store, batch)
    families = [
        [session_id for session_id in deletion.ids if session_id not in reasons] for deletion in batch.plan.deletions
    ]
    results = delete_cold_families(store, families, batch.id)
    outcomes = [
        MoveOutcome(
            id=result.id,
            outcome="deleted" if result.outcome == "deleted" else "failed",
            detail=result.detail,
            system_cause=result.notice.values.get("system_cause") if result.notice else None,
        )
        for result in results
    ]
    outcomes += [MoveOutcome(id=session_id, outcome="deleted") for session_id in sorted(deleted_ids)]
    return outcomes + build_skipped_outcomes(sorted(reasons.keys() - deleted_ids), reasons)


def delete_cold_families(store: Store, families: Sequence[list[str]], batch_id: str | None) -> list[SessionResult]:
    """Move `families`, each a list of cold ids, to the trash. `batch_id` is the batch whose undo restores them."""
    entries = {entry.id: entry for entry in store.catalog.get_entries().values()}
    candidates = [
        [
            delete.build_cold_candidate(
                msgspec.structs.replace(entries[session_id], expired_by=batch_id or msgspec.UNSET)
            )
            for session_id in family
        ]
        for family in families
        if family
    ]
    return delete.delete_families(store, candidates) if candidates else []


def list_expired_items(store: Store, batch_id: str) -> list[trash.TrashItem]:
    """Return the items in the trash that the batch `batch_id` moved there."""
    return [item for item in trash.list_trash_items(store) if item.entry and item.entry.expired_by == batch_id]


def list_destroyable_items(store: Store, batch: Batch) -> list[trash.TrashItem]:
    """Return the items that `batch` plans to destroy and that the current facts, policy and clock still select."""
    if not (batch.plan and batch.plan.destructions):
        return []
    scan = scan_for_expiry(store, batch.id, None)
    expired = {(facts.id, facts.deleted_at) for facts in select_expired_items(scan, store.policy, clock.now_ms())}
    # Two copies of one id can have the same timestamp.
    expired -= {(facts.id, facts.deleted_at) for facts in scan.trash if facts.protected}
    expired &= {(destruction.id, destruction.deleted_at) for destruction in batch.plan.destructions}
    return [item for item in trash.list_trash_items(store) if (item.id, item.deleted_at) in expired]
