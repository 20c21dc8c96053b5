"""Replaces what parity and DSH's own files could not repair with verified copies from the home's snapshots."""

import os
from collections import defaultdict
from collections.abc import Sequence

import msgspec

from pipeline.archive import attachments, integrity, staging
from pipeline.archive.backup import homes
from pipeline.archive.backup.contents import SnapshotContents
from pipeline.archive.backup.download import Download
from pipeline.archive.backup.history import History
from pipeline.archive.backup.restic import Restic, Snapshot
from pipeline.archive.backup.restic_process import BackupError
from pipeline.archive.catalog.model import Entry, Insertion
from pipeline.archive.integrity import Problem
from pipeline.archive.operations.insert import insert_sessions
from pipeline.archive.store import Store
from pipeline.dsh.attachments import Attachment
from pipeline.dsh.log import UnreadableSessionError
from pipeline.notices import Notice, backup as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.util import progress
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import sync_directory

_SESSION_PROBLEMS = ("corrupt", "missing", "unreadable", "no-log")
_ATTACHMENT_PROBLEMS = ("attachment", "no-attachment")


def repair_from_backup(store: Store, problems: Sequence[Problem], history: History | None = None) -> list[Notice]:
    """Repair `problems` from `history`, by default the local home's. The caller holds the run lock."""
    try:
        sessions = _list_damaged_sessions(store, problems)
    except InvalidInputError:
        return []  # The manifest is unreadable, which `verify` reports.
    digests = {problem.location for problem in problems if problem.kind in _ATTACHMENT_PROBLEMS and problem.location}
    if not (sessions or digests):
        return []
    if not store.policy.backup_repository:
        return [notices.NOT_REPAIRED(cause=notices.REPOSITORY_NOT_IN_POLICY())]
    used = attachments.list_used_attachments(store.catalog.read_manifest().list_stored_entries())
    damaged_attachments = [attachment for attachment in used if attachment.digest in digests]
    repair = _SessionRepair(store, sessions)
    results, repaired_attachment_count = [], 0
    try:
        if history is None:
            restic = Restic(store.policy)
            if (home := homes.find_local_home(store, restic.list_snapshots().snapshots)) is None:
                return [notices.NO_LOCAL_SNAPSHOT()]
            history = History(restic, store, home, store.staging_directory)
        repair.repair_sessions(history)
        repaired_attachment_count = fetch_attachments(store, history, damaged_attachments)
    except BackupError as failure:
        results.append(notices.NOT_REPAIRED(cause=failure.cause))
    session_count = len(sessions) - len(repair.pending)
    if session_count or repaired_attachment_count:
        results.insert(0, notices.REPAIRED(sessions=session_count, attachments=repaired_attachment_count))
    return results


def fetch_attachments(store: Store, history: History, pending: list[Attachment], first: Snapshot | None = None) -> int:
    """Put a verified copy of each of `pending` into the cold root, and return how many were found.

    The snapshot `first` is searched before the others.
    """
    found_digests: set[str] = set()
    # An attachment that was lost before its session froze is in no snapshot, and would be searched for every time.
    for snapshot in dict.fromkeys(filter(None, [first, *history.list_search_order(is_exhaustive=False)])):
        if pending and not homes.is_live(snapshot):
            with staging.create_scratch_directory(store.staging_directory) as directory:
                paths = sorted({f"attachments/{attachment.digest}" for attachment in pending})
                history.restic.download_snapshot(snapshot.id, directory, paths)
                for attachment in pending:
                    path = os.path.join(directory, "attachments", attachment.digest)
                    if attachments.has_valid_digest(path, attachment.digest):
                        attachments.replace_damaged(store, attachment, path)
                        found_digests.add(attachment.digest)
            pending = [attachment for attachment in pending if attachment.digest not in found_digests]
    return len(found_digests)


def _list_damaged_sessions(store: Store, problems: Sequence[Problem]) -> list[Insertion]:
    """Return the cold and deleted sessions that `problems` name, directly or by their pack."""
    locations = {(problem.id, problem.location) for problem in problems if problem.kind in _SESSION_PROBLEMS}
    damaged_packs = {problem.location for problem in problems if problem.kind == "pack"}
    manifest = store.catalog.read_manifest()
    sessions = [Insertion(entry) for entry in manifest.entries.values()]
    sessions += [
        Insertion(item.entry, name, item.tier) for name, item in manifest.trash.items() if not item.quarantined
    ]

    def is_damaged(session: Insertion) -> bool:
        entry = session.entry
        location = entry.packed.pack if entry.packed else session.trash_name or entry.key
        return (entry.id, location) in locations or location in damaged_packs

    return list(filter(is_damaged, sessions))


class _SessionRepair:
    """Collects intact copies of `pending` sessions from any number of snapshots, and commits them together."""

    def __init__(self, store: Store, pending: list[Insertion]) -> None:
        self._store, self.pending = store, pending
        # Each insertion, with its staged directory and cache document.
        self._replacements: list[tuple[Insertion, str, str]] = []

    def repair_sessions(self, history: History) -> None:
        snapshots = history.list_search_order()
        with staging.create_scratch_directory(self._store.staging_directory) as directory:
            try:
                for snapshot in progress.track_progress(snapshots, "Searching snapshots", len(snapshots)):
                    if self.pending:
                        contents = history.read_snapshot(snapshot)
                        self._search_snapshot(history.restic, contents, os.path.join(directory, snapshot.id[:16]))
            finally:
                insert_sessions(self._store, self._replacements)

    def _search_snapshot(self, restic: Restic, contents: SnapshotContents, directory: str) -> None:
        remote_by_id = defaultdict(list)
        for session in contents.sessions:
            remote_by_id[session.entry.id].append(session)
        matches = [
            next((remote for remote in remote_by_id[local.entry.id] if _may_match(local.entry, remote.entry)), None)
            for local in self.pending
        ]
        if not any(matches):
            return
        download = Download(restic, self._store, contents, list(filter(None, matches)), directory)
        pairs = list(zip(self.pending, matches, strict=True))
        replaced_packs = {
            local.entry.packed.pack
            for local, remote in pairs
            if remote and local.entry.packed and local.entry.packed == remote.entry.packed and local.entry.frozen_at
        }
        # A pack never changes, so its intact copy has everything that the damaged one had.
        replaced_packs = set(filter(download.is_pack_intact, replaced_packs))
        self.pending = [
            local
            for local, remote in pairs
            if not (local.entry.packed and local.entry.packed.pack in replaced_packs)
            and not (remote and self._stage_replacement(download, local, remote))
        ]
        for name in replaced_packs:
            download.move_pack(name)
            sync_directory(self._store.packs_directory)

    def _stage_replacement(self, download: Download, local: Insertion, remote: Insertion) -> bool:
        staged = download.stage_session(remote)
        with suppress_and_log(UnreadableSessionError, FileExistsError):
            staged = staged and download.extract_session(staged)
            # A placeholder for a lost pack member has no facts of its own.
            entry = local.entry if local.entry.frozen_at or not staged else staged.entry
            if staged and not integrity.verify_directory((staged.directory, entry), parse_log=True):
                entry = msgspec.structs.replace(entry, key=local.entry.key, packed=None)
                replaces = local.entry if local.entry.packed else None
                insertion = Insertion(entry, local.trash_name, local.tier, replaces=replaces)
                self._replacements.append((insertion, staged.directory, staged.document))
                return True
        return False


def _may_match(local: Entry, remote: Entry) -> bool:
    """Return whether `remote` can have the files of `local`. A live session's digest is unknown until it is read."""
    if not local.frozen_at:
        return True
    return local.sha256 == remote.sha256 if remote.frozen_at else local.size == remote.size
