"""Orders the moves, applies the budgets, and selects what expires."""

from pipeline.batch.model import Batch, MoveCause, PlannedDeletion, PlannedDestruction, PlannedMove, PlanResult
from pipeline.policy.validation import validate_policy
from pipeline.retention.budgets import (
    group_movable_sessions,
    has_budget,
    list_budgeted_indexes,
    list_idle_leftovers,
    select_over_budget,
)
from pipeline.retention.expiry import classify_cold_families, select_expired_items
from pipeline.retention.rules import classify_sessions


def run(batch: Batch, store: object = None) -> None:
    """Set `batch.plan` from the batch alone. `store` is unused."""
    assert batch.scan and batch.classify
    scan, decisions, policy = batch.scan, batch.classify.decisions, validate_policy(batch.policy, "The batch's policy")

    def get_move_cause(group: list[int]) -> MoveCause:
        rule = decisions[group[0]].rule
        return "rule" if rule is not None and policy.rules[rule].retain_days is not None else "retainDays"

    selected_groups = [(group, get_move_cause(group)) for group in group_movable_sessions(scan, decisions, policy)]
    outside_budget = None
    if has_budget(policy):
        early_decisions = classify_sessions(scan, policy, batch.now, early=True, forced=batch.forced_ids)
        selected_groups += select_over_budget(scan, decisions, early_decisions, policy)
        outside_budget = sum(decision.action == "keep" for decision in decisions) - len(
            list_budgeted_indexes(decisions, early_decisions)
        )
        outside_budget += sum(scan.omitted.reasons.values()) - scan.omitted.budgeted if scan.omitted else 0
    moves = [PlannedMove([scan.sessions[index].id for index in group], cause) for group, cause in selected_groups]
    if batch.only is None:
        leftovers = list_idle_leftovers(scan, policy, batch.now)
        batch.plan = PlanResult(moves=moves, leftovers=leftovers, outside_budget=outside_budget)
        if scan.expiry:
            batch.plan.deletions = [
                PlannedDeletion(family.ids, family.rule)
                for family in classify_cold_families(scan.expiry, policy, scan.user_home, batch.now)
                if family.reason is None
            ]
            batch.plan.destructions = [
                PlannedDestruction(item.id, item.deleted_at)
                for item in select_expired_items(scan.expiry, policy, batch.now)
            ]
    else:
        requested_ids = set(batch.only)
        batch.plan = PlanResult(
            moves=[move for move in moves if requested_ids.intersection(move.ids)], leftovers=[], outside_budget=None
        )
