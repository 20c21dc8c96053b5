"""Removes the data of destroyed sessions from caches, batches, repair backups and catalog history."""

import re
from collections.abc import Collection
from pathlib import Path

import msgspec

from pipeline.archive import scrub_state
from pipeline.archive.operations import trash
from pipeline.archive.store import Store
from pipeline.batch import redaction
from pipeline.batch.directory import BatchDirectory
from pipeline.legacy_plugin import files as plugin_files
from pipeline.live.marks import MARK_FILE_NAMES
from pipeline.notices.errors import InvalidInputError
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import list_names, read_bytes, remove_file

# Matches the text between any two consecutive quotes, so that a damaged file cannot shift the pairing.
_JSON_STRING = re.compile(rb'(?<!\\)(?=("(?:[^"\\]|\\.)*+"))')
_BACKUP_DIRECTORY_NAME = re.compile(r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d-\d{3}Z")
# From this many names on, one pass over all JSON strings is faster than one search per name.
_MIN_REGEX_NAME_COUNT = 100
_BACKED_UP_FILE_NAMES = (
    "manifest.json",
    "manifest.previous.json",
    "journal.json",
    "records.jsonl",
    "trash.json",
    "packs.json",
    *MARK_FILE_NAMES,
)


def purge_session_records(store: Store, ids: set[str], keys: Collection[str], purged_ids: set[str]) -> None:
    """Remove the records of the sessions with `ids` and `keys`.

    `purged_ids` are the ids that no tier holds any more. For those, batches lose the id itself as well.
    """
    encoded_names = {msgspec.json.encode(name) for name in (*ids, *keys)}
    # The cold root was the working directory until another was set.
    for workdir in {store.workdir, store.root}:
        for cache_name in ("scan.json", "usage.json"):
            remove_file(workdir / "cache" / cache_name, missing_ok=True)
        _purge_batches(BatchDirectory(workdir), ids, purged_ids, encoded_names)
    # A backup may be unparsable, so the whole file is removed.
    for directory in (
        store.backups_directory / timestamp
        for timestamp in list_names(store.backups_directory)
        if _BACKUP_DIRECTORY_NAME.fullmatch(timestamp)
    ):
        for name in _BACKED_UP_FILE_NAMES:
            _remove_if_contains_name(directory / name, encoded_names)
        with suppress_and_log(OSError):
            directory.rmdir()
    for path in (*plugin_files.list_leftover_files(store.root), store.root / "home.json"):
        _remove_if_contains_name(path, encoded_names)
    # The legacy plugin did not move a deleted session's cache document.
    unused_keys = set(keys) - store.catalog.get_entries().keys()
    for key in unused_keys:
        remove_file(Path(store.documents_directory, f"{key}.json"), missing_ok=True)
    scrub_state.remove_damage_records(store, lambda name: trash.get_original_key(name) in unused_keys)
    _remove_if_contains_name(store.catalog.previous_manifest_path, encoded_names)
    if _contains_any_name(store.catalog.entry_log_path, encoded_names):
        store.catalog.compact_entry_log()


def _purge_batches(directory: BatchDirectory, ids: set[str], purged_ids: set[str], encoded_names: set[bytes]) -> None:
    for batch_id in directory.list_ids():
        if _contains_any_name(path := directory.get_path(batch_id), encoded_names):
            try:
                batch = directory.read(batch_id)
            except InvalidInputError:
                remove_file(path)
                continue
            if redaction.purge_sessions(batch, ids, purged_ids=purged_ids):
                directory.write(batch)


def _contains_any_name(path: Path, encoded_names: set[bytes]) -> bool:
    content = read_bytes(path) if path.is_file() else b""
    if len(encoded_names) < _MIN_REGEX_NAME_COUNT:
        return any(name in content for name in encoded_names)
    return any(match[1] in encoded_names for match in _JSON_STRING.finditer(content))


def _remove_if_contains_name(path: Path, encoded_names: set[bytes]) -> None:
    if _contains_any_name(path, encoded_names):
        remove_file(path)
