"""Destroys sessions, which no other module does. The caller holds the run lock."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from pipeline.archive import staging, usage_history
from pipeline.archive.operations import trash
from pipeline.archive.operations.purge_packs import PackPurge, remove_emptied_packs
from pipeline.archive.session_lookup import NameResolver, list_existing_ids
from pipeline.archive.store import Store
from pipeline.notices import Notice, sessions as notices
from pipeline.notices.errors import describe_error
from pipeline.util import clock
from pipeline.util.credentials import mask_credentials
from pipeline.util.filesystem import remove_file, remove_tree, sync_directory
from pipeline.util.system_causes import get_system_cause

logger = logging.getLogger(__name__)


@dataclass
class PurgeResult:
    """The names in the trash that were destroyed, and the notices that explain why the others were not."""

    destroyed_names: set[str] = field(default_factory=set)
    failures: list[Notice] = field(default_factory=list)


def has_backup(store: Store) -> bool:
    """Return whether a backup is configured or has been made, so that snapshots may hold destroyed sessions."""
    return bool(store.policy.backup_repository) or (store.root / "backup.json").exists()


def select_items(store: Store, before: int | None = None, names: Sequence[str] = ()) -> list[trash.TrashItem]:
    """Return the items in `names` with their subagents, or else all items, that were deleted by the time `before`.

    A quarantined item is selected only by its own name.
    """
    items = trash.list_trash_items(store)
    if names:
        named_items = {item.key: item for item in map(NameResolver(items, "item in the trash").find_one, names)}
        selected_names = _add_descendants(store, items, list(named_items.values()))
    else:
        selected_names = {item.key for item in items if not item.quarantined}
    return [item for item in items if item.key in selected_names and (before is None or item.deleted_at <= before)]


def _add_descendants(store: Store, items: list[trash.TrashItem], roots: list[trash.TrashItem]) -> set[str]:
    """Return the names of `roots` and of their descendants among `items`."""
    children = defaultdict(list)
    for item in items:
        if item.parent and not item.quarantined:
            children[item.parent].append(item)
    existing_ids = list_existing_ids(store) if children else set()
    unselected_counts = Counter(item.id for item in items if item.origin != "cache")
    selected_names, queue = {root.key for root in roots}, [root for root in roots if root.origin != "cache"]
    while queue:
        parent = queue.pop()
        unselected_counts[parent.id] -= 1
        # While another copy of the id remains, a subagent that was deleted separately may belong to that copy.
        is_last_copy = not unselected_counts[parent.id] and parent.id not in existing_ids
        for child in children.get(parent.id, ()):
            if child.key not in selected_names and (is_last_copy or child.deleted_at == parent.deleted_at):
                selected_names.add(child.key)
                queue.append(child)
    return selected_names


def destroy_items(store: Store, items: list[trash.TrashItem], blocked_ids: Collection[str] = ()) -> PurgeResult:
    """Destroy `items`, except those with an id in `blocked_ids` or with text in a pack that cannot be rewritten.

    An item is not modified until no such pack holds its text, so one that is not destroyed remains restorable.
    """
    sessions = [(item.id, store.get_trashed_session(item.key, item.entry)) for item in items if item.entry]
    with usage_history.preserve_usage(store, sessions):
        return _destroy_in_rounds(store, items, blocked_ids)


def _destroy_in_rounds(store: Store, items: list[trash.TrashItem], blocked_ids: Collection[str]) -> PurgeResult:
    purge = PackPurge(store, {item.id for item in items if item.origin != "cache"}, {item.key for item in items})
    logger.debug("destroying %d trash items", len(items))
    result = PurgeResult()
    # Each round frees the disk space that the next packs need.
    while True:
        waiting_ids = purge.find_blocked_ids(blocked_ids)
        if unblocked_items := [item for item in items if item.id not in waiting_ids]:
            _destroy_unblocked_items(store, unblocked_items, result)
            items = [item for item in items if item.id in waiting_ids]
        if not purge.rewrite_next_packs():
            result.failures += purge.list_failures()
            return result


def purge_former_root(store: Store, session_ids: set[str]) -> tuple[set[str], list[Notice]]:
    """Remove earlier copies of `session_ids` from the packs of `store`. Return the ids that remain, and the causes."""
    purge = PackPurge(store, session_ids)
    while purge.rewrite_next_packs():
        pass
    if purge.has_affected_packs():
        _commit_destruction(store, [])
    return purge.find_blocked_ids(), purge.list_failures()


def _destroy_unblocked_items(store: Store, items: list[trash.TrashItem], result: PurgeResult) -> None:
    removed_items = []
    for item in items:
        try:
            _remove_item_files(store, item)
            removed_items.append(item)
        except OSError as error:
            result.failures.append(
                notices.NOT_DESTROYED(
                    id=item.id, cause=mask_credentials(describe_error(error)), system_cause=get_system_cause(error)
                )
            )
    if os.path.isdir(store.trash_directory):
        sync_directory(store.trash_directory)
    _commit_destruction(store, removed_items)
    result.destroyed_names.update(item.key for item in removed_items)


def _remove_item_files(store: Store, item: trash.TrashItem) -> None:
    path = store.get_trash_directory(item.key)
    if item.origin == "cache":
        remove_file(path, missing_ok=True)
        return
    # The rename comes first, so that a directory which another program holds open keeps all its files.
    staged_path = (
        staging.move_to_staging(path, store.staging_directory, disposable=True) if os.path.lexists(path) else None
    )
    remove_file(f"{path}.json", missing_ok=True)
    if staged_path:
        remove_tree(staged_path)


def _commit_destruction(store: Store, items: list[trash.TrashItem]) -> None:
    """Commit the manifest last, so that after a crash `items` are still listed and can be destroyed again."""
    names = {item.key for item in items}
    remove_emptied_packs(store, names)
    with store.catalog.transaction(keep_history=False) as manifest:
        manifest.mark_dead([manifest.trash.pop(name).entry.packed for name in names & manifest.trash.keys()])
        if destroyed_ids := {item.id for item in items if item.origin != "cache"}:
            destroyed_ids -= {entry.id for entry in manifest.list_stored_entries()}
            destroyed_ids -= {directory.id for directory in store.home.list_sessions()}
            manifest.record_destruction(destroyed_ids, clock.now_ms())
        if not has_backup(store):
            manifest.prune_destructions(clock.now_ms())
