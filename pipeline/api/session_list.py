"""Builds one page of listed or searched sessions, in which a family is one row. The page and the panel share it."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec

from pipeline.api import search
from pipeline.api.families import Family, FamilyIndex, SizedNodeT, list_members, sort_families
from pipeline.api.plain_snippets import strip_snippet_markdown
from pipeline.archive.catalog.model import Entry
from pipeline.archive.store import Store
from pipeline.documents import Document
from pipeline.dsh import sqlite_backend
from pipeline.notices import ApiResult
from pipeline.search.listing import (
    SORT_ORDERS,
    Filters,
    Hit,
    Page,
    SearchResults,
    SessionRow,
    build_row,
    filter_sessions,
    parse_sort_order,
)
from pipeline.search.ranking import RELEVANCE
from pipeline.search.tiers import ColdTier, LiveTier, SearchTier

BOTH_TIERS = ("cold", "live")
# A snippet can cost a pass over a log, so the further members of a large family have none.
_MAX_SNIPPETS_PER_FAMILY = 50


class UnlistedRoot(Document):
    """The root session of listed subagents that is not listed itself. `tier` is empty if it is in neither tier."""

    id: str
    title: str | None = None
    tier: str = ""


class FamilyRow(Document, kw_only=True):
    """One row: a `session` with its listed descendants, or the listed descendants of an `unlisted_root`."""

    session: SessionRow | None
    unlisted_root: UnlistedRoot | None
    subagents: list[SessionRow]
    # The session count and the size. A root session counts with all of its descendants, listed or not.
    count: int
    size: int = msgspec.field(name="bytes")
    # The matches from other families that the search collapsed into a member, because they have the same passage.
    duplicates: list[SessionRow] = []


class SessionPage(Document):
    """One page of rows, with the totals over all pages."""

    # The row count, which is what is paginated.
    total: int
    # The count of listed sessions, subagents included. In a search it counts hits, and not related sessions.
    count: int
    rows: list[FamilyRow]


@dataclasses.dataclass(frozen=True)
class SessionSearch:
    """A query with its options, which can be run on different subsets of the sessions."""

    store: Store
    query: str
    filters: Filters
    tiers: Sequence[str] = BOTH_TIERS
    sort: str | None = None
    deep: bool = False

    def find_matches(self, *, snippets: bool = False) -> ApiResult[SearchResults]:
        """Return all matches, without paging."""
        return search.search_sessions(
            self.store,
            [self.query],
            self.filters,
            Page(),
            tiers=self.tiers,
            deep=self.deep,
            sort=self.sort or RELEVANCE,
            snippets=snippets,
        )

    def select_sessions(self, ids: Collection[str]) -> "SessionSearch":
        """Return the same search over the sessions in `ids` only."""
        selected_ids = frozenset(ids) if self.filters.ids is None else self.filters.ids.intersection(ids)
        return dataclasses.replace(self, filters=dataclasses.replace(self.filters, ids=selected_ids))


def browse_sessions(
    store: Store, query: str, filters: Filters, page: Page, *, tiers: Sequence[str], sort: str | None, deep: bool
) -> ApiResult[SessionPage]:
    """Return one page of the families in `tiers` that match `query`, or of all of them if `query` is blank.

    In a search, each session of a row is a `Hit`.
    """
    sessions: list[Entry | SessionRow] = [
        session for tier in _open_tiers(store) if tier.name in tiers for session in tier.sessions.values()
    ]
    index = FamilyIndex(sessions)
    if query.strip():
        return search_families(SessionSearch(store, query, filters, tiers, sort, deep), index, page)
    listed_page = list_families(
        store, filter_sessions(sessions, filters), index, page, sort, partial(build_row, stars=filters.stars)
    )
    return ApiResult(listed_page, sqlite_backend.list_notices(store.home.live_root) if "live" in tiers else [])


def list_families(
    store: Store,
    sessions: list[SizedNodeT],
    index: FamilyIndex,
    page: Page,
    sort: str | None,
    build_session_row: Callable[[SizedNodeT], SessionRow],
) -> SessionPage:
    """Sort `sessions` in place, by default most recent first, and return one page of their families."""
    sort = parse_sort_order(sort or "recent")
    key, is_descending = SORT_ORDERS[sort]
    sessions.sort(key=key, reverse=is_descending)
    families = sort_families(sessions, index, sort)
    return SessionPage(
        len(families), len(sessions), _build_rows(store, page.slice_items(families), index, build_session_row)
    )


def search_families(
    session_search: SessionSearch,
    index: FamilyIndex,
    page: Page,
    build_session_row: Callable[[Hit], SessionRow] = lambda hit: hit,
) -> ApiResult[SessionPage]:
    """Return one page of the matching families, each at the position of its best member.

    All matches are ranked first, so that no family is split over pages. Snippets are then built for this page only.
    """
    result = session_search.find_matches()
    matches, duplicates_by_id = _separate_duplicates(result.data, index)
    families = sort_families(matches, index, session_search.sort or RELEVANCE, best_first=True)
    page_families = page.slice_items(families)
    snippet_ids = {hit.id for family in page_families for hit in list_members(family)[:_MAX_SNIPPETS_PER_FAMILY]}
    detailed = (
        session_search.select_sessions(snippet_ids).find_matches(snippets=True).data if snippet_ids else result.data
    )
    hits_with_snippets = {(hit.id, hit.tier): hit for hit in (*detailed.results, *detailed.related, *detailed.hits)}

    def build_hit_row(hit: Hit) -> SessionRow:
        detailed_hit = strip_snippet_markdown(hits_with_snippets.get((hit.id, hit.tier), hit))
        # A deep search knows only the titles of the sessions that it reads.
        return build_session_row(msgspec.structs.replace(detailed_hit, parent_title=hit.parent_title))

    rows = _build_rows(session_search.store, page_families, index, build_hit_row)
    for row, family in zip(rows, page_families, strict=True):
        row.duplicates = [
            build_session_row(duplicate)
            for hit in list_members(family)
            for duplicate in duplicates_by_id.pop(hit.id, ())
        ]
    return ApiResult(SessionPage(len(families), result.data.total, rows), result.notices)


def _separate_duplicates(results: SearchResults, index: FamilyIndex) -> tuple[list[Hit], dict[str, list[Hit]]]:
    """Return the matches to list, and the collapsed ones by the id of the result that represents them.

    A collapsed session whose family has a row is listed in that row, so that the family's count is complete.
    """
    matches_by_id = {hit.id: hit for hit in (*results.related, *results.hits)}
    listed_root_ids = {index.root_ids.get(hit.id, hit.id) for hit in results.results}
    matches, duplicates_by_id = [*results.results], dict[str, list[Hit]]()
    for hit in results.results:
        for duplicate in filter(None, map(matches_by_id.get, hit.duplicates)):
            has_row = index.root_ids.get(duplicate.id, duplicate.id) in listed_root_ids
            (matches if has_row else duplicates_by_id.setdefault(hit.id, [])).append(duplicate)
    return matches, duplicates_by_id


def _open_tiers(store: Store) -> Iterable[SearchTier]:
    return ColdTier(store), LiveTier(store)


def _build_rows(
    store: Store, items: Sequence[Any], index: FamilyIndex, build_session_row: Callable[[Any], SessionRow]
) -> list[FamilyRow]:
    """Return a row for each of the `items` that `sort_families` returned."""
    families = [item if isinstance(item, Family) else Family(item, []) for item in items]
    roots = _find_unlisted_roots(store, {family.head for family in families if isinstance(family.head, str)})
    rows = []
    for family in families:
        count, size = index.compute_totals(family)
        rows.append(
            FamilyRow(
                session=None if isinstance(family.head, str) else build_session_row(family.head),
                unlisted_root=roots[family.head] if isinstance(family.head, str) else None,
                subagents=list(map(build_session_row, family.descendants)),
                count=count,
                size=size,
            )
        )
    return rows


def _find_unlisted_roots(store: Store, ids: set[str]) -> Mapping[str, UnlistedRoot]:
    """Return the title and tier of each session in `ids`. The live tier is scanned only if the cold tier lacks one."""
    roots: dict[str, UnlistedRoot] = {}
    for tier in _open_tiers(store):
        for session in tier.sessions.values() if len(roots) < len(ids) else ():
            if session.id in ids:
                roots[session.id] = UnlistedRoot(session.id, build_row(session, set()).title, tier.name)
    return {session_id: roots.get(session_id, UnlistedRoot(session_id)) for session_id in ids}
