"""Reads and writes bundles, which are zip files with a cold root's layout, and reads DSH's zip export.

Both are untrusted input.
"""

import os
import re
import shutil
import stat
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import msgspec
import zstandard

from pipeline.archive.catalog.model import FORMAT_VERSION, Entry, Manifest, VersionedRecord
from pipeline.dsh import names
from pipeline.notices import archive as archive_notices, exchange as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.formatting import to_single_line

MANIFEST_NAME = "manifest.json"
# A bundle has no trash and no packs, and the zip checksums its manifest, so format 3 adds nothing to it.
BUNDLE_VERSION = 2
_MAX_FILE_COUNT = 1_000_000
_MAX_TOTAL_BYTES = 64 << 30
# Uncompressed logs deflate about 10:1. Only a zip bomb approaches 1000:1.
_MAX_EXPANSION_RATIO = 200
_MIN_SIZE_LIMIT_BYTES = 64 << 20
_MAX_MANIFEST_BYTES = 256 << 20
# Compressed logs may expand to this many bytes in total, or by _MAX_EXPANSION_RATIO if that is more.
MIN_LOG_LIMIT_BYTES = 1 << 30
MAX_PATH_DEPTH = 100

_UNSAFE_PATH = re.compile(r"(^|/)(\.\.?(/|$)|[A-Za-z]:|/)|[\\\x00]")
_ATTACHMENT_PATH = re.compile(r"(?:attachments/|media/sha256.|files/[0-9a-f]{2}/)([0-9a-f]{64})(?:[./].*)?", re.DOTALL)
_EXPORTED_LOG_PATH = re.compile(r"(?:subagents/[^/]+/)?(session[^/]*\.jsonl)")
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError)


class Bundle:
    """An open zip file. Call `validate_layout` before extracting. Methods raise InvalidInputError or OSError."""

    def __init__(self, path: str) -> None:
        self.path = path
        with self._translate_zip_errors():
            self._zip = zipfile.ZipFile(path)
        self.sizes = {info.filename: info.file_size for info in self._zip.infolist() if not info.is_dir()}

    def close(self) -> None:
        """Close the zip file."""
        self._zip.close()

    def validate_layout(self) -> None:
        """Reject unsafe paths, links, duplicate names, unsupported compression and content beyond the size limits."""
        infos = self._zip.infolist()
        if len(infos) > _MAX_FILE_COUNT:
            raise InvalidInputError(notices.TOO_MANY_FILES(path=self.path, limit=_MAX_FILE_COUNT))
        for info in infos:
            name = to_single_line(info.orig_filename)[:200]
            if _UNSAFE_PATH.search(info.orig_filename):
                raise InvalidInputError(notices.LEADS_OUTSIDE(path=self.path, name=name))
            if info.filename.count("/") > MAX_PATH_DEPTH:
                raise InvalidInputError(notices.PATH_TOO_DEEP(path=self.path, name=name, limit=MAX_PATH_DEPTH))
            if stat.S_IFMT(info.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
                raise InvalidInputError(notices.HOLDS_A_LINK(path=self.path, name=name))
            if info.flag_bits & 1 or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise self._create_damage_error(f"{name} is encrypted, or compressed in a way that no bundle is")
        if len(self.sizes) < sum(not info.is_dir() for info in infos):
            raise self._create_damage_error("it has two files of one name")
        limit = min(_MAX_TOTAL_BYTES, max(_MAX_EXPANSION_RATIO * os.path.getsize(self.path), _MIN_SIZE_LIMIT_BYTES))
        if (size := sum(self.sizes.values())) > limit:
            raise InvalidInputError(notices.TOO_LARGE(path=self.path, size=size, limit=limit))
        self._check_decompressed_log_size()

    def _check_decompressed_log_size(self) -> None:
        """Raise InvalidInputError once the logs exceed the limit. They are decoded, as a frame may omit its size."""
        limit = max(_MAX_EXPANSION_RATIO * os.path.getsize(self.path), MIN_LOG_LIMIT_BYTES)
        decompressor, buffer, total_bytes = zstandard.ZstdDecompressor(), bytearray(1 << 20), 0
        for name in self.sizes:
            if names.parse_generation(name.rpartition("/")[2]) is None or not names.is_compressed(name):
                continue
            # A damaged log is reported with its session, and does not stop the others.
            with self.open(name) as file, suppress_and_log(zstandard.ZstdError):
                reader = decompressor.stream_reader(file, read_across_frames=True)
                while byte_count := reader.readinto(buffer):
                    total_bytes += byte_count
                    if total_bytes > limit:
                        raise InvalidInputError(notices.LOGS_TOO_LARGE(path=self.path, limit=limit))

    def list_sessions(self) -> list[tuple[Entry, dict[str, str]]]:
        """Return each entry with its zip member names, keyed by path relative to the session's directory."""
        if (size := self.sizes[MANIFEST_NAME]) > _MAX_MANIFEST_BYTES:
            raise InvalidInputError(notices.TOO_LARGE(path=self.path, size=size, limit=_MAX_MANIFEST_BYTES))
        with self.open(MANIFEST_NAME) as file:
            content = file.read(size + 1)
        try:
            if (version := msgspec.json.decode(content, type=VersionedRecord).version) > FORMAT_VERSION:
                raise InvalidInputError(archive_notices.NEWER_FORMAT(path=self.path, version=version))
            entries = msgspec.json.decode(content, type=Manifest).entries
        except (ValueError, RecursionError) as error:
            raise self._create_damage_error(f"its manifest: {error}") from None
        files: dict[str, dict[str, str]] = defaultdict(dict)
        for name in self.sizes:
            if len(parts := name.split("/", 2)) == 3 and parts[0] == "sessions":
                files[parts[1]][parts[2]] = name
        for key, entry in entries.items():
            entry.key, entry.packed = key, None
            for name in (key, entry.project_dir, entry.directory_name):
                if "/" in name or _UNSAFE_PATH.search(name):
                    raise InvalidInputError(notices.LEADS_OUTSIDE(path=self.path, name=to_single_line(name)[:200]))
            if not names.filter_log_names(files[key]):
                raise self._create_damage_error(f"it lacks the log of {to_single_line(entry.id)}")
        for key, members in files.items():
            listed_names = self._get_listed_names(entries[key], members) if key in entries else set()
            if unlisted_names := members.keys() - listed_names:
                name = to_single_line(members[min(unlisted_names)])[:200]
                raise InvalidInputError(notices.FILE_UNLISTED(path=self.path, name=name))
        return [(entry, files[key]) for key, entry in entries.items()]

    def _get_listed_names(self, entry: Entry, members: dict[str, str]) -> set[str]:
        """Return the file names that `entry` allows. One without file records, as the plugin wrote, allows logs."""
        try:
            return {*(entry.get_file_records() or names.filter_log_names(members)), names.LOCK_FILE}
        except (ValueError, RecursionError) as error:
            raise self._create_damage_error(f"its manifest: {error}") from None

    def list_exported_logs(self) -> list[dict[str, str]]:
        """Return a mapping from log name to zip member name for each session in DSH's export."""
        matches = (match for name in self.sizes if (match := _EXPORTED_LOG_PATH.fullmatch(name)))
        return [{match[1]: match[0]} for match in matches if names.parse_generation(match[1]) is not None]

    def list_attachments(self) -> dict[str, str]:
        """Return the zip member names of the attachments, keyed by digest."""
        return {match[1]: match[0] for name in self.sizes if (match := _ATTACHMENT_PATH.fullmatch(name))}

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        """Yield a reader for the member `name`, which returns at most the member's declared size."""
        with self._translate_zip_errors(), self._zip.open(name) as file:
            yield file

    @contextmanager
    def _translate_zip_errors(self) -> Iterator[None]:
        try:
            yield
        except _ZIP_ERRORS as error:
            raise self._create_damage_error(to_single_line(str(error)) or "it ends too soon") from None

    def _create_damage_error(self, cause: str) -> InvalidInputError:
        return InvalidInputError(notices.DAMAGED(path=self.path, cause=cause[:300]))


def add_file(archive: zipfile.ZipFile, name: str, source: IO[bytes], size: int) -> None:
    """Store `size` bytes from `source` in `archive` as `name`.

    Times and modes are recorded in the manifest instead. Logs and images are already compressed, so it is not deflated.
    """
    info = zipfile.ZipInfo(name)
    info.external_attr, info.file_size = (stat.S_IFREG | 0o600) << 16, size
    with archive.open(info, "w") as target:
        shutil.copyfileobj(source, target, 1 << 20)
