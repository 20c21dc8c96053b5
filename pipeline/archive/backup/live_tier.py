"""What a backup takes from the live tier. Nothing here locks or modifies a file of DSH."""

from pipeline.archive.store import Store
from pipeline.dsh import sqlite_backend, versions
from pipeline.dsh.directory import list_files
from pipeline.dsh.home import LiveDirectory
from pipeline.dsh.log import UnreadableSessionError
from pipeline.notices import Notice, backup as notices
from pipeline.notices.errors import InvalidInputError, describe_error
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import get_file_version

# The only storage files that are backed up. Those of plugins can hold credentials.
STORAGE_FILE_NAMES = (versions.WORKSPACE, versions.SCHEDULE)


def get_skip_reason(store: Store) -> Notice | None:
    """Return why `backupLive` cannot be honored: the logs in the live root are not the sessions that DSH uses."""
    if not store.policy.backup_live:
        return None
    try:
        store.home.require_roots()
        sqlite_backend.require_log_backend(store.home.live_root)
    except InvalidInputError as error:
        return notices.LIVE_SKIPPED(cause=error.notice or describe_error(error))
    return None


def is_included(store: Store) -> bool:
    """Return whether a backup includes the live tier."""
    return store.policy.backup_live and get_skip_reason(store) is None


def has_sessions(store: Store) -> bool:
    """Return whether a backup would hold any live session."""
    return is_included(store) and any(store.home.list_sessions())


def get_version(store: Store) -> object:
    """Return a JSON-encodable value that changes whenever a live session, pin, workspace or reminder does."""
    if not is_included(store):
        return None
    sessions = [
        (directory.key.encode(errors="replace"), _list_sizes(directory)) for directory in store.home.list_sessions()
    ]
    return [sessions, [get_file_version(store.home.storage_root / name) for name in STORAGE_FILE_NAMES]]


def _list_sizes(directory: LiveDirectory) -> list[tuple[str, int, int]]:
    """Return each file's name, size and modification time. Empty files, such as DSH's lock, are not content."""
    with suppress_and_log(OSError, UnreadableSessionError):
        return sorted(
            (name, file.size, file.mtime_ns) for name, file in list_files(directory.path).items() if file.size
        )
    return []
