"""Rebuilds the catalog from its valid files and the sessions. No digest is rewritten, as that would hide damage."""

import logging
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pipeline.archive import attachments, disk_space, integrity
from pipeline.archive.catalog.checksum import NewerFormatError
from pipeline.archive.catalog.entry_builder import build_entry_from_header
from pipeline.archive.catalog.model import Entry, Manifest
from pipeline.archive.catalog.salvage import SalvagedCatalog, salvage_catalog
from pipeline.archive.check.reconcile import Reconciler, is_usable_entry
from pipeline.archive.packs import pack_files
from pipeline.archive.store import Store
from pipeline.archive.transaction import recovery, staging_cleanup
from pipeline.dsh.log import UnreadableSessionError
from pipeline.live import marks
from pipeline.notices import Notice, archive as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.util import clock
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import (
    list_names,
    make_directory,
    read_bytes,
    rename_path,
    sync_directory,
    write_atomically,
)

logger = logging.getLogger(__name__)

_MAX_NAMED_ID_COUNT = 5


def repair_cold_root(store: Store) -> list[Notice]:
    """Repair the cold root and return what was done. The caller holds the run lock and has not run recovery."""
    disk_space.free_space_for_records(store)
    catalog, backups = store.catalog, _RecordBackups(store)
    original = _read_manifest_if_valid(store)
    salvaged = salvage_catalog(store.root, original)
    _apply_logged_entries(store, salvaged)
    backups.move_if_damaged(catalog.journal_path, catalog.read_journal)
    _repair_marks(store, backups)
    backups.move_if_damaged(store.state_directory / "restored.json", partial(marks.load_restore_marks, store))
    # The journal can only be replayed on a manifest that is current.
    if salvaged.damaged_paths or not salvaged.is_authoritative or salvaged.manifest != original:
        for path in salvaged.damaged_paths:
            backups.move_file(path)
        if original is None or salvaged.manifest != original:
            backups.copy_file(catalog.manifest_path)
        catalog.replace_manifest(salvaged.manifest)
    logger.debug("salvaged the catalog: %d damaged files", len(salvaged.damaged_paths))
    staging_cleanup.remove_stale_staging_files(store)
    recovery.commit_journal(store)
    reconciler = Reconciler(store, salvaged)
    repaired = reconciler.build_manifest()
    if repaired != catalog.read_manifest():
        backups.copy_file(catalog.manifest_path)
    with catalog.transaction() as manifest:
        manifest.entries, manifest.trash, manifest.packs = repaired.entries, repaired.trash, repaired.packs
    pack_files.remove_empty_packs(store.packs_directory, catalog.read_manifest())
    changes = _describe_changes(original.entries if original else {}, repaired)
    return [*backups.notices, *reconciler.notices, *changes, *attachments.repair_attachments(store)]


class _RecordBackups:
    """Keeps the first version of each file that a repair replaces, in one new directory under `backups/`."""

    def __init__(self, store: Store) -> None:
        self._directory = store.backups_directory / clock.format_file_timestamp(clock.now_ms())
        self.notices: list[Notice] = []

    def move_file(self, path: Path) -> None:
        """Move the file at `path` into the backup directory."""
        make_directory(self._directory)
        rename_path(path, self._directory / path.name)
        sync_directory(self._directory)
        self.notices.append(notices.KEPT_A_COPY(name=path.name, folder=self._directory))

    def move_if_damaged(self, path: Path, read: Callable[[], object]) -> None:
        """Move the file at `path` if `read` rejects it. A missing file or a newer format raises the error instead."""
        try:
            read()
        except InvalidInputError as error:
            if isinstance(error, NewerFormatError) or not path.exists():
                raise
            self.move_file(path)

    def copy_file(self, path: Path) -> None:
        """Copy the file at `path`, unless it is missing or already has a backup."""
        if path.exists() and not (self._directory / path.name).exists():
            write_atomically(self._directory / path.name, read_bytes(path))
            self.notices.append(notices.KEPT_A_COPY(name=path.name, folder=self._directory))


def _repair_marks(store: Store, backups: _RecordBackups) -> None:
    """Replace each damaged mark file that has an intact replica."""
    for file_name in marks.MARK_FILE_NAMES:
        try:
            marks.verify_mark_file(store, file_name)
        except InvalidInputError:
            if content := marks.read_replica(store, file_name):
                backups.copy_file(store.state_directory / file_name)
                write_atomically(store.state_directory / file_name, content)


def _read_manifest_if_valid(store: Store) -> Manifest | None:
    with suppress_and_log(InvalidInputError):
        return store.catalog.read_manifest()
    return None


def _apply_logged_entries(store: Store, salvaged: SalvagedCatalog) -> None:
    """Use the logged entry of each directory that has no entry, or a conflicting one that matches it no better."""
    entries = salvaged.manifest.entries
    for key in sorted(salvaged.logged_entries.keys() & list_names(store.sessions_directory)):
        logged, listed = salvaged.logged_entries[key], entries.get(key)
        if listed is None or (listed.packed and listed.identity != logged.identity):
            entries[key] = logged
        elif listed.has_conflicting_fields(logged) and not listed.packed:
            entries[key] = _select_best_entry(store, os.path.join(store.sessions_directory, key), [logged, listed])


def _select_best_entry(store: Store, directory: str, candidates: list[Entry]) -> Entry:
    """Return the first candidate that matches `directory` best. In format 2 neither copy has a checksum."""
    try:
        actual = build_entry_from_header(directory, "")
    except (OSError, UnreadableSessionError):
        return candidates[0]

    def count_matches(entry: Entry) -> tuple[bool, bool, int]:
        fields = ("id", "project_dir", "directory_name", "sha256", "attachments")
        match_count = sum(getattr(entry, field) == getattr(actual, field) for field in fields)
        return is_usable_entry(store, entry), integrity.verify_directory((directory, entry)) is None, match_count

    return max(candidates, key=count_matches)


def _describe_changes(original_entries: dict[str, Entry], repaired: Manifest) -> list[Notice]:
    changes = []
    if ids := [entry.id for key, entry in repaired.entries.items() if original_entries.get(key) != entry]:
        listed_ids = ids if len(ids) <= _MAX_NAMED_ID_COUNT else [*ids[:_MAX_NAMED_ID_COUNT], "…"]
        changes.append(notices.ADOPTED(number=len(ids), ids=", ".join(listed_ids)))
    if removed_keys := original_entries.keys() - repaired.entries.keys():
        changes.append(notices.STRUCK_OFF(number=len(removed_keys)))
    return changes
