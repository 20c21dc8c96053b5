"""Reads the pins, archive marks, workspaces, reminders and bindings in DSH's storage files."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, TypeVar

import msgspec

from pipeline.documents import Document
from pipeline.dsh import versions
from pipeline.dsh.home import DshHome
from pipeline.dsh.storage import UnsupportedVersionError, check_version, read_storage_file
from pipeline.dsh.workspaces import WorkspaceFile, WorkspaceReference, read_workspace_file
from pipeline.notices import Notice
from pipeline.util.filesystem import get_file_version, read_bytes

T = TypeVar("T")
_JSON_STRING = re.compile(rb'"(?:[^"\\]|\\.)*+"')

# Any other status holds the session: a paused task cannot be resumed while its session is cold.
_ENDED_STATUSES = ("ended", "inactive")


class _Target(Document):
    session_id: str | None = None


class _PendingDelivery(Document):
    target_session_id: str


class _Task(Document):
    # DSH rewrites a row only when its task changes, and ignores `sessionId` in a row that has `target`.
    target: _Target | None = None
    session_id: Any = None
    status: str = "active"
    pending_delivery: _PendingDelivery | None = None


class _ScheduleTables(Document):
    tasks: dict[str, _Task] = {}


class _ScheduleFile(Document):
    tables: _ScheduleTables


class _ChatBinding(Document):
    session_id: str
    parent: str | None = None


class _ChatTables(Document):
    sessions: dict[str, _ChatBinding] = {}


class _ChatFile(Document):
    tables: _ChatTables


class _AutoResumeTables(Document):
    running: dict[str, Any] = {}


class _AutoResumeFile(Document):
    tables: _AutoResumeTables


class Registry(msgspec.Struct):
    """The marks on sessions. Every set holds session ids, and every dict is keyed by session id."""

    pinned: set[str] = set()
    archived: set[str] = set()
    scheduled: set[str] = set()
    # The name of the file that binds the session to a chat or marks it to be resumed.
    bound_by: dict[str, str] = {}
    workspaces: dict[str, WorkspaceReference] = {}


def get_registry_version(home: DshHome) -> list[str]:
    """Return a token that changes whenever the registry may have changed."""
    return list(map(get_file_version, _list_storage_paths(home)))


# A sweep asks for the version before each move, and joining the paths costs more than the system calls.
@lru_cache(maxsize=1)
def _list_storage_paths(home: DshHome) -> list[str]:
    return [str(home.storage_root / file_name) for file_name in versions.STORAGE_FILES]


def read_registry(home: DshHome, *, skip_unsupported: bool = False) -> Registry:
    """Read every file in STORAGE_FILES. Raises UnreadableStorageError or UnsupportedVersionError.

    With `skip_unsupported`, a file of an unsupported version counts as absent. Nothing may be frozen on that basis.
    """

    def read_file(read: Callable[[DshHome], T]) -> T | None:
        try:
            return read(home)
        except UnsupportedVersionError:
            if skip_unsupported:
                return None
            raise

    workspace_file = read_file(read_workspace_file) or WorkspaceFile(stored_marks=None)
    return Registry(
        pinned=workspace_file.marks.pinned_session_ids,
        archived=workspace_file.marks.archived_session_ids,
        workspaces=workspace_file.get_memberships(),
        scheduled=read_file(_read_scheduled_ids) or set(),
        bound_by=dict.fromkeys(read_file(_read_auto_resume_ids) or (), versions.AUTO_RESUME)
        | dict.fromkeys(read_file(_read_chat_ids) or (), versions.IM_SESSIONS),
    )


def list_version_notices(home: DshHome) -> list[Notice]:
    """Return a notice for each file in STORAGE_FILES whose version is unsupported."""
    return [notice for file_name in versions.STORAGE_FILES if (notice := check_version(home, file_name))]


def _read_scheduled_ids(home: DshHome) -> set[str]:
    schedule = read_storage_file(home, versions.SCHEDULE, _ScheduleFile)
    session_ids = set()
    for task in schedule.tables.tasks.values() if schedule else ():
        session_id = task.target.session_id if task.target else task.session_id
        if isinstance(session_id, str) and task.status not in _ENDED_STATUSES:
            session_ids.add(session_id)
        if task.pending_delivery:
            session_ids.add(task.pending_delivery.target_session_id)
    return session_ids


def _read_chat_ids(home: DshHome) -> set[str]:
    chats = read_storage_file(home, versions.IM_SESSIONS, _ChatFile)
    bindings = chats.tables.sessions.values() if chats else ()
    return {session_id for binding in bindings for session_id in (binding.session_id, binding.parent) if session_id}


def _read_auto_resume_ids(home: DshHome) -> set[str]:
    markers = read_storage_file(home, versions.AUTO_RESUME, _AutoResumeFile)
    return set(markers.tables.running) if markers else set()


def filter_referenced_ids(home: DshHome, session_ids: Iterable[str]) -> list[str]:
    """Return, sorted, those of `session_ids` that occur as a string in the reminder file of `home`.

    An ended reminder keeps its prompt, and a newer DSH may store the id under any key, so no schema is applied.
    """
    try:
        strings = set(_JSON_STRING.findall(read_bytes(home.storage_root / versions.SCHEDULE)))
    except OSError:
        return []
    return sorted(session_id for session_id in session_ids if msgspec.json.encode(session_id) in strings)
