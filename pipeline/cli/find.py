"""Implements `list` and `search`."""

from collections.abc import Iterator
from typing import Annotated

from typer import Argument, Option

from pipeline.api import search as api
from pipeline.api.families import fold_subagents, list_members
from pipeline.archive.check.warnings import collect_warnings
from pipeline.archive.session_lookup import list_omissions
from pipeline.cli import output
from pipeline.cli.command import CommandContext, define_command
from pipeline.cli.options import Project
from pipeline.search.listing import SORT_ORDERS, Filters, Hit, Listing, Page, Position, SearchResults, SessionRow
from pipeline.search.query import ROLES
from pipeline.search.ranking import RELEVANCE
from pipeline.search.snippets import highlight_spans
from pipeline.util import clock
from pipeline.util.formatting import format_count, format_size, to_single_line

_MAX_DUPLICATE_COUNT = 3

Since = Annotated[str | None, Option("--since", metavar="TIME", help="Active then or later, like 2027-01-31 or 30d.")]
Until = Annotated[str | None, Option("--until", metavar="TIME", help="Active then or earlier.")]
Starred = Annotated[bool | None, Option("--starred/--no-starred", help="Only starred sessions, or only the others.")]
Live = Annotated[bool, Option("--live", help="Live sessions too.")]
Limit = Annotated[int, Option("--limit", metavar="N", help="At most this many; 0 for all.")]
Offset = Annotated[int, Option("--offset", metavar="N", help="Skip this many first.")]


@define_command
def run_list(
    context: CommandContext,
    project: Project = None,
    since: Since = None,
    until: Until = None,
    starred: Starred = None,
    live: Live = False,
    subagents: Annotated[bool, Option("--subagents/--no-subagents", help="Include subagents' sessions.")] = True,
    sort: Annotated[str, Option("--sort", metavar="ORDER", help=", ".join(SORT_ORDERS) + ".")] = "recent",
    limit: Limit = 0,
    offset: Offset = 0,
) -> None:
    """List the cold sessions, newest prompt first.

    Example: coldstore list --sort size --limit 10
    """
    store = context.open_store_for_read()
    filters = Filters.from_options(store, project, since, until, starred)
    listing = api.list_sessions(
        store, filters, Page(limit, offset), tiers=_select_tiers(live), sort=sort, subagents=subagents
    )
    omissions = list_omissions(store, None if live else "cold")
    context.print_result(
        listing, _format_listing(listing, bool(filters) or not subagents, live), omissions + collect_warnings(store)
    )


def _select_tiers(live: bool) -> tuple[str, ...]:
    return ("cold", "live") if live else api.COLD_TIER_ONLY


def _format_title(row: SessionRow) -> str:
    return to_single_line(row.title or output.UNTITLED)


def _format_labels(row: SessionRow) -> str:
    relation = "[side] " if row.side else "[subagent] " if row.parent else ""
    return ("* " if row.starred else "") + ("[live] " if row.tier == "live" else "") + relation


def _format_listing(listing: Listing, is_filtered: bool, live: bool) -> Iterator[str]:
    rows, noun = listing.sessions, "session" if live else "cold session"
    if not listing.total:
        yield f"No {noun} matches." if is_filtered else "coldstore: empty"
        return
    if output.is_stdout_terminal():
        groups = map(list_members, fold_subagents(rows))
        tree_rows = ((row, "└ " if row.parent and not group[0].parent else "") for group in groups for row in group)
        body = (
            (
                output.abbreviate_id(row.id),
                clock.format_local_time(row.active_at),
                format_size(row.size),
                branch + _format_labels(row) + _format_title(row),
                row.cwd,
            )
            for row, branch in tree_rows
        )
        yield from output.format_table(
            ("Session", "Last used", "Size", "Title", "Project"), body, right=("Size",), shrink=("Title", "Project")
        )
    else:
        # Scripts parse these lines, which have the legacy plugin's format.
        for row in rows:
            title = (_format_labels(row) if live else "") + _format_title(row)
            yield (
                f"{to_single_line(row.id)}  {clock.format_local_time(row.active_at)}  "
                f"{format_size(row.size):>9}  {title}"
            )
    yield ""
    page_count = f"{len(rows)} of " if len(rows) < listing.total else ""
    yield f"{page_count}{listing.total} {noun}s, {format_size(listing.size)}"


@define_command
def run_search(
    context: CommandContext,
    words: Annotated[
        list[str] | None,
        Argument(metavar="WORDS", help="""word, '"a phrase"', prefix*, this OR that, -without, an id."""),
    ] = None,
    deep: Annotated[bool, Option("--deep", help="Read the logs, tool output included, and match substrings.")] = False,
    regex: Annotated[bool, Option("--regex", help="Each argument is a regular expression. Implies --deep.")] = False,
    live: Annotated[bool, Option("--live", help="Live sessions too. Implies --deep.")] = False,
    role: Annotated[list[str] | None, Option("--role", metavar="ROLE", help=f"Only in: {', '.join(ROLES)}.")] = None,
    file: Annotated[
        str | None, Option("--file", metavar="PATH", help="Only sessions that changed this file: a name or a path.")
    ] = None,
    project: Project = None,
    since: Since = None,
    until: Until = None,
    starred: Starred = None,
    sort: Annotated[
        str, Option("--sort", metavar="ORDER", help=", ".join((RELEVANCE, *SORT_ORDERS)) + ".")
    ] = RELEVANCE,
    limit: Limit = 20,
    offset: Offset = 0,
) -> None:
    """Find cold sessions and the messages in them, by words, a whole question, a changed file or a time range.

    Example: coldstore search 索引 redis -kafka
    """
    store = context.open_store_for_read()
    filters = Filters.from_options(store, project, since, until, starred)
    result = api.search_sessions(
        store,
        words or [],
        filters,
        Page(limit, offset),
        tiers=_select_tiers(live),
        roles=role or (),
        file=file,
        deep=deep or live,
        regex=regex,
        sort=sort,
    )
    context.print_result(result.data, _format_search_results(result.data, max(offset, 0)), result.notices)


def _format_search_results(results: SearchResults, offset: int) -> Iterator[str]:
    limit = output.get_terminal_width()
    for hit in results.results:
        yield from _format_result(hit, limit)
    has_related = not all(hit.is_hit for hit in results.results)
    if results.total:
        summary = f"{format_count(results.total, 'session')}{' with all the words' if has_related else ''}."
    else:
        summary = "No session has all the words." if has_related else "No session matches."
    yield summary + (f" For more, add --offset {offset + len(results.results)}." if results.has_more else "")
    if has_related:
        yield "Related sessions have some of the words, or other forms of them."
    if first_hit := next((hit for hit in results.results if hit.snippet), None):
        yield f"To read on: coldstore show {output.abbreviate_id(first_hit.id)} --around {first_hit.message}"


def _format_result(hit: Hit, limit: int | None) -> Iterator[str]:
    """Yield the heading of `hit`, its positions, its parent and its duplicates, each at most `limit` columns wide."""
    cells = (
        output.abbreviate_id(hit.id),
        clock.format_local_time(hit.active_at),
        ("" if hit.is_hit else "[related] ") + _format_labels(hit) + _format_title(hit),
        hit.cwd or "",
    )
    yield output.truncate_text("  ".join(map(to_single_line, cells)).rstrip(), limit)
    yield from (_format_snippet(position, limit) for position in hit.positions if position.snippet)
    notes = []
    if hit.parent:
        relation = "Started from" if hit.side else "Subagent of"
        notes.append(f"{relation} {output.abbreviate_id(hit.parent)}  {hit.parent_title or ''}")
    if hit.duplicates:
        ids = ", ".join(map(output.abbreviate_id, hit.duplicates[:_MAX_DUPLICATE_COUNT]))
        ellipsis = ", …" if len(hit.duplicates) > _MAX_DUPLICATE_COUNT else ""
        notes.append(f"Also in {format_count(len(hit.duplicates), 'other session')}: {ids}{ellipsis}")
    yield from (output.truncate_text(f"    {to_single_line(note)}".rstrip(), limit) for note in notes)
    yield ""


def _format_snippet(position: Position, limit: int | None) -> str:
    label = f"    #{position.message} {position.role}{' (withdrawn)' if position.withdrawn else ''}: "
    text, start, text_width = position.snippet, 0, limit
    if limit and position.highlights:
        match_start, match_end = position.highlights[0]
        # Drop lead-in until the first match starts within the first half of the line, and ends within the line.
        text_width = max(limit - len(label), 0)
        while start < match_start and (
            output.get_display_width(text[start:match_start]) > text_width // 2
            or output.get_display_width(text[start:match_end]) + 2 > text_width
        ):
            start += 1
        label += "…" if start else ""
        text_width = max(limit - len(label), output.get_display_width(text[start:match_end]) + 1)
    text = output.truncate_text(text[start:], text_width)
    spans = [(begin - start, end - start) for begin, end in position.highlights if begin - start < len(text)]
    return output.Styled(label + highlight_spans(text, spans, output.emphasize_text))
