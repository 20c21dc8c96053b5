"""Stores stars, read marks and restore times. They belong to the home, whichever cold root it uses."""

from collections.abc import Collection, Container, Iterable
from pathlib import Path
from typing import TypeVar

import msgspec

from pipeline.batch.model import SessionFacts
from pipeline.documents import Document, read_cache, read_document, write_document
from pipeline.dsh.workspaces import WorkspaceReference
from pipeline.legacy_plugin.files import expand_marked_ids, list_id_forms
from pipeline.live.context import HomeContext
from pipeline.util import clock
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import read_bytes, remove_file, write_atomically
from pipeline.util.paths import resolve_path

T = TypeVar("T")

_STARS_FILE, _READ_MARKS_FILE, _RESTORE_MARKS_FILE = "stars.json", "read.json", "restored.json"
_REMEDY = "It says which sessions must stay, so nothing moves until `coldstore verify --repair` or you repair it."
# This exceeds any clock error that a wrong time zone can cause.
_CLOCK_MARGIN_MS = 2 * clock.DAY_MS


class Stars(Document, kw_only=True):
    """The content of `stars.json`: the ids of the starred sessions."""

    version: int = 1
    ids: list[str]


class ReadMarks(Document, kw_only=True):
    """The content of `read.json`: when each session was marked read, and when tracking began."""

    version: int = 1
    opened: dict[str, int] = msgspec.field(default_factory=dict)
    installed_at: int
    unread_from: int | None = None


class RestoreMarks(Document):
    """The content of `restored.json`: when each session was restored, and the workspace that it must rejoin."""

    version: int = 1
    restored_at: dict[str, int] = msgspec.field(default_factory=dict)
    # The sessions that have yet to rejoin a workspace.
    pending_workspaces: dict[str, WorkspaceReference] = msgspec.field(default_factory=dict, name="workspacesOwed")


class _StoredRestoreMarks(Document):
    restored_at: dict[str, int] = {}
    # Formats 1 and 2 stored only the workspace's path.
    workspaces_owed: dict[str, WorkspaceReference | str] = {}


_DOCUMENT_TYPES: dict[str, type[Document]] = {
    _STARS_FILE: Stars,
    _READ_MARKS_FILE: ReadMarks,
    _RESTORE_MARKS_FILE: _StoredRestoreMarks,
}
MARK_FILE_NAMES = tuple(_DOCUMENT_TYPES)


def _get_replica_path(context: HomeContext, file_name: str) -> Path:
    return (context.state_directory / file_name).with_suffix(".copy.json")


def verify_mark_file(context: HomeContext, file_name: str) -> None:
    """Raise InvalidInputError if `file_name`, which is one of MARK_FILE_NAMES, is damaged."""
    _read_mark_files(context, file_name, _DOCUMENT_TYPES[file_name])


def read_replica(context: HomeContext, file_name: str) -> bytes | None:
    """Return the second copy of `file_name`, which is one of MARK_FILE_NAMES, or None if it is absent or damaged."""
    path = _get_replica_path(context, file_name)
    return read_bytes(path) if read_cache(path, _DOCUMENT_TYPES[file_name]) else None


def _list_legacy_paths(context: HomeContext, file_name: str) -> list[Path]:
    """Return the paths of `file_name` in the cold roots, where the legacy plugin and format 1 stored marks."""
    state_directory = resolve_path(context.state_directory)
    return [
        root / file_name
        for root in (context.root, *context.find_former_roots())
        if resolve_path(root) != state_directory
    ]


def _read_mark_files(context: HomeContext, file_name: str, document_type: type[T]) -> list[T]:
    """Read every existing copy of `file_name`. For a foreign cold root, read only the copy in that root."""
    paths = (
        [context.root / file_name]
        if context.is_foreign
        else [*_list_legacy_paths(context, file_name), context.state_directory / file_name]
    )
    documents = (read_document(path, document_type, _REMEDY) for path in paths)
    return [document for document in documents if document is not None]


def _write_mark_file(context: HomeContext, file_name: str, document: object) -> None:
    """Write `document` and its replica to the state directory, and delete the legacy copies that it supersedes."""
    assert not context.is_foreign
    path, replica_path = context.state_directory / file_name, _get_replica_path(context, file_name)
    # The replica is absent rather than outdated after a crash or on a full disk.
    remove_file(replica_path, missing_ok=True)
    write_document(path, document, with_checksum=True)
    with suppress_and_log(OSError):
        write_atomically(replica_path, read_bytes(path), durable=False)
    for legacy_path in _list_legacy_paths(context, file_name):
        if legacy_path.exists():
            remove_file(legacy_path)


def load_stars(context: HomeContext) -> set[str]:
    """Return every session id that a stored star applies to. Use it for membership tests, and never write it back."""
    return expand_marked_ids(load_stored_stars(context))


def load_stored_stars(context: HomeContext) -> set[str]:
    """Return the starred ids as they are stored, which may be in the legacy plugin's form."""
    return {session_id for stars in _read_mark_files(context, _STARS_FILE, Stars) for session_id in stars.ids}


def load_read_marks(context: HomeContext) -> ReadMarks | None:
    """Return the read marks merged from all copies, or None if unread tracking has not started."""
    documents = _read_mark_files(context, _READ_MARKS_FILE, ReadMarks)
    if not documents:
        return None
    opened = {session_id: opened_at for read_marks in documents for session_id, opened_at in read_marks.opened.items()}
    return msgspec.structs.replace(min(documents, key=lambda read_marks: read_marks.installed_at), opened=opened)


def save_read_marks(context: HomeContext, read_marks: ReadMarks) -> None:
    """Replace the stored read marks with `read_marks`."""
    _write_mark_file(context, _READ_MARKS_FILE, read_marks)


def load_restore_marks(context: HomeContext) -> RestoreMarks:
    """Return the restore times and pending workspaces, merged from all copies."""
    merged = RestoreMarks()
    for restore_marks in _read_mark_files(context, _RESTORE_MARKS_FILE, _StoredRestoreMarks):
        merged.restored_at |= restore_marks.restored_at
        for session_id, workspace in restore_marks.workspaces_owed.items():
            merged.pending_workspaces[session_id] = (
                WorkspaceReference(workspace) if isinstance(workspace, str) else workspace
            )
    return merged


def save_restore_marks(context: HomeContext, restore_marks: RestoreMarks) -> None:
    """Replace the stored restore marks with `restore_marks`."""
    _write_mark_file(context, _RESTORE_MARKS_FILE, restore_marks)


def migrate_marks(context: HomeContext) -> None:
    """Move the mark files in any cold root to the state directory, so that they survive a change of root."""
    for file_name, load_document in (
        (_STARS_FILE, _load_stars_document),
        (_READ_MARKS_FILE, load_read_marks),
        (_RESTORE_MARKS_FILE, load_restore_marks),
    ):
        if any(path.exists() for path in _list_legacy_paths(context, file_name)):
            _write_mark_file(context, file_name, load_document(context))


def _load_stars_document(context: HomeContext) -> Stars:
    return Stars(ids=sorted(load_stored_stars(context)))


def update_stars(context: HomeContext, *, add: Collection[str] = (), remove: Collection[str] = ()) -> None:
    """Add the ids in `add` to the stored stars, and then delete those in `remove`."""
    stars = load_stored_stars(context)
    if (updated_stars := stars.union(add).difference(remove)) != stars:
        _write_mark_file(context, _STARS_FILE, Stars(ids=sorted(updated_stars)))


def mark_read(context: HomeContext, ids: Iterable[str] = ()) -> None:
    """Mark the sessions `ids` as read, and start unread tracking if it has not started."""
    stored_marks = load_read_marks(context)
    read_marks = stored_marks or ReadMarks(installed_at=clock.now_ms())
    unmarked_ids = [session_id for session_id in ids if session_id not in read_marks.opened]
    if unmarked_ids or not stored_marks:
        read_marks.opened |= dict.fromkeys(unmarked_ids, clock.now_ms())
        save_read_marks(context, read_marks)


def purge_marks(context: HomeContext, ids: Collection[str], existing: Container[str]) -> None:
    """Delete every mark of the sessions `ids`. The marks of the other sessions in `existing` are kept."""
    id_forms = list_id_forms(ids, existing)
    update_stars(context, remove=id_forms)
    if (read_marks := load_read_marks(context)) and id_forms & read_marks.opened.keys():
        read_marks.opened = {
            session_id: opened_at for session_id, opened_at in read_marks.opened.items() if session_id not in id_forms
        }
        save_read_marks(context, read_marks)
    restore_marks = load_restore_marks(context)
    if id_forms & restore_marks.restored_at.keys():
        for session_id in ids:
            restore_marks.restored_at.pop(session_id, None)
            restore_marks.pending_workspaces.pop(session_id, None)
        save_restore_marks(context, restore_marks)


def get_unread_start_time(read_marks: ReadMarks) -> int:
    """Return the creation time from which a session can count as unread."""
    if read_marks.installed_at > (now := clock.now_ms()):
        return now - _CLOCK_MARGIN_MS
    return read_marks.installed_at if read_marks.unread_from is None else read_marks.unread_from


def start_unread_tracking(context: HomeContext, existing_sessions: Iterable[SessionFacts]) -> None:
    """Start unread tracking if it has not started, or correct a start time that is in the future.

    The start is backdated by `_CLOCK_MARGIN_MS`, and the `existing_sessions` created since then are marked read.
    """
    read_marks, now = load_read_marks(context), clock.now_ms()
    if read_marks is None:
        unread_from = now - _CLOCK_MARGIN_MS
        opened = {
            facts.id: now
            for facts in existing_sessions
            if (facts.created_at or 0) >= unread_from and not facts.from_web
        }
        save_read_marks(context, ReadMarks(opened=opened, installed_at=now, unread_from=unread_from))
    elif read_marks.installed_at > now:
        read_marks.installed_at, read_marks.unread_from = now, now - _CLOCK_MARGIN_MS
        save_read_marks(context, read_marks)
