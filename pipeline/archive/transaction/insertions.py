"""Adds imported or recovered sessions to the cold tier or the trash."""

import os

from pipeline.archive import staging
from pipeline.archive.catalog.model import Insertion, Journal, TrashRecord
from pipeline.archive.packs import pack_files
from pipeline.archive.store import Store
from pipeline.util import mount_guard
from pipeline.util.filesystem import make_directory, remove_file, rename_path, replace_file, sync_directory


def get_target_paths(store: Store, insertion: Insertion) -> tuple[str, str]:
    """Return the paths of the directory and the cache document of `insertion`."""
    if insertion.trash_name:
        return (directory := store.get_trash_directory(insertion.trash_name)), f"{directory}.json"
    return store.get_cold_directory(insertion.entry), store.get_cold_document(insertion.entry)


def publish_insertion(store: Store, insertion: Insertion, directory: str, document: str) -> None:
    """Rename a complete, synced copy to its target paths. The journal must already contain `insertion`."""
    mount_guard.require_root(store.root)
    target, target_document = get_target_paths(store, insertion)
    make_directory(os.path.dirname(target))
    if insertion.entry.projcache_doc and os.path.exists(document):
        make_directory(os.path.dirname(target_document))
        replace_file(document, target_document)
    rename_path(directory, target)


def commit_insertions(store: Store, journal: Journal) -> None:
    """Commit the insertions whose directory or pack exists, and then remove the directories that they replace."""
    committed_packs = store.catalog.read_manifest().packs
    published = []
    new_packs = {
        name: journal.packs[name] for name in pack_files.list_pack_names(store.packs_directory) if name in journal.packs
    }
    for insertion in journal.insertions:
        directory, document = get_target_paths(store, insertion)
        if (location := insertion.entry.packed) and not (
            location.pack in committed_packs or location.pack in new_packs
        ):
            pack_files.remove_files(store.packs_directory, location.pack)
        elif location or os.path.isdir(directory):
            published.append(insertion)
        else:
            remove_file(document, missing_ok=True)
    for parent in filter(
        os.path.isdir,
        (store.sessions_directory, store.documents_directory, store.trash_directory, store.packs_directory),
    ):
        sync_directory(parent)
    replaced = [insertion.replaces for insertion in published if insertion.replaces and not insertion.trash_name]
    with store.catalog.transaction() as manifest:
        manifest.packs |= new_packs
        manifest.mark_dead(insertion.replaces.packed for insertion in published if insertion.replaces)
        for entry in replaced:
            manifest.entries.pop(entry.key, None)
        for insertion in published:
            entry = insertion.entry.copy_as_renewed(journal.started_at)
            if insertion.trash_name:
                manifest.trash[insertion.trash_name] = TrashRecord(entry, insertion.tier, insertion.quarantined)
            else:
                manifest.entries[entry.key] = entry
    for entry in (entry for entry in replaced if not entry.packed):
        remove_file(store.get_cold_document(entry), missing_ok=True)
        if os.path.isdir(directory := store.get_cold_directory(entry)):
            staging.discard_directory(directory, store.staging_directory, disposable=True)
