"""Collects the facts of every live session. It creates nothing in DSH's directories."""

import logging
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from weakref import WeakKeyDictionary

import msgspec

from pipeline import __version__
from pipeline.batch.model import LeftoverDocument, ScanResult, SessionFacts
from pipeline.documents import Document, read_cache, write_cache
from pipeline.dsh import lock, names, sqlite_backend
from pipeline.dsh.directory import (
    DirectorySnapshot,
    FileStates,
    build_unreadable_snapshot,
    get_total_size,
    list_files,
    read_directory,
)
from pipeline.dsh.facts import FACTS_VERSION
from pipeline.dsh.home import LiveDirectory
from pipeline.dsh.log import UnreadableSessionError
from pipeline.dsh.process import has_hidden_locks
from pipeline.dsh.registry import get_registry_version, read_registry
from pipeline.dsh.workspaces import WorkspaceReference
from pipeline.legacy_plugin.files import expand_marked_ids
from pipeline.live import marks, references
from pipeline.live.context import HomeContext
from pipeline.live.settings_references import find_settings_references
from pipeline.notices.errors import describe_error
from pipeline.util import formatting
from pipeline.util.credentials import mask_credentials
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import list_names
from pipeline.util.parallel import map_in_processes

logger = logging.getLogger(__name__)

T = TypeVar("T")

_CACHE_VERSION = f"{__version__}/{FACTS_VERSION}"

# A session's directory, and the files that were in it.
ReadJob = tuple[str, FileStates]
BatchLogReader = Callable[[list[ReadJob]], Iterator[tuple[ReadJob, DirectorySnapshot]]]


class _ScanCache(Document):
    written_by: str
    snapshots: dict[str, DirectorySnapshot] = msgspec.field(name="readings")


class LiveSession(msgspec.Struct, gc=False):
    """One scanned session: its directory, the snapshot of its files, its facts and its workspace."""

    directory: LiveDirectory
    snapshot: DirectorySnapshot
    facts: SessionFacts
    workspace: WorkspaceReference | None
    # Another project has the same id, so the cache document may belong to either session.
    has_duplicate: bool


@dataclass
class LiveScan:
    """The scanned sessions, and the section of the batch that records their facts."""

    sessions: list[LiveSession]
    scan: ScanResult
    # The version of DSH's registry from before it was read.
    registry_version: list[str]


_kept_scans: WeakKeyDictionary[HomeContext, LiveScan] = WeakKeyDictionary()


def require_readable_state(context: HomeContext) -> None:
    """Raise InvalidInputError unless the logs are current and every file that can keep a session is readable.

    A file of an unsupported version counts as unreadable.
    """
    context.home.require_roots()
    sqlite_backend.require_log_backend(context.home.live_root)
    read_registry(context.home)
    marks.load_stored_stars(context)
    marks.load_read_marks(context)


def read_logs(jobs: list[ReadJob]) -> Iterator[tuple[ReadJob, DirectorySnapshot]]:
    """Yield each of `jobs` with the snapshot of its directory, in no fixed order."""
    return read_in_workers(_read_job, jobs)


def read_in_workers(read: Callable[[ReadJob], T], jobs: list[ReadJob]) -> Iterator[tuple[ReadJob, T]]:
    """Yield each of `jobs` with the result of `read`, using worker processes if the logs are large enough."""
    return map_in_processes(read, jobs, get_job_size, "Reading logs")


def _read_job(job: ReadJob) -> DirectorySnapshot:
    return read_directory(*job)


def get_job_size(job: ReadJob) -> int:
    """Return the total size of the files of `job`, in bytes."""
    return get_total_size(job[1])


def scan_live_tier(
    context: HomeContext, cold_ids: set[str], *, update_cache: bool = True, read: BatchLogReader = read_logs
) -> LiveScan:
    """Return the facts of every live session, reading the changed logs with `read`.

    `update_cache` saves the snapshots, so that the next scan reads only changed logs. The marks in a DSH file of an
    unsupported version are omitted, so call `require_readable_state` before any freeze.
    """
    context.home.require_roots()
    registry_version = get_registry_version(context.home)
    registry, stars = read_registry(context.home, skip_unsupported=True), marks.load_stars(context)
    read_marks, restore_marks = marks.load_read_marks(context), marks.load_restore_marks(context)
    read_ids = expand_marked_ids(read_marks.opened if read_marks else ())
    directories = _list_current_directories(context)
    scanned = _read_directories(context, directories, update_cache, read)
    name_counts = Counter(directory.name for directory, _ in scanned)
    hidden_locks = bool(scanned) and has_hidden_locks(context.home.path, writes_locks=_is_newest_log_lockable(scanned))
    live_ids = {directory.id for directory, _ in scanned}
    referenced = references.find_referenced_sessions(context, live_ids, cold_ids) if scanned else {}
    bound_by = find_settings_references(context.home, live_ids) | registry.bound_by
    sessions = []
    for directory, snapshot in scanned:
        facts = _build_session_facts(directory, snapshot)
        if name_counts[directory.name] > 1:
            facts.unreadable = facts.unreadable or "another project has a session with the same id"
        facts.already_cold = facts.id in cold_ids
        facts.live |= hidden_locks
        facts.pinned = facts.id in registry.pinned
        facts.archived = facts.id in registry.archived
        facts.scheduled = facts.id in registry.scheduled
        facts.bound_by = bound_by.get(facts.id)
        facts.referenced_by = referenced.get(facts.id)
        facts.starred = facts.id in stars
        facts.marked_read = facts.id in read_ids
        facts.restored_at = restore_marks.restored_at.get(facts.id)
        workspace = registry.workspaces.get(facts.id) or restore_marks.pending_workspaces.get(facts.id)
        sessions.append(LiveSession(directory, snapshot, facts, workspace, name_counts[directory.name] > 1))
    ids_in_headers = {snapshot.facts.header.id for _, snapshot in scanned if snapshot.facts.header}
    scan = ScanResult(
        installed_at=marks.get_unread_start_time(read_marks) if read_marks else None,
        user_home=formatting.replace_surrogates(str(Path.home())),
        sessions=[session.facts for session in sessions],
        leftovers=_find_leftover_documents(context, directories, cold_ids | ids_in_headers) if scanned else [],
    )
    return LiveScan(sessions, scan, registry_version)


def keep_scan(context: HomeContext, live_scan: LiveScan) -> None:
    """Keep `live_scan` for the move stage of the same run."""
    _kept_scans[context] = live_scan


def take_kept_scan(context: HomeContext, scan: ScanResult) -> LiveScan | None:
    """Remove and return the kept scan that produced `scan`, unless DSH's registry has changed since.

    It can replace a second scan, because the run lock protects the marks, and each session's lock and files are
    checked again as it moves. A new subagent or side conversation shows in the log of the session that it came from.
    """
    live_scan = _kept_scans.pop(context, None)
    if live_scan and live_scan.scan is scan and live_scan.registry_version == get_registry_version(context.home):
        return live_scan
    return None


def read_live_sessions(context: HomeContext, *, update_cache: bool) -> list[tuple[LiveDirectory, DirectorySnapshot]]:
    """Return each live directory with its snapshot, without reading locks, pins or marks."""
    return _read_directories(context, _list_current_directories(context), update_cache, read_logs)


def _list_current_directories(context: HomeContext) -> list[LiveDirectory]:
    """Return the live directories, or none under DSH's SQLite back end, where their logs are stale."""
    return [] if sqlite_backend.detect_backend(context.home.live_root) else list(context.home.list_directories())


def _read_directories(
    context: HomeContext, directories: list[LiveDirectory], update_cache: bool, read: BatchLogReader
) -> list[tuple[LiveDirectory, DirectorySnapshot]]:
    cache_path = context.cache_directory / "scan.json"
    cache = read_cache(cache_path, _ScanCache)
    cached_snapshots = cache.snapshots if cache and cache.written_by == _CACHE_VERSION else {}
    snapshots: dict[str, DirectorySnapshot] = {}
    changed_logs = []
    for directory in directories:
        path = directory.path
        try:
            if directory.problem or path != formatting.replace_surrogates(path):
                raise UnreadableSessionError(directory.problem or "its path is not valid UTF-8")
            files = list_files(path)
        except FileNotFoundError:
            continue
        except (UnreadableSessionError, OSError) as error:
            snapshots[path] = build_unreadable_snapshot(path, describe_error(error))
            continue
        if path in cached_snapshots and cached_snapshots[path].files == files:
            snapshots[path] = cached_snapshots[path]
        elif names.filter_log_names(files):
            changed_logs.append((path, files))
    is_cache_stale = bool(changed_logs) or len(snapshots) < len(cache.snapshots if cache else ())
    logger.debug("Reading the changed logs of %d of %d live directories", len(changed_logs), len(directories))
    snapshots.update((path, snapshot) for (path, _), snapshot in read(changed_logs))
    if update_cache and is_cache_stale:
        cacheable = {path: snapshot for path, snapshot in snapshots.items() if not snapshot.retry}
        write_cache(cache_path, _ScanCache(written_by=_CACHE_VERSION, snapshots=cacheable))
    return [(directory, snapshots[directory.path]) for directory in directories if directory.path in snapshots]


def _build_session_facts(directory: LiveDirectory, snapshot: DirectorySnapshot) -> SessionFacts:
    log, header, session_id = snapshot.facts, snapshot.facts.header, directory.id
    facts = SessionFacts(
        id=session_id,
        title=log.title,
        size=snapshot.size,
        digest=snapshot.digests.get(snapshot.log),
        last_prompt_at=log.last_prompt_at,
        last_command_at=log.last_command_at,
        last_event_at=log.last_event_at,
        named=names.is_caller_chosen_id(session_id, subagent=bool(header and header.origin == "subagent")),
        unreadable=log.problem and mask_credentials(log.problem),
        from_web=log.from_web,
        reopened=log.reopened,
        open_goal=log.open_goal,
        open_todo=log.open_todo,
    )
    if header:
        # Interning saves memory, because thousands of sessions share a few directories.
        header.cwd = header.cwd and sys.intern(header.cwd)
        facts.cwd = log.cwd
        facts.created_at = header.created_at
        facts.subagent, facts.parent = header.origin == "subagent", header.parent
        if names.get_directory_name(header.id) != directory.name:
            facts.unreadable = "the directory is not named after the id in its log"
    try:
        facts.live = not directory.problem and lock.is_lock_held(directory.path)
    except OSError as error:
        facts.unreadable = facts.unreadable or f"its lock cannot be checked: {error.strerror}"
    return facts


def _is_newest_log_lockable(scanned: list[tuple[LiveDirectory, DirectorySnapshot]]) -> bool:
    """Return whether the most recently written log comes from a DSH version that takes session locks."""
    log_times = [(snapshot.files[snapshot.log].mtime_ns, snapshot.log) for _, snapshot in scanned if snapshot.log]
    return not log_times or (names.parse_generation(max(log_times)[1]) or 0) >= names.FIRST_LOCKING_GENERATION


def _find_leftover_documents(
    context: HomeContext, directories: list[LiveDirectory], known_ids: set[str]
) -> list[LeftoverDocument]:
    """Return the cache documents that have no session, or none if any session may have been missed."""
    orphaned_ids = context.home.list_cached_ids() - known_ids - {directory.name for directory in directories}
    has_unlisted_project = any(directory.problem and directory.name == directory.project for directory in directories)
    if not orphaned_ids or has_unlisted_project or not context.home.has_all_sessions():
        return []
    leftovers = []
    for session_id in sorted(orphaned_ids.difference(list_names(context.root / "sessions"))):
        with suppress_and_log(OSError):
            modified_at = os.stat(context.home.get_cache_document(session_id) or "").st_mtime_ns // 1_000_000
            leftovers.append(LeftoverDocument(session_id, max(modified_at, 0)))
    return leftovers
