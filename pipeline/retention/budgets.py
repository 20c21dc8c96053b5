"""Selects the groups of sessions to move, and applies the `maxLiveSessions` and `maxLiveBytes` budgets."""

from pipeline.batch.model import Decision, MoveCause, ScanResult
from pipeline.policy.model import Policy
from pipeline.retention.rules import group_sessions


def group_movable_sessions(scan: ScanResult, decisions: list[Decision], policy: Policy) -> list[list[int]]:
    """Return the indexes of the sessions to freeze, in groups that move together, oldest group first."""
    groups = group_sessions(scan.sessions, keep_subagents=policy.keep_subagents)
    movable_groups = [group for group in groups if decisions[group[0]].action == "freeze"]
    return sorted(movable_groups, key=lambda group: max([scan.sessions[index].active_at for index in group]))


def list_idle_leftovers(scan: ScanResult, policy: Policy, now: int) -> list[str]:
    """Return the ids of the leftover cache documents that have been unmodified for `minIdleMs` at `now`."""
    return [leftover.id for leftover in scan.leftovers if now - leftover.modified_at >= policy.min_idle_ms]


def has_budget(policy: Policy) -> bool:
    """Return whether `policy` limits the number or the size of the live sessions."""
    return policy.max_live_sessions is not None or policy.max_live_bytes is not None


def list_budgeted_indexes(decisions: list[Decision], early_decisions: list[Decision]) -> list[int]:
    """Return the indexes of the sessions that count against a budget: those kept only as too new."""
    return [
        index
        for index, decision in enumerate(decisions)
        if decision.action == "keep" and early_decisions[index].reason in (None, "too-new")
    ]


def select_over_budget(
    scan: ScanResult, decisions: list[Decision], early_decisions: list[Decision], policy: Policy
) -> list[tuple[list[int], MoveCause]]:
    """Return the groups to freeze early, oldest first, each with the budget that it would exceed.

    `early_decisions` are the decisions as if every `retainDays` were 0.
    """
    budgeted_indexes = list_budgeted_indexes(decisions, early_decisions)
    session_count, total_bytes = len(budgeted_indexes), sum(scan.sessions[index].size for index in budgeted_indexes)
    if scan.omitted:
        session_count, total_bytes = session_count + scan.omitted.budgeted, total_bytes + scan.omitted.budgeted_bytes
    selected_groups: list[tuple[list[int], MoveCause]] = []
    for group in group_movable_sessions(scan, early_decisions, policy):
        if decisions[group[0]].action == "freeze":
            continue
        if policy.max_live_sessions is not None and session_count > policy.max_live_sessions:
            selected_groups.append((group, "maxLiveSessions"))
        elif policy.max_live_bytes is not None and total_bytes > policy.max_live_bytes:
            selected_groups.append((group, "maxLiveBytes"))
        else:
            break
        session_count -= len(group)
        total_bytes -= sum(scan.sessions[index].size for index in group)
    return selected_groups
