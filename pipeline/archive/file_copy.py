"""Copies, moves and compares files durably, preserving their mode and modification time."""

import errno
import os
import shutil
import sys
from typing import BinaryIO

from pipeline.archive import disk_space
from pipeline.archive.catalog.model import FileRecord
from pipeline.dsh.directory import exclude_lock_file, list_files
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import (
    hash_file,
    open_for_read,
    open_private,
    remove_file,
    replace_file,
    sync_directory,
    sync_file,
)
from pipeline.util.paths import join_record_path

# DSH ignores files with a suffix of this form. It is constant, so that recovery can identify coldstore's files.
PARTIAL_SUFFIX = ".c01d5702e.tmp"


def copy_file(source: str, target: str, record: FileRecord | None = None) -> None:
    """Copy `source` to the new file `target`, then sync and verify it.

    The mode and time come from `record`, or else from `source`.
    """
    with open_for_read(source) as reader, open(target, "xb", opener=open_private) as writer:
        shutil.copyfileobj(reader, writer, 1 << 20)
        finish_file(writer, target, record or read_file_metadata(source))
    if hash_file(source) != hash_file(target):
        raise OSError(errno.EIO, "The copy differs from the original", target)


def finish_file(file: BinaryIO, path: str, record: FileRecord, *, durable: bool = True) -> None:
    """Flush `file`, apply the mode and time of `record`, and sync it if `durable` is set."""
    flush_file(file, path, record)
    finish_flushed_file(file, path, record, durable=durable)


def flush_file(file: BinaryIO, path: str, record: FileRecord) -> None:
    """Perform the part of `finish_file` that does not wait for the disk."""
    file.flush()
    if sys.platform != "win32":
        set_metadata(path, record)


def finish_flushed_file(file: BinaryIO, path: str, record: FileRecord, *, durable: bool) -> None:
    """Perform the rest of `finish_file`, after `flush_file`."""
    if durable:
        sync_file(file.fileno())
    if sys.platform == "win32":
        # Closing a handle that has written can set the time again there.
        file.close()
        set_metadata(path, record)


def move_file(source: str, target: str) -> None:
    """Move `source` to `target`, also across file systems. It overwrites `target`, so use it only for derived files."""
    try:
        replace_file(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        disk_space.require_space(os.path.getsize(source), os.path.dirname(target))
        publish_copy(source, target)
        sync_directory(os.path.dirname(target))
        remove_file(source)


def contains_directory(superset: str, subset: str) -> bool:
    """Return whether every file in `subset` is a prefix of the file with the same name in `superset`."""
    return all(
        is_prefix(join_record_path(subset, name), join_record_path(superset, name))
        for name in exclude_lock_file(list_files(subset))
    )


def is_prefix(prefix_path: str, path: str) -> bool:
    """Return whether the file at `path` exists and starts with the content of `prefix_path`."""
    if not os.path.isfile(path):
        return False
    with open_for_read(prefix_path) as prefix_file, open_for_read(path) as file:
        return all(chunk == file.read(len(chunk)) for chunk in iter(lambda: prefix_file.read(1 << 20), b""))


def remove_partials(directory: str) -> None:
    """Remove the temporary files that an interrupted `publish_copy` left below `directory`."""
    for parent, _, files in os.walk(directory):
        for name in files:
            if name.endswith(PARTIAL_SUFFIX):
                remove_file(os.path.join(parent, name))


def publish_copy(source: str, target: str, record: FileRecord | None = None) -> None:
    """Replace `target` atomically with a verified copy of `source`. The caller syncs the parent directory."""
    partial_path = target + PARTIAL_SUFFIX
    remove_file(partial_path, missing_ok=True)
    try:
        copy_file(source, partial_path, record)
        replace_file(partial_path, target)
    except OSError:
        with suppress_and_log(OSError):
            remove_file(partial_path)
        raise


def read_file_metadata(path: str) -> FileRecord:
    """Return the mode and modification time of `path`, without a digest."""
    status = os.stat(path)
    return FileRecord(mode=status.st_mode & 0o7777, mtime_ns=status.st_mtime_ns)


def set_metadata(path: str, record: FileRecord) -> None:
    """Apply the modification time of `record` to `path`, and its mode if the file system has modes."""
    os.utime(path, ns=(record.mtime_ns, record.mtime_ns))
    try:
        os.chmod(path, record.mode)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP):  # FAT and some network shares have no modes
            raise
