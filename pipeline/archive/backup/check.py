"""Checks the repository, wholly or one slice at a time, and repairs it from the home."""

import os
from pathlib import Path

from pipeline.archive.backup import state
from pipeline.archive.backup.restic import CheckResult, Restic
from pipeline.archive.check.scrub import SCRUB_PERIOD_MS
from pipeline.archive.store import Store
from pipeline.notices import Notice, backup as notices
from pipeline.util import clock
from pipeline.util.errors import ColdstoreError
from pipeline.util.filesystem import make_directory, rename_path
from pipeline.util.paths import to_display_path, to_extended_path

_SLICE_COUNT = 10
_SLICE_INTERVAL = SCRUB_PERIOD_MS // _SLICE_COUNT


def check_repository(store: Store, restic: Restic) -> CheckResult:
    """Read all of the repository, and record the result."""
    restic.check_access()
    result = restic.check_data()
    backup_state = state.read_state(store)
    if backup_state.repository == state.hash_repository_address(store):
        backup_state.checked_at, backup_state.damage = clock.now_ms(), result.damage
        state.write_state(store, backup_state)
    return result


def check_due_slices(store: Store) -> None:
    """Read the slices that have become due since the last check, so that all data is read once in SCRUB_PERIOD_MS."""
    with state.hold_upload_lock(store):
        backup_state, now = state.read_state(store), clock.now_ms()
        # If the clock was set back, the time since the last check is unknown.
        checked_at = backup_state.checked_at or now
        checked_at = checked_at if checked_at <= now else now - _SLICE_INTERVAL
        due_count = (now - checked_at) // _SLICE_INTERVAL
        if backup_state.damage or not due_count:
            return
        restic = Restic(store.policy)
        if due_count >= _SLICE_COUNT:
            check_repository(store, restic)
            return
        for _ in range(due_count):
            damage = restic.check_data(f"{backup_state.next_slice + 1}/{_SLICE_COUNT}").damage
            backup_state.damage = backup_state.damage or damage
            backup_state.next_slice = (backup_state.next_slice + 1) % _SLICE_COUNT
        backup_state.checked_at = checked_at + due_count * _SLICE_INTERVAL
        state.write_state(store, backup_state)


def remove_damaged_files(store: Store, restic: Restic, result: CheckResult) -> list[Notice]:
    """Take the damaged files in `result` out of use, so that the next upload sends their content again."""
    repository = Path(store.policy.backup_repository or "")
    quarantine = repository / "damaged" if repository.is_absolute() else store.state_directory / "damaged-backup-files"
    paths = [
        path for prefix in result.damaged_snapshot_ids for path in repository.joinpath("snapshots").glob(f"{prefix}*")
    ]
    can_repair_packs = restic.version >= (0, 17)
    if not can_repair_packs:
        paths += [repository / "data" / pack_id[:2] / pack_id for pack_id in result.damaged_pack_ids]
    if not repository.is_absolute() and (paths or result.damaged_snapshot_ids):
        # restic has no command that removes these, so only a local repository can be repaired from here.
        ids = [*result.damaged_snapshot_ids, *([] if can_repair_packs else result.damaged_pack_ids)]
        raise ColdstoreError(notices.REMOVE_FILES_MANUALLY(names=", ".join(ids)))
    for path in paths:
        if os.path.exists(to_extended_path(path)):
            make_directory(quarantine)
            rename_path(path, quarantine / path.name)
    restic.rebuild_index()
    if can_repair_packs and result.damaged_pack_ids:
        make_directory(quarantine)
        restic.repair_packs(result.damaged_pack_ids, to_display_path(str(quarantine)))
    return [notices.DAMAGED_FILES_KEPT(directory=quarantine)] if paths or result.damaged_pack_ids else []
