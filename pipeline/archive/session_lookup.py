"""Resolves a session id, an id prefix or a directory name to a session."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Generic, Literal, Protocol, TypeVar

import msgspec

from pipeline.archive.store import Store
from pipeline.dsh import sqlite_backend
from pipeline.dsh.session import ReadableSession, SessionDirectory
from pipeline.notices import Notice, sessions as notices
from pipeline.notices.dsh import NOT_FOUND_WITH_SQLITE
from pipeline.notices.errors import InvalidInputError, NotFoundError

_MAX_LISTED_CANDIDATES = 20
_MAX_LINEAR_LOOKUPS = 8


class NamedItem(Protocol):
    """An item that `NameResolver` can look up."""

    @property
    def id(self) -> str:
        """Return the session id."""

    @property
    def key(self) -> str:
        """Return a second name, which is unique even where the id is not."""


N = TypeVar("N", bound=NamedItem)


class LocatedSession(msgspec.Struct, gc=False):
    """A readable session with the tier that it is in."""

    id: str
    key: str
    tier: Literal["live", "cold"]
    session: ReadableSession


class NameResolver(Generic[N]):
    """Looks up items by id, key or prefix. `scope` is the key in `notices.WHERE` that names them in errors."""

    def __init__(self, items: Iterable[N], scope: str, sqlite_notice: Notice | None = None) -> None:
        self._items, self._scope, self._sqlite_notice = list(items), scope, sqlite_notice
        self._sorted_names: list[tuple[str, int]] = []
        self._lookup_count = 0

    def find_matches(self, name: str) -> list[N]:
        """Return the items with the id or key that `name` identifies.

        Raise NotFoundError if there is none, and InvalidInputError if `name` is a prefix of several ids.
        """
        matches = self._find_by_prefix(name) if name else []
        exact_matches = [item for item in matches if item.id == name] or [item for item in matches if item.key == name]
        if not matches and self._sqlite_notice:
            raise NotFoundError(NOT_FOUND_WITH_SQLITE(name=name, cause=self._sqlite_notice))
        if not matches:
            raise NotFoundError(notices.NO_SUCH_SESSION(where=notices.WHERE[self._scope](), name=name))
        if not exact_matches and len({item.id for item in matches}) > 1:
            raise _build_ambiguity_error(name, [item.id for item in matches])
        return exact_matches or matches

    def find_one(self, name: str) -> N:
        """Return the single item that `name` identifies. Raise as `find_matches` does, and also for duplicates."""
        matches = self.find_matches(name)
        # Of two copies of one id, the first usually has that id as its key.
        matches = [item for item in matches if item.key == name] or matches
        if len(matches) > 1:
            raise _build_ambiguity_error(name, [item.key for item in matches])
        return matches[0]

    def _find_by_prefix(self, name: str) -> list[N]:
        prefixes = (name, "session-" + name)
        self._lookup_count += 1
        if self._lookup_count <= _MAX_LINEAR_LOOKUPS:
            return [item for item in self._items if item.id.startswith(prefixes) or item.key.startswith(name)]
        # Sorting is faster only when many names are looked up.
        self._sorted_names = self._sorted_names or sorted(
            (alias, index)
            for index, item in enumerate(self._items)
            for alias in {item.id, item.id.removeprefix("session-"), item.key}
        )
        following_names = map(
            self._sorted_names.__getitem__, range(bisect_left(self._sorted_names, (name, 0)), len(self._sorted_names))
        )
        indexes = {index for _, index in takewhile(lambda pair: pair[0].startswith(name), following_names)}
        return [self._items[index] for index in sorted(indexes)]


def _build_ambiguity_error(name: str, candidates: Sequence[str]) -> InvalidInputError:
    """Return the error for a `name` that matches several `candidates`."""
    candidate_lines = "".join(f"\n  {candidate}" for candidate in candidates[:_MAX_LISTED_CANDIDATES])
    ellipsis = "\n  …" if len(candidates) > _MAX_LISTED_CANDIDATES else ""
    return InvalidInputError(
        notices.AMBIGUOUS(name=name, number=len(candidates), candidates=candidate_lines + ellipsis)
    )


def list_all_sessions(store: Store, tier: str | None = None) -> list[LocatedSession]:
    """Return the sessions of `tier`, or of both tiers. Under DSH's SQLite back end no live session can be read."""
    sessions = []
    if tier == "live":
        sqlite_backend.require_log_backend(store.home.live_root)
    if tier != "cold" and not sqlite_backend.detect_backend(store.home.live_root):
        sessions += [
            LocatedSession(directory.id, directory.key, "live", SessionDirectory(directory.path))
            for directory in store.home.list_sessions()
        ]
    if tier != "live":
        sessions += [
            LocatedSession(entry.id, key, "cold", store.get_stored_session(entry))
            for key, entry in store.catalog.get_entries().items()
        ]
    return sessions


def list_omissions(store: Store, tier: str | None) -> list[Notice]:
    """Return the notices that say why a result for `tier`, or for both tiers, omits the live sessions."""
    return [] if tier == "cold" else sqlite_backend.list_notices(store.home.live_root)


def list_existing_ids(store: Store) -> set[str]:
    """Return the id of every live or cold session."""
    return store.catalog.get_ids() | {directory.id for directory in store.home.list_sessions()}


def list_cold_names(store: Store, keys: Iterable[str]) -> list[str]:
    """Return a name that selects each of the cold sessions `keys`: its id, or its key if the id has several copies.

    A key alone would not do, because it can be another session's id, which takes precedence.
    """
    entries = store.catalog.get_entries()
    copy_counts = Counter(entry.id for entry in entries.values())
    return [entry.id if (entry := entries.get(key)) and copy_counts[entry.id] == 1 else key for key in keys]


def create_session_resolver(store: Store, tier: str | None = None) -> NameResolver[LocatedSession]:
    """Return a resolver for the sessions of `tier`, or of both tiers."""
    sqlite_notice = None if tier else sqlite_backend.detect_backend(store.home.live_root)
    return NameResolver(list_all_sessions(store, tier), f"{tier} session" if tier else "session", sqlite_notice)


def find_in_single_tier(resolver: NameResolver[LocatedSession], name: str) -> LocatedSession:
    """Return the session that `name` identifies. Raise InvalidInputError if it is in both tiers."""
    if len({session.tier for session in resolver.find_matches(name)}) > 1:
        raise InvalidInputError(notices.IN_BOTH_TIERS(name=name))
    return resolver.find_one(name)
