"""Commits the packing and unpacking that the journal records."""

import os
from collections import defaultdict
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from pipeline.archive import staging
from pipeline.archive.catalog import legacy
from pipeline.archive.catalog.model import Entry, Journal, Manifest, Pack, PackIntent, PackLocation
from pipeline.archive.packs import pack_files, reader
from pipeline.archive.store import Store
from pipeline.dsh.log import UnreadableSessionError
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import make_directory, remove_file, rename_path, sync_directory
from pipeline.util.paths import join_record_path, to_extended_path


@dataclass
class WrittenPacks:
    """Packs that are durable on disk and not yet committed."""

    packs: dict[str, Pack] = field(default_factory=dict)
    # The entry of each member, with its new location.
    members: list[Entry] = field(default_factory=list)
    # The old locations of the members that were copied from other packs.
    vacated: list[PackLocation] = field(default_factory=list)


def commit_packs(store: Store, jobs: list[PackIntent], written: WrittenPacks) -> None:
    """Add the `written` packs to the index and point their sessions at them, in one commit."""
    with store.catalog.transaction() as manifest:
        manifest.packs |= written.packs
        manifest.mark_dead(written.vacated)
        _relocate_entries(manifest, written.members, _list_source_keys(jobs))


def finish_packing(store: Store, journal: Journal) -> None:
    """Remove the sources of the committed packs, and the packs that were not committed."""
    manifest, existing_packs = store.catalog.read_manifest(), pack_files.list_pack_names(store.packs_directory)
    committed = []
    for job in journal.packing:
        written = [name for name in existing_packs if name.startswith(job.name)]
        if manifest.packs.keys() & written:
            committed += written
        elif written and all(
            os.path.exists(join_record_path(to_extended_path(store.root), source)) for source in job.sources
        ):
            for name in set(written) - {entry.packed.pack for entry in manifest.list_stored_entries() if entry.packed}:
                pack_files.remove_files(store.packs_directory, name)
    if committed:
        if journal.version <= legacy.LAST_VERSION:
            # Format 2 committed the pack index before the entries.
            commit_packs(store, journal.packing, WrittenPacks(members=_read_members(store, committed)))
        _remove_plain_copies(store, _list_source_keys(journal.packing), set(committed))


def _list_source_keys(jobs: list[PackIntent]) -> set[str]:
    return {source.removeprefix("sessions/") for job in jobs for source in job.sources}


def _read_members(store: Store, packs: list[str]) -> list[Entry]:
    entries: list[Entry] = []
    for name in packs:
        with suppress_and_log(UnreadableSessionError):  # an unreadable member keeps its old location
            entries.extend(metadata.entry for metadata in reader.read_members(store.packs_directory, name))
    return entries


def _relocate_entries(manifest: Manifest, members: Iterable[Entry], plain_keys: Container[str]) -> None:
    """Point each entry whose key is in `plain_keys`, or whose member is dead, at its copy among `members`."""
    members_by_identity = defaultdict(list)
    for member in members:
        members_by_identity[member.identity].append(member)

    def relocate_entry(entry: Entry) -> Entry:
        if not (manifest.is_dead(entry.packed) if entry.packed else entry.key in plain_keys):
            return entry
        if not (candidates := members_by_identity.get(entry.identity)):
            return entry
        # A packed session's key can have changed in the trash. A directory must be the very one that was packed.
        member = next(
            (member for member in candidates if member.key == entry.key), candidates[0] if entry.packed else None
        )
        if member is None:
            return entry
        candidates.remove(member)
        return msgspec.structs.replace(entry, packed=member.packed, files=member.files)

    manifest.entries = {key: relocate_entry(entry) for key, entry in manifest.entries.items()}
    for name, item in manifest.trash.items():
        if item.entry.packed:
            manifest.trash[name] = msgspec.structs.replace(item, entry=relocate_entry(item.entry))


def _remove_plain_copies(store: Store, keys: set[str], packs: set[str]) -> None:
    """Remove the directories that were packed into `packs`.

    Each is renamed first, so that no reader finds a partial one.
    """
    source_entries = (entry for key, entry in store.catalog.read_manifest().entries.items() if key in keys)
    entries = [entry for entry in source_entries if entry.packed and entry.packed.pack in packs]
    staged_path = staging.create_staging_path(store.staging_directory, disposable=True)
    for index, entry in enumerate(entries):
        if os.path.isdir(directory := store.get_cold_directory(entry)):
            make_directory(staged_path)
            with suppress(FileNotFoundError):
                rename_path(store.get_cold_document(entry), os.path.join(staged_path, f"{index}.json"))
            rename_path(directory, os.path.join(staged_path, str(index)))
    if os.path.isdir(staged_path):
        sync_directory(store.sessions_directory)
        with suppress_and_log(OSError):
            staging.remove_large_tree(staged_path)


def finish_unpacking(store: Store, entries: list[Entry]) -> None:
    """Commit those of `entries` whose directory exists, and remove the cache documents of the others.

    The entries still have their pack locations, and already have the digests of the extracted files.
    """
    unpacked_entries = []
    for entry in entries:
        if os.path.isdir(store.get_cold_directory(entry)):
            unpacked_entries.append(entry)
        else:
            remove_file(store.get_cold_document(entry), missing_ok=True)
    if not unpacked_entries:
        return
    for parent in filter(os.path.isdir, (store.sessions_directory, store.documents_directory)):
        sync_directory(parent)
    with store.catalog.transaction() as manifest:
        manifest.entries |= {entry.key: msgspec.structs.replace(entry, packed=None) for entry in unpacked_entries}
        manifest.mark_dead(entry.packed for entry in unpacked_entries)
