"""Builds the overview: the status, the recent batches, and how the last sweep went."""

from typing import Literal

from pipeline.api import reports
from pipeline.archive.store import Store
from pipeline.batch.directory import BatchSummary
from pipeline.documents import Document
from pipeline.notices import ApiResult
from pipeline.reports.status import Status
from pipeline.runner.sweep_history import SweepRecord
from pipeline.web.batch_review import HistoryRow, list_history

SweepState = Literal["never", "running", "unfinished", "bad", "dry-run", "good"]

_SWEEP_STATES: dict[str, SweepState] = {"unfinished": "unfinished", "failed": "bad", "done": "good"}


class SweepHealth(Document):
    """The state and the time of the last sweep. A committed plan counts as a sweep."""

    state: SweepState
    at: int | None = None


class Overview(Document):
    """All that the overview shows."""

    status: Status
    sweep: SweepHealth
    batches: list[HistoryRow]


def build_overview(store: Store, running_batch_id: str | None) -> ApiResult[Overview]:
    """Return the overview with the status notices, except those about `running_batch_id`, which this server runs."""
    result = reports.get_status(store)
    sweep = (
        SweepHealth("running")
        if running_batch_id
        else _find_last_sweep(result.data.last_sweep, store.batches.list_summaries())
    )
    return ApiResult(
        Overview(result.data, sweep, list_history(store, running_batch_id)),
        [notice for notice in result.notices if not running_batch_id or notice.values.get("batch") != running_batch_id],
    )


def _find_last_sweep(record: SweepRecord | None, summaries: list[BatchSummary]) -> SweepHealth:
    """Return the later of the recorded sweep and the last executed batch. A failure lasts until a sweep succeeds."""
    if record and record.errors:
        return SweepHealth("bad", record.at)
    sweeps = [SweepHealth("dry-run" if record.dry_run else "good", record.at)] if record else []
    sweeps += [
        SweepHealth(_SWEEP_STATES[summary.state], summary.committed_at or summary.now)
        for summary in summaries
        if summary.state in _SWEEP_STATES and summary.command != "freeze"
    ]
    return max(sweeps, key=lambda sweep: sweep.at or 0, default=SweepHealth("never"))
