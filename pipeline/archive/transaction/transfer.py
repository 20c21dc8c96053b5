"""Executes the journal's moves, within a file system or across two. It never overwrites a log."""

import errno
import logging
import os
import sys
from collections.abc import Iterable
from contextlib import suppress

from pipeline.archive import disk_space, staging
from pipeline.archive.catalog.model import FileRecord, Move, Tier
from pipeline.archive.file_copy import (
    PARTIAL_SUFFIX,
    copy_file,
    is_prefix,
    publish_copy,
    read_file_metadata,
    set_metadata,
)
from pipeline.archive.store import Store
from pipeline.dsh import lock, names
from pipeline.dsh.directory import FileStates, exclude_lock_file, get_total_size, has_log, list_files
from pipeline.dsh.log import UnreadableSessionError
from pipeline.util import mount_guard
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import make_directory, open_private, remove_file, remove_tree, rename_path, sync_directory
from pipeline.util.paths import join_record_path, resolve_path

_REMOVAL_DIRECTORY_NAME = ".coldstore-retired"


class TargetOccupiedError(OSError):
    """The live directory is a symlink, or contains a log or a conflicting file."""


def move_out_of_live_root(source: str, target: str, staging_directory: str, records: dict[str, FileRecord]) -> None:
    """Move the live directory `source` to `target`. The caller holds DSH's lock.

    A lock file that is not in `records` was created by that lock, and is dropped.
    """
    is_lock_temporary = names.LOCK_FILE not in records
    try:
        rename_path(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        _copy_directory(source, target, staging_directory, skip_lock=is_lock_temporary)
        mount_guard.require_root(target)
        remove_source_files(source, target)
    else:
        if is_lock_temporary:
            with suppress_and_log(OSError):
                remove_file(os.path.join(target, names.LOCK_FILE))
                set_metadata(target, records["."])


def move_into_live_root(source: str, target: str, staging_directory: str, records: dict[str, FileRecord]) -> None:
    """Move `source` to the live directory `target`, so that DSH sees either no log or a complete one."""
    if not os.path.lexists(target):
        try:
            rename_path(source, target)
            return
        except OSError as error:
            if error.errno not in (errno.EXDEV, errno.ENOTEMPTY, errno.EEXIST):
                raise
    if os.path.islink(target):
        raise TargetOccupiedError(f"{target} is a symlink")
    disk_space.require_space(get_total_size(list_files(source)), os.path.dirname(target))
    make_directory(target)
    with lock.hold_lock(target):
        if has_log(target):
            raise TargetOccupiedError(f"{target} already holds a log")
        for name in exclude_lock_file(list_files(source)):
            path = join_record_path(target, name)
            if os.path.lexists(path) and not is_prefix(join_record_path(source, name), path):
                raise TargetOccupiedError(f"{path} is in the way")
        copy_missing_files(source, target, records)
    staging.discard_directory(source, staging_directory)


def copy_missing_files(source: str, target: str, records: dict[str, FileRecord]) -> None:
    """Copy the files that the live directory `target` lacks, ending with the logs, newest generation first.

    The caller holds DSH's lock.
    """
    files = list_files(source)
    logs = names.filter_log_names(files)
    has_copied = False
    for name in [*sorted(exclude_lock_file(files).keys() - set(logs)), *reversed(logs)]:
        path = join_record_path(target, name)
        if not os.path.lexists(path):
            make_directory(os.path.dirname(path))
            publish_copy(join_record_path(source, name), path, records.get(name))
            sync_directory(os.path.dirname(path))
            has_copied = True
    _copy_subdirectories(source, target)
    if sys.platform == "win32" and names.LOCK_FILE in files:
        # The lock is a semaphore there, so holding it has made no file.
        os.close(open_private(join_record_path(target, names.LOCK_FILE), os.O_WRONLY | os.O_CREAT))
    # An earlier attempt may have stopped after its last copy. A session that DSH has since modified is left unchanged.
    for name in (
        (names.LOCK_FILE, ".") if has_copied or _get_file_sizes(list_files(target)) == _get_file_sizes(files) else ()
    ):
        with suppress(FileNotFoundError):
            set_metadata(
                join_record_path(target, name), records.get(name) or read_file_metadata(join_record_path(source, name))
            )


def _get_file_sizes(files: FileStates) -> dict[str, int]:
    return {name: state.size for name, state in exclude_lock_file(files).items()}


def remove_source_files(live_directory: str, copy_directory: str) -> None:
    """Remove the logs of `live_directory`, and the other files that `copy_directory` contains.

    The caller holds DSH's lock.
    """
    files = exclude_lock_file(list_files(live_directory))
    logs = names.filter_log_names(files)
    # The newest log goes last: until then DSH still reads the whole session.
    for name in [*logs, *(files.keys() - set(logs))]:
        if (
            name in logs
            or name.endswith(PARTIAL_SUFFIX)
            or is_prefix(join_record_path(live_directory, name), join_record_path(copy_directory, name))
        ):
            remove_file(join_record_path(live_directory, name))
            if name in logs[:-1]:
                sync_directory(live_directory)
    sync_directory(live_directory)
    if not exclude_lock_file(list_files(live_directory)):
        _remove_emptied_directory(live_directory)


def _remove_emptied_directory(live_directory: str) -> None:
    """Remove a directory that contains only a lock file, or leave it if it cannot be renamed.

    A lock file must never be unlinked at its original path, so the directory is renamed first.
    """
    root = resolve_path(os.path.dirname(os.path.dirname(live_directory)))
    # If the live root is a mount point, the rename must stay inside it, where DSH briefly sees an empty project.
    for removal_path in (
        os.path.join(os.path.dirname(root), _REMOVAL_DIRECTORY_NAME),
        os.path.join(root, _REMOVAL_DIRECTORY_NAME),
    ):
        with suppress_and_log(OSError):
            remove_tree(removal_path, missing_ok=True)
            rename_path(live_directory, removal_path)
            remove_tree(removal_path)
            return


def _copy_directory(source: str, target: str, staging_directory: str, *, skip_lock: bool) -> None:
    disk_space.require_space(get_total_size(list_files(source)), os.path.dirname(target))
    staged_path = staging.create_staging_path(staging_directory)
    try:
        files = list_files(source)
        directories = set()
        for name in exclude_lock_file(files) if skip_lock else files:
            path = join_record_path(staged_path, name)
            make_directory(os.path.dirname(path))
            directories.add(os.path.dirname(path))
            copy_file(join_record_path(source, name), path)
        _copy_subdirectories(source, staged_path)
        for directory in directories:
            sync_directory(directory)
        rename_path(staged_path, target)
    except OSError:
        with suppress_and_log(OSError):
            remove_tree(staged_path)
        raise
    sync_directory(os.path.dirname(target))


def _copy_subdirectories(source: str, target: str) -> None:
    """Create the empty subdirectories, and copy the mode and time of every subdirectory.

    Call it after the files are copied.
    """
    for parent, directories, _ in os.walk(source, topdown=False):
        for directory in (os.path.join(parent, name) for name in directories):
            make_directory(target_directory := os.path.join(target, os.path.relpath(directory, source)))
            set_metadata(target_directory, read_file_metadata(directory))


logger = logging.getLogger(__name__)

# The errors that fail one move without affecting the others.
MOVE_ERRORS = (OSError, UnreadableSessionError, lock.SessionLockedError)


def execute_move(store: Store, move: Move, source: Tier, target: Tier, extracted_directory: str | None = None) -> None:
    """Move the session's directory from tier `source` to tier `target`.

    The caller holds DSH's lock if `source` is live. A packed session is restored from `extracted_directory`.
    """
    logger.debug("Moving %s from %s to %s", move.entry.id, source, target)
    mount_guard.require_root(store.root)
    paths = extracted_directory or store.get_move_directory(move, source), store.get_move_directory(move, target)
    try:
        records = move.entry.get_file_records()
    except ValueError:
        records = {}
    if source == "live":
        move_out_of_live_root(*paths, store.staging_directory, records)
    elif target == "live":
        move_into_live_root(
            *paths, os.path.dirname(extracted_directory) if extracted_directory else store.staging_directory, records
        )
    elif not move.entry.packed:
        rename_path(*paths)


def roll_back_moves(store: Store, moves: Iterable[Move]) -> None:
    """Undo moves out of the live root, children first. A session that cannot be moved back stays in its target tier."""
    for move in reversed(list(moves)):
        if os.path.isdir(store.get_move_directory(move, move.target)):
            with suppress_and_log(*MOVE_ERRORS):
                execute_move(store, move, move.target, "live")
