"""Provides private, atomic and durable file operations.

Rename, remove and read files through this module. On Windows its functions retry while another process has the file
open, and accept paths of any length.
"""

import errno
import hashlib
import os
import re
import stat
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO, TypeVar

from pipeline.util import mount_guard
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.paths import AnyPath, resolve_path, to_extended_path

if sys.platform == "win32":
    from pipeline.util import win32

T = TypeVar("T")

TEMPORARY_NAME_PATTERN = re.compile(r"\.[0-9a-f]{8}\.unfinished$")
_SYNC_UNSUPPORTED_ERRNOS = {errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF}
# The delays between attempts on a file that a virus scanner, an indexer or another reader has open.
_RETRY_DELAYS_SECONDS = (0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8, 1, 1, 1)


def make_directory(path: AnyPath) -> None:
    """Create a directory and its parents, each private and durable."""
    path = to_extended_path(path)
    if os.path.isdir(path):
        return
    mount_guard.require_root(path)
    parent = os.path.dirname(absolute_path := os.path.abspath(path))
    if parent == absolute_path:
        raise FileNotFoundError(errno.ENOENT, "The drive is not connected", path)
    make_directory(parent)
    try:
        if sys.platform == "win32":
            win32.make_private_directory(path)
        else:
            os.mkdir(path, 0o700)
    except OSError:
        if not os.path.isdir(path):
            raise
    sync_directory(parent)


def list_names(directory: AnyPath) -> list[str]:
    """Return the names of the entries in `directory`, or an empty list if it does not exist."""
    try:
        return os.listdir(to_extended_path(directory))
    except FileNotFoundError:
        return []


def open_private(path: str, flags: int) -> int:
    """Open `path`, creating it with mode 0600. Pass this function as the `opener` of `open`."""
    return os.open(to_extended_path(path), flags, 0o600)


def open_for_read(path: AnyPath, buffering: int = -1) -> BinaryIO:
    """Open `path` for binary reading, without preventing other processes from renaming or deleting it."""
    if sys.platform == "win32":
        return open(
            _retry_on_sharing_violation(lambda: win32.open_shared(to_extended_path(path)), is_read=True),
            "rb",
            buffering,
        )
    return open(path, "rb", buffering)


def read_bytes(path: AnyPath) -> bytes:
    """Return the content of `path`, opened with `open_for_read`."""
    with open_for_read(path, buffering=0) as file:
        return file.read()


def sync_file(descriptor: int) -> None:
    """Flush the file `descriptor` to stable storage."""
    if sys.platform == "darwin":
        import fcntl

        # Plain fsync leaves the data in the drive's cache there. Network volumes lack the stronger call.
        with suppress_and_log(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_directory(path: AnyPath) -> None:
    """Flush the entries of the directory `path` to stable storage, if its file system supports that."""
    if sys.platform == "win32":
        # Some Windows file systems cannot flush a directory, and every rename is already write-through.
        with suppress_and_log(OSError):
            win32.flush_directory(to_extended_path(path))
    else:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            sync_file(descriptor)
        except OSError as error:
            if error.errno not in _SYNC_UNSUPPORTED_ERRNOS:
                raise
        finally:
            os.close(descriptor)


def write_atomically(
    path: Path, content: bytes | Iterable[bytes], *, durable: bool = True, staging_directory: str | None = None
) -> None:
    """Replace `path` with `content` atomically, and sync it if `durable` is set.

    A new file is private. An existing file keeps its mode and the symlinks to it. The content is first written next to
    `path`, or in `staging_directory`, which must be on the same file system.
    """
    mount_guard.require_root(path)
    path = Path(to_extended_path(resolve_path(path)))
    make_directory(path.parent)
    temporary_path = f"{path}.{os.urandom(4).hex()}.unfinished"
    if staging_directory:
        temporary_path = os.path.join(staging_directory, os.path.basename(temporary_path))
    try:
        with open(temporary_path, "xb", opener=open_private) as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            if durable:
                sync_file(file.fileno())
        if path.exists() and (mode := path.stat().st_mode) != os.stat(temporary_path).st_mode:
            os.chmod(temporary_path, mode)
        replace_file(temporary_path, path)
    except BaseException:
        with suppress_and_log(OSError):
            remove_file(temporary_path)
        raise
    if durable:
        sync_directory(path.parent)


def get_file_version(path: AnyPath) -> str:
    """Return a token that changes whenever the file changes, or an empty string if `path` does not exist."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return ""
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def hash_file(path: AnyPath) -> str:
    """Return the SHA-256 digest of the file at `path`, in hexadecimal."""
    digest = hashlib.sha256()
    with open_for_read(path, buffering=0) as file:
        while chunk := file.read(1 << 17):
            digest.update(chunk)
    return digest.hexdigest()


def is_within(path: AnyPath, directory: AnyPath) -> bool:
    """Return whether `path` is `directory` or is below it, after resolving the links in both."""
    return Path(resolve_path(path)).is_relative_to(resolve_path(directory))


def is_link(entry: os.DirEntry[str]) -> bool:
    """Return whether `entry` is a symlink or a Windows junction, which Python reports as a plain directory."""
    if sys.platform == "win32" and entry.stat(follow_symlinks=False).st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT:
        return True
    return entry.is_symlink()


def rename_path(source: AnyPath, target: AnyPath) -> None:
    """Rename the file or directory `source` to `target`, which must not exist."""
    if sys.platform == "win32":
        _retry_on_sharing_violation(
            lambda: win32.move_file(to_extended_path(source), to_extended_path(target), replacing=False)
        )
    else:
        os.rename(source, target)


def replace_file(source: AnyPath, target: AnyPath) -> None:
    """Rename the file `source` to `target`, atomically replacing an existing `target`."""
    if sys.platform == "win32":
        _retry_on_sharing_violation(
            lambda: win32.move_file(to_extended_path(source), to_extended_path(target), replacing=True),
            removed_path=target,
        )
    else:
        os.replace(source, target)


def remove_file(path: AnyPath, *, missing_ok: bool = False) -> None:
    """Delete the file at `path`, even if it is read-only."""
    try:
        _retry_on_sharing_violation(lambda: os.unlink(to_extended_path(path)), removed_path=path)
    except FileNotFoundError:
        if not missing_ok:
            raise


def remove_tree(directory: AnyPath, *, missing_ok: bool = False) -> None:
    """Delete `directory` recursively, including read-only entries. Links are deleted and never followed."""
    directory = to_extended_path(directory)
    if missing_ok and not os.path.lexists(directory):
        return
    if os.path.islink(directory):
        remove_file(directory)
        return
    if not os.access(directory, os.R_OK | os.W_OK | os.X_OK):
        os.chmod(directory, 0o700)
    with os.scandir(directory) as listing:
        entries = list(listing)
    for entry in entries:
        remove_entry = remove_tree if entry.is_dir(follow_symlinks=False) and not is_link(entry) else remove_file
        remove_entry(entry.path)
    _retry_on_sharing_violation(lambda: os.rmdir(directory), removed_path=directory)


def _retry_on_sharing_violation(
    operation: Callable[[], T], *, removed_path: AnyPath | None = None, is_read: bool = False
) -> T:
    """Return the result of `operation`, retrying on Windows while another process has the file open.

    Windows also refuses to delete or replace a read-only file, so that attribute is cleared on `removed_path`.
    """
    if sys.platform == "win32":
        for delay in _RETRY_DELAYS_SECONDS:
            try:
                return operation()
            except OSError as error:
                # Windows also returns ACCESS_DENIED for an open target, and for a directory that contains an open file.
                if error.winerror == win32.ACCESS_DENIED:
                    # A read gets this error transiently only while the file is being replaced.
                    if is_read and delay > 0.05:
                        raise
                    if removed_path:
                        with suppress_and_log(OSError):
                            os.chmod(to_extended_path(removed_path), stat.S_IWRITE)
                elif error.winerror not in (win32.SHARING_VIOLATION, win32.LOCK_VIOLATION, win32.DIRECTORY_NOT_EMPTY):
                    raise
            time.sleep(delay)
    return operation()
