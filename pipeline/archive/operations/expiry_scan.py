"""Collects the facts of the cold tier and of the trash on which expiry decides."""

from collections import Counter
from collections.abc import Mapping, Sequence

from pipeline.archive.catalog.model import Entry
from pipeline.archive.operations import expiry_clock, trash
from pipeline.archive.store import Store
from pipeline.archive.transaction.entry_refresh import read_current_entries
from pipeline.batch.model import ExpiryScan, SessionFacts, TrashFacts
from pipeline.dsh.facts import FACTS_VERSION
from pipeline.dsh.registry import read_registry
from pipeline.dsh.session_tree import TreeNode
from pipeline.live import marks
from pipeline.live.references import find_referenced_sessions
from pipeline.live.settings_references import find_settings_references
from pipeline.util.credentials import mask_credentials


def scan_for_expiry(
    store: Store, batch_id: str, live_sessions: Sequence[TreeNode] | None, *, save_clock: bool = False
) -> ExpiryScan:
    """Return the facts that the policy's expiry keys need. Without `live_sessions` the cold tier is omitted."""
    items = trash.list_trash_items(store)
    record = expiry_clock.observe_clock(store, {item.deleted_at for item in items}, batch_id)
    if save_clock:
        expiry_clock.save_clock(store, record)
    scan = ExpiryScan(clock_gaps=record.gaps)
    if live_sessions is not None and store.policy.deletes_sessions:
        scan.cold = scan_cold_tier(store, live_sessions)
    if store.policy.empty_trash_after_days is not None:
        scan.trash = _build_trash_facts(store, items, record.deletion_times)
    return scan


def scan_cold_tier(store: Store, live_sessions: Sequence[TreeNode]) -> list[SessionFacts]:
    """Return the facts of each cold session. `live` is set if it has a copy, parent or child in `live_sessions`."""
    entries = read_current_entries(store)
    id_counts = Counter(entry.id for entry in entries)
    cold_ids, live_ids = set(id_counts), {session.id for session in live_sessions}
    live_parent_ids = {session.parent for session in live_sessions}
    registry, stars = read_registry(store.home), marks.load_stars(store)
    bound_by = find_settings_references(store.home, cold_ids) | registry.bound_by
    referenced_by = find_referenced_sessions(store, cold_ids, live_ids) if store.policy.keep_referenced else {}
    return [
        SessionFacts(
            id=entry.id,
            title=_get_masked_title(entry),
            cwd=entry.cwd or None,
            size=entry.size,
            digest=entry.sha256,
            created_at=entry.created_at,
            last_prompt_at=entry.last_prompt_at,
            last_command_at=entry.last_command_at,
            restored_at=entry.renewed_at or None,
            parent=entry.parent,
            referenced_by=referenced_by.get(entry.id),
            bound_by=bound_by.get(entry.id),
            live=entry.id in live_ids or entry.id in live_parent_ids or entry.parent in live_ids,
            unreadable=_find_problem(entry, id_counts[entry.id]),
            pinned=entry.id in registry.pinned,
            starred=entry.id in stars,
            archived=entry.id in registry.archived,
            scheduled=entry.id in registry.scheduled,
        )
        for entry in entries
    ]


def _get_masked_title(entry: Entry) -> str | None:
    return mask_credentials(entry.title or "") or None


def _find_problem(entry: Entry, copy_count: int) -> str | None:
    if copy_count > 1:
        return "another cold session has the same id"
    if entry.facts_version < FACTS_VERSION or not (entry.created_at or entry.last_prompt_at):
        return "the time of its last use cannot be read from its log"
    return None


def _build_trash_facts(
    store: Store, items: list[trash.TrashItem], deletion_times: Mapping[int, int]
) -> list[TrashFacts]:
    marked_ids = marks.load_stars(store) | read_registry(store.home).pinned
    records = store.catalog.read_manifest().trash
    return [
        TrashFacts(
            id=item.id,
            title=_get_masked_title(item.entry) if item.entry else None,
            parent=item.parent,
            size=item.size,
            deleted_at=item.deleted_at,
            retained_since=max(deletion_times[item.deleted_at], (item.entry and item.entry.renewed_at) or 0),
            # A directory without a record may be a quarantined one whose record was lost.
            protected=item.quarantined or item.id in marked_ids or (item.origin != "cache" and item.key not in records),
        )
        for item in items
    ]
