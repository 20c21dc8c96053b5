"""Handles what DSH's own files retain of destroyed sessions.

Reminders and attachments are only reported, since DSH may be running. DSH's search index keeps a session's text in
its bytes after the rows are dropped, so it is removed, and DSH rebuilds it at its next start. A marker file records
that a removal is due, since it must wait until no DSH runs.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.archive import attachments
from pipeline.archive.catalog.model import UnsafeNameError
from pipeline.archive.operations.trash import TrashItem
from pipeline.archive.session_lookup import list_existing_ids
from pipeline.archive.store import Store
from pipeline.documents import Document
from pipeline.dsh import versions
from pipeline.dsh.attachments import Attachment, parse_attachments
from pipeline.dsh.process import list_running_pids
from pipeline.dsh.registry import filter_referenced_ids
from pipeline.notices import Notice, sessions as notices
from pipeline.notices.errors import describe_error
from pipeline.util.credentials import mask_credentials
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import list_names, remove_file, sync_directory, write_atomically
from pipeline.util.formatting import replace_surrogates
from pipeline.util.paths import to_display_path

_MAX_LISTED_PATH_COUNT = 20


class DshLeftovers(Document):
    """The ids of destroyed sessions that a reminder refers to, and the paths of attachments that only they used."""

    reminders: list[str] = []
    attachments: list[str] = []


def read_item_attachments(store: Store, items: Iterable[TrashItem]) -> dict[str, list[Attachment]]:
    """Return the attachments of `items`, keyed by name in the trash. Call it while their logs still exist."""
    recorded, unread_logs = {}, []
    for item in items:
        if item.entry and item.entry.attachments is not None:
            recorded[item.key] = item.entry.attachments
        elif item.entry:
            with suppress_and_log(UnsafeNameError):
                unread_logs.append((item.key, store.get_trashed_session(item.key, item.entry)))
    return {
        name: parse_attachments(texts) for name, texts in (recorded | attachments.read_references(unread_logs)).items()
    }


def find_leftovers(
    store: Store, destroyed_items: list[TrashItem], attachments_by_name: dict[str, list[Attachment]]
) -> DshLeftovers:
    """Return the leftovers of `destroyed_items`. `attachments_by_name` is the result of `read_item_attachments`."""
    session_ids = filter_referenced_ids(store.home, {item.id for item in destroyed_items if item.origin != "cache"})
    # While another copy of an id exists, the reminder belongs to that copy.
    existing_ids = list_existing_ids(store) if session_ids else set()
    candidates = {attachment for item in destroyed_items for attachment in attachments_by_name.get(item.key, ())}
    paths = {candidate: path for candidate in candidates if (path := attachments.find_in_home(store.home, candidate))}
    used_digests = attachments.collect_used_digests(store) if paths else set()
    unused_paths = (path for attachment, path in paths.items() if attachment.digest not in used_digests)
    return DshLeftovers(
        reminders=[session_id for session_id in session_ids if session_id not in existing_ids],
        attachments=sorted(mask_credentials(replace_surrogates(to_display_path(path))) for path in unused_paths),
    )


def build_notices(store: Store, leftovers: DshLeftovers) -> list[Notice]:
    """Return the notices that tell the user about `leftovers` and how to remove them."""
    schedule_path = store.home.storage_root / versions.SCHEDULE
    result = [notices.REMINDER_REMAINS(id=session_id, path=schedule_path) for session_id in leftovers.reminders]
    if paths := leftovers.attachments:
        listed = paths if len(paths) <= _MAX_LISTED_PATH_COUNT else [*paths[:_MAX_LISTED_PATH_COUNT], "…"]
        result.append(notices.ATTACHMENTS_REMAIN(number=len(paths), paths="".join(f"\n  {path}" for path in listed)))
    return result


@contextmanager
def schedule_removal(store: Store) -> Iterator[None]:
    """Record that the index, if there is one, must be removed. Sessions are destroyed inside this context.

    The marker is written first, so that it survives a crash. On a full disk it is written once space has been freed.
    """
    has_index, marker_path = bool(_list_index_files(store)), _get_marker_path(store)
    if has_index:
        with suppress_and_log(OSError):
            write_atomically(marker_path, b"")
    yield
    if has_index and not marker_path.exists():
        write_atomically(marker_path, b"")


def remove_if_scheduled(store: Store) -> list[Notice]:
    """Remove the index if a removal is due. Return a notice that says why, if the removal is still due afterwards."""
    marker_path = _get_marker_path(store)
    if not marker_path.exists():
        return []
    if list_running_pids(store.home.path):
        return [notices.INDEX_IN_USE(path=_get_index_directory(store))]
    try:
        _remove_index_files(store)
        remove_file(marker_path)
    except OSError as error:
        return [notices.INDEX_NOT_REMOVED(cause=describe_error(error))]
    return []


def _remove_index_files(store: Store) -> None:
    paths = _list_index_files(store)
    for path in paths:
        remove_file(path, missing_ok=True)
    if paths:
        sync_directory(_get_index_directory(store))
    # The directory stays if it is a symlink or holds other files.
    with suppress_and_log(OSError):
        _get_index_directory(store).rmdir()


def _list_index_files(store: Store) -> list[Path]:
    """Return each database, followed by its `-shm` and `-wal` files. DSH leaves those of earlier settings behind."""
    directory = _get_index_directory(store)
    return [directory / name for name in sorted(list_names(directory)) if ".sqlite" in name]


def _get_index_directory(store: Store) -> Path:
    return store.home.path / "cache" / "session-search"


def _get_marker_path(store: Store) -> Path:
    return store.state_directory / "dsh-search-index-removal-due"
