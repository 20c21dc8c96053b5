"""Defines the rows of session lists and search results, and filters, sorts, folds and pages them."""

import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Any, Self, TypeVar

import msgspec

from pipeline.archive.catalog.model import Entry
from pipeline.archive.store import Store
from pipeline.documents import Document
from pipeline.dsh.session_tree import TreeNode, collect_descendants, index_children
from pipeline.live import marks
from pipeline.notices import search as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.policy import time_input
from pipeline.util import paths
from pipeline.util.credentials import mask_credentials, mask_path

T = TypeVar("T")
TreeNodeT = TypeVar("TreeNodeT", bound=TreeNode)

# The key function of each sort order, for an entry or a row, and whether the order is descending.
SORT_ORDERS: dict[str, tuple[Callable[[Any], Any], bool]] = {
    "recent": (attrgetter("active_at"), True),
    "oldest": (attrgetter("active_at"), False),
    "frozen": (lambda session: session.frozen_at or 0, True),
    "size": (attrgetter("size"), True),
    "title": (lambda session: (session.title or "").casefold(), False),
    "project": (lambda session: (session.cwd or "", -session.active_at), False),
}


@lru_cache(maxsize=4096)
def get_directory_key(cwd: str | None) -> str:
    """Return a key that identifies `cwd` exactly: the path itself, or its hash if it contains a credential."""
    return cwd if cwd and mask_path(cwd) == cwd else _hash_cwd(cwd or "")


def _hash_cwd(cwd: str) -> str:
    return cwd and "\0" + hashlib.sha256(os.path.normcase(cwd).encode(errors="surrogatepass")).hexdigest()


@dataclass(frozen=True)
class Filters:
    """The conditions that a listed session must meet. An instance without conditions is falsy."""

    stars: set[str]
    project: str | None = None
    since: int | None = None
    until: int | None = None
    starred: bool | None = None
    # The session's directory is exactly one of these. Letter case counts, except on Windows.
    cwds: frozenset[str] | None = None
    # The session's id is one of these.
    ids: frozenset[str] | None = None
    # Ids to leave out.
    excluded_ids: frozenset[str] = frozenset()
    # Accepts further directories besides `cwds`, and has no effect without them.
    cwd_matcher: paths.CwdMatcher | None = field(default=None, compare=False)

    @classmethod
    def from_options(
        cls, store: Store, project: str | None, since: str | None, until: str | None, starred: bool | None
    ) -> Self:
        """Build filters from command options, parsing `since` and `until` and loading the stars from `store`."""
        start = time_input.parse_time(since) if since else None
        end = time_input.parse_time(until, end_of_day=True) if until else None
        return cls(marks.load_stars(store), project or None, start, end, starred)

    def __bool__(self) -> bool:
        return self != Filters(self.stars)

    @cached_property
    def _project_matcher(self) -> paths.CwdMatcher | None:
        return paths.compile_project_matcher(mask_credentials(self.project), match_name=True) if self.project else None

    @cached_property
    def _directory_keys(self) -> set[str]:
        return {os.path.normcase(get_directory_key(cwd)) for cwd in self.cwds or () if cwd}

    def is_in_scope(self, directory_key: str) -> bool:
        """Return whether `directory_key` identifies one of `cwds` or passes `cwd_matcher`, or `cwds` is None."""
        if self.cwds is None or os.path.normcase(directory_key) in self._directory_keys:
            return True
        return self.cwd_matcher is not None and self.cwd_matcher(directory_key)

    def accepts_session(
        self,
        session_id: str,
        cwd: str | None,
        active_at: int,
        directory_key: str | None = None,
        created_at: int | None = None,
    ) -> bool:
        """Return whether a session meets all conditions. `directory_key` is required if `cwd` is masked.

        The session's period of activity, from `created_at` to `active_at`, must overlap the time range.
        """
        return (
            (self.since is None or active_at >= self.since)
            and (self.until is None or max(created_at or active_at, self.since or 0) <= self.until)
            and (self.cwds is None or self.is_in_scope(directory_key or get_directory_key(cwd)))
            and (self._project_matcher is None or self._project_matcher(mask_path(cwd) or ""))
            and (self.starred is None or self.starred == (session_id in self.stars))
            and (self.ids is None or session_id in self.ids)
            and session_id not in self.excluded_ids
        )

    def accepts_row(self, session: "Entry | SessionRow") -> bool:
        """Return whether `session`, whose `cwd` is not masked, meets all conditions."""
        return self.accepts_session(session.id, session.cwd, session.active_at, None, session.created_at)

    @property
    def has_time_range(self) -> bool:
        """Return whether `since` or `until` is set."""
        return self.since is not None or self.until is not None


class Page(msgspec.Struct, frozen=True):
    """A range of results. A `limit` of zero or less means no limit."""

    limit: int = 0
    offset: int = 0

    @property
    def end(self) -> int | None:
        """Return the index after the page's last item, or None if there is no limit."""
        return max(self.offset, 0) + self.limit if self.limit > 0 else None

    def slice_items(self, items: Sequence[T]) -> Sequence[T]:
        """Return the `items` that are on this page."""
        return items[max(self.offset, 0) : self.end]


class SessionRow(Document, kw_only=True, gc=False):
    """The listed fields of one cold or live session."""

    id: str
    title: str | None
    cwd: str | None
    last_prompt_at: int | None
    frozen_at: int | None
    size: int = msgspec.field(name="bytes")
    active_at: int
    # Set for a subagent, and for a side conversation, which also has `side`.
    parent: str | None = None
    side: bool = False
    created_at: int | None = None
    starred: bool = False
    tier: str = "cold"
    # In a folded listing, the descendants at any depth.
    subagents: "list[SessionRow] | msgspec.UnsetType" = msgspec.UNSET


class Listing(Document, kw_only=True):
    """One page of sessions, with the count and size of all pages."""

    # In a folded listing, only root rows count here and for paging.
    total: int
    size: int = msgspec.field(name="bytes")
    sessions: list[SessionRow]


def build_row(session: Entry | SessionRow, stars: set[str]) -> SessionRow:
    """Return the row for `session`, with credentials masked and `starred` set from `stars`."""
    if isinstance(session, SessionRow):
        return msgspec.structs.replace(session, cwd=mask_path(session.cwd), starred=session.id in stars)
    return SessionRow(
        id=session.id,
        # Titles that coldstore recorded were masked when they were read.
        title=(session.title if session.session_id else mask_credentials(session.title or "")) or None,
        cwd=mask_path(session.cwd) or None,
        last_prompt_at=session.last_prompt_at or None,
        frozen_at=session.frozen_at,
        size=session.size,
        active_at=session.active_at,
        parent=session.parent,
        side=session.side,
        created_at=session.created_at,
        starred=session.id in stars,
    )


def filter_sessions(sessions: Iterable[Entry | SessionRow], filters: Filters) -> list[Entry | SessionRow]:
    """Return a new list of the `sessions` that `filters` accepts."""
    return list(filter(filters.accepts_row, sessions) if filters else sessions)


def parse_sort_order(sort: str, extra_orders: Collection[str] = ()) -> str:
    """Return `sort` in lower case. Raise InvalidInputError unless it is in SORTS or `extra_orders`."""
    if sort.lower() not in (*extra_orders, *SORT_ORDERS):
        raise InvalidInputError(notices.UNKNOWN_SORT(sort=sort, sorts=", ".join((*extra_orders, *SORT_ORDERS))))
    return sort.lower()


def fold_families(sessions: Sequence[TreeNodeT]) -> tuple[Sequence[TreeNodeT], dict[str, list[TreeNodeT]]]:
    """Return the sessions without an ancestor in `sessions`, and the descendants of each by its id, in input order.

    Sessions whose parents form a cycle have no root, so each is returned as a root without descendants.
    """
    children = index_children(sessions)
    if not children:
        return sessions, {}
    session_ids = {session.id for session in sessions}
    folded_indexes: set[int] = set()
    descendants = {}
    for session in sessions:
        is_root = session.id in children and session.parent not in session_ids
        if is_root and (indexes := collect_descendants(sessions, children, children[session.id], folded_indexes)):
            descendants[session.id] = [sessions[index] for index in sorted(indexes)]
    return [session for index, session in enumerate(sessions) if index not in folded_indexes], descendants


def build_listing(
    sessions: list[Entry | SessionRow], stars: set[str], page: Page, sort: str, *, fold: bool = False
) -> Listing:
    """Sort `sessions` in place and return one page. With `fold`, descendants are nested under their root."""
    key, is_descending = SORT_ORDERS[parse_sort_order(sort)]
    sessions.sort(key=key, reverse=is_descending)
    roots, descendants = fold_families(sessions) if fold else (sessions, {})
    rows = [build_row(session, stars) for session in page.slice_items(roots)]
    for row in rows if fold else ():
        row.subagents = [build_row(session, stars) for session in descendants.get(row.id, ())]
    return Listing(total=len(roots), size=sum(map(attrgetter("size"), sessions)), sessions=rows)


class Position(Document, gc=False):
    """A matching message of a session, with its snippet."""

    # The message's position; 0 where the title or the directory matched.
    message: int
    role: str
    snippet: str
    highlights: list[tuple[int, int]]
    # Whether the message was removed from the queue or rewound.
    withdrawn: bool = False


class Hit(SessionRow, kw_only=True, gc=False):
    """A matching session with its best positions. The first of them is repeated in the session's own fields."""

    # Whether the session has all terms. Otherwise it is a related session.
    is_hit: bool = True
    positions: list[Position] = []
    # In `results`, the ids of the forks and subagents that are omitted because they have the same best passage.
    duplicates: list[str] = []
    snippet: str = ""
    # The role of the snippet's message.
    role: str | None = None
    highlights: list[tuple[int, int]] = []
    # The position of the snippet's message; 0 where the title, the directory or the id matched.
    message: int = 0
    # Whether that message was removed from the queue or rewound.
    withdrawn: bool = False
    # Set for a subagent whose parent was among the searched sessions.
    parent_title: str | None = None


class SearchResults(Document):
    """One page of the results of a search."""

    # The number of sessions that contain all terms, and one page of them.
    total: int
    hits: list[Hit]
    # The best partial matches, which fill the rest of the page.
    related: list[Hit] = []
    # One page of the hits and the related sessions in one order, and whether another page follows.
    results: list[Hit] = []
    has_more: bool = False
    # Sessions whose logs could be read only in part, or not at all.
    unreadable: list[str] = []
    deep: bool = False
