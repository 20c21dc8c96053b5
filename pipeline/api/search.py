"""Searches and lists sessions. To cancel a long search, raise from `progress.reporter`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec

from pipeline.archive.check.warnings import collect_warnings
from pipeline.archive.session_lookup import list_omissions
from pipeline.archive.store import Store
from pipeline.documents import Document
from pipeline.notices import ApiResult, Notice, search as notices
from pipeline.search import matchers
from pipeline.search.changed_files import normalize_path
from pipeline.search.indexed_search import search_index
from pipeline.search.listing import (
    Filters,
    Listing,
    Page,
    SearchResults,
    build_listing,
    filter_sessions,
    parse_sort_order,
)
from pipeline.search.query import ROLES, Query, parse_query, parse_roles
from pipeline.search.ranking import RELEVANCE
from pipeline.search.request import SearchRequest
from pipeline.search.tiers import ColdTier, LiveTier, SearchTier
from pipeline.util.credentials import mask_path
from pipeline.util.formatting import replace_surrogates

COLD_TIER_ONLY = ("cold",)


class ProjectSummary(Document):
    """A directory that sessions ran in, with their totals."""

    cwd: str
    # The last component of the path.
    name: str
    sessions: int = 0
    size: int = msgspec.field(name="bytes", default=0)
    active_at: int = 0


def search_sessions(
    store: Store,
    arguments: Sequence[str],
    filters: Filters,
    page: Page,
    *,
    tiers: Sequence[str] = COLD_TIER_ONLY,
    roles: Sequence[str] = (),
    file: str | None = None,
    deep: bool = False,
    regex: bool = False,
    sort: str = RELEVANCE,
    snippets: bool = True,
) -> ApiResult[SearchResults]:
    """Return one page of the sessions that match the query in `arguments`, with suggestions if none does.

    With `file`, only sessions that changed that file match. With `file` or a time range, `arguments` may be empty.
    The logs are read instead of the index for `deep`, for `regex`, for tool output alone, and without `indexCold`.
    """
    sort, selected_roles = parse_sort_order(sort, extra_orders=[RELEVANCE]), parse_roles(roles)
    deep = deep or regex or not store.policy.index_cold or selected_roles == ("output",)
    text = "" if regex else " ".join(arguments)
    if regex:
        query, required = Query(()), matchers.build_regex_matchers([pattern for pattern in arguments if pattern])
    else:
        query = parse_query(text)
        # Beside a word, a lone dash or bracket would make a deep search find less than the index does.
        query = query if deep and not query.keep_indexable_terms() else query.keep_indexable_terms()
        required = matchers.build_required_matchers(query, whole_word=not deep)
    file = normalize_path(replace_surrogates(file.strip())) if file and file.strip() else None
    # Text without an indexable word must not select every session of the range.
    needs_words = any(map(str.strip, arguments)) or not (file or filters.has_time_range)
    if needs_words and not (query or required):
        return ApiResult(SearchResults(total=0, hits=[], deep=deep), [notices.NO_WORD()])
    request = SearchRequest(text, query, required, selected_roles, filters, file)
    if deep:
        from pipeline.search.deep_search import search_logs

        result = search_logs(_open_tiers(store, tiers), request, page, sort, snippets=snippets)
    else:
        result = search_index(_open_tiers(store, tiers), request, page, sort, snippets=snippets)
    results = result.data
    if not results.total:
        result.notices.extend(_suggest_wider_searches(store, request, tiers, results))
    if results.unreadable:
        result.notices.append(notices.UNREADABLE(logs=len(results.unreadable)))
    result.notices.extend(list_omissions(store, None if "live" in tiers else "cold"))
    result.notices.extend(collect_warnings(store, quick=not deep))
    return result


def _suggest_wider_searches(
    store: Store, request: SearchRequest, tiers: Sequence[str], results: SearchResults
) -> Iterator[Notice]:
    if "live" not in tiers:
        if not store.catalog.manifest_path.exists():
            # No other query would find anything either.
            yield notices.NOTHING_COLD()
            return
        yield notices.TRY_LIVE()
    if request.required and not results.deep:
        yield notices.TRY_DEEP()
    # An agent cannot remove its own scope, so the scope does not count as a filter.
    if (
        replace(request.filters, cwds=None, ids=None, excluded_ids=frozenset())
        or request.roles != ROLES
        or request.file
    ):
        yield notices.TRY_UNFILTERED()
    if len(request.query.groups) > 1 and not results.related:
        yield notices.TRY_FEWER()


def list_sessions(
    store: Store,
    filters: Filters,
    page: Page,
    *,
    tiers: Sequence[str] = COLD_TIER_ONLY,
    sort: str = "recent",
    fold: bool = False,
    subagents: bool = True,
) -> Listing:
    """Return one page of the sessions that pass `filters`.

    With `fold`, a subagent whose parent is listed goes into that row's `subagents`. Without `subagents`, they are
    omitted, but side conversations are not.
    """
    sessions = [
        session for tier in _open_tiers(store, tiers) for session in filter_sessions(tier.sessions.values(), filters)
    ]
    if filters.since is None and filters.until is not None:
        # Scripts delete from such a list, so it must not contain a session that was used later.
        sessions = [session for session in sessions if session.active_at <= filters.until]
    if not subagents:
        sessions = [session for session in sessions if not session.parent or session.side]
    return build_listing(sessions, filters.stars, page, sort, fold=fold)


def list_projects(store: Store, tiers: Sequence[str] = COLD_TIER_ONLY) -> list[ProjectSummary]:
    """Return the directories that sessions ran in, most recently used first."""
    projects: dict[str, ProjectSummary] = {}
    for tier in _open_tiers(store, tiers):
        for session in tier.sessions.values():
            if cwd := mask_path(session.cwd):
                if (project := projects.get(cwd)) is None:
                    projects[cwd] = project = ProjectSummary(cwd, re.split(r"[/\\]", cwd.rstrip("/\\"))[-1] or cwd)
                project.sessions += 1
                project.size += session.size
                project.active_at = max(project.active_at, session.active_at)
    return sorted(projects.values(), key=lambda project: project.active_at, reverse=True)


def _open_tiers(store: Store, names: Sequence[str]) -> list[SearchTier]:
    return [tier for tier in (ColdTier(store), LiveTier(store)) if tier.name in names]
