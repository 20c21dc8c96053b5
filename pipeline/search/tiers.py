"""Gives the cold and the live tier one interface for listing and searching."""

from collections.abc import Mapping
from functools import cached_property

import msgspec

from pipeline.archive.catalog.model import Entry
from pipeline.archive.store import Store
from pipeline.dsh.session import ReadableSession, SessionDirectory
from pipeline.search.listing import SessionRow, build_row, get_directory_key


class IndexSource(msgspec.Struct, array_like=True, gc=False):
    """A session to index, with its key in the tier and its row."""

    key: str
    # Changes when the session's text may have.
    stamp: int | str
    session: ReadableSession
    row: SessionRow
    directory_key: str


def get_entry_stamp(entry: Entry) -> int:
    """Return a number that changes when the session is frozen again, and when its entry's facts are refreshed."""
    return entry.frozen_at + entry.facts_version


class ColdTier:
    """The cold sessions, keyed as in the manifest."""

    name = "cold"

    def __init__(self, store: Store) -> None:
        self.store, self.index_path = store, store.index_path

    def get_version(self) -> str | None:
        """Return a value that changes with the set of sessions, or None if only a comparison can detect a change."""
        return self.store.catalog.get_version()

    @cached_property
    def sessions(self) -> Mapping[str, Entry]:
        """Return the cold entries by key."""
        return self.store.catalog.get_entries()

    def get_stamps(self) -> Mapping[str, int | str]:
        """Return the change stamp of each entry by key."""
        return {key: get_entry_stamp(entry) for key, entry in self.sessions.items()}

    def get_source(self, key: str) -> IndexSource:
        """Return the index source of the entry `key`."""
        entry = self.sessions[key]
        return IndexSource(
            key,
            get_entry_stamp(entry),
            self.store.get_stored_session(entry),
            build_row(entry, set()),
            get_directory_key(entry.cwd),
        )


class LiveTier:
    """The live sessions, keyed by directory path."""

    name = "live"

    def __init__(self, store: Store) -> None:
        self.store, self.index_path = store, store.cache_directory / "live.sqlite"

    def get_version(self) -> None:
        """Return None, because only a comparison of the stamps detects a change."""
        return

    @cached_property
    def _rows_and_digests(self) -> dict[str, tuple[SessionRow, str]]:
        from pipeline.live.scanner import read_live_sessions

        rows_and_digests = {}
        # A read must not create the cold root, whose disk may be unmounted.
        for directory, snapshot in read_live_sessions(self.store, update_cache=self.store.workdir.is_dir()):
            facts, header = snapshot.facts, snapshot.facts.header
            row = SessionRow(
                id=directory.id,
                title=facts.title,
                cwd=facts.cwd,
                last_prompt_at=facts.last_prompt_at,
                frozen_at=None,
                size=snapshot.size,
                active_at=facts.active_at,
                parent=header.parent if header else None,
                side=bool(header and header.origin == "side"),
                created_at=header.created_at if header else None,
                tier="live",
            )
            rows_and_digests[directory.path] = row, snapshot.digests.get(snapshot.log, "")
        return rows_and_digests

    @cached_property
    def sessions(self) -> Mapping[str, SessionRow]:
        """Return the rows of the live sessions by directory path."""
        return {path: row for path, (row, _) in self._rows_and_digests.items()}

    def get_stamps(self) -> Mapping[str, int | str]:
        """Return the digest of each session's log by directory path."""
        return {path: digest for path, (_, digest) in self._rows_and_digests.items()}

    def get_source(self, key: str) -> IndexSource:
        """Return the index source of the session in the directory `key`."""
        row, digest = self._rows_and_digests[key]
        return IndexSource(
            key, digest, SessionDirectory(key, row.size), build_row(row, set()), get_directory_key(row.cwd)
        )


SearchTier = ColdTier | LiveTier
