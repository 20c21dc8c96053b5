"""Tags snapshots, and groups the snapshots of a repository by the home that they belong to."""

import os
import re
import socket
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pipeline.archive.backup import state
from pipeline.archive.backup.restic import Snapshot
from pipeline.archive.store import Store
from pipeline.notices import backup as notices
from pipeline.notices.errors import InvalidInputError, NotFoundError
from pipeline.util import clock
from pipeline.util.paths import resolve_path, to_display_path

TAG = "coldstore"
LIVE_TAG = "coldstore-live"
UNCHECKED_TAG = "coldstore-unchecked"
ORIGIN_PREFIX = "coldstore-origin:"
INCLUDES_PREFIX = "coldstore-includes:"
_METADATA_PATH = re.compile(r"(.*)[/\\]home\.json")


@dataclass
class HomeSnapshots:
    """The snapshots of one home, oldest first, with those of the homes that were recovered into it."""

    snapshots: list[Snapshot]
    # The newest snapshot that the home made itself, of its cold root if there is one.
    latest: Snapshot
    is_local: bool

    @property
    def finished(self) -> list[Snapshot]:
        """The snapshots without those that interrupted uploads left."""
        return [snapshot for snapshot in self.snapshots if TAG in snapshot.tags]

    @property
    def backups(self) -> list[Snapshot]:
        """One snapshot for each backup: that of the cold root, which refers to that of the live root."""
        return [snapshot for snapshot in self.finished if not is_live(snapshot)]


def is_live(snapshot: Snapshot) -> bool:
    """Return whether `snapshot` is of a live root."""
    return LIVE_TAG in snapshot.tags


def get_origin(snapshot: Snapshot) -> str:
    """Return the id of the cold root whose backup made `snapshot`, or an empty string."""
    return next(iter(_get_tag_values(snapshot, ORIGIN_PREFIX)), "")


def get_cold_root(snapshot: Snapshot) -> str | None:
    """Return the path that the cold root had on the snapshot's host."""
    return next((match[1] for match in map(_METADATA_PATH.fullmatch, snapshot.paths) if match), None)


def _get_tag_values(snapshot: Snapshot, prefix: str) -> list[str]:
    return [tag.removeprefix(prefix) for tag in snapshot.tags if tag.startswith(prefix)]


def _get_keys(snapshot: Snapshot) -> set[object]:
    """A wiped home gets a new origin, and a moved one a new path, so either key identifies a home."""
    origin, cold_root = get_origin(snapshot), get_cold_root(snapshot)
    return {*([origin] if origin else []), *([(snapshot.hostname, os.path.normcase(cold_root))] if cold_root else [])}


def group_by_home(store: Store, all_snapshots: Sequence[Snapshot]) -> list[HomeSnapshots]:
    """Return each home that has a finished snapshot, except those that another home has wholly recovered."""
    snapshots = [snapshot for snapshot in all_snapshots if {TAG, UNCHECKED_TAG} & set(snapshot.tags)]
    local_state = state.read_state(store)
    local_paths = {os.path.normcase(to_display_path(path)) for path in (str(store.root), resolve_path(store.root))}
    local_keys: set[object] = {local_state.origin, *((socket.gethostname(), path) for path in local_paths)}
    key_groups = [local_keys]
    for keys in map(_get_keys, snapshots):
        disjoint_groups = [group for group in key_groups if group.isdisjoint(keys)]
        key_groups = [*disjoint_groups, keys.union(*(group for group in key_groups if not group.isdisjoint(keys)))]
    homes, included_ids = [], set()
    for keys in key_groups:
        is_local = local_state.origin in keys
        own = [snapshot for snapshot in snapshots if not keys.isdisjoint(_get_keys(snapshot))]
        references = {value for snapshot in own for value in _get_tag_values(snapshot, INCLUDES_PREFIX)}
        own_ids = {snapshot.id for snapshot in own}
        included = _resolve_includes(snapshots, references.union(local_state.includes if is_local else ()))
        members = sorted({*own, *included}, key=lambda snapshot: snapshot.time)
        if finished := [snapshot for snapshot in own if TAG in snapshot.tags] or included:
            latest = max(finished, key=lambda snapshot: (not is_live(snapshot), snapshot.time))
            homes.append((HomeSnapshots(members, latest, is_local), own_ids))
            included_ids |= {snapshot.id for snapshot in included} - own_ids
    return [
        home
        for home, own_ids in sorted(homes, key=lambda pair: pair[0].latest.time)
        if home.is_local or any(snapshot.id in own_ids - included_ids for snapshot in home.finished)
    ]


def _resolve_includes(snapshots: Sequence[Snapshot], references: Iterable[str]) -> list[Snapshot]:
    """Return the snapshots that were recovered. What their home has backed up since then is not among them."""
    snapshots_by_id = {snapshot.id: snapshot for snapshot in snapshots}
    cutoffs: dict[str, int] = {}
    for reference in references:
        origin, _, time = reference.partition("@")
        if snapshot := snapshots_by_id.get(reference):
            origin, time = get_origin(snapshot), str(snapshot.created_at)
        if time.isdecimal():
            cutoffs[origin] = max(cutoffs.get(origin, 0), int(time))
    return [snapshot for snapshot in snapshots if snapshot.created_at <= cutoffs.get(get_origin(snapshot), -1)]


def find_local_home(store: Store, snapshots: Sequence[Snapshot]) -> HomeSnapshots | None:
    """Return the snapshots of the home that `store` belongs to."""
    return next((home for home in group_by_home(store, snapshots) if home.is_local), None)


def select_home(
    store: Store, snapshots: Sequence[Snapshot], id_prefix: str | None
) -> tuple[HomeSnapshots, Snapshot | None]:
    """Return the only home in the repository, or the home and the snapshot that `id_prefix` names."""
    homes = group_by_home(store, snapshots)
    if not homes:
        raise NotFoundError(notices.NO_SNAPSHOT())
    choices = _format_choices(home.latest for home in homes)
    if not id_prefix:
        if len(homes) > 1:
            raise InvalidInputError(notices.WHICH_SNAPSHOT(choices=choices))
        return homes[0], None
    matches = {
        snapshot: home for home in homes for snapshot in home.finished if snapshot.id.startswith(id_prefix.lower())
    }
    if len(matches) != 1:
        raise NotFoundError(notices.NO_SUCH_SNAPSHOT(name=id_prefix, choices=choices))
    ((snapshot, home),) = matches.items()
    return home, snapshot


def _format_choices(snapshots: Iterable[Snapshot]) -> str:
    return "".join(
        f"\n  {snapshot.id[:8]}  {clock.format_local_minute(snapshot.created_at)}  {snapshot.hostname}"
        f"  {get_cold_root(snapshot) or ''}"
        for snapshot in snapshots
    )


def record_recovery(store: Store, home: HomeSnapshots) -> None:
    """Make the snapshots of `home` count as the local home's, for later repairs, recoveries and `backup forget`."""
    local_state = state.read_state(store)
    cutoffs = {get_origin(snapshot): snapshot.created_at for snapshot in home.finished}
    references = {f"{origin}@{time}" for origin, time in cutoffs.items() if origin != local_state.origin}
    if not references.issubset(local_state.includes):
        local_state.includes = sorted(references.union(local_state.includes))
        local_state.content = None
        state.write_state(store, local_state)
