"""Imports sessions into the cold tier. All are copied and verified before the first one is inserted."""

import logging
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Literal, NamedTuple

import msgspec

from pipeline.archive import attachments, disk_space, staging
from pipeline.archive.catalog.entry_builder import build_entry_from_snapshot, require_header
from pipeline.archive.catalog.model import Entry, FileRecord, ImportOrigin, Insertion
from pipeline.archive.exchange import comparison, path_mapping
from pipeline.archive.exchange.comparison import SessionCopy, find_damaged_keys
from pipeline.archive.exchange.import_source import ImportSource
from pipeline.archive.exchange.path_mapping import PathMapping
from pipeline.archive.exchange.session_source import SessionSource, copy_session
from pipeline.archive.file_copy import finish_file
from pipeline.archive.integrity import compute_document_checksum
from pipeline.archive.operations.insert import insert_sessions
from pipeline.archive.store import Store
from pipeline.archive.transaction import journal, recovery, transfer
from pipeline.documents import Document
from pipeline.dsh import names
from pipeline.dsh.directory import find_version_mismatch
from pipeline.dsh.log import UnreadableSessionError
from pipeline.dsh.session import SessionDirectory
from pipeline.notices import ApiResult, Notice, exchange as notices
from pipeline.notices.errors import InvalidInputError, describe_error
from pipeline.util import clock
from pipeline.util.credentials import mask_credentials, mask_path
from pipeline.util.filesystem import list_names, make_directory, open_private, replace_file, sync_directory
from pipeline.util.parallel import map_sessions_in_processes

logger = logging.getLogger(__name__)


class ImportedSession(Document, kw_only=True):
    """The outcome of an import for one session."""

    id: str
    title: str | None = None
    cwd: str | None = None
    outcome: Literal["imported", "replaced", "present", "refused"]
    detail: str | None = None


class _CopyJob(msgspec.Struct, gc=False):
    session_source: SessionSource
    directory: str


class _ExistingDirectories(NamedTuple):
    header_cwd: str | None
    cwd: str | None
    # The last changed directory of the copy that was imported, before any mapping.
    imported_cwd: str | None


def import_from_source(
    store: Store, source: ImportSource, mappings: Sequence[PathMapping]
) -> ApiResult[list[ImportedSession]]:
    """Import the sessions of `source`, applying `mappings` to their directories. The caller holds the run lock."""
    planner = _ImportPlanner(store, mappings)
    with staging.create_scratch_directory(store.staging_directory) as staging_directory:
        planner.verify_existing(session_source.name for session_source in source.sessions)
        jobs = [
            _CopyJob(session_source, os.path.join(staging_directory, str(index)))
            for index, session_source in enumerate(source.sessions)
            if not planner.skip_if_present(session_source)
        ]
        # Each file and directory occupies at least one block.
        disk_space.require_space(sum(job.session_source.size + (16 << 10) for job in jobs), store.staging_directory)
        stage_session = partial(
            _stage_session,
            mappings,
            {entry.id: _get_directories(entry) for entry in store.catalog.get_entries().values()},
        )
        with closing(
            map_sessions_in_processes(stage_session, jobs, lambda job: job.session_source, "Importing")
        ) as prepared:
            results_by_directory = {job.directory: result for job, result in prepared}
        # DSH's export does not name its sessions, so their ids are known only now.
        unnamed_results = [results_by_directory[job.directory] for job in jobs if not job.session_source.entry]
        planner.verify_existing(
            msgspec.json.decode(result, type=Entry).id for result in unnamed_results if isinstance(result, bytes)
        )
        for job in jobs:
            if isinstance(result := results_by_directory[job.directory], InvalidInputError):
                raise result
            if isinstance(result, str):
                planner.refuse_session(
                    job.session_source.name,
                    notices.NOT_IMPORTED(id=job.session_source.name, cause=mask_credentials(result)),
                )
            else:
                planner.plan_session(msgspec.json.decode(result, type=Entry), job.directory)
        attachment_notices = _import_attachments(store, source, planner.entries, staging_directory)
        planner.commit_plan()
    return ApiResult(
        planner.results,
        [*source.notices, *attachment_notices, *_collect_cwd_warnings(planner.entries, source, mappings)],
    )


def _get_directories(entry: Entry) -> _ExistingDirectories:
    imported_cwd = entry.imported.changed_cwd if entry.imported else None
    return _ExistingDirectories(entry.initial_cwd, entry.cwd, imported_cwd)


def _build_implicit_mappings(header_cwd: str | None, existing: _ExistingDirectories | None) -> list[PathMapping]:
    """Return the mappings that give an incoming copy with `header_cwd` the directories of the `existing` copy."""
    pairs = [(header_cwd, existing.header_cwd), (existing.imported_cwd, existing.cwd)] if existing else []
    mappings = [PathMapping(old, new) for old, new in pairs if old and new and old != new]
    return sorted(mappings, key=lambda mapping: -len(mapping.old))


def _stage_session(
    mappings: Sequence[PathMapping], existing: Mapping[str, _ExistingDirectories], job: _CopyJob
) -> bytes | str | InvalidInputError:
    """Copy and relocate one session. Return its encoded entry, an error message, or an error that aborts the import.

    A session that is already cold keeps its cwd, unless one of `mappings` applies.
    """
    directory, document, source_entry = job.directory, f"{job.directory}.json", job.session_source.entry
    try:
        snapshot = copy_session(job.session_source, directory)
        if mismatch := find_version_mismatch(snapshot.log, header := require_header(snapshot)):
            return mismatch
        origin = ImportOrigin(header.cwd, snapshot.digests[snapshot.log], snapshot.facts.changed_cwd)
        implicit_mappings = _build_implicit_mappings(header.cwd, existing.get(header.id))
        is_relocated = path_mapping.relocate_session(directory, document, snapshot, [*mappings, *implicit_mappings])
        if not is_relocated and source_entry and source_entry.imported:
            origin = source_entry.imported
        entry = build_entry_from_snapshot(directory, snapshot)
    except InvalidInputError as error:
        return error
    except (OSError, UnreadableSessionError, ValueError) as error:
        return describe_error(error)
    entry.imported, entry.projcache_doc = origin, os.path.exists(document)
    entry.document_checksum = compute_document_checksum(document)
    return msgspec.json.encode(entry)


class _ImportPlanner:
    """Decides the outcome of each incoming session by comparing it with the existing and planned copies."""

    def __init__(self, store: Store, mappings: Sequence[PathMapping]) -> None:
        self._store, self._mappings, self._keys = store, mappings, journal.create_key_allocator(store)
        copies = ((session_id, copies[0]) for session_id, copies in comparison.index_existing_copies(store).items())
        self._existing_copies = {session_id: copy for session_id, copy in copies if copy.tier != "trash"}
        self._insertions: dict[str, tuple[Insertion, str]] = {}
        self._superseded_entries: list[Entry] = []
        self._damaged_keys: set[str] = set()
        self.results: list[ImportedSession] = []
        # The entries of the source's sessions that are cold in this home after the import.
        self.entries: list[Entry] = []

    def verify_existing(self, session_ids: Iterable[str]) -> None:
        """Check the cold copies of `session_ids`, since an entry does not prove that its files are intact."""
        copies = [
            self._existing_copies[session_id] for session_id in set(session_ids) if session_id in self._existing_copies
        ]
        self._damaged_keys |= find_damaged_keys(self._store, [copy.entry for copy in copies if copy.entry])

    def skip_if_present(self, session_source: SessionSource) -> bool:
        """Record the session as present and return True if an intact copy has its digest, which avoids copying it."""
        existing_copy, source_entry = self._existing_copies.get(session_source.name), session_source.entry
        if not (
            existing_copy and existing_copy.entry and source_entry and source_entry.sha256 in existing_copy.digests
        ):
            return False
        if self._is_remapped(source_entry, existing_copy.entry) or existing_copy.entry.key in self._damaged_keys:
            return False
        self._record_result(existing_copy.entry, "present")
        return True

    def _is_remapped(self, source_entry: Entry, existing: Entry) -> bool:
        pairs = (source_entry.cwd, existing.cwd), (source_entry.initial_cwd, existing.initial_cwd)
        return any(
            path_mapping.apply_mappings(self._mappings, cwd) not in (None, existing_cwd) for cwd, existing_cwd in pairs
        )

    def plan_session(self, entry: Entry, directory: str) -> None:
        """Decide whether the session staged in `directory` is imported, replaces a copy, is present or is refused."""
        incoming_copy, existing_copy = (
            SessionCopy("cold", SessionDirectory(directory), entry),
            self._existing_copies.get(entry.id),
        )
        existing_entry = existing_copy and existing_copy.entry
        if existing_entry and existing_entry.key in self._damaged_keys:
            self._replace_damaged(entry, directory, existing_entry)
            return
        relation = existing_copy and comparison.compare_copies(incoming_copy, existing_copy)
        is_relocated = bool(
            existing_entry and (existing_entry.cwd, existing_entry.initial_cwd) != (entry.cwd, entry.initial_cwd)
        )
        if relation == "shorter" or (relation == "same" and not is_relocated):
            self._record_result(existing_entry or entry, "present", is_cold=bool(existing_entry))
        elif relation == "diverged" or entry.id in self._insertions:
            self.refuse_session(entry.id, notices.DIVERGED(id=entry.id), entry.title)
        elif existing_copy and not existing_entry:
            self.refuse_session(entry.id, notices.LIVE_AND_SHORTER(id=entry.id), entry.title)
        else:
            self._plan_insertion(entry, directory, existing_entry)

    def _replace_damaged(self, entry: Entry, directory: str, existing: Entry) -> None:
        """Replace `existing` if `entry` has its recorded log. The events of a damaged log cannot be compared."""
        if not _list_log_digests(existing) & SessionCopy("cold", SessionDirectory(directory), entry).digests:
            self.refuse_session(entry.id, notices.EXISTING_DAMAGED(id=entry.id), entry.title)
        elif existing.packed:
            self._plan_insertion(entry, directory, existing)
        else:
            # Inserting under the same key quarantines what is left of the directory.
            entry.key = existing.key
            self._add_insertion(Insertion(entry), directory, "replaced")

    def _plan_insertion(self, entry: Entry, directory: str, existing: Entry | None) -> None:
        """Plan the insertion of `entry`. An `existing` entry is discarded if it is redundant, and else trashed."""
        discard_existing = existing is not None and _has_every_file(entry, existing)
        # A packed session has no directory, so its key can be reused.
        if existing and existing.packed and discard_existing:
            entry.key = existing.key
        else:
            entry.key = self._keys.allocate_key(entry.directory_name)
        if existing and not discard_existing:
            self._superseded_entries.append(existing)
        insertion = Insertion(entry, replaces=existing if discard_existing else None)
        self._add_insertion(insertion, directory, "replaced" if existing else "imported")

    def _add_insertion(self, insertion: Insertion, directory: str, outcome: Literal["imported", "replaced"]) -> None:
        entry = insertion.entry
        self._damaged_keys.discard(entry.key)
        self._insertions[entry.id] = insertion, directory
        self._existing_copies[entry.id] = SessionCopy("cold", SessionDirectory(directory), entry)
        self._record_result(entry, outcome)

    def _record_result(
        self, entry: Entry, outcome: Literal["imported", "replaced", "present"], is_cold: bool = True
    ) -> None:
        title, cwd = mask_credentials(entry.title or "") or None, mask_path(entry.cwd) or None
        self.results.append(ImportedSession(id=entry.id, title=title, cwd=cwd, outcome=outcome))
        if is_cold:
            self.entries.append(entry)

    def refuse_session(self, session_id: str, cause: Notice, title: str | None = None) -> None:
        """Record that `session_id` is not imported because of `cause`."""
        self.results.append(ImportedSession(id=session_id, title=title or None, outcome="refused", detail=str(cause)))

    def commit_plan(self) -> None:
        """Insert the planned sessions, and then move the superseded copies to the trash."""
        store = self._store
        logger.debug(
            "inserting %d sessions, %d superseded copies", len(self._insertions), len(self._superseded_entries)
        )
        insert_sessions(store, [(insertion, path, f"{path}.json") for insertion, path in self._insertions.values()])
        if self._superseded_entries:
            move_factory = journal.MoveFactory(store)
            moves = [move_factory.create_move(entry, "cold", "trash") for entry in self._superseded_entries]
            journal.write_move_intent(store, moves)
            for move in moves:
                transfer.execute_move(store, move, "cold", "trash")
            recovery.commit_journal(store)


def _list_log_digests(entry: Entry) -> set[str | None]:
    """Return the digests of the newest log of `entry`, as it is stored and as it was before an import mapped it."""
    return {entry.sha256, entry.imported.sha256 if entry.imported else None}


def _has_every_file(incoming: Entry, existing: Entry) -> bool:
    """Return whether `incoming` has every file of `existing` except its newest log, which was already compared."""
    try:
        existing_records, incoming_records = existing.get_file_records(), incoming.get_file_records()
    except ValueError:
        return False
    other_names = existing_records.keys() - {".", names.LOCK_FILE, *names.filter_log_names(existing_records)[-1:]}
    return bool(existing_records) and all(
        name in incoming_records and incoming_records[name].sha256 == existing_records[name].sha256
        for name in other_names
    )


def _import_attachments(
    store: Store, source: ImportSource, entries: list[Entry], staging_directory: str
) -> list[Notice]:
    """Copy the attachments of `entries` that the cold root lacks. Return notices for those that remain missing."""
    used_attachments = {attachment.digest: attachment for attachment in attachments.list_used_attachments(entries)}
    stored_digests = {
        digest
        for digest in used_attachments.keys() & list_names(store.attachments_directory)
        if attachments.has_valid_digest(attachments.get_attachment_path(store, digest), digest)
    }
    staged_digests = set()
    missing_attachments = {
        digest: attachment for digest, attachment in used_attachments.items() if digest not in stored_digests
    }
    for digest, attachment in missing_attachments.items():
        if attachment_file := source.open_attachment(attachment):
            with (
                attachment_file as reader,
                open(path := os.path.join(staging_directory, digest), "xb", opener=open_private) as writer,
            ):
                shutil.copyfileobj(reader, writer, 1 << 20)
                finish_file(writer, path, FileRecord(mode=0o400, mtime_ns=clock.now_ms() * 10**6))
            if attachments.has_valid_digest(path, digest):
                staged_digests.add(digest)
    for digest in staged_digests:
        make_directory(store.attachments_directory)
        replace_file(os.path.join(staging_directory, digest), attachments.get_attachment_path(store, digest))
    if staged_digests:
        sync_directory(store.attachments_directory)
    home_digests = {
        digest for digest, attachment in missing_attachments.items() if attachments.find_in_home(store.home, attachment)
    }
    return attachments.list_missing_notices(entries, stored_digests | staged_digests | home_digests)


def _collect_cwd_warnings(
    entries: list[Entry], source: ImportSource, mappings: Sequence[PathMapping]
) -> Iterable[Notice]:
    source_entries = [session_source.entry for session_source in source.sessions if session_source.entry]
    origins = [entry.imported for entry in entries if entry.imported]
    source_cwds = {cwd for entry in source_entries for cwd in (entry.cwd, entry.initial_cwd)}
    source_cwds |= {cwd for origin in origins for cwd in (origin.cwd, origin.changed_cwd)}
    return path_mapping.collect_warnings(mappings, source_cwds, (entry.cwd for entry in entries))
