"""Decides which of a home's snapshots can be removed. The last copy of a session never is, unless it was destroyed."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pipeline.archive import staging
from pipeline.archive.backup import state
from pipeline.archive.backup.contents import SnapshotContents
from pipeline.archive.backup.download import Download
from pipeline.archive.backup.history import History
from pipeline.archive.backup.recover import get_copy_size
from pipeline.archive.backup.restic import Snapshot
from pipeline.archive.catalog.model import Entry, hash_session_id
from pipeline.archive.exchange import comparison
from pipeline.archive.store import Store
from pipeline.dsh.session import SessionDirectory
from pipeline.live.scanner import read_live_sessions
from pipeline.util import progress


class Retention(NamedTuple):
    """How many backups to keep: the newest ones, and the newest of each day and month that has one."""

    last: int = 0
    daily: int = 0
    monthly: int = 0


DEFAULT_RETENTION = Retention(daily=7, monthly=12)


@dataclass
class ForgetPlan:
    """The snapshots to remove, and those that stay only because they may hold the last copy of a session."""

    removed: list[Snapshot] = field(default_factory=list)
    protected: list[Snapshot] = field(default_factory=list)
    missing_ids: set[str] = field(default_factory=set)
    # The ids of the damaged live sessions whose last intact copy keeps a further backup, keyed by that backup.
    damaged_ids: dict[Snapshot, set[str]] = field(default_factory=dict)
    kept_backup_count: int = 0
    # True if a protected snapshot also holds a destroyed session.
    keeps_destroyed_text: bool = False


def find_missing_sessions(
    store: Store, history: History, heads: Sequence[SnapshotContents]
) -> dict[Snapshot, set[str]]:
    """Return the ids of the sessions of which a snapshot in `heads` has more than the home, keyed by that snapshot."""
    local_copies, missing = comparison.index_existing_copies(store), {}
    for contents in heads:
        if ids := {
            session.entry.id
            for session in contents.sessions
            if not history.is_destroyed(session.entry.id, contents.snapshot)
            and not any(_contains_session(copy, session.entry) for copy in local_copies.get(session.entry.id, []))
        }:
            missing[contents.snapshot] = ids
    return missing


def _contains_session(copy: comparison.SessionCopy, entry: Entry) -> bool:
    # Mapping the cwd changes the size, and the digest of a live session is not known without its files.
    is_mapped = not entry.sha256 and copy.entry is not None and _was_relocated(copy.entry)
    # A mapped copy that has since been restored has no such record. It is shorter by at most the old path.
    tolerance_bytes = 0 if _get_project_name(copy) == entry.project_dir else len(entry.project_dir)
    return is_mapped or entry.sha256 in copy.digests or get_copy_size(copy) >= max(entry.size - tolerance_bytes, 0)


def _was_relocated(entry: Entry) -> bool:
    if not ((origin := entry.imported) and origin.cwd):
        return False
    return (origin.cwd, origin.changed_cwd or origin.cwd) != (entry.initial_cwd, entry.cwd)


def _get_project_name(copy: comparison.SessionCopy) -> str:
    if copy.entry:
        return copy.entry.project_dir
    assert isinstance(copy.session, SessionDirectory)
    return os.path.basename(os.path.dirname(copy.session.path))


def plan_forget(store: Store, history: History, retention: Retention, *, force: bool) -> ForgetPlan:
    """Plan the removal, directly after a backup. `force` also removes the last copies of missing sessions."""
    current_id = state.read_state(store).snapshot
    backups = sorted(history.home.backups, key=lambda row: (row.stable_id == current_id, row.time), reverse=True)
    heads, local_ids, plan = history.read_heads(), comparison.index_existing_copies(store).keys(), ForgetPlan()

    def has_destroyed_session(contents: SnapshotContents) -> bool:
        ids = {session.entry.id for session in contents.sessions}.union(
            *(pack.members.values() for pack in contents.packs.values())
        )
        return any(
            history.is_destroyed(session_id, contents.snapshot)
            if session_id in local_ids
            else hash_session_id(session_id) in history.destroyed
            for session_id in ids
        )

    kept: set[Snapshot] = set()
    for snapshot in _select_retained(backups, retention):
        backup = history.read_backup(snapshot)
        if snapshot == backups[0] or all(part.is_complete and not has_destroyed_session(part) for part in backup):
            kept.update(part.snapshot for part in backup)
            plan.kept_backup_count += 1
    if not force:
        missing = find_missing_sessions(store, history, heads)
        for contents in heads:
            if contents.snapshot not in kept and (contents.snapshot in missing or not contents.is_complete):
                plan.protected.append(contents.snapshot)
                plan.missing_ids |= missing.get(contents.snapshot, set())
        # The attachments of a live session are in the snapshot of the cold root.
        plan.protected += [
            contents.snapshot
            for contents in heads
            if history.get_live_snapshot(contents) in plan.protected and contents.snapshot not in plan.protected
        ]
        protected_contents = list(map(history.read_snapshot, plan.protected))
        for backup, ids in _find_last_intact_copies(store, history):
            if backup[0].snapshot not in kept:
                plan.damaged_ids[backup[0].snapshot] = ids
                protected_contents += backup
        plan.keeps_destroyed_text = any(map(has_destroyed_session, protected_contents))
        kept.update(contents.snapshot for contents in protected_contents)
    plan.removed = [snapshot for snapshot in history.home.snapshots if snapshot not in kept]
    return plan


def _find_last_intact_copies(store: Store, history: History) -> Iterator[tuple[list[SnapshotContents], set[str]]]:
    """Yield each backup that is the newest with an intact copy of a damaged live session, with those sessions' ids.

    Damage need not change a log's size, so later backups supersede that one.
    """
    live_sessions = read_live_sessions(store, update_cache=False)
    pending_ids = {directory.id for directory, snapshot in live_sessions if snapshot.facts.problem}
    backups = history.home.backups[::-1]
    for snapshot in progress.track_progress(backups, "Searching snapshots", len(backups)):
        if pending_ids:
            backup = history.read_backup(snapshot)
            if ids := {found for part in backup for found in _filter_intact_ids(store, history, part, pending_ids)}:
                pending_ids -= ids
                yield backup, ids


def _filter_intact_ids(store: Store, history: History, contents: SnapshotContents, ids: set[str]) -> set[str]:
    sessions = [
        session
        for session in contents.sessions
        if session.entry.id in ids
        and not (session.trash_name or history.is_destroyed(session.entry.id, contents.snapshot))
    ]
    if not sessions:
        return set()
    with staging.create_scratch_directory(store.staging_directory) as directory:
        download = Download(history.restic, store, contents, sessions, directory)
        return {session.entry.id for session in sessions if download.stage_session(session)}


def _select_retained(backups: Sequence[Snapshot], retention: Retention) -> list[Snapshot]:
    """`backups` is ordered newest first, and its first element is always retained."""
    retained = list(backups[: max(retention.last, 1)])
    for period_format, count in (("%Y-%m-%d", retention.daily), ("%Y-%m", retention.monthly)):
        newest_by_period: dict[str, Snapshot] = {}
        for snapshot in backups:
            newest_by_period.setdefault(snapshot.time.strftime(period_format), snapshot)
        retained += list(newest_by_period.values())[:count]
    return list(dict.fromkeys(retained))
