"""Removes what an interrupted run left in staging, but never the last copy of a session."""

import logging
import os
from collections.abc import Iterator

from pipeline.archive import file_copy, staging
from pipeline.archive.catalog.entry_builder import build_entry_from_header
from pipeline.archive.catalog.model import Entry, KeyAllocator, TrashRecord
from pipeline.archive.store import Store
from pipeline.dsh.directory import find_newest_log, has_log
from pipeline.dsh.log import UnreadableSessionError
from pipeline.notices import Notice, archive as notices
from pipeline.notices.errors import InvalidInputError, describe_error
from pipeline.util import clock
from pipeline.util.diagnostics import log_suppressed, suppress_and_log
from pipeline.util.filesystem import (
    TEMPORARY_NAME_PATTERN,
    hash_file,
    list_names,
    make_directory,
    remove_file,
    remove_tree,
    rename_path,
    sync_directory,
)

logger = logging.getLogger(__name__)


def remove_stale_staging_files(store: Store) -> list[Notice]:
    """Remove temporary files and staged directories, and return a notice for each directory that remains.

    Only names that coldstore generates are removed, since these directories may contain other files.
    """
    directories = (
        store.root,
        store.state_directory,
        store.workdir,
        store.batches.directory,
        store.cache_directory,
        store.packs_directory,
    )
    for directory in set(map(str, directories)):
        for name in filter(TEMPORARY_NAME_PATTERN.search, list_names(directory)):
            with suppress_and_log(OSError):
                remove_file(os.path.join(directory, name))
    failures = []
    staged_names = [
        (staging_directory, name)
        for staging_directory in (store.staging_directory, store.home_staging_directory)
        for name in list_names(staging_directory)
    ]
    for staging_directory, name in staged_names:
        if not (match := staging.STAGING_NAME_PATTERN.fullmatch(name)):
            continue
        path = os.path.join(staging_directory, name)
        try:
            if match["disposable"] or not _recover_staged_session(store, path):
                remove_tree(path)
        except OSError as error:
            failures.append(notices.NOT_CLEARED(path=path, cause=describe_error(error)))
        except InvalidInputError as error:
            log_suppressed(error)  # The directory cannot be identified until the catalog is repaired.
    return failures


def _recover_staged_session(store: Store, staged_path: str) -> bool:
    """Move `staged_path` to its tier or to quarantine if it is a session's last copy, and return whether it was moved.

    A power loss can undo the rename that published a copy, and yet persist the removal of its original.
    """
    if not has_log(staged_path):
        return False
    try:
        staged_entry = build_entry_from_header(staged_path, "")
    except UnreadableSessionError:
        staged_entry = None  # The copy was truncated in its first frame, unless the catalog has its digest.
    if staged_entry and any(
        file_copy.contains_directory(copy, staged_path) for copy in _list_other_copies(store, staged_entry)
    ):
        return False
    digest = hash_file(find_newest_log(staged_path))
    for entry, target in _list_expected_directories(store):
        if entry.sha256 == digest and not entry.packed and not os.path.lexists(target):
            _publish_directory(staged_path, target)
            return True
    if staged_entry and not any(
        entry.packed and entry.sha256 == digest for entry, _ in _list_expected_directories(store)
    ):
        staged_entry.key = KeyAllocator(()).allocate_key(staged_entry.dir_name)
        name = KeyAllocator(list_names(store.trash_directory)).allocate_key(
            f"{clock.format_file_timestamp(clock.now_ms())}-{staged_entry.key}"
        )
        with store.catalog.transaction() as manifest:
            manifest.trash[name] = TrashRecord(staged_entry, "cold", quarantined=True)
        _publish_directory(staged_path, store.get_trash_directory(name))
        return True
    return False


def _list_expected_directories(store: Store) -> Iterator[tuple[Entry, str]]:
    """Yield each entry with the directory in the cold root where its session is expected."""
    journal = store.catalog.read_journal()
    for move in journal.moves if journal else ():
        yield move.entry, store.get_move_directory(move, move.source if move.target == "live" else move.target)
    manifest = store.catalog.read_manifest()
    yield from ((entry, store.get_cold_directory(entry)) for entry in manifest.entries.values())
    yield from ((item.entry, store.get_trash_directory(name)) for name, item in manifest.trash.items())


def _list_other_copies(store: Store, staged_entry: Entry) -> Iterator[str]:
    yield from (
        directory.path for directory in store.home.list_directories() if directory.name == staged_entry.dir_name
    )
    yield from (target for entry, target in _list_expected_directories(store) if entry.id == staged_entry.id)


def _publish_directory(staged_path: str, target: str) -> None:
    logger.debug("Recovering the staged directory %s to %s", staged_path, target)
    make_directory(os.path.dirname(target))
    rename_path(staged_path, target)
    sync_directory(os.path.dirname(target))
