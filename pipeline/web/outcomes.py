"""Summarizes the result of a restore, delete, commit or verification as notices."""

from collections.abc import Iterable, Iterator

import msgspec

from pipeline.archive.check.verify import VerifyResult
from pipeline.archive.disk_usage import measure_disk_usage
from pipeline.archive.operations.results import OperationReport, SessionResult
from pipeline.archive.store import Store
from pipeline.notices import ApiResult, Notice, NoticeTemplate, expiry as expiry_notices, page as notices
from pipeline.notices.sessions import IS_STARRED
from pipeline.reports.batch import BatchReport

_TEMPLATE_BY_PROBLEM_KIND = {
    "missing": notices.FOUND_MISSING,
    "index": notices.FOUND_BAD_INDEX,
    "manifest": notices.FOUND_BAD_RECORD,
}


def describe_restore(result: ApiResult[OperationReport]) -> ApiResult[OperationReport]:
    """Return `result` with notices for the count of restored sessions and for each failure."""
    report = result.data
    restored_count = len(report.sessions) - len(report.failures)
    summary = [notices.RESTORED(number=restored_count)] if restored_count else []
    refusals = [
        cause if cause.values.get("id") == session_id else _wrap_cause(notices.NOT_RESTORED, session_id, cause)
        for session_id, cause in _list_distinct_causes(report.failures)
    ]
    return ApiResult(report, [*summary, *refusals, *result.notices])


def describe_delete(result: ApiResult[OperationReport]) -> ApiResult[OperationReport]:
    """Return `result` with notices for the count of deleted sessions and for each failure."""
    report = result.data
    deleted_count = len(report.sessions) - len(report.failures)
    summary = [notices.DELETED(number=deleted_count)] if deleted_count else []
    refusals = list_delete_refusals(report.failures, deleted_count=deleted_count)
    return ApiResult(report, [*summary, *refusals, *result.notices])


def list_delete_refusals(failures: Iterable[SessionResult], *, deleted_count: int) -> list[Notice]:
    """Return a notice for each refused family. If `deleted_count` is 0, they follow one that says so."""
    refusals = []
    for session_id, cause in _list_distinct_causes(failures):
        is_starred = cause.code == IS_STARRED.code
        reason = notices.STAR_PROTECTS(id=cause.values["id"]) if is_starred else cause
        is_self_explanatory = (is_starred or not deleted_count) and reason.values.get("id") == session_id
        refusals.append(reason if is_self_explanatory else _wrap_cause(notices.NOT_DELETED, session_id, reason))
    return [notices.NOTHING_DELETED(), *refusals] if refusals and not deleted_count else refusals


def _wrap_cause(template: NoticeTemplate, session_id: str, cause: Notice) -> Notice:
    return msgspec.structs.replace(template(id=session_id, cause=cause), action=cause.action)


def _list_distinct_causes(failures: Iterable[SessionResult]) -> Iterator[tuple[str, Notice]]:
    """Yield the session id and the cause of each failure, but only once for a family that a single member blocks."""
    seen_keys = set()
    for failure in failures:
        cause = failure.notice or notices.FAILED(cause=failure.detail)
        if (key := (cause.code, cause.values.get("id") or failure.id)) not in seen_keys:
            seen_keys.add(key)
            yield failure.id, cause


def describe_batch(store: Store, result: ApiResult[BatchReport] | ApiResult[BatchReport | None]) -> ApiResult[None]:
    """Return notices for the totals of a batch. The review view shows the details."""
    if result.data is None:
        return ApiResult(None, [notices.NOTHING_UNFINISHED()])
    totals, batch = result.data.totals, result.data.batch
    summary = [notices.FROZE(number=totals.frozen)]
    if totals.deleted:
        summary.append(expiry_notices.DELETED(number=totals.deleted))
    if totals.destroyed:
        summary.append(notices.DESTROYED(number=totals.destroyed))
    # The overview's figure. A batch's own gain can exceed it, because the plan's file made the earlier one negative.
    if totals.freed > 0 and (saved_bytes := measure_disk_usage(store).saved_bytes) > 0:
        summary.append(notices.SAVED_IN_TOTAL(size=saved_bytes))
    if totals.skipped + totals.failed:
        summary.append(notices.SOME_NOT_FROZEN(number=totals.skipped + totals.failed, batch=batch))
    elif result.data.errors or result.data.warnings:
        summary.append(notices.STEP_WENT_WRONG(batch=batch))
    return ApiResult(None, summary)


def describe_verification(result: ApiResult[VerifyResult], *, repaired: bool = False) -> ApiResult[None]:
    """Return a notice for each problem, or one that reports none.

    With `repaired`, the remaining problems are reported as unrepairable and have no action.
    """
    problem_notices = [
        _TEMPLATE_BY_PROBLEM_KIND.get(problem.kind, notices.FOUND_DAMAGED if problem.id else notices.FOUND_BAD_RECORD)(
            id=problem.id, cause=problem.detail
        )
        for problem in result.data.problems
    ]
    if repaired and problem_notices:
        problem_notices = [
            notices.BEYOND_REPAIR(),
            *(msgspec.structs.replace(notice, action=None) for notice in problem_notices),
        ]
    return ApiResult(None, [*(problem_notices or [notices.ALL_INTACT(number=result.data.checked)]), *result.notices])
