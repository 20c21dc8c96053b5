"""Applies deletions that were made in DSH to the cold tier, which DSH cannot see.

The plugin's JavaScript queues one file for each deletion. A file is removed only once its deletion has been applied,
so a held run lock, an unmounted cold root or an exit of DSH only delays it.
"""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from pipeline.archive.operations import delete
from pipeline.archive.store import Store
from pipeline.documents import Document
from pipeline.dsh import plugin_installation
from pipeline.notices import Notice, plugin as notices
from pipeline.notices.sessions import IS_PINNED, IS_STARRED
from pipeline.util.filesystem import list_names, read_bytes, remove_file

# The user asked to keep these sessions, so the refusal is final and is not retried.
_FINAL_REFUSAL_CODES = (IS_STARRED.code, IS_PINNED.code)


class DeletedSession(Document):
    """A session that DSH deleted. `created_at` is None if it was not in the live root."""

    id: str
    created_at: int | None = None


class Deletion(Document):
    """The content of one queue file: the sessions that one deletion in DSH named."""

    deleted_at: int
    sessions: list[DeletedSession]


def apply_queued_deletions(store: Store) -> list[Notice]:
    """Move the cold copies and cold descendants of the deleted sessions to the trash. The caller holds the run lock.

    Return a notice for each session that stays cold, and for each queue file that cannot be parsed.
    """
    directory = plugin_installation.get_deletion_queue_directory(store.home.path)
    paths = [directory / name for name in sorted(list_names(directory)) if name.endswith(".json")]
    return [notice for path in paths for notice in _apply_queue_file(store, path)]


def _apply_queue_file(store: Store, path: Path) -> list[Notice]:
    try:
        deletion = msgspec.json.decode(read_bytes(path), type=Deletion)
    except ValueError:
        remove_file(path)
        return [notices.DELETION_UNREADABLE(path=path)]
    request = delete.DeleteRequest([], cold_keys=_select_cold_keys(store, deletion))
    failures = delete.move_to_trash(store, request, None).failures if request.cold_keys else []
    _record_destruction(store, deletion)
    if all(failure.notice and failure.notice.code in _FINAL_REFUSAL_CODES for failure in failures):
        remove_file(path)
    return [notices.DELETION_NOT_APPLIED(id=failure.id, cause=failure.notice) for failure in failures]


def _record_destruction(store: Store, deletion: Deletion) -> None:
    """Record the sessions whose last copy DSH removed, so that a recovery does not take them from a backup."""
    if store.policy.backup_repository:
        with store.catalog.transaction() as manifest:
            stored_ids = {entry.id for entry in manifest.list_stored_entries()}
            manifest.record_destruction({session.id for session in deletion.sessions} - stored_ids, deletion.deleted_at)


def _select_cold_keys(store: Store, deletion: Deletion) -> Sequence[str]:
    """Return the keys of the cold copies and cold children of `deletion.sessions`. `delete` adds their descendants."""
    creation_times = {session.id: session.created_at for session in deletion.sessions}
    related = {
        key: entry
        for key, entry in store.catalog.get_entries().items()
        if entry.id in creation_times or entry.parent in creation_times
    }
    if not related:
        return []
    # An id that is in use again, or that names another session in the cold tier, keeps its cold family.
    in_use = {directory.id for directory in store.home.list_sessions()}
    for entry in related.values():
        created_at = creation_times.get(entry.id)
        is_other_session = None not in (created_at, entry.created_at) and created_at != entry.created_at
        if is_other_session or max(entry.frozen_at, entry.renewed_at or 0) > deletion.deleted_at:
            in_use.add(entry.id)
    deleted_ids = creation_times.keys() - in_use
    return [
        key
        for key, entry in related.items()
        if entry.id not in in_use and (entry.id in deleted_ids or entry.parent in deleted_ids)
    ]
