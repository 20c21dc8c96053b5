"""Reads sessions from packs. Every function raises UnreadableSessionError or OSError."""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from io import BytesIO
from typing import BinaryIO, cast

import msgspec
import zstandard

from pipeline.archive.catalog.model import FORMAT_VERSION, PackLocation
from pipeline.archive.packs import tar_stream
from pipeline.archive.packs.member import (
    COMPRESSED_SUFFIX,
    LAYOUT_STEM,
    LOG_STEM,
    METADATA_NAME,
    ChecksummedMetadata,
    MemberMetadata,
    read_content,
)
from pipeline.archive.packs.pack_files import get_pack_path
from pipeline.dsh import frames
from pipeline.dsh.log import LogReader, UnreadableSessionError

_MAX_METADATA_BYTES = 256 << 20
_CHUNK_BYTES = 1 << 18
_LOG_PREFIXES = (f"{LOG_STEM}/", f"{LAYOUT_STEM}/{LOG_STEM}/")


def has_valid_checksum(packs: str, location: PackLocation) -> bool:
    """Return whether the zstd checksum of the pack at `location` was verified for the entire pack."""
    return tar_stream.load_pack(get_pack_path(packs, location.pack)).has_valid_checksum


def open_member(packs: str, location: PackLocation) -> AbstractContextManager[tar_stream.TarReader]:
    """Return a context manager for a tar reader at the start of the member at `location`."""
    return tar_stream.load_pack(get_pack_path(packs, location.pack)).open_reader(
        location.offset, location.offset + location.length
    )


def read_metadata(packs: str, location: PackLocation, *, verify_parts: bool = False) -> MemberMetadata:
    """Return the metadata of the member at `location`.

    Each part is verified against its digest if `verify_parts` is set or the pack's own checksum is not valid.
    """
    with open_member(packs, location) as cursor:
        cursor.digests = [] if verify_parts or not has_valid_checksum(packs, location) else None
        return _read_to_metadata(cursor, cursor.open_next_file())


def read_members(packs: str, pack: str) -> Iterator[MemberMetadata]:
    """Yield the verified metadata of each member, with `entry.packed` set. Raise at the first damaged member."""
    with tar_stream.load_pack(get_pack_path(packs, pack)).open_reader() as cursor:
        start, cursor.digests = 0, []
        while name := cursor.open_next_file():
            metadata = _read_to_metadata(cursor, name)
            metadata.entry.packed = PackLocation(pack, start, cursor.position - start)
            start, cursor.digests = cursor.position, []
            yield metadata


def _read_to_metadata(cursor: tar_stream.TarReader, name: str | None) -> MemberMetadata:
    """Advance `cursor` from the tar file `name` to the end of its member, and return the member's metadata."""
    while name and name.partition("/")[2] != METADATA_NAME:
        name = cursor.open_next_file()
    metadata = _decode_metadata(cursor.read(_MAX_METADATA_BYTES))
    if cursor.digests not in (None, metadata.list_digests()):
        raise tar_stream.CorruptPackError
    cursor.finish_file()
    return metadata


def _decode_metadata(content: bytes) -> MemberMetadata:
    try:
        checksummed = msgspec.json.decode(content, type=ChecksummedMetadata)
        if hashlib.sha256(checksummed.metadata).hexdigest() != checksummed.sha256:
            raise tar_stream.CorruptPackError
        metadata = msgspec.json.decode(checksummed.metadata, type=MemberMetadata)
    except ValueError:
        raise tar_stream.CorruptPackError from None
    if metadata.version > FORMAT_VERSION:
        raise UnreadableSessionError("its pack was written by a newer coldstore")
    metadata.entry.files = metadata.entry.files.copy()
    return metadata


def _verify_member(packs: str, location: PackLocation) -> None:
    """Verify the member at `location` before any of its text is used, since its digests follow its log."""
    pack = tar_stream.load_pack(get_pack_path(packs, location.pack))
    if not (pack.has_valid_checksum or location.offset in pack.verified_offsets):
        read_metadata(packs, location)
        pack.verified_offsets.add(location.offset)


def _read_log_chunks(packs: str, location: PackLocation) -> Iterator[bytes]:
    """Yield the decompressed bytes of the log that DSH would read, without joining its stream rows."""
    _verify_member(packs, location)
    with open_member(packs, location) as cursor:
        while (path := (name := cursor.open_next_file() or "").partition("/")[2]).startswith(_LOG_PREFIXES):
            if not path.startswith(LAYOUT_STEM):
                yield from _read_part_chunks(cursor, name)


def _read_exact_log_chunks(packs: str, location: PackLocation) -> Iterator[bytes]:
    """Yield the decompressed bytes of the log that DSH would read, as DSH wrote them."""
    parts = read_metadata(packs, location).files[0].parts
    with open_member(packs, location) as cursor:
        for part in parts:
            name = cursor.open_next_file() or ""
            if part.layout_sha256:
                yield from iter(partial(BytesIO(read_content(cursor, part)).read, _CHUNK_BYTES), b"")
            else:
                yield from _read_part_chunks(cursor, name)


def _read_part_chunks(cursor: tar_stream.TarReader, name: str) -> Iterator[bytes]:
    """Yield the content of `name`, which is the current file of `cursor`, decompressed if it is compressed."""
    source = cast(BinaryIO, cursor)
    if name.endswith(COMPRESSED_SUFFIX):
        source = cast(BinaryIO, zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True))
    try:
        while chunk := source.read(_CHUNK_BYTES):
            yield chunk
    except zstandard.ZstdError:
        raise UnreadableSessionError("the log is damaged") from None


class PackedSession(msgspec.Struct, gc=False):
    """A pack member that implements `ReadableSession`."""

    packs_directory: str
    location: PackLocation
    size: int

    @property
    def group(self) -> tuple[str, int]:
        """Return the pack name and offset by which reads are ordered."""
        return self.location.group

    def open_log(self, *, exact: bool = False) -> LogReader:
        """Return a reader of the newest log. Unless `exact` is set, a stream row may be one piece without delays."""
        read_chunks = _read_exact_log_chunks if exact else _read_log_chunks
        return LogReader(read_chunks(self.packs_directory, self.location), has_checksums=True)

    def get_stamp_and_size(self) -> tuple[str, int]:
        """Return a token that changes with the member's location, and the size in bytes."""
        return f"{self.location.pack} {self.location.offset}", self.size

    def find_framing_fault(self) -> frames.FramingFault | None:
        """Return the framing fault that was recorded when the session was packed, or None."""
        return read_metadata(self.packs_directory, self.location).fault

    def is_readable_by_others(self) -> bool:
        """Return whether the mode of the pack file lets other users read it."""
        return sys.platform != "win32" and bool(
            os.stat(get_pack_path(self.packs_directory, self.location.pack)).st_mode & 0o044
        )
