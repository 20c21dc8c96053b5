"""Validates sessions before a restore. A duplicate log, or one with other compression, breaks DSH's session list."""

import os
from collections import defaultdict
from collections.abc import Mapping
from functools import partial

import msgspec

from pipeline.archive import integrity
from pipeline.archive.catalog.model import Entry, Move
from pipeline.archive.operations.results import SessionResult, build_failure, build_move_error_notice
from pipeline.archive.packs.reader import PackedSession, read_metadata
from pipeline.archive.store import Store
from pipeline.archive.transaction.extraction import ExtractedSession
from pipeline.dsh import names, sqlite_backend
from pipeline.dsh.directory import find_newest_log, find_version_mismatch, has_log
from pipeline.dsh.log import LogHeader, UnreadableSessionError
from pipeline.dsh.session import ReadableSession, SessionDirectory
from pipeline.notices import Notice, sessions as notices
from pipeline.notices.dsh import EXISTS_IN_SQLITE
from pipeline.notices.errors import describe_error
from pipeline.notices.packs import PACK_DAMAGED
from pipeline.util.credentials import mask_credentials
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import list_names
from pipeline.util.parallel import map_sessions_in_processes


class _Inspection(msgspec.Struct, gc=False):
    """The newest log's name and header of a session to restore, or the reason why it cannot be restored."""

    failure: Notice | None = None
    log_name: str = ""
    header: LogHeader | None = None


def validate_moves(
    store: Store, families: list[list[Move]], force: bool, copies: Mapping[str, ExtractedSession]
) -> tuple[list[list[Move]], list[SessionResult]]:
    """Return the moves that are safe to execute, grouped by family, and a failure for each other move.

    `copies` holds the extracted packed sessions, keyed by `trash_name`. It is empty in a dry run.
    """
    inspections = _inspect_moves(store, [move for family in families for move in family], force, copies)
    live_root = _LiveRootIndex(store)
    valid_families, failures = [], []
    for family in families:
        damaged_move = next((move for move in family if inspections[move.trash_name].failure), None)
        valid_moves = []
        for move in family:
            inspection = inspections[move.trash_name]
            failure = inspection.failure
            if damaged_move and not (failure or force):
                failure = notices.WAITS_FOR_DAMAGED(id=damaged_move.entry.id)
            elif move.target == "live":
                failure = failure or live_root.reserve_directory(move.entry, inspection)
            if failure:
                failures.append(build_failure(move.entry.id, failure, move.entry.title))
            else:
                valid_moves.append(move)
        valid_families.append(valid_moves)
    return valid_families, failures


class _InspectionJob(msgspec.Struct, gc=False):
    name: str
    entry: Entry
    # The session's directory, or the packs directory for a packed session that was not extracted.
    directory: str
    is_verified: bool = False

    @property
    def size(self) -> int:
        """Return the number of bytes that the job reads, for balancing the workers."""
        return 0 if self.is_verified else self.entry.size

    @property
    def group(self) -> tuple[str, int] | None:
        """Return the pack name and offset that the job reads, or None if it reads a directory."""
        return self.entry.packed.group if self.entry.packed and not self.is_verified else None


def _inspect_moves(
    store: Store, moves: list[Move], force: bool, copies: Mapping[str, ExtractedSession]
) -> dict[str, _Inspection]:
    inspections, jobs = defaultdict(_Inspection), []
    for move in moves:
        name, entry, copy = move.trash_name, move.entry, copies.get(move.trash_name)
        try:
            store.get_move_directory(move, move.target)
            if copy and copy.failure:
                inspections[name] = _Inspection(copy.failure)
            elif copy and _conflicts_with_member(store, entry):
                inspections[name] = _Inspection(PACK_DAMAGED())
            elif copy:
                jobs.append(_InspectionJob(name, entry, copy.directory, is_verified=True))
            elif move.target == "live":
                directory = store.packs_directory if entry.packed else store.get_move_directory(move, move.source)
                jobs.append(_InspectionJob(name, entry, directory))
        except OSError as error:
            inspections[name] = _Inspection(build_move_error_notice(error))
    for job, inspection in map_sessions_in_processes(
        partial(_inspect_session, force), jobs, lambda job: job, "Checking digests"
    ):
        inspections[job.name] = inspection
    return inspections


def _conflicts_with_member(store: Store, entry: Entry) -> bool:
    """Return whether `entry` is from format 2, could not be refreshed, and differs from its pack's metadata."""
    if entry.facts_version or not entry.packed:
        return False
    return entry.has_conflicting_fields(read_metadata(store.packs_directory, entry.packed).entry)


def _inspect_session(force: bool, job: _InspectionJob) -> _Inspection:
    session: ReadableSession = SessionDirectory(job.directory)
    try:
        if job.entry.packed and not job.is_verified:
            session = PackedSession(job.directory, job.entry.packed, job.entry.size)
            inspection = _Inspection(log_name=read_metadata(job.directory, job.entry.packed).files[0].name)
        elif not (force or job.is_verified) and (problem := integrity.verify_directory((job.directory, job.entry))):
            return _Inspection(
                (notices.CHANGED if problem.kind == "corrupt" else notices.DAMAGED)(cause=problem.detail)
            )
        else:
            inspection = _Inspection(log_name=os.path.basename(find_newest_log(job.directory)))
    except (OSError, UnreadableSessionError) as error:
        return _Inspection(notices.DAMAGED(cause=mask_credentials(describe_error(error))))
    with suppress_and_log(OSError, UnreadableSessionError):
        inspection.header = session.open_log().header
    if inspection.header and not force and (cause := find_version_mismatch(inspection.log_name, inspection.header)):
        inspection.failure = notices.BREAKS_THE_LIST(cause=cause)
    return inspection


class _LiveRootIndex:
    """The directories in the live root, and those reserved for the sessions that are being restored."""

    def __init__(self, store: Store) -> None:
        self._directories = defaultdict(list)
        self._reserved_names: set[str] = set()
        self._path = store.home.live_root
        self._has_database = sqlite_backend.detect_backend(self._path) is not None
        self._is_compressed: bool | None = None
        for directory in store.home.list_directories():
            self._directories[directory.name].append(directory)
            if self._is_compressed is None and not directory.problem:
                with suppress_and_log(OSError):
                    logs = names.filter_log_names(list_names(directory.path))
                    self._is_compressed = names.is_compressed(logs[-1]) if logs else None

    def reserve_directory(self, entry: Entry, inspection: _Inspection) -> Notice | None:
        """Reserve the live directory of `entry` and return None, or return the conflict that prevents it."""
        name, is_compressed = entry.directory_name, names.is_compressed(inspection.log_name)
        # Only `delete` stores a directory whose name does not match its header.
        if inspection.header and names.get_directory_name(inspection.header.id) != name:
            return notices.MISNAMED(other=inspection.header.id)
        if self._has_database and sqlite_backend.has_session(self._path, entry.id):
            return EXISTS_IN_SQLITE()
        try:
            for directory in self._directories.get(name, ()):
                if has_log(directory.path):
                    return notices.EXISTS(project=mask_credentials(directory.project))
        except OSError as error:
            return build_move_error_notice(error)
        for directory in self._directories.get(entry.project_dir, ()):
            if directory.problem:
                return notices.NOT_MOVED(cause=directory.problem)
        if name in self._reserved_names:
            return notices.TWIN_RESTORED()
        if self._is_compressed not in (None, is_compressed):
            return notices.COMPRESSED_AMONG_PLAIN() if is_compressed else notices.PLAIN_AMONG_COMPRESSED()
        self._is_compressed = is_compressed
        self._reserved_names.add(name)
        return None
