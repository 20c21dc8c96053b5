"""Implements the agent's `search` tool."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from typing import TypeVar

import msgspec

from pipeline.agent import quoting
from pipeline.agent.context import AgentContext
from pipeline.notices.errors import InvalidInputError
from pipeline.search.listing import Filters, Hit, Page, Position
from pipeline.util import clock, formatting

T = TypeVar("T")

MAX_QUERY_COUNT = 6

_TIERS = ("cold", "live")
_RESULTS_PER_PAGE = 5
_MAX_POSITION_COUNT = 3
# Further positions are shown only while the results have fewer characters than this.
_MAX_RESULTS_LENGTH = 2500
_MAX_SNIPPET_LENGTH = 250


class SearchArguments(msgspec.Struct):
    """The arguments of `search`."""

    query: str | None = None
    queries: list[str] | str | None = None
    since: str | None = None
    until: str | None = None
    role: str | None = None
    file: str | None = None
    page: int | None = None


def run_search(agent: AgentContext, arguments: SearchArguments) -> Iterator[str]:
    """Yield the lines of one page of the sessions in the agent's scope that match `arguments`."""
    from pipeline.api.search import search_sessions

    queries, page_number = _collect_queries(arguments), max(arguments.page or 1, 1)
    scope = replace(agent.scope, excluded_ids=frozenset(filter(None, [agent.session])))
    time_range = Filters.from_options(agent.store, None, arguments.since, arguments.until, None)
    filters = replace(scope, since=time_range.since, until=time_range.until)
    page = Page(_RESULTS_PER_PAGE, (page_number - 1) * _RESULTS_PER_PAGE)
    # Merging needs each ranking from its start.
    query_page = page if len(queries) == 1 else Page(page_number * _RESULTS_PER_PAGE)
    roles = [arguments.role] if arguments.role else []
    results = [
        search_sessions(agent.store, [query], filters, query_page, tiers=_TIERS, roles=roles, file=arguments.file)
        for query in queries
    ]
    merged = _merge_rankings([result.data.results for result in results])
    hits = merged if len(queries) == 1 else page.slice_items(merged)
    if hits:
        totals = " and ".join(f"{result.data.total:,}" for result in results)
        yield f"Sessions {agent.scope_description} {'with all the words' if queries[0] else 'that match'}: {totals}."
        yield quoting.CAUTION
        yield from _format_hits(hits, agent.cwd)
        yield f"\nTo read at a position, call {agent.prefix}read with the id and around."
        if any(result.data.has_more for result in results) or len(merged) > page_number * _RESULTS_PER_PAGE:
            yield f"For more, search again with page={page_number + 1}."
    else:
        yield "There is no such page." if page_number > 1 else _explain_no_results(agent, arguments, scope)
    # The other notices suggest options of the command line.
    notices = (notice for result in results for notice in result.notices if not notice.code.startswith("search-try-"))
    yield from dict.fromkeys(quoting.format_notices(notices))


def _collect_queries(arguments: SearchArguments) -> list[str]:
    """Return the distinct queries, or one empty query if a file or a time range selects the sessions."""
    others = [arguments.queries] if isinstance(arguments.queries, str) else arguments.queries or []
    queries = list(dict.fromkeys(filter(None, map(str.strip, [arguments.query or "", *others]))))
    if len(queries) > MAX_QUERY_COUNT:
        raise InvalidInputError(f"There are {len(queries)} queries, and the limit is {MAX_QUERY_COUNT}.")
    if not (queries or (arguments.file or "").strip() or arguments.since or arguments.until):
        raise InvalidInputError("The search is empty. Give `query`, `queries`, `file`, `since` or `until`.")
    return queries or [""]


def _interleave_items(sequences: Iterable[Sequence[T]]) -> Iterator[T]:
    """Yield the first item of each of `sequences`, then the second of each, and so on."""
    return (item for item in chain.from_iterable(zip_longest(*sequences)) if item is not None)


def _merge_rankings(rankings: Sequence[Sequence[Hit]]) -> list[Hit]:
    """Return each session once, at its best rank, with the positions that any query found in it.

    Scores of different queries are not comparable, and this order does not change when a later page is requested.
    """
    hits_by_session: dict[tuple[str, str], list[Hit]] = {}
    for hit in _interleave_items(rankings):
        hits_by_session.setdefault((hit.id, hit.tier), []).append(hit)
    merged = []
    for hits in hits_by_session.values():
        positions: dict[int, Position] = {}
        for position in _interleave_items(hit.positions for hit in hits):
            positions.setdefault(position.message, position)
        is_hit = any(hit.is_hit for hit in hits)
        merged.append(msgspec.structs.replace(hits[0], positions=list(positions.values()), is_hit=is_hit))
    return merged


def _format_hits(hits: Sequence[Hit], agent_cwd: str | None) -> list[str]:
    """Return the text of each hit. The best hits get further positions, up to _MAX_RESULTS_LENGTH."""
    texts = [_format_hit(hit, agent_cwd) for hit in hits]
    for index, hit in enumerate(hits):
        for text in map(_format_position, hit.positions[1:_MAX_POSITION_COUNT]):
            if sum(map(len, texts)) + len(text) < _MAX_RESULTS_LENGTH:
                texts[index] += f"\n{text}"
    return texts


def _format_hit(hit: Hit, agent_cwd: str | None) -> str:
    days = dict.fromkeys(clock.format_local_time(time) for time in (hit.created_at, hit.active_at) if time)
    heading = quoting.format_heading(
        hit.title,
        None if hit.cwd == agent_cwd else hit.cwd,
        " to ".join(days),
        hit.tier,
        hit.parent and ("side conversation" if hit.side else "subagent"),
        not hit.is_hit and "some of the words",
        hit.duplicates and f"and {formatting.format_count(len(hit.duplicates), 'duplicate')}",
    )
    position = _format_position(hit.positions[0]) if hit.positions else "around=0"
    return f"\n{heading}\nid={quoting.quote_text(hit.id)} {position}"


def _format_position(position: Position) -> str:
    label = f"{position.role}, withdrawn" if position.withdrawn else position.role
    return f"around={position.message} ({label})\n{quoting.quote_lines(position.snippet[:_MAX_SNIPPET_LENGTH])}"


def _explain_no_results(agent: AgentContext, arguments: SearchArguments, scope: Filters) -> str:
    """Return why nothing matched and what to try. It discloses nothing about sessions outside `scope`."""
    from pipeline.api.search import list_sessions

    if not (session_count := list_sessions(agent.store, scope, Page(1), tiers=_TIERS).total):
        advice = "" if scope.cwds is None else " Only the user can add other projects, with `agentScope: all`."
        return f"Nothing is in scope: there is no earlier session {agent.scope_description}.{advice}"
    names = [f"`{name}`" for name in ("since", "until", "role", "file") if getattr(arguments, name)]
    advice = f"Try without {' or '.join(names)}." if names else "Try other words, in English and in Chinese."
    return f"No match among {formatting.format_count(session_count, 'session')} {agent.scope_description}. {advice}"
