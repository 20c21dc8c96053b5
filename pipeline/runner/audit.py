"""Derives a batch's decisions again from its recorded facts, without access to a home."""

from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest

import msgspec

from pipeline.batch.directory import parse_id_time
from pipeline.batch.model import Batch, Decision
from pipeline.batch.redaction import hash_rules
from pipeline.documents import Document
from pipeline.notices import sweep as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.policy.model import Policy
from pipeline.util import clock, formatting
from stages import classify, plan


class AuditFinding(Document):
    """One failed check of an audit. `id` is the session's id, or None for the batch as a whole."""

    check: str
    id: str | None
    detail: str


class AuditResult(Document, kw_only=True):
    """The totals of an audited batch, the names of the checks that ran, and their findings."""

    batch: str
    ok: bool
    # The time as of which the sessions were classified, and the real time of that run.
    now: int
    made_at: int
    sessions: int
    moves: int
    size: int = msgspec.field(name="bytes")
    # The cold sessions to move to the trash and the items to destroy. They count against the limits, as `moves` do.
    deletions: int
    deletion_bytes: int
    destructions: int
    destruction_bytes: int
    checks: list[str]
    problems: list[AuditFinding]


def derive_batch(batch: Batch, policy: Policy | None = None, now: int | None = None) -> Batch:
    """Return a copy of `batch` whose decisions and plan are derived from its facts alone.

    `policy` and `now` replace the batch's own. Raise InvalidInputError if it has no scan, or if it is redacted and
    the cwd rules of `policy` differ.
    """
    if batch.scan is None:
        raise InvalidInputError(f"Batch {batch.id} has no scan, so there are no facts to judge.")
    derived_batch = msgspec.structs.replace(batch, move=None, manifest=None, index=None, maintenance=None, notify=None)
    if now is not None:
        derived_batch.now = now
    if policy is not None:
        derived_batch.policy = policy.to_public_dict()
        has_cwd_rules = any(rule.cwd for rule in policy.rules)
        if batch.rules_digest and has_cwd_rules and hash_rules(derived_batch.policy["rules"]) != batch.rules_digest:
            raise InvalidInputError(
                f"Batch {batch.id} is redacted, and this policy's cwd rules differ from those it was planned with. "
                "Without the paths they cannot be applied. Plan again with this policy."
            )
    classify.run(derived_batch)
    plan.run(derived_batch)
    return derived_batch


def _format_decision(decision: Decision | None) -> str:
    if decision is None:
        return "nothing"
    rule = "" if decision.rule is None else f" under rule {decision.rule + 1}"
    return decision.action + (f" ({decision.reason})" if decision.reason else "") + rule


def find_differences(batch: Batch) -> Iterator[AuditFinding]:
    """Yield a finding for each recorded decision, plan step or outcome that the facts do not produce."""
    derived_batch = derive_batch(batch)
    assert derived_batch.classify and derived_batch.plan
    for recorded, derived in (
        zip_longest(batch.classify.decisions, derived_batch.classify.decisions) if batch.classify else ()
    ):
        if recorded != derived:
            detail = f"the batch says {_format_decision(recorded)}, but the facts give {_format_decision(derived)}"
            if recorded and derived and recorded.id != derived.id:
                detail = f"the batch has a decision on {recorded.id} in its place"
            yield AuditFinding(check="decisions", id=(derived or recorded).id, detail=detail)
    if batch.plan and batch.plan != derived_batch.plan:
        recorded_steps, derived_steps = _count_plan_steps(batch), _count_plan_steps(derived_batch)
        mismatches = [
            (step, "is in the plan, but the facts do not lead to it") for step in recorded_steps - derived_steps
        ]
        mismatches += [
            (step, "follows from the facts, but is not in the plan") for step in derived_steps - recorded_steps
        ]
        for (session_id, action), description in mismatches:
            yield AuditFinding(check="plan", id=session_id, detail=f"{action} {description}")
        if not mismatches:
            yield AuditFinding(check="plan", id=None, detail="the order, grouping or counts of the plan were changed")
    yield from _find_unplanned_outcomes(batch)


def _find_unplanned_outcomes(batch: Batch) -> Iterator[AuditFinding]:
    if batch.move is None:
        return
    for outcomes, planned_ids in (
        (batch.move.outcomes, set(batch.get_planned_causes())),
        (batch.move.deletions, set(batch.list_planned_deletions())),
    ):
        for outcome in outcomes:
            if outcome.id not in planned_ids:
                yield AuditFinding(check="outcomes", id=outcome.id, detail=f"{outcome.outcome} without being planned")
    if batch.maintenance and batch.maintenance.destroyed > len(batch.list_planned_destructions()):
        yield AuditFinding(check="outcomes", id=None, detail="more items were destroyed than were planned")


def _count_plan_steps(batch: Batch) -> Counter[tuple[str, str]]:
    assert batch.plan
    moves = ((session_id, f"freezing by {move.cause}") for move in batch.plan.moves for session_id in move.ids)
    leftovers = ((session_id, "clearing its cache document") for session_id in batch.plan.leftovers)
    return Counter([*moves, *leftovers]) + _count_expiry_steps(batch)


def _count_expiry_steps(batch: Batch) -> Counter[tuple[str, str]]:
    assert batch.plan
    deletions = ((session_id, "moving it to the trash") for session_id in batch.list_planned_deletions())
    return Counter([*deletions, *((destruction.id, "destroying it") for destruction in batch.plan.destructions)])


def require_untampered(batch: Batch) -> None:
    """Raise InvalidInputError if a recorded section of `batch` does not follow from its facts."""
    if batch.scan and (finding := next(find_differences(batch), None)):
        raise InvalidInputError(
            notices.BATCH_EDITED(batch=batch.id, detail=f"{finding.id or 'The plan'}: {finding.detail}")
        )


def audit_batch(batch: Batch, policy: Policy | None, max_sessions: int | None, max_bytes: int | None) -> AuditResult:
    """Check `batch` against its own facts, and against `policy`, `max_sessions` and `max_bytes` if given."""
    if not (batch.scan and batch.classify and batch.plan):
        raise InvalidInputError(f"Batch {batch.id} has no plan to audit. Finish it with `coldstore resume`.")
    problems, planned = list(find_differences(batch)), batch.get_planned_causes()
    size = sum(facts.size for facts in batch.scan.sessions if facts.id in planned)
    deleted_ids, destructions = set(batch.list_planned_deletions()), batch.list_planned_destructions()
    cold_sessions = batch.scan.expiry.cold if batch.scan.expiry else []
    deletion_bytes = sum(facts.size for facts in cold_sessions if facts.id in deleted_ids)
    destruction_bytes = sum(item.size for item in destructions)
    total_count = len(planned) + len(deleted_ids) + len(destructions)
    total_bytes = size + deletion_bytes + destruction_bytes
    made_at = batch.made_at or parse_id_time(batch.id)
    checks = ["decisions", "plan", "outcomes"]
    if policy is not None:
        checks.append("policy")
        policy_batch = derive_batch(batch, policy)
        assert policy_batch.classify
        allowed, reasons = (
            policy_batch.get_planned_causes(),
            {decision.id: decision.reason for decision in policy_batch.classify.decisions},
        )
        problems += [
            AuditFinding(check="policy", id=session_id, detail=f"this policy would keep it ({reasons.get(session_id)})")
            for session_id in planned
            if session_id not in allowed
        ]
        problems += [
            AuditFinding(check="policy", id=session_id, detail=f"this policy does not allow {action}")
            for session_id, action in _count_expiry_steps(batch) - _count_expiry_steps(policy_batch)
        ]
    if (max_sessions, max_bytes) != (None, None):
        checks.append("guards")
        # A batch that was applied again keeps the first one's time, and moves no more than it lists.
        if made_at - batch.now > clock.MINUTE_MS and batch.command not in ("replay", "commit"):
            detail = "the plan is backdated, so a sweep would move more than it shows. Plan again without --now"
            problems.append(AuditFinding(check="guards", id=None, detail=detail))
    if max_sessions is not None and total_count > max_sessions:
        detail = f"{formatting.format_count(total_count, 'session')} would move, over --max-sessions {max_sessions}"
        problems.append(AuditFinding(check="guards", id=None, detail=detail))
    if max_bytes is not None and total_bytes > max_bytes:
        detail = f"{total_bytes:,} bytes would move, over --max-bytes {max_bytes:,}"
        problems.append(AuditFinding(check="guards", id=None, detail=detail))
    return AuditResult(
        batch=batch.id,
        ok=not problems,
        now=batch.now,
        made_at=made_at,
        sessions=len(batch.scan.sessions) + (batch.scan.omitted.sessions if batch.scan.omitted else 0),
        moves=len(planned),
        size=size,
        deletions=len(deleted_ids),
        deletion_bytes=deletion_bytes,
        destructions=len(destructions),
        destruction_bytes=destruction_bytes,
        checks=checks,
        problems=problems,
    )
