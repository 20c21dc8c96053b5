"""Compares incoming sessions with the existing copies, and finds the damaged copies that an import can replace."""

import os
from collections import defaultdict
from itertools import zip_longest
from typing import Literal, NamedTuple

from pipeline.archive import integrity
from pipeline.archive.catalog.model import Entry
from pipeline.archive.packs import checker
from pipeline.archive.store import Store
from pipeline.dsh import names
from pipeline.dsh.directory import find_newest_log
from pipeline.dsh.facts import CWD_CHANGE_TYPE
from pipeline.dsh.log import Event, LogReader, UnreadableSessionError
from pipeline.dsh.session import ReadableSession, SessionDirectory
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import hash_file
from pipeline.util.parallel import map_in_processes


def find_damaged_keys(store: Store, entries: list[Entry]) -> set[str]:
    """Return the keys of the `entries` that fail verification. Damage that parity can repair does not count."""
    directory_jobs = [(store.get_cold_directory(entry), entry) for entry in entries if not entry.packed]
    results = map_in_processes(integrity.verify_directory, directory_jobs, lambda job: job[1].size, "Checking digests")
    damaged_keys = {entry.key for (_, entry), problem in results if problem}
    pack_jobs: dict[str, checker.PackCheckJob] = {}
    for entry in entries:
        if location := entry.packed:
            pack_jobs.setdefault(
                location.pack, checker.PackCheckJob(store.packs_directory, location.pack)
            ).entries.append(entry)
    for job, problems in map_in_processes(
        checker.verify_pack, list(pack_jobs.values()), lambda job: job.size, "Checking packs"
    ):
        damaged_ids = {problem.id for problem in problems}
        damaged_keys.update(entry.key for entry in job.entries if entry.id in damaged_ids)
    return damaged_keys


# How the incoming copy relates to the existing copy.
Relation = Literal["same", "shorter", "longer", "diverged"]


class SessionCopy(NamedTuple):
    """A readable copy of a session. A live copy has no `entry`."""

    tier: Literal["live", "cold", "trash"]
    session: ReadableSession
    entry: Entry | None = None

    @property
    def digests(self) -> set[str | None]:
        """Return the digests of the copy's files and of the log that it was imported from."""
        return collect_digests(self.entry) if self.entry else set()


def collect_digests(entry: Entry) -> set[str | None]:
    """Return the digests of the files of `entry` and of the log that it was imported from."""
    digests = {entry.sha256, entry.imported.sha256 if entry.imported else None}
    with suppress_and_log(ValueError):
        digests |= {record.sha256 for record in entry.get_file_records().values()}
    return digests - {None}


def get_stored_copy(store: Store, entry: Entry, trash_name: str | None = None) -> SessionCopy:
    """Return the copy for `entry`, which is in the trash if `trash_name` is given and cold otherwise."""
    if trash_name:
        return SessionCopy("trash", store.get_trashed_session(trash_name, entry), entry)
    session = store.get_stored_session(entry) if entry.packed else SessionDirectory(store.get_cold_directory(entry))
    return SessionCopy("cold", session, entry)


def index_existing_copies(store: Store) -> dict[str, list[SessionCopy]]:
    """Return the copies in all tiers, keyed by session id and ordered live, cold, trash."""
    copies_by_id = defaultdict(list)
    for directory in store.home.list_sessions():
        copies_by_id[directory.id].append(SessionCopy("live", SessionDirectory(directory.path)))
    for entry in store.catalog.get_entries().values():
        copies_by_id[entry.id].append(get_stored_copy(store, entry))
    for name, item in store.catalog.read_manifest().trash.items():
        copies_by_id[item.entry.id].append(get_stored_copy(store, item.entry, name))
    return dict(copies_by_id)


def compare_copies(incoming: SessionCopy, existing: SessionCopy) -> Relation:
    """Return how `incoming` relates to `existing`, or "diverged" if either is unreadable.

    Events are compared, because the header's cwd and the compression may differ between equal copies.
    """
    digest = incoming.entry and incoming.entry.sha256
    try:
        if (
            isinstance(existing.session, SessionDirectory)
            and hash_file(find_newest_log(existing.session.path)) == digest
        ):
            return "same"
        incoming_log, existing_log = incoming.session.open_log(exact=True), existing.session.open_log(exact=True)
        if incoming_log.header.version == existing_log.header.version:
            return _compare_events(incoming_log, existing_log)
        # When DSH upgrades a log, it keeps the old generation in the same directory.
        if incoming_log.header.version > existing_log.header.version:
            return "longer" if _contains_old_log(incoming, existing, existing_log) else "diverged"
        return "shorter" if _contains_old_log(existing, incoming, incoming_log) else "diverged"
    except (OSError, UnreadableSessionError):
        return "diverged"


def _contains_old_log(upgraded: SessionCopy, old: SessionCopy, old_log: LogReader) -> bool:
    """Return whether `upgraded` has a log of the old generation that contains every event of `old_log`."""
    if not isinstance(upgraded.session, SessionDirectory):
        return bool(old.entry and old.entry.sha256 in upgraded.digests)
    directory = upgraded.session.path
    return any(
        _compare_events(LogReader.from_file(os.path.join(directory, name)), old_log) in ("same", "longer")
        for name in os.listdir(directory)
        if names.parse_generation(name) == old_log.header.version
    )


def _is_same_cwd_change(incoming: Event | None, existing: Event | None) -> bool:
    """Return whether both events are the same directory change, whose `data` an import with a map may have changed."""
    if not (incoming and existing and incoming.get("type") == CWD_CHANGE_TYPE):
        return False
    return incoming | {"data": None} == existing | {"data": None}


def _compare_events(incoming_log: LogReader, existing_log: LogReader) -> Relation:
    if incoming_log.header.created_at != existing_log.header.created_at:
        return "diverged"
    for incoming_event, existing_event in zip_longest(
        incoming_log.read_events_containing(b"{"), existing_log.read_events_containing(b"{")
    ):
        if incoming_event != existing_event and not _is_same_cwd_change(incoming_event, existing_event):
            return "shorter" if incoming_event is None else "longer" if existing_event is None else "diverged"
    return "same"
