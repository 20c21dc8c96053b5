"""Selects the hits of an indexed or a deep search, and orders and pages them with the related sessions."""

import math

from msgspec.structs import replace

from pipeline.notices import ApiResult, search as notices
from pipeline.search import positions
from pipeline.search.corpus import Corpus
from pipeline.search.duplicates import collapse_duplicates
from pipeline.search.listing import SORT_ORDERS, Page, SearchResults
from pipeline.search.request import SearchRequest
from pipeline.search.scoring import ScoredSession, Scorer

RELEVANCE = "relevance"

# Sessions are scored and reordered in batches of this size, so the order does not depend on the page.
_BATCH_SIZE = 30
_MAX_RELATED_COUNT = 30
# Later sessions keep the order of their estimates and are not collapsed, which bounds the work for one page.
_MAX_RERANKED_COUNT = 10 * _BATCH_SIZE


def rank_sessions(
    corpus: Corpus, request: SearchRequest, page: Page, sort: str, *, snippets: bool
) -> ApiResult[SearchResults]:
    """Return one page of the hits and the related sessions in `sort` order, with positions if `snippets` is set."""
    file_changes = corpus.find_file_changes(request.file) if request.file else None
    hits, id_matches = _find_hits(corpus, request)
    excluded = corpus.find_excluded()
    if file_changes is not None:
        hits &= file_changes.keys()
    excluded_count, hits = len(hits & excluded), hits - excluded
    if file_changes is not None:
        excluded = excluded | (corpus.list_all_sessions() - file_changes.keys())

    scorer = Scorer(corpus, request, file_changes)
    order = _order_candidates(corpus, scorer.estimate_scores(hits, excluded), hits, id_matches, sort)
    scored: dict[int, ScoredSession] = {}
    groups: list[list[int]] = []
    if sort == RELEVANCE:
        scored, groups = _rerank_sessions(corpus, scorer, order, hits, id_matches, page)
        order[: len(scored)] = scored
    groups += ([session] for session in order[len(scored) :])

    group_page = page.slice_items(groups)
    # Scripts page through the hits of keywords. Having every word of a question is no reason to come first.
    hits_first = not (request.is_question and 0 < page.limit < len(hits))
    session_page = page.slice_items(sorted(order, key=lambda session: session not in hits) if hits_first else order)
    hit_page = [session for session in session_page if session in hits]
    related_page = [session for session in session_page if session not in hits]
    displayed = {*hit_page, *related_page, *(group[0] for group in group_page)}
    rows = corpus.get_session_rows(displayed.union(*group_page))
    results = positions.build_hits(corpus, {number: rows[number] for number in displayed}, hits, request.filters.stars)
    if snippets:
        scored |= scorer.score_sessions(sorted(displayed - scored.keys()))
        positions.add_positions(corpus, [(results[number], scored[number]) for number in displayed], scorer.weights)
    report = SearchResults(
        total=len(hits),
        hits=[results[session] for session in hit_page],
        related=[results[session] for session in related_page],
        results=[
            replace(results[first], duplicates=[rows[other].id for other in others]) for first, *others in group_page
        ],
        has_more=page.end is not None and len(groups) > page.end,
        unreadable=corpus.list_unreadable_ids(),
    )
    terms = " ".join(f"-{term.text}" for term in request.query.excluded)
    return ApiResult(report, [notices.EXCLUDED(terms=terms, sessions=excluded_count)] if excluded_count else [])


def _find_hits(corpus: Corpus, request: SearchRequest) -> tuple[set[int], set[int]]:
    """Return the sessions that pass the filters and have all terms, and those whose id a term matches."""
    id_matches = {term: corpus.find_by_id(term) for term in request.query.terms}
    hits: set[int] | None = None
    for matcher in sorted(request.required, key=lambda matcher: matcher.is_stop_word):
        if hits is None or hits:
            matching = corpus.find_sessions(matcher).union(*(id_matches.get(form, ()) for form in matcher.forms))
            hits = matching if hits is None else hits & matching
    hits = corpus.apply_filters(corpus.list_all_sessions() if hits is None else hits)
    return hits, set[int]().union(*id_matches.values())


def _order_candidates(
    corpus: Corpus, estimates: dict[int, float], hits: set[int], id_matches: set[int], sort: str
) -> list[int]:
    """Return `hits` and the best related sessions in `sort` order. A search for an id has no related sessions."""
    order = sorted(estimates, key=corpus.active_at.__getitem__, reverse=True)
    order.sort(key=estimates.__getitem__, reverse=True)
    related = [] if id_matches else [session for session in order if session not in hits][:_MAX_RELATED_COUNT]
    if sort == RELEVANCE:
        candidates = hits.union(related) - id_matches
        return [*sorted(hits & id_matches), *filter(candidates.__contains__, order)]
    key, is_descending = SORT_ORDERS[sort]
    rows = corpus.get_session_rows(sorted(hits))
    return sorted(rows, key=lambda session: key(rows[session]), reverse=is_descending) + related


def _rerank_sessions(
    corpus: Corpus, scorer: Scorer, order: list[int], hits: set[int], id_matches: set[int], page: Page
) -> tuple[dict[int, ScoredSession], list[list[int]]]:
    """Score as many batches of `order` as `page` needs. Return those sessions in their new order, and their groups."""
    order, ranked = order[:_MAX_RERANKED_COUNT], dict[int, ScoredSession]()
    required_count = len(order) if page.end is None else page.end + 1
    groups: list[list[int]] = []

    def get_sort_key(session: ScoredSession) -> tuple[bool, float, int]:
        return session.number in id_matches, session.score, corpus.active_at[session.number]

    while len(ranked) < len(order) and min(len(groups), len(hits & ranked.keys())) < required_count:
        # A deep search reads a pack once for each call, so all batches that are certainly needed are scored together.
        batch_count = max(math.ceil((required_count - len(groups)) / _BATCH_SIZE), 1)
        scored = list(scorer.score_sessions(order[len(ranked) :][: batch_count * _BATCH_SIZE]).values())
        for start in range(0, len(scored), _BATCH_SIZE):
            batch = sorted(scored[start : start + _BATCH_SIZE], key=get_sort_key, reverse=True)
            ranked |= {session.number: session for session in batch}
        groups = collapse_duplicates(corpus, ranked.values(), hits)
    return ranked, groups
