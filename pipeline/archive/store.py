"""Defines the paths within the cold root of one home."""

import dataclasses
import os
import zlib
from pathlib import Path

import msgspec

from pipeline.archive.catalog.catalog import Catalog
from pipeline.archive.catalog.model import Entry, Move, Tier, require_safe_name
from pipeline.archive.session_reader import StoredSession
from pipeline.dsh.session import ReadableSession, SessionDirectory
from pipeline.live.context import HomeContext
from pipeline.policy import layers
from pipeline.util.paths import resolve_path, to_extended_path

# The names that coldstore writes, or treats as its own, at the top of a cold root.
RESERVED_NAMES = {
    *("sessions", "projcache", "packs", "trash", "staging", "backups", "batches", "cache", "index.sqlite", "reserve"),
    *("manifest.json", "records.jsonl", "journal.json", "trash.json", "pending.json", "owner.json"),
    *("stars.json", "read.json", "restored.json", "last-sweep.json", "last-verify.json", "attachments"),
    *("manifest.previous.json", "backup.json", "home.json"),
}


class Store(HomeContext):
    """A home with its cold root and catalog. `is_foreign` marks another home's root, which is read-only."""

    def __init__(self, settings: layers.Settings, *, is_foreign: bool = False) -> None:
        super().__init__(settings, is_foreign=is_foreign)
        self.catalog = Catalog(self.root)
        self.owner_path = self.root / "owner.json"
        self._root_text = str(self.root)
        self._live_root = to_extended_path(self.home.live_root)
        self.index_path = self.root / "index.sqlite"
        self.attachments_directory = to_extended_path(self.root / "attachments")
        self.backups_directory = self.root / "backups"
        (
            self.sessions_directory,
            self.documents_directory,
            self.packs_directory,
            self.trash_directory,
            self.staging_directory,
        ) = (to_extended_path(self.root / name) for name in ("sessions", "projcache", "packs", "trash", "staging"))

    def with_root(self, root: Path) -> "Store":
        """Return a store for the same home with the cold root `root`."""
        policy = msgspec.structs.replace(self.policy, cold_root=str(root), workdir=None)
        return Store(dataclasses.replace(self.settings, policy=policy))

    def get_stored_session(self, entry: Entry) -> ReadableSession:
        """Return a reader for the cold session of `entry`, plain or packed."""
        return StoredSession(self._root_text, entry.key, entry.size, entry.packed)

    def get_trashed_session(self, name: str, entry: Entry) -> ReadableSession:
        """Return a reader for the session that has `name` in the trash."""
        return (
            self.get_stored_session(entry)
            if entry.packed
            else SessionDirectory(self.get_trash_directory(name), entry.size)
        )

    def get_cold_directory(self, entry: Entry) -> str:
        """Return the directory that `entry` has while it is cold and not packed."""
        return f"{self.sessions_directory}{os.sep}{require_safe_name(entry.key)}"

    def get_cold_document(self, entry: Entry) -> str:
        """Return the path of the cache document of the plain cold session `entry`."""
        return f"{self.documents_directory}{os.sep}{require_safe_name(entry.key)}.json"

    @property
    def home_staging_directory(self) -> str:
        """Return the staging directory in the home.

        Each cold root has its own, since only that root's lock guards it.
        """
        return to_extended_path(
            self.state_directory / f"staging-{zlib.crc32(os.fsencode(resolve_path(self.root))):08x}"
        )

    def get_restore_staging(self) -> str:
        """Return a staging directory on the live root's disk.

        That avoids a second copy, and the cold disk may be full.
        """
        live_path = self.home.live_root if self.home.live_root.is_dir() else self.home.path
        return (
            self.staging_directory
            if live_path.stat().st_dev == self.root.stat().st_dev
            else self.home_staging_directory
        )

    def get_live_directory(self, entry: Entry) -> str:
        """Return the directory that `entry` has while it is live."""
        return os.sep.join(
            (self._live_root, require_safe_name(entry.project_dir), require_safe_name(entry.directory_name))
        )

    def get_trash_directory(self, name: str) -> str:
        """Return the directory of the trash item `name`."""
        return f"{self.trash_directory}{os.sep}{require_safe_name(name)}"

    def get_move_directory(self, move: Move, tier: Tier) -> str:
        """Return the directory that the session of `move` has in `tier`."""
        if tier == "trash":
            return self.get_trash_directory(move.trash_name)
        return self.get_live_directory(move.entry) if tier == "live" else self.get_cold_directory(move.entry)

    def get_move_document(self, move: Move, tier: Tier) -> str | None:
        """Return the path that the projection-cache document of the session of `move` has in `tier`."""
        if tier == "live":
            return self.home.get_cache_document(move.entry.id)
        if tier == "trash":
            return self.get_trash_directory(move.trash_name) + ".json"
        return self.get_cold_document(move.entry)
