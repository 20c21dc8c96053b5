"""Deletes sessions, and lists, restores and empties the trash."""

from collections.abc import Collection, Sequence
from typing import Literal

import msgspec

from pipeline.api.restore import LOCK_TIMEOUT_SECONDS
from pipeline.archive.check.warnings import list_quarantine_warnings
from pipeline.archive.operations import delete, dsh_cleanup, purge, trash
from pipeline.archive.operations.results import OperationReport, SessionResult
from pipeline.archive.session_lookup import list_existing_ids
from pipeline.archive.store import Store
from pipeline.archive.transaction import staging_cleanup
from pipeline.archive.transaction.lock import open_for_write
from pipeline.documents import Document
from pipeline.dsh.session_tree import TreeNode
from pipeline.notices import ApiResult, Notice, archive as notices
from pipeline.notices.backup import SNAPSHOTS_HOLD_TEXT
from pipeline.notices.sessions import PARENT_REMAINS
from pipeline.runner.destruction import destroy_trash_items


class DeleteRow(Document, kw_only=True):
    """One session that a deletion would move to the trash."""

    id: str
    title: str | None
    parent: str | None
    tier: Literal["live", "cold"]
    size: int = msgspec.field(name="bytes")


class DeletePreview(Document):
    """The sessions that a deletion would move, and those that it would refuse."""

    # Parents first.
    sessions: list[DeleteRow]
    refused: list[SessionResult]


class EmptyTrashResult(Document, kw_only=True):
    """The ids and total size of the destroyed items, and the copies that remain in DSH's files."""

    destroyed: list[str]
    size: int = msgspec.field(name="bytes")
    # The ids of the selected items that could not be destroyed, and are still in the trash.
    remaining: list[str]
    left_in_dsh: dsh_cleanup.DshLeftovers


def preview_delete(store: Store, request: delete.DeleteRequest) -> ApiResult[DeletePreview]:
    """Return what `delete_sessions` would do for `request`, without changing anything."""
    candidates, refused = delete.preview_deletion(store, request)
    sessions = [
        DeleteRow(
            id=candidate.id, title=candidate.title, parent=candidate.parent, tier=candidate.tier, size=candidate.size
        )
        for candidate in candidates
    ]
    return ApiResult(DeletePreview(sessions, refused), _build_parent_warnings(store, sessions))


def delete_sessions(
    store: Store, request: delete.DeleteRequest, confirmed: Collection[str] | None = None
) -> ApiResult[OperationReport]:
    """Move the sessions of `request` to the trash.

    `confirmed` has the ids of a preview that the user confirmed. That preview already gave the warnings.
    """
    with open_for_write(store, timeout_seconds=LOCK_TIMEOUT_SECONDS):
        report = delete.move_to_trash(store, request, confirmed)
        deleted = [result for result in report.sessions if result.outcome == "deleted"]
        return ApiResult(report, _build_parent_warnings(store, deleted) if confirmed is None else [])


def _build_parent_warnings(store: Store, sessions: Sequence[TreeNode]) -> list[Notice]:
    """Return a warning for each of `sessions` whose parent is live or cold and not among `sessions`."""
    deleted_ids = {session.id for session in sessions}
    children = [session for session in sessions if session.parent and session.parent not in deleted_ids]
    existing_ids = list_existing_ids(store) if children else set()
    return [PARENT_REMAINS(id=child.id, parent=child.parent) for child in children if child.parent in existing_ids]


def list_trash(store: Store) -> ApiResult[list[trash.TrashItem]]:
    """Return the items in the trash, newest first."""
    return ApiResult(trash.list_trash_items(store), list_quarantine_warnings(store))


def preview_trash_restore(store: Store, names: Sequence[str]) -> ApiResult[list[trash.TrashItem]]:
    """Return the items that restoring `names` would move, families included."""
    return ApiResult([item for family in trash.expand_trash_families(store, names) for item in family])


def restore_from_trash(store: Store, names: Sequence[str], *, force: bool = False) -> ApiResult[OperationReport]:
    """Restore the named items, with their families, to the tier that they were deleted from."""
    with open_for_write(store, timeout_seconds=LOCK_TIMEOUT_SECONDS):
        report = trash.restore_trash_items(store, names, force=force)
        return ApiResult(report, report.notices)


def preview_empty(
    store: Store, *, before: int | None = None, names: Sequence[str] = ()
) -> ApiResult[list[trash.TrashItem]]:
    """Return the items that `empty_trash` would destroy for `names` and the cutoff time `before`."""
    return ApiResult(purge.select_items(store, before, names))


def empty_trash(
    store: Store, *, before: int | None = None, names: Sequence[str] = (), confirmed: Collection[str] | None = None
) -> ApiResult[EmptyTrashResult]:
    """Destroy the items and every other copy of their text. `confirmed` has the names that the user was shown."""
    with open_for_write(store):
        selected = [
            item for item in purge.select_items(store, before, names) if confirmed is None or item.key in confirmed
        ]
        attachments_by_name = dsh_cleanup.read_item_attachments(store, selected)
        result = destroy_trash_items(store, selected)
        destroyed = [item for item in selected if item.key in result.destroyed_names]
        summary = EmptyTrashResult(
            destroyed=[item.id for item in destroyed],
            size=sum(item.size for item in destroyed),
            remaining=[item.id for item in selected if item.key not in result.destroyed_names],
            left_in_dsh=dsh_cleanup.find_leftovers(store, destroyed, attachments_by_name),
        )
        warnings = dsh_cleanup.build_notices(store, summary.left_in_dsh)
        if destroyed:
            warnings += [notices.ROOT_OUT_OF_REACH(root=root) for root in store.find_unreachable_roots()]
        if destroyed and purge.has_backup(store):
            warnings.append(SNAPSHOTS_HOLD_TEXT())
        warnings += dsh_cleanup.remove_if_scheduled(store)
        return ApiResult(
            summary,
            [
                *result.failures,
                *warnings,
                *list_quarantine_warnings(store),
                *staging_cleanup.remove_stale_staging_files(store),
            ],
        )
