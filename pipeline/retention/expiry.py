"""Selects the cold families to move to the trash, and the trash items to destroy."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pipeline.batch.model import ExpiryScan, KeepReason, SessionFacts, TrashFacts
from pipeline.dsh.session_tree import group_families
from pipeline.policy.model import Policy, Rule
from pipeline.retention.rules import find_first_rule
from pipeline.util import clock

# These reasons keep a cold family whatever the policy's switches say. Each is paired with its field of SessionFacts.
_PROTECTING_FIELDS: dict[KeepReason, str] = {
    "starred": "starred",
    "pinned": "pinned",
    "live": "live",
    "unreadable": "unreadable",
    "bound": "bound_by",
    "scheduled": "scheduled",
    "referenced": "referenced_by",
}


class FamilyDecision(NamedTuple):
    """A cold family, parents first. It expires if `reason` is None. `rule` is the rule that sets its period."""

    members: list[SessionFacts]
    reason: KeepReason | None
    rule: int | None

    @property
    def ids(self) -> list[str]:
        """Return the ids of the members."""
        return [member.id for member in self.members]


def measure_age(timestamp: int, now: int, clock_gaps: Sequence[tuple[int, int]]) -> int:
    """Return the milliseconds from `timestamp` to `now`, without the parts that are in `clock_gaps`."""
    return now - timestamp - sum(max(min(end, now) - max(start, timestamp), 0) for start, end in clock_gaps)


def get_last_use_time(session: SessionFacts) -> int:
    """Return the time of the last activity, restore, import or recovery of the cold `session`."""
    return max(session.active_at, session.restored_at or 0)


def find_expiry_rule(session: SessionFacts, rules: list[Rule], user_home: str | None) -> int | None:
    """Return the index of the rule that decides when the cold `session` expires, or None.

    That is the first match. If it has no period for deletion, a later match that forbids deletion takes precedence.
    """
    first_index = index = find_first_rule(session, rules, user_home)
    if index is None or isinstance(rules[index].delete_after_days, float):
        return index
    while index is not None and not rules[index].forbids_deletion:
        index = find_first_rule(session, rules, user_home, index + 1)
    return first_index if index is None else index


def classify_cold_families(
    scan: ExpiryScan, policy: Policy, user_home: str | None, now: int, *, max_age_ms: int | None = None
) -> list[FamilyDecision]:
    """Return a decision for each family in `scan`. `max_age_ms` replaces each `deleteAfterDays` but a rule's null."""

    def get_max_age(rule: Rule | None) -> float:
        if max_age_ms is not None:
            return max_age_ms
        days = (
            rule.delete_after_days if rule and isinstance(rule.delete_after_days, float) else policy.delete_after_days
        )
        return math.inf if days is None else days * clock.DAY_MS

    decisions = []
    for family in group_families(scan.cold):
        rule_indexes = [find_expiry_rule(member, policy.rules, user_home) for member in family]
        rules = [None if index is None else policy.rules[index] for index in rule_indexes]
        age_ms = measure_age(max(map(get_last_use_time, family)), now, scan.clock_gaps)
        reason: KeepReason | None
        if age_ms < max(map(get_max_age, rules)):
            reason = "too-new"
        elif any(rule and rule.forbids_deletion for rule in rules):
            reason = "rule"
        else:
            reason = _find_protecting_reason(family)
        has_own_period = rules[0] is not None and isinstance(rules[0].delete_after_days, float)
        decisions.append(FamilyDecision(family, reason, rule_indexes[0] if has_own_period else None))
    return decisions


def _find_protecting_reason(family: list[SessionFacts]) -> KeepReason | None:
    reasons = (
        reason for reason, field in _PROTECTING_FIELDS.items() if any(getattr(member, field) for member in family)
    )
    return next(reasons, None)


def select_expired_items(scan: ExpiryScan, policy: Policy, now: int) -> list[TrashFacts]:
    """Return the trash items to destroy. A family that was deleted together is selected completely or not at all."""
    if policy.empty_trash_after_days is None:
        return []
    max_age_ms = policy.empty_trash_after_days * clock.DAY_MS
    items_by_time = defaultdict(list)
    for item in scan.trash:
        items_by_time[item.deleted_at].append(item)
    return [
        item
        for items in items_by_time.values()
        for family in group_families(items)
        if not any(member.protected for member in family)
        and measure_age(max(member.retained_since for member in family), now, scan.clock_gaps) >= max_age_ms
        for item in family
    ]
