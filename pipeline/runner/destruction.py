"""Destroys items in the trash together with every derived copy of their text, for `trash empty` and for a sweep."""

from contextlib import nullcontext

from pipeline.archive import attachments, disk_space
from pipeline.archive.check.warnings import list_unlisted_warnings
from pipeline.archive.operations import dsh_cleanup, purge, purge_records, trash
from pipeline.archive.session_lookup import list_existing_ids
from pipeline.archive.store import Store
from pipeline.archive.transaction import recovery
from pipeline.archive.transaction.lock import hold_run_lock
from pipeline.live import marks
from pipeline.notices import Notice
from pipeline.notices.archive import COPY_IN_FORMER_ROOT
from pipeline.runner import error_log, sweep_history
from pipeline.search.index import update


def destroy_trash_items(store: Store, items: list[trash.TrashItem]) -> purge.PurgeResult:
    """Destroy `items`, and remove the attachments that no stored session uses. The caller holds the run lock."""
    result = _purge_items(store, items) if items else purge.PurgeResult()
    if not list_unlisted_warnings(store):
        attachments.remove_unused_attachments(store)
    return result


def _purge_items(store: Store, items: list[trash.TrashItem]) -> purge.PurgeResult:
    """Remove the derived copies first and `items` last, so that after a crash they are still listed."""
    disk_space.free_space_for_records(store)
    existing_ids = list_existing_ids(store)
    ids = {item.id for item in items if item.origin != "cache" or item.id not in existing_ids}
    keys = {trash.get_original_key(item.key) for item in items if item.origin != "cache"}
    marks.purge_marks(store, ids - existing_ids, existing_ids)
    error_log.remove_session_lines(store.home.path, ids)
    blocked_ids, failures = set[str](), list[Notice]()
    for root_store in (store, *map(store.with_root, store.find_former_roots())):
        with nullcontext() if root_store is store else hold_run_lock(root_store):
            if root_store is not store:
                # The packs of a former root cannot be rewritten while an interrupted operation is pending there.
                recovery.commit_journal(root_store, is_recovery=True)
            update.purge_sessions(root_store, ids)
            purge_records.purge_session_records(root_store, ids, keys, ids - existing_ids)
            sweep_history.purge_sweep_records(root_store, ids)
            if root_store is not store:
                unpurged_ids, causes = purge.purge_former_root(root_store, ids)
                blocked_ids |= unpurged_ids
                failures += causes + _list_retained_copies(root_store, ids - existing_ids - blocked_ids)
    with dsh_cleanup.schedule_removal(store):
        result = purge.destroy_items(store, items, blocked_ids)
    update.try_update_cold_index(store)
    return purge.PurgeResult(result.destroyed_names, failures + result.failures)


def _list_retained_copies(former_store: Store, ids: set[str]) -> list[Notice]:
    """Return a notice for each of `ids` that is a cold session or a trash item of `former_store`, and stays there."""
    stored_ids = former_store.catalog.get_ids() | {item.id for item in trash.list_trash_items(former_store)}
    return [COPY_IN_FORMER_ROOT(id=session_id, root=former_store.root) for session_id in sorted(ids & stored_ids)]
