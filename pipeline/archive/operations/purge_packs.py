"""Removes every copy of destroyed sessions from the packs, by rewriting the packs without them."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable

from pipeline.archive import disk_space
from pipeline.archive.catalog.model import Entry, Manifest
from pipeline.archive.operations.pack import PackOutcome, build_rewrite_jobs, execute_jobs, group_by_pack
from pipeline.archive.packs import pack_files
from pipeline.archive.store import Store
from pipeline.notices import Notice, packs as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.util.diagnostics import suppress_and_log

# An upper bound for a typical member's compressed metadata and cache document.
_MEMBER_OVERHEAD_BYTES = 4096
_MAX_REPORTED_CAUSE_COUNT = 5


class PackPurge:
    """Rewrites the packs that hold `session_ids`, keeping the members that stay cold or stay in the trash.

    `trash_names` are the items that are being destroyed. Their members are not copied, and remain restorable from the
    old packs until `remove_emptied_packs` is called with their names. The caller holds the run lock.
    """

    def __init__(self, store: Store, session_ids: set[str], trash_names: Collection[str] = ()) -> None:
        self._store, self._outcome = store, PackOutcome()
        manifest = _preview_manifest(store, trash_names)
        retained_entries = group_by_pack(manifest.list_stored_entries())
        inconsistent = pack_files.find_inconsistent_packs(store.packs_directory, manifest)
        # The ids to purge that each affected pack holds, including copies from an earlier freeze.
        self._ids_by_pack: dict[str, set[str]] = {}
        for name, pack in manifest.packs.items():
            offsets = {entry.packed.offset for entry in retained_entries[name] if entry.packed}
            if ids := session_ids & {
                session_id for offset, session_id in pack.members.items() if offset not in offsets
            }:
                self._ids_by_pack[name] = ids
        if any(name in self._ids_by_pack or name not in manifest.packs for name in inconsistent):
            raise InvalidInputError(notices.RECORDS_DISAGREE(root=store.root))
        self._pending = {name: retained_entries[name] for name in self._ids_by_pack if retained_entries[name]}
        self._failed_packs: set[str] = set()
        self._source_packs_by_id = defaultdict(list)
        for name, item in store.catalog.read_manifest().trash.items():
            if item.entry.packed and name in trash_names:
                self._source_packs_by_id[item.entry.id].append(item.entry.packed.pack)

    def has_affected_packs(self) -> bool:
        """Return whether any pack held one of the sessions when this purge was created."""
        return bool(self._ids_by_pack)

    def find_blocked_ids(self, blocked_elsewhere: Iterable[str] = ()) -> set[str]:
        """Return the ids in `blocked_elsewhere`, and those whose text is in a pack that cannot be removed yet."""
        blocked_ids = set(blocked_elsewhere)
        retained_packs = {*self._pending, *self._failed_packs}
        retained_packs.update(
            name for session_id in blocked_ids for name in self._source_packs_by_id.get(session_id, ())
        )
        queue = list(retained_packs)
        while queue:
            # A blocked item retains the pack that it is restored from, which blocks the other items in that pack.
            for session_id in self._ids_by_pack.get(queue.pop(), set()) - blocked_ids:
                blocked_ids.add(session_id)
                source_packs = set(self._source_packs_by_id.get(session_id, ())) - retained_packs
                retained_packs |= source_packs
                queue += source_packs
        return blocked_ids

    def rewrite_next_packs(self) -> bool:
        """Rewrite as many pending packs as fit on the disk. Return False if none is pending or none fits."""
        if not self._pending:
            return False
        store, selected = self._store, {}
        sizes = {name: _estimate_rewritten_bytes(store, name, entries) for name, entries in self._pending.items()}
        available_bytes = disk_space.release_for_purge(store, min(sizes.values()))
        for name in sorted(sizes, key=sizes.__getitem__):
            if (available_bytes := available_bytes - sizes[name]) < 0:
                break
            selected[name] = self._pending.pop(name)
        if not selected:
            self._outcome.errors.append(notices.NO_SPACE_TO_PACK(lacking=-available_bytes, root=store.root))
            return False
        execute_jobs(store, list(build_rewrite_jobs(store, list(selected.values()))), self._outcome)
        locations = {entry.packed for entry in store.catalog.read_manifest().list_stored_entries()}
        # A pack is copied completely or not at all.
        self._failed_packs.update(name for name, entries in selected.items() if entries[0].packed in locations)
        return True

    def list_failures(self) -> list[Notice]:
        """Return the notices that explain why packs were not rewritten, or an empty list if all were."""
        if not (self._pending or self._failed_packs):
            return []
        causes = self._outcome.errors + self._outcome.skipped
        return [notices.NOT_PURGED(root=self._store.root), *causes[:_MAX_REPORTED_CAUSE_COUNT]]


def remove_emptied_packs(store: Store, trash_names: Collection[str]) -> None:
    """Remove the files of the packs that have no member in use once the items in `trash_names` are destroyed."""
    pack_files.remove_empty_packs(store.packs_directory, _preview_manifest(store, trash_names))


def _preview_manifest(store: Store, trash_names: Collection[str]) -> Manifest:
    """Return the manifest as it will be once the items in `trash_names` have been destroyed."""
    manifest = store.catalog.read_manifest().copy()
    manifest.mark_dead([manifest.trash.pop(name).entry.packed for name in manifest.trash.keys() & trash_names])
    return manifest


def _estimate_rewritten_bytes(store: Store, pack_name: str, entries: list[Entry]) -> int:
    """Return the disk space for a pack of `entries`, which is smaller than their logs and than their current pack."""
    size = sum(entry.size + _MEMBER_OVERHEAD_BYTES for entry in entries)
    with suppress_and_log(OSError):
        size = min(size, os.path.getsize(pack_files.get_pack_path(store.packs_directory, pack_name)))
    return disk_space.add_parity_overhead(size)
