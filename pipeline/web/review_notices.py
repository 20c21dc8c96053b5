"""Builds the notices above a batch in the review view, from the current state rather than the state at planning."""

from collections.abc import Iterator, Sequence

from pipeline.api import review
from pipeline.archive.store import Store
from pipeline.batch.model import Batch
from pipeline.notices import Notice, page as notices
from pipeline.notices.sweep import OVER_SESSION_BUDGET, OVER_SIZE_BUDGET
from pipeline.reports.batch import SessionRow, list_batch_notices

_BUDGET_CODES = (OVER_SESSION_BUDGET.code, OVER_SIZE_BUDGET.code)


def list_review_notices(
    store: Store, batch: Batch, state: str, staying_rows: Sequence[SessionRow], released_count: int
) -> list[Notice]:
    """Return the notices of `batch`, whose state in the history is `state`.

    `staying_rows` are the sessions that it leaves live, and `released_count` of them no longer have a reason to stay.
    """
    review_notices = [notice for notice in list_batch_notices(batch) if notice.code not in _BUDGET_CODES]
    if state == "pending" and (changed_keys := review.list_changed_keys(store, batch)):
        review_notices.insert(0, notices.OLDER_POLICY(keys=", ".join(changed_keys)))
    elif released_count:
        review_notices.insert(0, notices.SESSIONS_RELEASED(number=released_count))
    if state == "pending" or (state in ("done", "failed", "dry-run") and store.batches.list_ids()[0] == batch.id):
        review_notices += [
            notices.BUDGET_EXEMPTIONS(cause=cause) for cause in _check_budgets(store, batch, staying_rows)
        ]
    return review_notices


def _check_budgets(store: Store, batch: Batch, staying_rows: Sequence[SessionRow]) -> Iterator[Notice]:
    """Yield a notice for each budget that `batch` applied, that is still in force, and that the live rows exceed."""
    if not batch.plan or batch.plan.outside_budget is None:
        return
    live_ids = {directory.id for directory in store.home.list_sessions()}
    sizes = [row.size for row in staying_rows if row.id in live_ids]
    session_limit, size_limit = store.policy.max_live_sessions, store.policy.max_live_bytes
    if session_limit is not None and batch.policy.get("maxLiveSessions") == session_limit < len(sizes):
        yield OVER_SESSION_BUDGET(sessions=len(sizes), limit=session_limit)
    if size_limit is not None and batch.policy.get("maxLiveBytes") == size_limit < sum(sizes):
        yield OVER_SIZE_BUDGET(size=sum(sizes), limit=size_limit)
