"""Classifies each live session as one to freeze or to keep, with the reason for keeping it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from pipeline.batch.model import Decision, KeepReason, ScanResult, SessionFacts
from pipeline.dsh.session_tree import group_family_indexes
from pipeline.policy.model import Policy, Rule
from pipeline.util import clock, paths


@dataclass(frozen=True)
class RetentionTerms:
    """The clock and the thresholds that apply to one session."""

    now: int
    installed_at: int | None
    min_idle_ms: int
    kept_by_rule: bool
    retention_ms: float
    # Shorter than the retention when a budget is looking for sessions to move early.
    too_new_ms: float
    max_hold_ms: float


@dataclass(frozen=True)
class KeepRule:
    """One reason to keep a session live. `switch` names the policy field that can disable it, if there is one."""

    reason: KeepReason
    switch: str | None
    applies: Callable[[SessionFacts, RetentionTerms], bool]
    description: str


def _is_within_max_hold(session: SessionFacts, terms: RetentionTerms) -> bool:
    """Return whether `session` has been idle for less than `maxHoldDays`, which limits `EXPIRING_REASONS`."""
    return terms.now - session.active_at < terms.max_hold_ms


def _is_unread(session: SessionFacts, terms: RetentionTerms) -> bool:
    return (
        session.last_prompt_at is not None
        and not (session.from_web or session.reopened or session.marked_read or session.subagent)
        and terms.installed_at is not None
        and (session.created_at or 0) >= terms.installed_at
        and _is_within_max_hold(session, terms)
    )


def _was_restored(session: SessionFacts, terms: RetentionTerms) -> bool:
    return session.restored_at is not None and terms.now - session.restored_at < terms.retention_ms


def _is_too_new(session: SessionFacts, terms: RetentionTerms) -> bool:
    return (
        terms.now - session.active_at < terms.too_new_ms or terms.now - (session.last_event_at or 0) < terms.min_idle_ms
    )


KEEP_RULES = (
    KeepRule("already-cold", None, lambda session, _: session.already_cold, "the cold tier has this id too"),
    KeepRule("live", None, lambda session, _: session.live, "DSH has it open"),
    KeepRule("unreadable", None, lambda session, _: session.unreadable is not None, "its log cannot be judged"),
    KeepRule("bound", None, lambda session, _: bool(session.bound_by), "a chat, a restart or a setting needs it"),
    KeepRule("pinned", "keep_pinned", lambda session, _: session.pinned, "pinned in DSH"),
    KeepRule("starred", "keep_starred", lambda session, _: session.starred, "starred"),
    KeepRule("unread", "keep_unread", _is_unread, "run outside the web UI and never opened"),
    KeepRule(
        "goal",
        "keep_goals",
        lambda session, terms: session.open_goal and _is_within_max_hold(session, terms),
        "its goal is still open",
    ),
    KeepRule(
        "todo",
        "keep_todos",
        lambda session, terms: session.open_todo and _is_within_max_hold(session, terms),
        "a todo is not completed",
    ),
    KeepRule("scheduled", "keep_scheduled", lambda session, _: session.scheduled, "a reminder points at it"),
    KeepRule("subagent", "keep_subagents", lambda session, _: session.subagent, "a subagent"),
    KeepRule("named", "keep_named", lambda session, _: session.named, "a caller chose its id"),
    KeepRule(
        "referenced", "keep_referenced", lambda session, _: bool(session.referenced_by), "a plugin's file names it"
    ),
    KeepRule("rule", None, lambda _, terms: terms.kept_by_rule, "a rule keeps it"),
    KeepRule("restored", None, _was_restored, "restored recently"),
    KeepRule("too-new", None, _is_too_new, "used recently"),
)
EXPIRING_REASONS = ("unread", "goal", "todo")
FAMILY_DESCRIPTION = "its parent, a subagent or a side conversation stays"

_REASONS_KEEPING_ANCESTORS = {"live", "unreadable", "bound", "pinned", "starred", "scheduled", "too-new"}
# Users do not reopen a finished subagent to complete its goal or todos.
_REASONS_IGNORED_IN_SUBAGENTS = {"goal", "todo"}


_get_glob_matcher = cache(paths.compile_glob_matcher)


def _matches_rule(rule: Rule, session: SessionFacts, user_home: str | None) -> bool:
    return rule.archived in (None, session.archived) and (
        rule.cwd is None or (session.cwd is not None and _get_glob_matcher(rule.cwd, user_home)(session.cwd))
    )


def find_first_rule(session: SessionFacts, rules: list[Rule], user_home: str | None, start: int = 0) -> int | None:
    """Return the index of the first of `rules`, from index `start` on, that matches `session`, or None.

    A redacted session has no cwd, so a rule with a cwd matches it only if the session records that rule's index.
    """
    for index, rule in enumerate(rules[start:], start):
        if index == session.rule if session.redacted and rule.cwd else _matches_rule(rule, session, user_home):
            return index
    return None


def classify_sessions(
    scan: ScanResult, policy: Policy, now: int, *, early: bool = False, forced: frozenset[str] = frozenset()
) -> list[Decision]:
    """Return one decision for each session of `scan`, in the same order.

    With `early`, classify as if every `retainDays` were 0. For the ids in `forced`, ignore every reason that a policy
    switch can disable.
    """
    max_hold_ms = math.inf if policy.max_hold_days is None else policy.max_hold_days * clock.DAY_MS

    @cache
    def get_terms(rule_index: int | None) -> RetentionTerms:
        rule = None if rule_index is None else policy.rules[rule_index]
        days = policy.retain_days if rule is None or rule.retain_days is None else rule.retain_days
        retention_ms = max(days * clock.DAY_MS, policy.min_idle_ms)
        too_new_ms = policy.min_idle_ms if early else retention_ms
        return RetentionTerms(
            now, scan.installed_at, policy.min_idle_ms, bool(rule and rule.keep), retention_ms, too_new_ms, max_hold_ms
        )

    enabled_rules = [rule for rule in KEEP_RULES if rule.switch is None or getattr(policy, rule.switch)]
    mandatory_rules = [rule for rule in KEEP_RULES if rule.switch is None]
    rule_indexes = [find_first_rule(session, policy.rules, scan.user_home) for session in scan.sessions]
    keep_reasons = [
        [
            rule.reason
            for rule in (mandatory_rules if session.id in forced else enabled_rules)
            if rule.applies(session, terms)
        ]
        for session, terms in zip(scan.sessions, map(get_terms, rule_indexes), strict=True)
    ]
    find_kept_indexes = _find_kept_sessions if policy.keep_subagents else _find_kept_families
    kept_indexes = find_kept_indexes(scan.sessions, keep_reasons)
    return [
        Decision(id=session.id, action="keep", reason=reasons[0] if reasons else "family", rule=rule_index)
        if index in kept_indexes
        else Decision(id=session.id, action="freeze", reason=None, rule=rule_index)
        for index, (session, reasons, rule_index) in enumerate(
            zip(scan.sessions, keep_reasons, rule_indexes, strict=True)
        )
    ]


def _find_kept_sessions(sessions: list[SessionFacts], keep_reasons: list[list[KeepReason]]) -> set[int]:
    """Return the indexes of the sessions to keep when subagents do not move with their parent."""
    kept_indexes = set()
    for family in group_family_indexes(sessions):
        held_parent_ids: set[str | None] = set()
        for index in reversed(family):
            session = sessions[index]
            if session.id in held_parent_ids or _REASONS_KEEPING_ANCESTORS.intersection(keep_reasons[index]):
                held_parent_ids.add(session.parent)
            if session.id in held_parent_ids or keep_reasons[index]:
                kept_indexes.add(index)
    for group in group_side_conversations(sessions):
        if not kept_indexes.isdisjoint(group):
            kept_indexes.update(group)
    return kept_indexes


def _find_kept_families(sessions: list[SessionFacts], keep_reasons: list[list[KeepReason]]) -> set[int]:
    """Return the indexes of the sessions to keep when each family moves as a whole."""

    def keeps_family(index: int) -> bool:
        reasons = keep_reasons[index]
        return bool(reasons) and not (sessions[index].subagent and _REASONS_IGNORED_IN_SUBAGENTS.issuperset(reasons))

    return {index for family in group_family_indexes(sessions) if any(map(keeps_family, family)) for index in family}


class _Node(NamedTuple):
    id: str
    parent: str | None


def get_required_parent(session: SessionFacts, *, keep_subagents: bool) -> str | None:
    """Return the id of the parent that `session` must move with. With `keep_subagents`, a subagent has none."""
    return None if keep_subagents and session.subagent else session.parent


def group_side_conversations(sessions: list[SessionFacts]) -> list[list[int]]:
    """Return the indexes in `sessions` of each source and its side conversations, the source first."""
    parents = [get_required_parent(session, keep_subagents=True) for session in sessions]
    source_ids = set(parents)
    indexes = [index for index, session in enumerate(sessions) if parents[index] or session.id in source_ids]
    nodes = [_Node(sessions[index].id, parents[index]) for index in indexes]
    return [[indexes[member] for member in family] for family in group_family_indexes(nodes)]


def group_sessions(sessions: list[SessionFacts], *, keep_subagents: bool) -> list[list[int]]:
    """Partition the indexes of `sessions` into the groups that move as a whole, with parents first in each."""
    if not keep_subagents:
        return group_family_indexes(sessions)
    groups = group_side_conversations(sessions)
    grouped = {index for group in groups for index in group}
    return groups + [[index] for index in range(len(sessions)) if index not in grouped]
