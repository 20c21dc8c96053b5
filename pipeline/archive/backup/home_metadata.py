"""What a backup holds beside sessions: marks, the policy without secrets and paths, and DSH's session metadata."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from pipeline.archive import staging
from pipeline.archive.backup.live_tier import STORAGE_FILE_NAMES
from pipeline.archive.exchange import path_mapping
from pipeline.archive.store import Store
from pipeline.documents import Document
from pipeline.dsh import sqlite_backend
from pipeline.dsh.home import DshHome
from pipeline.dsh.process import list_running_pids
from pipeline.dsh.registry import Registry, read_registry
from pipeline.live import marks
from pipeline.notices import Notice, backup as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.policy import layers
from pipeline.policy.model import PATH_KEYS, Policy
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import read_bytes, write_atomically
from pipeline.util.paths import AnyPath, to_display_path

# The file is in the cold root only during an upload.
FILE = "home.json"


class HomeMetadata(Document, kw_only=True):
    """The content of FILE."""

    stars: list[str] = []
    read: marks.ReadMarks | None = None
    restored_at: dict[str, int] = {}
    policy: dict[str, Any] = {}
    # The stable id of this backup's snapshot of the live root, and the number of sessions in it.
    live_snapshot: str | None = None
    live_session_count: int = 0
    # DSH kept its live sessions in SQLite, where no backup reads them.
    has_session_database: bool = False
    # The text of DSH's workspace.json and schedule.json by file name, and of cache documents by session id.
    storage_files: dict[str, str] = {}
    cache_documents: dict[str, str] = {}
    # The stable ids of earlier snapshots that hold no session, or part of one, that this backup lacks.
    supersedes: list[str] = []


def collect_metadata(store: Store) -> HomeMetadata:
    """Read the marks and the policy."""
    metadata = HomeMetadata(
        stars=sorted(marks.load_stored_stars(store)),
        read=marks.load_read_marks(store),
        restored_at=marks.load_restore_marks(store).restored_at,
        has_session_database=sqlite_backend.detect_backend(store.home.live_root) is not None,
    )
    with suppress_and_log(InvalidInputError):  # The policy file is optional.
        policy = layers.load_policy_file(str(store.settings.options.policy_path))
        defaults = Policy().to_dict()
        metadata.policy = {
            key: value
            for key, value in policy.to_public_dict().items()
            if key not in PATH_KEYS and value != defaults[key]
        }
    return metadata


def add_dsh_files(metadata: HomeMetadata, home: DshHome, live_ids: Iterable[str]) -> None:
    """Copy DSH's files into `metadata`. On Windows, DSH could not replace one while restic had it open."""
    metadata.storage_files = _read_texts((path.name, path) for path in _list_storage_files(home))
    metadata.cache_documents = _read_texts((session_id, home.get_cache_document(session_id)) for session_id in live_ids)


def _list_storage_files(home: DshHome) -> list[Path]:
    return [home.storage_root / name for name in STORAGE_FILE_NAMES]


def _read_texts(paths: Iterable[tuple[str, AnyPath | None]]) -> dict[str, str]:
    texts = {}
    for key, path in paths:
        with suppress_and_log(FileNotFoundError, UnicodeDecodeError):
            if path:
                texts[key] = read_bytes(path).decode()
    return texts


def merge_marks(store: Store, metadata: HomeMetadata) -> None:
    """Add the stars, read marks and restore times in `metadata` to the home's."""
    marks.update_stars(store, add=metadata.stars)
    if metadata.read:
        read_marks = marks.load_read_marks(store) or metadata.read
        read_marks.opened = metadata.read.opened | read_marks.opened
        marks.save_read_marks(store, read_marks)
    restored = marks.load_restore_marks(store)
    if metadata.restored_at.keys() - restored.restored_at.keys():
        restored.restored_at = metadata.restored_at | restored.restored_at
        marks.save_restore_marks(store, restored)


def parse_registry(store: Store, metadata: HomeMetadata) -> Registry:
    """Return the pins, reminders and workspaces in `metadata`. Unreadable files give an empty registry."""
    with suppress_and_log(InvalidInputError), staging.create_scratch_directory(store.staging_directory) as directory:
        home = DshHome(Path(to_display_path(directory)))
        for path in _list_storage_files(home):
            if path.name in metadata.storage_files:
                write_atomically(path, metadata.storage_files[path.name].encode(), durable=False)
        return read_registry(home, skip_unsupported=True)
    return Registry()


def recover_storage_files(
    store: Store, metadata: HomeMetadata, maps: Sequence[path_mapping.PathMapping], *, save_copies: bool
) -> list[Notice]:
    """Write each of DSH's storage files that the home lacks. `save_copies` saves the others under another name.

    A file that equals the backup's is replaced if `maps` change it, as after a recovery without them.
    """
    results = []
    for path in _list_storage_files(store.home):
        if path.name not in metadata.storage_files:
            continue
        original, content = (text := metadata.storage_files[path.name]).encode(), _map_paths(text, maps)
        is_replaceable = not os.path.exists(path) or (save_copies and content != original == read_bytes(path))
        # A running DSH would overwrite the file from memory.
        if is_replaceable and not list_running_pids(store.home.path):
            write_atomically(path, content)
            results.append(notices.STORAGE_FILE_RECOVERED(path=path))
        elif not os.path.exists(path) or (save_copies and read_bytes(path) != content):
            write_atomically(copy_path := store.state_directory / f"{path.stem}.recovered.json", content)
            results.append(notices.STORAGE_FILE_NOT_REPLACED(path=path, copy=copy_path))
    return results


def _map_paths(text: str, maps: Sequence[path_mapping.PathMapping]) -> bytes:
    def map_value(key: str | None, value: Any) -> Any:
        if isinstance(value, dict):
            return {child_key: map_value(child_key, child) for child_key, child in value.items()}
        if isinstance(value, list):
            return [map_value(None, child) for child in value]
        return (
            path_mapping.apply_mappings(maps, value) or value
            if key in ("path", "cwd") and isinstance(value, str)
            else value
        )

    if maps:
        with suppress_and_log(ValueError):
            return msgspec.json.format(msgspec.json.encode(map_value(None, msgspec.json.decode(text)))) + b"\n"
    return text.encode()
