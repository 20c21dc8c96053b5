"""Deletes the cold families that have been idle since a given time, as `deleteAfterDays` does in a sweep."""

from collections.abc import Collection
from pathlib import Path

from pipeline.api.restore import LOCK_TIMEOUT_SECONDS
from pipeline.api.trash import DeletePreview, DeleteRow
from pipeline.archive.operations import expiry
from pipeline.archive.operations.expiry_scan import scan_cold_tier
from pipeline.archive.operations.results import OperationReport
from pipeline.archive.store import Store
from pipeline.archive.transaction.lock import open_for_write
from pipeline.batch.model import ExpiryScan
from pipeline.notices import ApiResult
from pipeline.notices.errors import InvalidInputError
from pipeline.notices.expiry import NOTHING_TO_DELETE
from pipeline.notices.sessions import NOT_AS_CONFIRMED
from pipeline.reports.expiry import list_protection_notices
from pipeline.retention.expiry import FamilyDecision, classify_cold_families
from pipeline.util import clock
from pipeline.util.paths import compile_project_matcher


def _select_families(store: Store, before: int, project: str | None) -> ApiResult[list[FamilyDecision]]:
    scan, now = ExpiryScan(cold=scan_cold_tier(store, expiry.scan_live_sessions(store))), clock.now_ms()
    decisions = classify_cold_families(scan, store.policy, str(Path.home()), now, max_age_ms=now - before)
    if project:
        is_in_project = compile_project_matcher(project)
        decisions = [decision for decision in decisions if is_in_project(decision.members[0].cwd or "")]
    return ApiResult([decision for decision in decisions if not decision.reason], list_protection_notices(decisions))


def preview_idle_deletion(store: Store, before: int, project: str | None = None) -> ApiResult[DeletePreview]:
    """Return what `delete_idle_sessions` would move for `before` and `project`, without changing anything."""
    selection = _select_families(store, before, project)
    rows = [
        DeleteRow(id=facts.id, title=facts.title, parent=facts.parent, tier="cold", size=facts.size)
        for family in selection.data
        for facts in family.members
    ]
    return ApiResult(DeletePreview(rows, []), selection.notices)


def delete_idle_sessions(
    store: Store, before: int, project: str | None = None, confirmed: Collection[str] | None = None
) -> ApiResult[OperationReport]:
    """Move to the trash each unprotected cold family that was last used by the time `before`.

    `project` limits it to the families whose root is in that directory. `confirmed` has the ids of a preview that the
    user confirmed. If any other id would be deleted, InvalidInputError is raised and nothing moves.
    """
    with open_for_write(store, timeout_seconds=LOCK_TIMEOUT_SECONDS):
        selection = _select_families(store, before, project)
        families = [family.ids for family in selection.data]
        if confirmed is not None and any(session_id not in confirmed for ids in families for session_id in ids):
            raise InvalidInputError(NOT_AS_CONFIRMED())
        report = OperationReport(expiry.delete_cold_families(store, families, None))
        if not families:
            selection.notices.append(NOTHING_TO_DELETE(time=clock.format_local_minute(before)))
        # A preview that listed sessions has given the notices already.
        return ApiResult(report, [] if confirmed else selection.notices)
