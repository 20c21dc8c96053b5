"""Repairs the packs from their parity, and reads from them what the manifest has lost."""

from collections.abc import Iterator
from itertools import pairwise

from pipeline.archive import file_copy
from pipeline.archive.catalog.model import Entry, KeyAllocator, Manifest, Pack, PackLocation
from pipeline.archive.packs import checker, pack_files
from pipeline.archive.store import Store
from pipeline.archive.transaction.extraction import extract_sessions
from pipeline.dsh import names
from pipeline.notices import Notice
from pipeline.util.parallel import map_in_processes


class PackInventory:
    """The members that the packs on disk contain. Constructing it corrects the pack index of `manifest`."""

    def __init__(self, store: Store, manifest: Manifest) -> None:
        self._store, self._manifest = store, manifest
        self._names_on_disk = set(pack_files.list_pack_names(store.packs_directory))
        self.notices: list[Notice] = []
        self._readable_members: dict[tuple[str, int], Entry] = {}
        jobs = [checker.PackCheckJob(store.packs_directory, name) for name in sorted(self._names_on_disk)]
        listed_entries = {entry.packed: entry for entry in manifest.list_stored_entries()}
        for job, result in map_in_processes(checker.repair_pack, jobs, lambda job: job.size, "Repairing packs"):
            self.notices += result.repair_notices
            for member in result.entries:
                assert member.packed
                # Sharing an equal entry saves a second copy of the manifest in memory.
                listed = listed_entries.get(member.packed)
                self._readable_members[member.packed.group] = listed if listed and listed == member else member
            self._update_index(job.name, result)

    def _update_index(self, name: str, result: checker.PackRepairResult) -> None:
        packs, members = self._manifest.packs, pack_files.index_ids_by_offset(result.entries)
        readable_length = sum(entry.packed.length for entry in result.entries if entry.packed)
        pack = packs.setdefault(name, Pack({}, readable_length))
        if result.is_complete:
            pack.members = members
            pack.dead &= members.keys()
        elif pack.members:
            pack.members |= members
        else:
            entries = self._manifest.list_stored_entries()
            referenced = pack_files.index_ids_by_offset(
                entry for entry in entries if entry.packed and entry.packed.pack == name
            )
            # The unreadable remainder counts as a member, so that the pack is never considered empty.
            pack.members = {readable_length: f"unreadable-{name}"} | referenced | members

    def get_member(self, location: PackLocation) -> Entry | None:
        """Return the entry in the checksummed metadata of the member at `location`, if it is readable."""
        return self._readable_members.get(location.group)

    def has_member(self, location: PackLocation) -> bool:
        """Return whether a pack on disk has a member at `location` that is not dead. It may be unreadable."""
        is_listed = (
            location.pack in self._names_on_disk and location.offset in self._manifest.packs[location.pack].members
        )
        return is_listed and not self._manifest.is_dead(location)

    def list_unreferenced_members(self) -> list[Entry]:
        """Return the readable members that are not dead and that no entry refers to, newest first."""
        referenced = self._list_referenced_groups()
        members = (member for group, member in self._readable_members.items() if group not in referenced)
        live_members = (member for member in members if member.packed and self.has_member(member.packed))
        return sorted(live_members, key=lambda member: -member.frozen_at)

    def create_placeholder_entries(self, known_ids: set[str], keys: KeyAllocator) -> Iterator[Entry]:
        """Yield an entry for each member that was lost with its entry, so that `verify` and `delete` can name it."""
        referenced = self._list_referenced_groups()
        for name, pack in self._manifest.packs.items():
            for offset, end in pairwise([*sorted(pack.members), pack.length]):
                location, session_id = PackLocation(name, offset, max(end - offset, 0)), pack.members[offset]
                if location.group in referenced or offset in pack.dead:
                    continue
                if name not in self._names_on_disk and (
                    session_id in known_ids or self._manifest.is_destroyed(session_id)
                ):
                    pack.dead.add(offset)  # This is an outdated record of a pack that was rewritten later.
                else:
                    directory = names.get_directory_name(session_id)
                    project = names.get_project_name(None)
                    yield Entry(
                        key=keys.allocate_key(directory), project_dir=project, dir_name=directory, packed=location
                    )

    def is_redundant(self, member: Entry, directories: list[str], packed_entries: list[Entry]) -> bool:
        """Return whether one of `directories` or `packed_entries` contains everything that `member` does."""
        if not (directories or packed_entries):
            return False
        with extract_sessions(self._store, [member, *packed_entries], self._store.staging_directory) as (
            copy,
            *other_copies,
        ):
            candidates = [
                *directories,
                *(other_copy.directory for other_copy in other_copies if not other_copy.failure),
            ]
            return not copy.failure and any(
                file_copy.contains_directory(candidate, copy.directory) for candidate in candidates
            )

    def _list_referenced_groups(self) -> set[tuple[str, int]]:
        return {entry.packed.group for entry in self._manifest.list_stored_entries() if entry.packed}
