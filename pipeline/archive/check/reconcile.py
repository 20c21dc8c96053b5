"""Computes the manifest that agrees with the session directories and packs on disk. It commits nothing."""

import os
from collections import defaultdict

import msgspec
from msgspec.structs import replace

from pipeline.archive import integrity
from pipeline.archive.catalog.entry_builder import build_entry_from_header, correct_from_member
from pipeline.archive.catalog.model import Entry, KeyAllocator, Manifest, TrashRecord, UnsafeNameError
from pipeline.archive.catalog.salvage import SalvagedCatalog
from pipeline.archive.check.pack_inventory import PackInventory
from pipeline.archive.operations import trash
from pipeline.archive.store import Store
from pipeline.dsh.directory import has_log
from pipeline.dsh.log import UnreadableSessionError
from pipeline.live import marks
from pipeline.notices import archive as notices
from pipeline.notices.errors import describe_error
from pipeline.util import clock
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import list_names
from pipeline.util.formatting import replace_surrogates
from pipeline.util.parallel import map_in_processes


class Reconciler:
    """One pass over the cold root. The journal must have been replayed."""

    def __init__(self, store: Store, salvaged: SalvagedCatalog) -> None:
        self._store, self._is_trash_lost = store, salvaged.is_trash_lost
        self._manifest = store.catalog.read_manifest().copy()
        # The packs whose dead members are known exactly.
        self._trusted_packs = set(self._manifest.packs) if salvaged.is_authoritative else set()
        self._inventory = PackInventory(store, self._manifest)
        self._directory_keys = set(list_names(store.sessions_directory))
        self._live_directories = defaultdict(list)
        for directory in store.home.list_sessions():
            self._live_directories[directory.id].append(directory.path)
        self._restored_ids = marks.load_restore_marks(store).restored_at.keys() & self._live_directories.keys()
        # The cold entries whose directory or member is not at the recorded location.
        self._missing_entries: list[Entry] = []
        self.notices = self._inventory.notices

    def build_manifest(self) -> Manifest:
        """Return the repaired manifest."""
        manifest = self._manifest
        self._correct_from_members()
        self._correct_trash_names()
        self._remove_missing_entries()
        self._adopt_directories()
        self._adopt_members()
        self._reinsert_lost_entries()
        known_ids = {entry.id for entry in manifest.list_stored_entries()} | self._live_directories.keys()
        placeholders = list(self._inventory.create_placeholder_entries(known_ids, self._create_key_allocator()))
        manifest.entries |= {entry.key: entry for entry in placeholders}
        for entry in manifest.list_stored_entries():
            if entry.packed and manifest.is_dead(entry.packed):
                manifest.packs[entry.packed.pack].dead.discard(entry.packed.offset)
        return manifest

    def _create_key_allocator(self) -> KeyAllocator:
        return KeyAllocator([*self._manifest.entries, *self._directory_keys])

    def _correct_from_members(self) -> None:
        """Correct each entry from its member's checksummed metadata, and drop trash items that share a cold member."""
        manifest = self._manifest
        manifest.entries = {key: self._correct_entry(entry) for key, entry in manifest.entries.items()}
        cold_locations = {entry.packed for entry in manifest.entries.values() if entry.packed}
        items = {name: replace(item, entry=self._correct_entry(item.entry)) for name, item in manifest.trash.items()}
        manifest.trash = {name: item for name, item in items.items() if item.entry.packed not in cold_locations}

    def _correct_entry(self, entry: Entry) -> Entry:
        member = self._inventory.get_member(entry.packed) if entry.packed else None
        return correct_from_member(entry, member) if member else entry

    def _correct_trash_names(self) -> None:
        """Give each plain item whose directory is absent the name of an unrecorded directory with the same log."""
        items = self._manifest.trash
        absent_names = {
            (item.entry.id, item.entry.sha256): name
            for name, item in items.items()
            if not (item.entry.packed or os.path.isdir(os.path.join(self._store.trash_directory, name)))
        }
        for trash_item in trash.list_trash_items(self._store) if absent_names else ():
            if (
                trash_item.entry
                and trash_item.key not in items
                and (trash_item.id, trash_item.entry.sha256) in absent_names
            ):
                items[trash_item.key] = items.pop(absent_names.pop((trash_item.id, trash_item.entry.sha256)))

    def _remove_missing_entries(self) -> None:
        entries = self._manifest.entries
        for key, entry in list(entries.items()):
            has_directory = key in self._directory_keys
            if not entry.packed:
                if has_directory:
                    continue
            elif not has_directory:
                may_be_outdated = entry.id in self._restored_ids and entry.packed.pack not in self._trusted_packs
                if self._inventory.has_member(entry.packed) and not may_be_outdated:
                    continue
            elif integrity.verify_directory((os.path.join(self._store.sessions_directory, key), entry)) is None:
                # Packing or unpacking was interrupted. The member is released once it proves redundant.
                entries[key] = replace(entry, packed=None)
                continue
            self._missing_entries.append(entries.pop(key))

    def _adopt_directories(self) -> None:
        """Create an entry from the log's header for each directory that has no usable entry."""
        store, entries = self._store, self._manifest.entries
        jobs = [
            (directory, key)
            for key in sorted(self._directory_keys)
            if not (key in entries and is_usable_entry(store, entries[key]))
            and key == replace_surrogates(key)
            and os.path.isdir(directory := os.path.join(store.sessions_directory, key))
        ]
        for (_, key), result in map_in_processes(_encode_adopted_entry, jobs, lambda _: 1 << 16, "Adopting"):
            if isinstance(result, str):
                self.notices.append(notices.NOT_ADOPTED(name=f"sessions/{key}", cause=result))
            elif result:
                entries[key] = entry = msgspec.json.decode(result, type=Entry)
                entry.projcache_doc = os.path.exists(os.path.join(store.documents_directory, f"{key}.json"))

    def _adopt_members(self) -> None:
        """Give each member without an entry to the entry that lost it, mark it dead if redundant, or add an entry."""
        manifest, inventory = self._manifest, self._inventory
        keys, trash_names = (
            self._create_key_allocator(),
            KeyAllocator([*manifest.trash, *list_names(self._store.trash_directory)]),
        )
        missing = {entry.identity: entry for entry in self._missing_entries}
        dangling_items = {
            item.entry.identity: name
            for name, item in manifest.trash.items()
            if item.entry.packed and not inventory.has_member(item.entry.packed)
        }
        cold_copies, trashed_copies = defaultdict(list), defaultdict(list)
        for entry in manifest.entries.values():
            cold_copies[entry.id].append((os.path.join(self._store.sessions_directory, entry.key), entry))
        for name, item in manifest.trash.items():
            trashed_copies[item.entry.id].append((os.path.join(self._store.trash_directory, name), item.entry))
        for member in inventory.list_unreferenced_members():
            if name := dangling_items.pop(member.identity, ""):
                manifest.trash[name] = replace(manifest.trash[name], entry=member)
                continue
            if self._is_redundant(member, cold_copies[member.id], trashed_copies[member.id]):
                manifest.mark_dead([member.packed])
                continue
            original = missing.pop(member.identity, None)
            if self._is_trash_lost and not original:
                # The manifest is valid and lacks it, so it was in the trash. Quarantine protects it if that is wrong.
                name = trash_names.allocate_key(f"{clock.format_file_timestamp(clock.now_ms())}-{member.key}")
                manifest.trash[name] = TrashRecord(member, "cold", quarantined=True)
                continue
            entry = replace(member, key=keys.allocate_key((original or member).key), dir_name=member.directory_name)
            manifest.entries[entry.key] = entry
            cold_copies[entry.id].append(("", entry))

    def _is_redundant(self, member: Entry, cold: list[tuple[str, Entry]], trashed: list[tuple[str, Entry]]) -> bool:
        """Return whether another copy contains everything that `member` does.

        `cold` and `trashed` hold the other copies, each with the directory that it has if it is plain.
        """
        # In a trusted pack the member was cold at the last commit, whatever the other tiers hold.
        is_trusted = member.packed is not None and member.packed.pack in self._trusted_packs
        copies = cold if is_trusted else cold + trashed
        directories = [directory for directory, entry in copies if not entry.packed]
        directories += [] if is_trusted else self._live_directories.get(member.id, [])
        return self._inventory.is_redundant(member, directories, [entry for _, entry in copies if entry.packed])

    def _reinsert_lost_entries(self) -> None:
        """Keep each missing entry whose session is nowhere else, so that `verify` reports the loss."""
        if not self._missing_entries:
            return
        manifest, keys = self._manifest, self._create_key_allocator()
        unrecorded = (
            item.entry for item in trash.list_trash_items(self._store) if item.entry and item.key not in manifest.trash
        )
        stored = [*manifest.list_stored_entries(), *unrecorded]
        stored_logs = {(entry.id, entry.sha256) for entry in stored}
        known_ids = {entry.id for entry in stored} | self._live_directories.keys()
        for entry in self._missing_entries:
            has_moved = (
                (entry.id, entry.sha256) in stored_logs
                or entry.id in self._restored_ids
                or manifest.is_destroyed(entry.id)
                or (entry.packed and manifest.is_dead(entry.packed) and entry.id in known_ids)
                or any(
                    not integrity.verify_directory((path, entry)) for path in self._live_directories.get(entry.id, ())
                )
            )
            if not has_moved:
                key = keys.allocate_key(entry.key)
                manifest.entries[key] = replace(entry, key=key, dir_name=entry.directory_name)


def is_usable_entry(store: Store, entry: Entry) -> bool:
    """Return whether `entry` names a safe live directory and has decodable file records."""
    with suppress_and_log(UnsafeNameError, ValueError):
        return bool(store.get_live_directory(entry)) and entry.get_file_records() is not None
    return False


def _encode_adopted_entry(job: tuple[str, str]) -> bytes | str:
    """Return the encoded entry, an error message, or empty bytes for a directory without a log."""
    try:
        return msgspec.json.encode(build_entry_from_header(*job)) if has_log(job[0]) else b""
    except (UnreadableSessionError, OSError) as error:
        return describe_error(error)
