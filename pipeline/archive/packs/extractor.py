"""Extracts the files of a packed session. Every operation raises UnreadableSessionError or OSError."""

import hashlib
import os
import re
import sys
from contextlib import closing
from functools import cache
from itertools import accumulate, pairwise
from typing import BinaryIO

import msgspec

from pipeline.archive.catalog.model import FileRecord, PackLocation, UnsafeNameError
from pipeline.archive.file_copy import finish_flushed_file, flush_file, set_metadata
from pipeline.archive.packs import tar_stream
from pipeline.archive.packs.member import FilePart, MemberMetadata, PackedFile, read_content
from pipeline.archive.packs.reader import open_member, read_metadata
from pipeline.dsh import frames
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import make_directory, open_private, sync_directory
from pipeline.util.paths import join_record_path

_UNSAFE_PATH_PATTERN = re.compile(r"(?:^|/)\.{0,2}(?:/|$)|\0" + (r"|[\\:]" if sys.platform == "win32" else ""))
# Most sessions have a log, a lock and a cache document.
_MAX_OPEN_FILE_COUNT = 4

_get_recompressor = cache(frames.Recompressor)


class SessionExtractor:
    """Writes a session's directory and cache document, which are not durable until `sync_files` returns."""

    def __init__(
        self, packs_directory: str, location: PackLocation, directory: str, document: str, *, durable: bool = True
    ) -> None:
        self._metadata = _require_safe_paths(read_metadata(packs_directory, location))
        self._directory, self._durable = directory, durable
        self._recompressed_logs: dict[str, FileRecord] = {}
        self._open_files: list[tuple[BinaryIO, str, FileRecord]] = []
        os.mkdir(directory, 0o700)
        for name in self._metadata.directories.keys() - {"."}:
            make_directory(join_record_path(directory, name))
        try:
            with open_member(packs_directory, location) as cursor:
                self._write_files(cursor, document)
            # Everything is modified before the first sync, so that the file system commits it together.
            for name, record in self._metadata.directories.items():
                set_metadata(join_record_path(directory, name), record)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Close the files that were not synced. Windows cannot remove a directory that contains an open file."""
        while self._open_files:
            with suppress_and_log(OSError):
                self._open_files.pop()[0].close()

    def sync_files(self) -> dict[str, FileRecord]:
        """Sync the files and directories, in any thread, and return the records of the logs whose bytes changed.

        Those logs have the same lines in the same frames, from a libzstd that compresses them differently.
        """
        self._sync_open_files()
        for name in self._metadata.directories if self._durable else ():
            sync_directory(join_record_path(self._directory, name))
        return self._recompressed_logs

    def _write_files(self, cursor: tar_stream.TarReader, document: str) -> None:
        for file in self._metadata.files:
            digest = self._write_file(cursor, file, join_record_path(self._directory, file.name))
            if file.record.sha256 not in (None, digest):
                if not any(part.frames for part in file.parts):
                    raise tar_stream.CorruptPackError
                self._recompressed_logs[file.name] = msgspec.structs.replace(file.record, sha256=digest)
        if self._metadata.document:
            self._write_file(cursor, self._metadata.document, document)

    def _write_file(self, cursor: tar_stream.TarReader, file: PackedFile, path: str) -> str:
        if len(self._open_files) >= _MAX_OPEN_FILE_COUNT:
            self._sync_open_files()
        target = open(path, "xb", 1 << 17, opener=open_private)  # noqa: SIM115
        self._open_files.append((target, path, file.record))
        digest = hashlib.sha256()
        for part in file.parts:
            cursor.open_next_file()
            for chunk in [_compress_part(cursor, part)] if part.frames else iter(cursor.read, b""):
                digest.update(chunk)
                target.write(chunk)
        flush_file(target, path, file.record)
        if self._durable and file.parts and sys.platform == "linux":
            # This starts the writeback, so that the sync has less to wait for.
            os.posix_fadvise(target.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return digest.hexdigest()

    def _sync_open_files(self) -> None:
        with closing(self):
            for target, path, record in self._open_files:
                with target:
                    finish_flushed_file(target, path, record, durable=self._durable)


def _compress_part(cursor: tar_stream.TarReader, part: FilePart) -> bytes:
    """Return the frames that DSH wrote for `part`, whose decompressed content is the current file of `cursor`."""
    sizes, compress = part.frames or [], _get_recompressor().compress_frame
    content, flags = memoryview(read_content(cursor, part)), part.has_content_size or [False] * len(sizes)
    bounds = pairwise(accumulate(sizes, initial=0))
    return b"".join([compress(content[start:end], flag) for (start, end), flag in zip(bounds, flags, strict=True)])


def _require_safe_paths(metadata: MemberMetadata) -> MemberMetadata:
    for name in (*metadata.directories, *(file.name for file in metadata.files)):
        if name != "." and _UNSAFE_PATH_PATTERN.search(name):
            raise UnsafeNameError(f'its pack names the file "{name}", which cannot be written here')
    return metadata
