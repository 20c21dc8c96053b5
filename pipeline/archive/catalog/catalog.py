"""The interface through which the catalog of a cold root is read and committed."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pipeline.archive.catalog import entry_log, legacy, manifest, migrations
from pipeline.archive.catalog.checksum import read_record, write_record
from pipeline.archive.catalog.model import FORMAT_VERSION, Entry, Journal, Manifest, TrashRecord, hash_session_id
from pipeline.dsh.directory import has_log
from pipeline.notices import archive as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.util.diagnostics import log_suppressed, suppress_and_log
from pipeline.util.filesystem import get_file_version, list_names, remove_file
from pipeline.util.paths import to_extended_path

logger = logging.getLogger(__name__)


class Catalog:
    """Reads and commits the catalog of the cold root at `root`. Writing requires the run lock."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.manifest_path = root / manifest.FILE_NAME
        self.previous_manifest_path = root / manifest.PREVIOUS_FILE_NAME
        self.entry_log_path = root / entry_log.FILE_NAME
        self.journal_path = root / "journal.json"
        self._packs = root / "packs"
        self.sessions_directory = to_extended_path(root / "sessions")

    def read_journal(self) -> Journal | None:
        """Return the journal, or None if no operation is pending."""
        return read_record(self.journal_path, Journal)

    def write_journal(self, journal: Journal) -> None:
        """Write `journal` durably, with a checksum."""
        write_record(self.journal_path, journal)

    def read_manifest(self) -> Manifest:
        """Return the committed state, without the journal. The result is shared and must not be modified."""
        return manifest.load_manifest(self._root)

    def has_quarantined_items(self) -> bool:
        """Return whether the trash has a quarantined item, from the manifest's header where possible."""
        header = manifest.read_header(self._root)
        if header and not header.quarantined_count:
            return False
        return any(item.quarantined for item in self.read_manifest().trash.values())

    def is_stale(self) -> bool:
        """Return whether the entry log records a later commit than the manifest."""
        # The log is written after the manifest, so it is read first.
        logged_generation = entry_log.read_generation(self._root) or 0
        header = manifest.read_header(self._root)
        if logged_generation <= (header.generation if header else 0):
            return False
        return logged_generation > self.read_manifest().generation

    def require_current(self, journal: Journal | None = None) -> None:
        """Raise InvalidInputError unless the manifest is the latest one. A commit on a stale one would hide sessions.

        Passing the pending `journal` avoids reading it again.
        """
        self.require_manifest(journal)
        is_legacy = manifest.read_header(self._root) is None and not self.journal_path.exists()
        if self.is_stale() or (is_legacy and not legacy.is_consistent(self._root, self.read_manifest())):
            raise InvalidInputError(notices.MANIFEST_STALE(path=self.manifest_path))

    @contextmanager
    def transaction(self, *, keep_history: bool = True, journal: Journal | None = None) -> Iterator[Manifest]:
        """Yield a modifiable copy of the manifest, and commit it on exit if it changed and nothing was raised.

        With `keep_history` false, neither the previous manifest nor the entry log retains what was removed.
        `journal` is passed to `require_current`.
        """
        self.require_current(journal)
        self._run_migrations()
        current = self.read_manifest()
        modified = current.copy()
        yield modified
        for name in modified.list_empty_packs():
            # The record of an empty pack outlives its file, so that an interrupted removal can be repeated.
            if not (self._packs / f"{name}.tar.zst").exists():
                del modified.packs[name]
        if modified != current:
            self._commit_manifest(current, modified, keep_history)

    def create_manifest(self) -> None:
        """Commit a manifest if the cold root has none."""
        if not self.manifest_path.exists():
            self.require_current()
            self._commit_manifest(self.read_manifest(), self.read_manifest().copy(), keep_history=True)

    def replace_manifest(self, repaired: Manifest) -> None:
        """Commit `repaired` regardless of the stored state, and rewrite the entry log. Only repair may call this."""
        repaired.generation = max(repaired.generation, entry_log.read_generation(self._root) or 0) + 1
        manifest.write_manifest(self._root, repaired)
        entry_log.rewrite_log(self._root, repaired)
        legacy.remove_files(self._root)

    def _commit_manifest(self, current: Manifest, modified: Manifest, keep_history: bool) -> None:
        if modified.destroyed:
            for key in modified.entries.keys() - current.entries.keys():
                modified.destroyed.pop(hash_session_id(modified.entries[key].id), None)
        modified.generation = current.generation + 1
        remove_file(self.previous_manifest_path, missing_ok=True)
        if keep_history and current.version == FORMAT_VERSION:
            manifest.keep_as_previous(self._root)
        manifest.write_manifest(self._root, modified)
        logger.debug("Committed generation %d with %d entries", modified.generation, len(modified.entries))
        if keep_history:
            # The commit has succeeded. The next writer updates a log that is behind.
            with suppress_and_log(OSError):
                entry_log.record_commit(self._root, current, modified)
        else:
            entry_log.rewrite_log(self._root, modified)
            legacy.remove_files(self._root)

    def migrate_format(self) -> None:
        """Upgrade an older format, and update an entry log that an interrupted commit left behind."""
        self.require_current()
        self._run_migrations()

    def _run_migrations(self) -> None:
        # A full disk must not block a restore. Any commit writes the current format, and the other steps stay pending.
        with suppress_and_log(OSError):
            migrations.run_pending_steps(self._root)

    def compact_entry_log(self) -> None:
        """Rewrite the entry log without the sessions that the manifest no longer lists."""
        self.migrate_format()
        entry_log.rewrite_log(self._root, self.read_manifest())

    def require_manifest(self, journal: Journal | None = None) -> None:
        """Raise InvalidInputError if sessions are stored but the manifest is missing.

        Passing the pending `journal` avoids reading it again.
        """
        if self.manifest_path.exists():
            return
        unrecorded_keys = set(list_names(self.sessions_directory))
        if unrecorded_keys and (journal := journal or self.read_journal()):
            unrecorded_keys -= {move.entry.key for move in journal.moves}
        # A concurrent first sweep may have turned its journal into the manifest just now.
        has_packs = any(name.endswith(".tar.zst") for name in list_names(self._packs))
        has_directories = any(os.path.isdir(os.path.join(self.sessions_directory, name)) for name in unrecorded_keys)
        if (has_packs or has_directories) and not self.manifest_path.exists():
            raise InvalidInputError(notices.MANIFEST_LOST(path=self.manifest_path))

    def get_entries(self) -> Mapping[str, Entry]:
        """Return the cold entries by key, as readers see them: the manifest with the pending journal applied."""
        self.require_manifest()
        # The journal is read first, so that a concurrent commit between the two reads hides no session.
        journal = self.read_journal()
        entries = self.read_manifest().entries
        if journal is None or not (journal.moves or journal.insertions):
            return entries
        merged, directory_names = dict(entries), set(list_names(self.sessions_directory))
        for move in journal.moves:
            if move.entry.packed and move.target == "live":
                # The manifest decides: once it has committed the restore, the pack may be gone.
                continue
            if "cold" in (move.source, move.target):
                # A packed session has no directory that shows its tier, and stays in its pack until the commit.
                if move.target != "trash" if move.entry.packed else move.entry.key in directory_names:
                    merged[move.entry.key] = move.entry
                else:
                    merged.pop(move.entry.key, None)
        for insertion in journal.insertions:
            if not (insertion.trash_name or insertion.entry.packed) and insertion.entry.key in directory_names:
                if insertion.replaces:
                    merged.pop(insertion.replaces.key, None)
                merged[insertion.entry.key] = insertion.entry
        return merged

    def get_trash_records(self) -> Mapping[str, TrashRecord]:
        """Return the trash records by name, as readers see them: the manifest with the pending journal applied."""
        journal = self.read_journal()
        records = self.read_manifest().trash
        if journal is None or not journal.moves:
            return records
        merged, directory_names = dict(records), set(list_names(to_extended_path(self._root / "trash")))
        for move in journal.moves:
            # A packed session has no directory that shows its tier. These conditions complement `get_entries`.
            is_packed = move.entry.packed is not None
            if move.target == "trash" and (is_packed or move.trash_name in directory_names):
                record = TrashRecord(move.entry, "live" if move.source == "live" else "cold", False)
                merged.setdefault(move.trash_name, record)
            elif move.source == "trash" and (
                move.target == "cold" if is_packed else move.trash_name not in directory_names
            ):
                merged.pop(move.trash_name, None)
        return merged

    def list_unlisted_keys(self) -> list[str]:
        """Return the keys of the session directories that the manifest lacks, as a stale manifest does."""
        version = self.get_version()
        # The directories are listed before the entries, so any that a concurrent writer added are in its journal.
        directory_names = list_names(self.sessions_directory)
        entries = self.get_entries()
        # While it is being packed or unpacked, a session has both forms.
        is_stable = version is not None and version == self.get_version()
        candidate_keys = (key for key in directory_names if key not in entries or (is_stable and entries[key].packed))
        return sorted(key for key in candidate_keys if _may_contain_log(os.path.join(self.sessions_directory, key)))

    def get_ids(self) -> set[str]:
        """Return the id of every cold session."""
        return {entry.id for entry in self.get_entries().values()}

    def get_version(self) -> str | None:
        """Return a token that changes with the set of cold sessions, or None while a journal is pending."""
        return None if self.journal_path.exists() else get_file_version(self.manifest_path)


def _may_contain_log(directory: str) -> bool:
    try:
        return has_log(directory)
    except OSError as error:
        log_suppressed(error)
        return True
