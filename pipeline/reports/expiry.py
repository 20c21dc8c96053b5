"""Builds the notices that explain what expiry left in place."""

from collections import Counter
from collections.abc import Iterable

from pipeline.batch.model import Batch
from pipeline.notices import Notice, expiry as notices
from pipeline.policy.validation import validate_policy
from pipeline.retention.expiry import FamilyDecision, classify_cold_families
from pipeline.util import clock

# A gap in the clock is reported until it has been over for this long.
_GAP_NOTICE_MS = 7 * clock.DAY_MS


def list_protection_notices(decisions: Iterable[FamilyDecision]) -> list[Notice]:
    """Return a notice for each reason that keeps families which are old enough to be deleted."""
    counts = Counter[str | None](decision.reason for decision in decisions for _ in decision.members)
    return [
        notices.PROTECTED(sessions=counts[reason], cause=cause())
        for reason, cause in notices.PROTECTION_CAUSES.items()
        if counts[reason]
    ]


def list_expiry_notices(batch: Batch) -> list[Notice]:
    """Return the notices about recent gaps in the clock, and about the protected families of `batch`."""
    if not (batch.scan and (scan := batch.scan.expiry)):
        return []
    policy = validate_policy(batch.policy, "The batch's policy")
    gap_notices = [
        notices.CLOCK_GAP(start=clock.format_local_time(start), end=clock.format_local_time(end))
        for start, end in scan.clock_gaps
        if batch.now - end < _GAP_NOTICE_MS
    ]
    return gap_notices + list_protection_notices(classify_cold_families(scan, policy, batch.scan.user_home, batch.now))


def list_unevaluated_keys(recorded: Batch, derived: Batch) -> list[Notice]:
    """Return a notice for each expiry key that the policy of `derived` sets and that `recorded` has no facts for."""
    before, after = (validate_policy(batch.policy, "The batch's policy") for batch in (recorded, derived))
    is_unevaluated = {
        "deleteAfterDays": after.deletes_sessions and not before.deletes_sessions,
        "emptyTrashAfterDays": after.empty_trash_after_days is not None and before.empty_trash_after_days is None,
    }
    return [notices.FACTS_NOT_RECORDED(key=key) for key, applies in is_unevaluated.items() if applies]
