"""Lists the contents of one home's snapshots, reading as few of them as possible.

Each backup records which earlier snapshots it makes redundant. That decision compares contents and never times, so it
holds after a rollback of the home or of the clock.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from pipeline.archive.backup.contents import SnapshotContents, read_contents
from pipeline.archive.backup.homes import HomeSnapshots, is_live
from pipeline.archive.backup.restic import Restic, Snapshot
from pipeline.archive.catalog.model import Insertion, Manifest, hash_session_id
from pipeline.archive.store import Store
from pipeline.documents import Document, read_cache, write_cache
from pipeline.util import progress


class History:
    """Reads the snapshots of `home`, with temporary files in `scratch_root`."""

    def __init__(self, restic: Restic, store: Store, home: HomeSnapshots, scratch_root: str) -> None:
        self.restic, self.home = restic, home
        self._store, self._scratch_root = store, scratch_root
        self._live_snapshots = {snapshot.stable_id: snapshot for snapshot in home.finished if is_live(snapshot)}
        self._heads: dict[Snapshot, SnapshotContents] = {}
        # The time of each session's destruction, keyed by the hash of its id. `read_heads` adds to it.
        self.destroyed = dict(store.catalog.read_manifest().destroyed)

    def read_snapshot(self, snapshot: Snapshot) -> SnapshotContents:
        """Return the contents of one snapshot."""
        return read_contents(self.restic, self._store, snapshot, self._scratch_root)

    def get_live_snapshot(self, contents: SnapshotContents) -> Snapshot | None:
        """Return the snapshot of the live root that belongs to the same backup as `contents`, if it still exists."""
        return self._live_snapshots.get(contents.metadata.live_snapshot or "")

    def read_backup(self, snapshot: Snapshot) -> list[SnapshotContents]:
        """Return the contents of `snapshot`, and of the snapshot of the live root that it refers to."""
        contents = self.read_snapshot(snapshot)
        if (live_snapshot := self.get_live_snapshot(contents)) is None:
            return [contents]
        live_contents = self.read_snapshot(live_snapshot)
        live_contents.metadata = contents.metadata
        return [contents, live_contents]

    def read_heads(self, first: Snapshot | None = None) -> list[SnapshotContents]:
        """Return the contents of `first` and of every snapshot that no readable backup supersedes, newest first.

        A version of a session that several of them hold is listed only in the earliest result.
        """
        superseded_ids: set[str] = set()
        versions: set[object] = set()
        snapshots = [*filter(None, [first]), *reversed(self.home.backups), *reversed(self._live_snapshots.values())]
        for snapshot in progress.track_progress(snapshots, "Reading snapshots", len(snapshots)):
            if snapshot in self._heads or snapshot.stable_id in superseded_ids:
                continue
            backup = self.read_backup(snapshot)
            metadata = backup[0].metadata
            if all(contents.is_complete for contents in backup) and len(backup) > bool(metadata.live_snapshot):
                superseded_ids.update(metadata.supersedes)
            metadata.supersedes = []  # This frees the memory, of which many backups would take a quadratic amount.
            for contents in backup:
                contents.sessions = [session for session in contents.sessions if _add_version(versions, session)]
                self._heads[contents.snapshot] = contents
                for id_hash, destroyed_at in contents.destroyed.items():
                    self.destroyed[id_hash] = max(destroyed_at, self.destroyed.get(id_hash, 0))
        # A superseded backup was read first only if its clock was ahead.
        return sorted(
            self._heads.values(),
            key=lambda contents: contents.snapshot != first and contents.snapshot.stable_id in superseded_ids,
        )

    def list_search_order(self, *, is_exhaustive: bool = True) -> list[Snapshot]:
        """Return the snapshots in the order in which to search them for an intact copy.

        Damage may have been backed up many times, so the first pass doubles its step. `is_exhaustive` adds the rest.
        """
        groups = (self.home.backups[::-1], list(self._live_snapshots.values())[::-1])
        first_pass = [*self._heads, *chain.from_iterable(map(_select_exponentially, groups))]
        return list(dict.fromkeys([*first_pass, *(chain(*groups) if is_exhaustive else ())]))

    def is_destroyed(self, session_id: str, snapshot: Snapshot) -> bool:
        """Return whether `session_id` was destroyed after `snapshot` was made. An id can be used again later."""
        return self.destroyed.get(hash_session_id(session_id), -1) >= snapshot.created_at


def _add_version(versions: set[object], session: Insertion) -> bool:
    entry = session.entry
    version = (entry.id, entry.project_dir, entry.size, entry.sha256)
    is_new = version not in versions
    versions.add(version)
    return is_new


def _select_exponentially(snapshots: Sequence[Snapshot]) -> Iterator[Snapshot]:
    last_index = len(snapshots) - 1
    return (snapshot for index, snapshot in enumerate(snapshots) if index.bit_count() <= 1 or index == last_index)


class SessionInventory(Document):
    """The sessions in a backup. Both mappings are keyed by the hash of the id, which must not outlive a purge."""

    sizes: dict[str, int]
    # The time at which an earlier session with the same id was destroyed.
    destroyed: dict[str, int]


class _Chain(Document):
    # No snapshot in `snapshot_ids` holds more of a session than `inventory` says, unless it was destroyed.
    snapshot_ids: list[str]
    inventory: SessionInventory


def _get_chain_path(store: Store) -> Path:
    return store.cache_directory / "backup-chain.json"


def build_inventory(manifest: Manifest, live_sizes: Iterable[tuple[str, int]]) -> SessionInventory:
    """Return the inventory of the sessions in `manifest` and in `live_sizes`, which are (id, size) pairs."""
    sizes: dict[str, int] = {}
    for session_id, size in chain(((entry.id, entry.size) for entry in manifest.list_stored_entries()), live_sizes):
        id_hash = hash_session_id(session_id)
        sizes[id_hash] = max(size, sizes.get(id_hash, 0))
    return SessionInventory(sizes, {id_hash: time for id_hash, time in manifest.destroyed.items() if id_hash in sizes})


def list_superseded(store: Store, manifest: Manifest, inventory: SessionInventory) -> list[str]:
    """Return the stable ids of the snapshots that a backup of `inventory` supersedes. Logs only grow."""
    if (previous := read_cache(_get_chain_path(store), _Chain)) is None:
        return []
    is_superseded = all(
        inventory.sizes.get(id_hash, -1) >= size
        # Only a destruction since the previous backup explains the absence, because an id can be used again.
        or manifest.destroyed.get(id_hash) not in (None, previous.inventory.destroyed.get(id_hash))
        for id_hash, size in previous.inventory.sizes.items()
    )
    return previous.snapshot_ids if is_superseded else []


def record_backup(store: Store, snapshot_ids: list[str], inventory: SessionInventory) -> None:
    """Record a backup that has no session beyond `inventory`. `snapshot_ids` includes those that it supersedes."""
    write_cache(_get_chain_path(store), _Chain(snapshot_ids, inventory))
