"""Adds to a home every session of its snapshots that it lacks. No event of a local copy is lost."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from pipeline.archive import attachments, staging
from pipeline.archive.backup import home_metadata
from pipeline.archive.backup.contents import SnapshotContents
from pipeline.archive.backup.download import Download, StagedSession, update_entry
from pipeline.archive.backup.history import History
from pipeline.archive.backup.repair import fetch_attachments
from pipeline.archive.catalog.entry_builder import require_header
from pipeline.archive.catalog.model import Entry, ImportOrigin, Insertion, KeyAllocator, Pack, hash_session_id
from pipeline.archive.exchange import comparison, path_mapping
from pipeline.archive.operations import trash
from pipeline.archive.store import Store
from pipeline.archive.transaction import journal, recovery
from pipeline.archive.transaction.insertions import publish_insertion
from pipeline.dsh import names
from pipeline.dsh.directory import list_files, read_directory
from pipeline.dsh.log import UnreadableSessionError
from pipeline.dsh.registry import Registry
from pipeline.util import clock, progress
from pipeline.util.filesystem import list_names


class _Candidate(NamedTuple):
    """One version of a session in a snapshot. `placement` says whether it belongs in the trash."""

    contents: SnapshotContents
    session: Insertion
    placement: Insertion


class Recovery:
    """One recovery into `store`, whose run lock the caller holds. The public attributes are its results.

    `has_stale_logs` means that DSH switched to its SQLite back end after the snapshots of the live root were made.
    """

    def __init__(
        self, store: Store, history: History, maps: Sequence[path_mapping.PathMapping], *, has_stale_logs: bool
    ) -> None:
        self._store, self._history, self._mappings, self._has_stale_logs = store, history, maps, has_stale_logs
        self._local_copies = comparison.index_existing_copies(store)
        # The items are listed newest first, so each id keeps the time of its last deletion.
        self._deletion_times = {item.id: item.deleted_at for item in reversed(trash.list_trash_items(store))}
        self._registries: dict[SnapshotContents, Registry] = {}
        self.recovered: list[Entry] = []
        self.trashed_ids: set[str] = set()
        self.present_ids: set[str] = set()
        # The sessions of which the repository holds a version that could not be read.
        self.unreadable_ids: set[str] = set()
        # The sessions whose logs were quarantined because of `has_stale_logs`.
        self.stale_ids: set[str] = set()

    def recover_sessions(self, heads: Sequence[SnapshotContents], requested: Sequence[SnapshotContents]) -> None:
        """Recover the sessions in `heads`. Destroyed ones are skipped, unless a snapshot in `requested` has them."""
        queues: dict[str, list[_Candidate]] = defaultdict(list)
        for contents in heads:
            for session in contents.sessions:
                if contents in requested or not self._history.is_destroyed(session.entry.id, contents.snapshot):
                    queues[session.entry.id].append(_Candidate(contents, session, session))
        pending, failed = [_order_versions(queue) for queue in queues.values()], []
        while pending:
            failed += self._recover_candidates([queue.pop(0) for queue in pending])
            pending = [queue for queue in pending if queue]
        failed = self._search_other_snapshots(failed)
        # A damaged directory is recovered as a fallback, because `restore --force` accepts it. A damaged live log is
        # also quarantined beside a shorter copy, because DSH may have appended to it after the damage.
        absent = {candidate.session.entry.id: candidate for candidate in reversed(failed)}
        fallback_candidates = [
            candidate
            for session_id, candidate in absent.items()
            if session_id not in self._local_copies or candidate.contents.is_live
        ]
        self._recover_candidates(fallback_candidates, accept_damage=True)
        self.unreadable_ids = set(absent)
        self.present_ids -= {*(entry.id for entry in self.recovered), *self.trashed_ids}
        self._record_destroyed_sessions()

    def _search_other_snapshots(self, failed: list[_Candidate]) -> list[_Candidate]:
        """Take each session in `failed` from any snapshot that has it intact. Return those that remain incomplete."""
        snapshots = self._history.list_search_order()
        for snapshot in progress.track_progress(snapshots, "Searching snapshots", len(snapshots)):
            failed = list(filter(self._is_incomplete_locally, failed))
            failed_by_id = {candidate.session.entry.id: candidate for candidate in failed}
            if not failed:
                break
            if all(candidate.contents.snapshot == snapshot for candidate in failed):
                continue
            contents = self._history.read_snapshot(snapshot)
            candidates = {
                session.entry.id: _Candidate(contents, session, failed_by_id[session.entry.id].placement)
                for session in contents.sessions
                if session.entry.id in failed_by_id
            }
            self._recover_candidates(list(filter(self._is_incomplete_locally, candidates.values())))
        return list(filter(self._is_incomplete_locally, failed))

    def _is_incomplete_locally(self, candidate: _Candidate) -> bool:
        """Return whether every local copy, if there is any, is smaller than `candidate` and has another digest."""
        entry = candidate.session.entry
        return all(
            entry.sha256 not in copy.digests and get_copy_size(copy) < entry.size
            for copy in self._local_copies.get(entry.id, [])
        )

    def _recover_candidates(self, candidates: list[_Candidate], *, accept_damage: bool = False) -> list[_Candidate]:
        """Recover `candidates`, whose session ids are distinct. Return those that are damaged."""
        by_snapshot, failed = defaultdict(list), []
        local_trash = self._store.catalog.read_manifest().trash
        for candidate in candidates:
            entry = candidate.session.entry
            # A directory that a repair quarantined has no digest, and is recognized by its name.
            is_quarantined = not entry.sha256 and candidate.session.trash_name in local_trash
            if is_quarantined or any(
                entry.sha256 in copy.digests for copy in self._list_current_copies(candidate, entry)
            ):
                self.present_ids.add(entry.id)
            else:
                by_snapshot[candidate.contents].append(candidate)
        for contents, group in by_snapshot.items():
            with staging.create_scratch_directory(self._store.staging_directory) as directory:
                sessions = [candidate.session for candidate in group]
                download = Download(self._history.restic, self._store, contents, sessions, directory)
                failed += self._insert_sessions(download, group, accept_damage)
        return failed

    def _insert_sessions(self, download: Download, group: list[_Candidate], accept_damage: bool) -> list[_Candidate]:
        store, manifest = self._store, self._store.catalog.read_manifest()
        keys, trash_names = (
            journal.create_key_allocator(store),
            KeyAllocator([*list_names(store.trash_directory), *manifest.trash]),
        )
        movable_packs = self._list_movable_packs(download)
        insertions, failed = [], []
        for candidate in progress.track_progress(group, "Recovering", len(group)):
            staged = download.stage_session(candidate.session, accept_damage=accept_damage)
            if staged and self._is_present(candidate, download.open_copy(staged)):
                self.present_ids.add(staged.entry.id)
                continue
            unmapped = staged and self._find_unmapped_copy(candidate, staged.entry)
            try:
                staged = staged and self._prepare_session(download, staged, movable_packs)
            except UnreadableSessionError:
                staged = None
            if staged:
                insertion = self._assign_location(staged.entry, candidate, unmapped, keys, trash_names)
                insertions.append((insertion, staged))
            else:
                failed.append(candidate)
        if insertions:
            # Attachments go first, so that an interrupted recovery leaves no session without them.
            used = attachments.list_used_attachments(insertion.entry for insertion, _ in insertions)
            local_digests = set(list_names(store.attachments_directory))
            absent = [attachment for attachment in used if attachment.digest not in local_digests]
            fetch_attachments(store, self._history, absent, download.contents.snapshot)
            _commit_insertions(store, download, insertions)
            self._local_copies = comparison.index_existing_copies(store)
        return failed

    def _is_present(self, candidate: _Candidate, incoming: comparison.SessionCopy) -> bool:
        assert incoming.entry
        return any(
            incoming.entry.sha256 in copy.digests or comparison.compare_copies(incoming, copy) in ("same", "shorter")
            for copy in self._list_current_copies(candidate, incoming.entry)
        )

    def _list_current_copies(self, candidate: _Candidate, entry: Entry) -> list[comparison.SessionCopy]:
        """Return the local copies that can make `candidate`, whose entry is `entry`, redundant.

        Omitted are a copy that a mapping replaces, and the trash if the snapshot shows that a deletion was undone.
        """
        unmapped, snapshot_time = self._find_unmapped_copy(candidate, entry), candidate.contents.snapshot.created_at
        was_undeleted = (
            not candidate.placement.trash_name and self._deletion_times.get(entry.id, snapshot_time) < snapshot_time
        )
        copies = self._local_copies.get(entry.id, [])
        return [copy for copy in copies if copy is not unmapped and not (was_undeleted and copy.tier == "trash")]

    def _find_unmapped_copy(self, candidate: _Candidate, entry: Entry) -> comparison.SessionCopy | None:
        """Return the cold copy with exactly the files of `entry`, as a recovery without the mappings leaves one."""
        if candidate.placement.trash_name or not self._matches_mapping(entry):
            return None
        digests, copies = comparison.collect_digests(entry), self._local_copies.get(entry.id, [])
        return next((copy for copy in copies if copy.tier == "cold" and digests and copy.digests == digests), None)

    def _list_movable_packs(self, download: Download) -> set[str]:
        """Return the packs that can be taken whole: the name is free here, and no member was destroyed or is mapped."""
        contents, local_packs = download.contents, self._store.catalog.read_manifest().packs
        mapped_packs = {
            session.entry.packed.pack
            for session in contents.sessions
            if session.entry.packed and self._matches_mapping(session.entry)
        }
        return {
            name
            for name, pack in contents.packs.items()
            if name not in local_packs
            and name not in mapped_packs
            and not os.path.exists(os.path.join(self._store.packs_directory, f"{name}.tar.zst"))
            and not any(self._history.is_destroyed(member, contents.snapshot) for member in pack.members.values())
        }

    def _prepare_session(self, download: Download, staged: StagedSession, movable_packs: set[str]) -> StagedSession:
        location = staged.entry.packed
        if location and location.pack in movable_packs and download.is_pack_intact(location.pack):
            return staged
        staged = download.extract_session(staged)
        entry = msgspec.structs.replace(staged.entry)
        if download.contents.is_live and (workspace := self._get_registry(download.contents).workspaces.get(entry.id)):
            entry.workspace, entry.workspace_id = workspace.path, workspace.id
        return staged._replace(entry=self._apply_mappings(staged, entry) if self._matches_mapping(entry) else entry)

    def _matches_mapping(self, entry: Entry) -> bool:
        return any(path_mapping.apply_mappings(self._mappings, cwd) for cwd in (entry.initial_cwd, entry.cwd))

    def _apply_mappings(self, staged: StagedSession, entry: Entry) -> Entry:
        """Rewrite the directories in the files of `staged`, and return the updated `entry`."""
        snapshot = read_directory(staged.directory, list_files(staged.directory))
        header = require_header(snapshot)
        origin = ImportOrigin(header.cwd, entry.sha256, snapshot.facts.changed_cwd)
        if not path_mapping.relocate_session(staged.directory, staged.document, snapshot, self._mappings):
            return entry
        entry.imported = origin
        entry.dir_name, entry.project_dir = entry.directory_name, names.get_project_name(header.cwd)
        entry.workspace = path_mapping.apply_mappings(self._mappings, entry.workspace) or entry.workspace
        return update_entry(entry, staged.directory)

    def _get_registry(self, contents: SnapshotContents) -> Registry:
        if contents not in self._registries:
            self._registries[contents] = home_metadata.parse_registry(self._store, contents.metadata)
        return self._registries[contents]

    def _assign_location(
        self,
        entry: Entry,
        candidate: _Candidate,
        replaced: comparison.SessionCopy | None,
        keys: KeyAllocator,
        trash_names: KeyAllocator,
    ) -> Insertion:
        """Choose the cold tier, the trash, or quarantine if the home has a version besides `replaced`."""
        placement = candidate.placement
        if placement.trash_name:
            self.trashed_ids.add(entry.id)
            return Insertion(
                entry, trash_names.allocate_key(placement.trash_name), placement.tier, placement.quarantined
            )
        if is_stale := self._has_stale_logs and candidate.contents.is_live:
            self.stale_ids.add(entry.id)
        if is_stale or any(
            copy.tier != "trash" and copy is not replaced for copy in self._local_copies.get(entry.id, [])
        ):
            trash_name = trash_names.allocate_key(f"{clock.format_file_timestamp(clock.now_ms())}-{entry.key}")
            return Insertion(entry, trash_name, quarantined=True)
        entry = msgspec.structs.replace(entry, key=keys.allocate_key(entry.key), dir_name=entry.directory_name)
        self.recovered.append(entry)
        return Insertion(entry, replaces=replaced.entry if replaced else None)

    def _record_destroyed_sessions(self) -> None:
        """Copy the records of destruction, which must outlive the snapshots that have them."""
        existing_hashes = set(map(hash_session_id, self._local_copies))
        if destroyed := {key: time for key, time in self._history.destroyed.items() if key not in existing_hashes}:
            with self._store.catalog.transaction() as manifest:
                manifest.destroyed |= destroyed


def get_copy_size(copy: comparison.SessionCopy) -> int:
    """Return the total size of the files of `copy`, or -1 if it is known to be damaged or cannot be listed."""
    if copy.tier == "trash" and copy.entry and not copy.entry.sha256:
        return -1
    try:
        return copy.entry.size if copy.entry else copy.session.get_stamp_and_size()[1]
    except (OSError, UnreadableSessionError):
        return -1


def _order_versions(candidates: list[_Candidate]) -> list[_Candidate]:
    """Put the largest version first, since logs only grow.

    The newest backup decides whether the session is deleted, and its project, because a mapping can shrink a log.
    """
    newest = [candidate for candidate in candidates if candidate.contents.metadata is candidates[0].contents.metadata]
    is_deleted = all(candidate.session.trash_name and not candidate.session.quarantined for candidate in newest)
    projects = {candidate.session.entry.project_dir for candidate in newest if not candidate.session.quarantined}

    def get_sort_key(candidate: _Candidate) -> tuple[bool, bool, int]:
        entry = candidate.session.entry
        return bool(candidate.session.trash_name) != is_deleted, entry.project_dir not in projects, -entry.size

    return sorted(candidates, key=get_sort_key)


def _commit_insertions(store: Store, download: Download, insertions: list[tuple[Insertion, StagedSession]]) -> None:
    """Move the sessions into the cold root in one transaction. The other members of a moved pack become dead."""
    packs: dict[str, Pack] = {}
    for location in filter(None, (insertion.entry.packed for insertion, _ in insertions)):
        if location.pack not in packs:
            record = download.contents.packs[location.pack]
            packs[location.pack] = msgspec.structs.replace(record, dead=set(record.members))
        packs[location.pack].dead.discard(location.offset)
    journal.write_insertion_intent(store, [insertion for insertion, _ in insertions], packs)
    try:
        for name in packs:
            download.move_pack(name)
        for insertion, staged in insertions:
            if not insertion.entry.packed:
                publish_insertion(store, insertion, staged.directory, staged.document)
    finally:
        recovery.commit_journal(store)
