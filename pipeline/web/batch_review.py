"""Builds the review view of a batch from its current state: the totals, the history and the paged session rows."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import asdict, replace

from pipeline.api import review
from pipeline.api.families import FamilyIndex
from pipeline.api.session_list import SessionPage, SessionSearch, list_families, search_families
from pipeline.archive.operations import expiry
from pipeline.archive.session_lookup import list_cold_names
from pipeline.archive.store import Store
from pipeline.batch.directory import BatchSummary, read_batch
from pipeline.batch.model import Batch
from pipeline.documents import Document
from pipeline.live.scanner import scan_live_tier
from pipeline.notices import ApiResult, page as notices
from pipeline.notices.errors import NotFoundError
from pipeline.reports.batch import BatchReport, SessionRow, build_batch_report
from pipeline.retention.rules import classify_sessions
from pipeline.search.listing import Filters, Hit, Page
from pipeline.util import clock
from pipeline.util.filesystem import get_file_version
from pipeline.web.review_notices import list_review_notices
from pipeline.web.side_conversations import list_side_ids

_SHARED_FIELDS = (
    "id",
    "title",
    "cwd",
    "last_prompt_at",
    "active_at",
    "size",
    "parent",
    "reason",
    "outcome",
    "decided_by",
    "detail",
)

# The reason of a session that a pending plan keeps, although a new plan would freeze it.
_RELEASED = "released"

BatchTab = Literal["freeze", "keep", "held", "delete", "destroy"]


class HistoryRow(BatchSummary):
    """A batch summary whose state is `undone` once none of the sessions that the batch froze is still cold from it."""

    still_cold: int = 0
    # The sessions that the batch moved to the trash, and that are still there.
    still_trashed: int = 0


class ProjectTotals(Document, kw_only=True):
    """The session counts and the size of one project, or of a whole tab."""

    cwd: str | None = None
    sessions: int
    subagents: int
    side_conversations: int
    size: int = msgspec.field(name="bytes")


class ReasonCount(Document):
    """The number of sessions that stay for one reason."""

    reason: str
    sessions: int


class BatchOutline(Document, kw_only=True):
    """The totals and settings that the review view shows above the session rows."""

    batch: HistoryRow
    # The sessions that were frozen, or that a commit would freeze now. With `held`, they are the planned sessions.
    freeze: ProjectTotals
    held: ProjectTotals
    keep: ProjectTotals
    # The cold sessions and the trash items that were deleted and destroyed, or that a commit would take now.
    delete: ProjectTotals
    destroy: ProjectTotals
    reasons: list[ReasonCount]
    # Keyed by tab, largest project first.
    projects: dict[BatchTab, list[ProjectTotals]]
    leftovers: int
    # The reason why a commit would now skip a planned session, keyed by session id.
    skip_reasons: Mapping[str, str] = msgspec.field(name="obstacles")
    dry_run: bool
    keep_starred: bool


class BatchRow(Hit, kw_only=True, gc=False):
    """A session of a batch. `tier` is its current tier, or empty if it is in neither."""

    reason: str | None = None
    outcome: str | None = None
    decided_by: str | None = None
    detail: str | None = None


class BatchPage(SessionPage):
    """One page of a tab's rows, with the number of hits that a search has in each other tab."""

    other_hit_counts: dict[BatchTab, int] = {}


class RowSelection(NamedTuple):
    """The tab, keep reason, query and sort order that select the rows of a batch."""

    part: BatchTab = "freeze"
    reason: str | None = None
    query: str = ""
    deep: bool = False
    sort: str | None = None


def list_history(store: Store, running_batch_id: str | None = None) -> list[HistoryRow]:
    """Return the summary of every batch with its current state, newest first."""
    cold_counts = Counter(entry.batch for entry in store.catalog.get_entries().values())
    trash_counts = Counter(record.entry.expired_by for record in store.catalog.read_manifest().trash.values())
    history = [
        HistoryRow(**asdict(summary), still_cold=cold_counts[summary.id], still_trashed=trash_counts[summary.id])
        for summary in store.batches.list_summaries()
    ]
    for batch in history:
        # A batch records its outcomes only after its last move.
        batch.frozen = max(batch.frozen, batch.still_cold)
        if batch.id == running_batch_id:
            batch.state = "running"
        elif batch.frozen and not (batch.still_cold or batch.still_trashed) and batch.state != "unfinished":
            batch.state = "undone"
    return history


def find_open_batch(store: Store) -> str | None:
    """Return the id of the pending batch, or else of an unfinished batch, or None."""
    unfinished = (summary.id for summary in store.batches.list_summaries() if summary.state == "unfinished")
    return store.batches.get_pending_id() or next(unfinished, None)


def list_still_cold_names(store: Store, batch_id: str) -> list[str]:
    """Return a name for each cold session that the batch froze."""
    entries = store.catalog.get_entries()
    return list_cold_names(store, [key for key, entry in entries.items() if entry.batch == batch_id])


def build_outline(store: Store, batch_id: str, running_batch_id: str | None = None) -> ApiResult[BatchOutline]:
    """Return the outline of a batch with its notices. Raises NotFoundError if the batch no longer exists."""
    batch, report = _load_batch(store, batch_id)
    summary = next(row for row in list_history(store, running_batch_id) if row.id == batch_id)
    skip_reasons = _find_skip_reasons(store, batch)
    rows_by_tab = _group_by_tab(report, skip_reasons)
    if summary.state == "pending":
        kept_rows = _refresh_keep_reasons(store, rows_by_tab["keep"])
        reason_counts = Counter(row.reason or "" for row in kept_rows)
    else:
        # An older batch records the count of its kept sessions, but not their rows.
        reason_counts = Counter({group.reason: group.sessions for group in report.kept})
    side_ids = list_side_ids(store) if any(row.parent for row in report.sessions) else set()
    staying_rows = [*rows_by_tab["keep"], *rows_by_tab["held"]]
    is_pending = summary.state == "pending"
    deletion_skip_reasons = expiry.find_deletion_skip_reasons(store, batch) if is_pending else {}
    deleted_rows = [
        row for row in report.deletions if row.id not in deletion_skip_reasons and row.outcome in (None, "deleted")
    ]
    return ApiResult(
        BatchOutline(
            batch=summary,
            freeze=_compute_totals(rows_by_tab["freeze"], side_ids),
            held=_compute_totals(rows_by_tab["held"], side_ids),
            keep=replace(_compute_totals(rows_by_tab["keep"], side_ids), sessions=reason_counts.total()),
            delete=_compute_totals(deleted_rows, side_ids),
            destroy=_compute_destruction_totals(store, batch, report, is_pending),
            reasons=[ReasonCount(*pair) for pair in reason_counts.most_common()],
            projects={tab: _compute_project_totals(rows, side_ids) for tab, rows in rows_by_tab.items()},
            leftovers=report.totals.cleared if batch.move else report.totals.leftovers,
            skip_reasons={**skip_reasons, **deletion_skip_reasons},
            dry_run=store.policy.dry_run,
            keep_starred=store.policy.keep_starred,
        ),
        list_review_notices(store, batch, summary.state, staying_rows, reason_counts[_RELEASED]),
    )


def list_batch_rows(
    store: Store, batch_id: str, selection: RowSelection, filters: Filters, page: Page
) -> ApiResult[BatchPage]:
    """Return one page of the selected rows. A search also counts its hits in the other tabs.

    A planned session that a commit would skip stays in the `freeze` tab too, so that starring it does not move its row.
    """
    batch, report = _load_batch(store, batch_id)
    rows_by_tab = {
        tab: [row for row in rows if filters.accepts_session(row.id, row.cwd, row.active_at)]
        for tab, rows in _group_by_tab(
            report, _find_skip_reasons(store, batch) if selection.part == "held" else {}
        ).items()
    }
    rows = rows_by_tab[selection.part]
    if selection.part == "keep" and store.batches.get_pending_id() == batch.id:
        rows = _refresh_keep_reasons(store, rows)
    rows = [row for row in rows if selection.reason in (None, row.reason)]
    side_ids = list_side_ids(store) if any(row.parent for row in rows) else set()
    index, build_batch_row = FamilyIndex(rows), _create_row_builder(store, filters.stars, side_ids)
    if not selection.query.strip():
        return ApiResult(BatchPage(**asdict(list_families(store, rows, index, page, selection.sort, build_batch_row))))
    rows_by_id = {row.id: row for row in rows}
    search = SessionSearch(store, selection.query, Filters(filters.stars), sort=selection.sort, deep=selection.deep)
    result = search_families(
        search.select_sessions(rows_by_id), index, page, lambda hit: build_batch_row(rows_by_id[hit.id], hit)
    )
    other_hit_counts = {
        tab: search.select_sessions({row.id for row in tab_rows}).find_matches().data.total
        for tab, tab_rows in rows_by_tab.items()
        if tab_rows and tab != selection.part
    }
    return ApiResult(BatchPage(**asdict(result.data), other_hit_counts=other_hit_counts), result.notices)


def _create_row_builder(store: Store, stars: set[str], side_ids: set[str]) -> Callable[..., BatchRow]:
    ids_by_tier = {"live": {session.id for session in store.home.list_sessions()}, "cold": store.catalog.get_ids()}

    def build_batch_row(row: SessionRow, hit: Hit | None = None) -> BatchRow:
        tiers = ("cold", "live") if row.outcome == "frozen" else ("live", "cold")
        fields: dict[str, Any] = {name: getattr(row, name) for name in _SHARED_FIELDS} | {
            "frozen_at": None,
            "side": row.id in side_ids,
            "starred": row.id in stars,
            "tier": next((tier for tier in tiers if row.id in ids_by_tier[tier]), ""),
        }
        return BatchRow(**(asdict(hit) if hit else {}) | fields)

    return build_batch_row


def _load_batch(store: Store, batch_id: str) -> tuple[Batch, BatchReport]:
    if batch_id not in store.batches.list_ids():
        raise NotFoundError(notices.BATCH_GONE())
    path = store.batches.get_path(batch_id)
    return _load_batch_version(path, get_file_version(path))


@lru_cache(maxsize=1)
def _load_batch_version(path: Path, version: str) -> tuple[Batch, BatchReport]:
    """Read and cache one `version` of a batch file, because every page request needs the same large file."""
    batch = read_batch(path)
    return batch, build_batch_report(batch, path)


def _find_skip_reasons(store: Store, batch: Batch) -> Mapping[str, str]:
    return review.find_skip_reasons(store, batch) if store.batches.get_pending_id() == batch.id else {}


def _refresh_keep_reasons(store: Store, rows: Sequence[SessionRow]) -> list[SessionRow]:
    """Return copies of a pending plan's kept `rows` with their current reasons, since a star or a pin may be gone."""
    scan = scan_live_tier(store, store.catalog.get_ids()).scan
    reasons = {decision.id: decision.reason for decision in classify_sessions(scan, store.policy, clock.now_ms())}
    return [replace(row, reason=reasons.get(row.id, "missing") or _RELEASED) for row in rows]


def _group_by_tab(report: BatchReport, skip_reasons: Mapping[str, str]) -> dict[BatchTab, list[SessionRow]]:
    rows_by_tab: dict[BatchTab, list[SessionRow]] = {"freeze": [], "held": [], "keep": []}
    for row in report.sessions:
        is_held = row.id in skip_reasons or row.outcome in ("skipped", "failed")
        rows_by_tab["held" if is_held else "freeze" if row.action == "freeze" else "keep"].append(row)
    return rows_by_tab | {"delete": report.deletions, "destroy": report.destructions}


def _compute_destruction_totals(store: Store, batch: Batch, report: BatchReport, is_pending: bool) -> ProjectTotals:
    totals = _compute_totals(report.destructions, set())
    if is_pending:
        items = expiry.list_destroyable_items(store, batch)
        return replace(totals, sessions=len(items), size=sum(item.size for item in items))
    if batch.maintenance:
        return replace(totals, sessions=batch.maintenance.destroyed, size=batch.maintenance.destroyed_bytes)
    return totals


def _compute_totals(rows: Sequence[SessionRow], side_ids: set[str], cwd: str | None = None) -> ProjectTotals:
    side_count = sum(row.id in side_ids for row in rows)
    return ProjectTotals(
        cwd=cwd,
        sessions=len(rows),
        subagents=sum(row.parent is not None and row.id not in side_ids for row in rows),
        side_conversations=side_count,
        size=sum(row.size for row in rows),
    )


def _compute_project_totals(rows: Sequence[SessionRow], side_ids: set[str]) -> list[ProjectTotals]:
    projects: dict[str | None, list[SessionRow]] = {}
    for row in rows:
        projects.setdefault(row.cwd, []).append(row)
    totals = (_compute_totals(members, side_ids, cwd) for cwd, members in projects.items())
    return sorted(totals, key=lambda project: -project.size)
