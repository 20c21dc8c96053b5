"""Checks the moves of a plan against the current state of the home, just before they are executed."""

from functools import cached_property, partial

from pipeline.archive.store import Store
from pipeline.batch.model import Batch, Decision, SessionFacts, SkipReason
from pipeline.dsh.registry import get_registry_version, read_registry
from pipeline.dsh.session_tree import index_children
from pipeline.live.scanner import LiveSession, require_readable_state, scan_live_tier, take_kept_scan
from pipeline.retention.budgets import has_budget, list_idle_leftovers, select_over_budget
from pipeline.retention.rules import classify_sessions, get_required_parent
from pipeline.util import clock


class PlanRevalidator:
    """The current state of the home, against which the planned moves of a batch are classified again."""

    def __init__(self, batch: Batch, store: Store) -> None:
        assert batch.scan
        self._store, self._now, self._forced = store, clock.now_ms(), batch.forced_ids
        require_readable_state(store)
        self._registry_version = get_registry_version(store.home)
        self._protected_ids = self._read_protected_ids()
        live_scan = take_kept_scan(store, batch.scan) or scan_live_tier(store, store.catalog.get_ids())
        self._scan, self._sessions = live_scan.scan, {session.facts.id: session for session in live_scan.sessions}
        self._index_by_id = {facts.id: index for index, facts in enumerate(self._scan.sessions)}
        self._children = index_children(self._scan.sessions)
        batch.scan.sessions[:] = map(self._deduplicate_facts, batch.scan.sessions)
        self._reviewed_digests = {facts.id: facts.digest for facts in batch.scan.sessions}

    def _deduplicate_facts(self, facts: SessionFacts) -> SessionFacts:
        """Return the new scan's object if it equals `facts`. Keeping both would cost 30 MB at 50,000 sessions."""
        current = self._sessions.get(facts.id)
        return current.facts if current and current.facts == facts else facts

    def _read_protected_ids(self) -> tuple[set[str], ...]:
        registry = read_registry(self._store.home)
        return registry.pinned, registry.archived, registry.scheduled, set(registry.bound_by)

    def is_outdated(self) -> bool:
        """Return whether the pinned, archived, scheduled or bound ids have changed since the scan.

        DSH also rewrites the registry files for other reasons, which do not justify the cost of another scan.
        """
        previous_version, self._registry_version = self._registry_version, get_registry_version(self._store.home)
        return previous_version != self._registry_version and self._protected_ids != self._read_protected_ids()

    @cached_property
    def _decisions(self) -> list[Decision]:
        """Return a decision for each session. A recent session qualifies only if the current budget selects it."""
        scan, policy = self._scan, self._store.policy
        decisions = classify_sessions(scan, policy, self._now, forced=self._forced)
        if has_budget(policy):
            early_decisions = classify_sessions(scan, policy, self._now, early=True, forced=self._forced)
            for group, _ in select_over_budget(scan, decisions, early_decisions, policy):
                for index in group:
                    decisions[index] = early_decisions[index]
        return decisions

    def find_skip_reasons(self, ids: list[str]) -> dict[str, SkipReason]:
        """Return the reason for each of a planned move's `ids` that no longer qualifies."""
        sessions, decisions = self._scan.sessions, self._decisions
        reasons: dict[str, SkipReason] = {}
        member_ids = set(ids)
        for session_id in ids:
            index = self._index_by_id.get(session_id)
            if index is None:
                reasons[session_id] = "missing"
            elif reason := decisions[index].reason:
                reasons[session_id] = reason
            elif sessions[index].digest != self._reviewed_digests.get(session_id):
                reasons[session_id] = "changed"
            elif any(relative not in member_ids for relative in self._list_required_relatives(sessions[index])):
                reasons[session_id] = "family"  # A relative that is not in the plan would have to move too.
        return reasons

    def _list_required_relatives(self, session: SessionFacts) -> list[str]:
        """Return the ids of the live parent and children that must move together with `session`."""
        get_parent = partial(get_required_parent, keep_subagents=self._store.policy.keep_subagents)
        children = (self._scan.sessions[index] for index in self._children.get(session.id, ()))
        relatives = [child.id for child in children if get_parent(child)]
        parent = get_parent(session)
        return [parent, *relatives] if parent and parent in self._index_by_id else relatives

    def pop_session(self, session_id: str) -> LiveSession:
        """Remove and return the scanned session, so that its memory is free for its catalog entry."""
        return self._sessions.pop(session_id)

    def find_idle_leftovers(self) -> set[str]:
        """Return the ids of the leftover cache documents that are still idle."""
        return set(list_idle_leftovers(self._scan, self._store.policy, self._now))
