"""Defines read access to a session in any tier, and implements it for a directory."""

import os
import sys
from collections.abc import Iterator
from typing import Protocol

import msgspec

from pipeline.dsh import frames, names
from pipeline.dsh.directory import find_newest_log, get_total_size, list_files
from pipeline.dsh.log import LogReader, UnreadableSessionError, read_file_chunks
from pipeline.util.filesystem import open_for_read


class ReadableSession(Protocol):
    """A small, picklable handle to a session. Each method raises UnreadableSessionError or OSError."""

    @property
    def size(self) -> int:
        """Return the size in bytes of the files as DSH wrote them, or 0 if it is unknown."""

    @property
    def group(self) -> tuple[str, int] | None:
        """Return a group key and an offset. Sessions with one key are read fastest together, in offset order."""

    def open_log(self, *, exact: bool = False) -> LogReader:
        """Start a new pass over the log that DSH would read.

        Unless `exact` is set, a stream row may have its text in one piece and no delays.
        """

    def get_stamp_and_size(self) -> tuple[str, int]:
        """Return a token that changes whenever the files change, and their current size."""

    def find_framing_fault(self) -> frames.FramingFault | None:
        """Return the fault in the log's zstd frames that DSH would reject, if any."""

    def is_readable_by_others(self) -> bool:
        """Return whether file permissions let other users read the log."""


class SessionDirectory(msgspec.Struct, gc=False):
    """A ReadableSession that is stored as a directory of files."""

    path: str
    size: int = 0
    # Whether the directory is immutable, so that a total below `size` means truncation.
    is_final: bool = False

    @property
    def group(self) -> None:
        """Return None, because a directory shares no storage with other sessions."""
        return None

    def open_log(self, *, exact: bool = False) -> LogReader:
        """Start a new pass over the newest log in the directory, which is exact whatever `exact` is."""
        path = find_newest_log(self.path)
        return LogReader(self._read_chunks(path), has_checksums=names.is_compressed(path))

    def _read_chunks(self, path: str) -> Iterator[bytes]:
        with open_for_read(path, buffering=0) as file:
            # Measure first, because the directory may be moved while the open file is read.
            is_truncated = (
                self.is_final
                and os.fstat(file.fileno()).st_size < self.size
                and self.get_stamp_and_size()[1] < self.size
            )
            yield from read_file_chunks(file, compressed=names.is_compressed(path))
        if is_truncated:
            # Without this check, truncation would look like a torn write.
            raise UnreadableSessionError("it is shorter than when it was stored")

    def get_stamp_and_size(self) -> tuple[str, int]:
        """Return the serialized states of the files, and their total size."""
        files = list_files(self.path)
        return msgspec.json.encode(files, order="sorted").decode(), get_total_size(files)

    def find_framing_fault(self) -> frames.FramingFault | None:
        """Return the framing fault of the newest log, if it is compressed and has one."""
        path = find_newest_log(self.path)
        return frames.find_framing_fault(path) if names.is_compressed(path) else None

    def is_readable_by_others(self) -> bool:
        """Return whether the log's mode lets the group or others read it. This is False on Windows."""
        return sys.platform != "win32" and bool(os.stat(find_newest_log(self.path)).st_mode & 0o044)
