"""Reproduces DSH's zstd frames, and detects the framing faults that a decompressor ignores."""

import os
from collections.abc import Generator
from typing import BinaryIO, NamedTuple

import zstandard

from pipeline.util.filesystem import open_for_read

_SKIPPABLE_MAGIC_SUFFIX = b"\x2a\x4d\x18"
_MAX_FRAME_HEADER_BYTES = 18
_RUN_LENGTH_BLOCK = 1
_DESCRIPTOR_OFFSET = 4
# Frame_Content_Size_Flag and Single_Segment_Flag of RFC 8878. The header has a content size if either is non-zero.
_CONTENT_SIZE_FLAGS = 0b1110_0000


class FramingFault(NamedTuple):
    """A fault in a log's frames, as the kind and the detail of a `doctor` finding."""

    kind: str
    detail: str


def has_overrun_last_frame(file: BinaryIO, last_read: bytes, decompressor: zstandard.ZstdDecompressor) -> bool:
    """Return whether `file` ends in a complete frame whose content is not the end of `last_read`.

    A block with a corrupt size can extend over the rest of the file, which otherwise looks like a torn write.
    """
    file.seek(max(file.tell() - zstandard.BLOCKSIZE_MAX, 0))
    _, magic, frame_body = file.read(zstandard.BLOCKSIZE_MAX).rpartition(zstandard.FRAME_HEADER)
    try:
        lines = decompressor.stream_reader(magic + frame_body).read(zstandard.BLOCKSIZE_MAX)
        if len(lines) == zstandard.BLOCKSIZE_MAX or last_read.endswith(lines[-len(last_read) :]):
            return False
        (frame := decompressor.decompressobj()).decompress(magic + frame_body)
    except zstandard.ZstdError:
        return False  # The magic number was not the start of a frame.
    return frame.eof and lines.startswith(b"{")


def find_framing_fault(path: str) -> FramingFault | None:
    """Return the fault that stops DSH from resuming or listing the compressed log at `path`, if any."""
    if _has_skippable_frame(path):
        return FramingFault("unresumable", f"{os.path.basename(path)} has a zstd skippable frame.")
    return find_header_fault(path)


def find_header_fault(path: str) -> FramingFault | None:
    """Return a fault unless the first frame of the log at `path` holds exactly one line."""
    with open_for_read(path) as file:
        first_frame = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=False).read(1 << 20)
    if first_frame.count(b"\n") == 1 and first_frame.endswith(b"\n"):
        return None
    return FramingFault("unlisted", f"The first frame of {os.path.basename(path)} is not its header alone.")


def _has_skippable_frame(path: str) -> bool:
    """Detect a skippable frame by walking the block headers, since compressed data can contain its magic number."""
    with open_for_read(path) as file:
        while _skip_frame(file):
            pass
        return file.read(4)[1:] == _SKIPPABLE_MAGIC_SUFFIX


def _skip_frame(file: BinaryIO) -> bool:
    """Seek past the data frame at the current offset, or return False without seeking if none starts there.

    For a torn frame, the new offset is past the end of the file.
    """
    frame_header = file.read(_MAX_FRAME_HEADER_BYTES)
    file.seek(-len(frame_header), os.SEEK_CUR)
    try:
        if not frame_header.startswith(zstandard.FRAME_HEADER):
            return False
        has_checksum = zstandard.get_frame_parameters(frame_header).has_checksum
        file.seek(zstandard.frame_header_size(frame_header), os.SEEK_CUR)
    except zstandard.ZstdError:
        return False
    is_last_block = False
    while not is_last_block and (header := file.read(3)):
        fields = int.from_bytes(header, "little")
        is_last_block = bool(fields & 1)
        file.seek(1 if fields >> 1 & 3 == _RUN_LENGTH_BLOCK else fields >> 3, os.SEEK_CUR)
    file.seek(4 * has_checksum, os.SEEK_CUR)
    return True


class DecodedFrame(NamedTuple):
    """A frame's decompressed content, and whether its header states the size of that content."""

    content: memoryview
    has_content_size: bool


class Recompressor:
    """Compresses as DSH does: streaming, at level 3, with a checksum."""

    def __init__(self) -> None:
        self._compressor = zstandard.ZstdCompressor(level=3, write_checksum=True)
        self._decompressor = zstandard.ZstdDecompressor()

    def compress_frame(self, content: bytes | memoryview, has_content_size: bool = False) -> bytes:
        """Return `content` as one frame. DSH's frames have a content size under Node 26, and none under 22 or 24."""
        stream = self._compressor.compressobj(size=len(content) if has_content_size else -1)
        return stream.compress(content) + stream.flush()

    def split_frames(self, path: str, buffer: memoryview) -> Generator[DecodedFrame | range]:
        """Yield each frame of the log at `path`: decoded if `compress_frame` reproduces it, else as a byte range.

        The content of a decoded frame is a slice of `buffer`, which the next frame overwrites.
        """
        with open_for_read(path, buffering=0) as source, open_for_read(path, buffering=1 << 16) as file:
            size, start, reader = os.fstat(file.fileno()).st_size, 0, None
            while start < size:
                if reader is None:
                    source.seek(start)
                    reader = self._decompressor.stream_reader(source, read_size=1 << 15, closefd=False)
                try:
                    content = buffer[: reader.readinto(buffer)]
                except zstandard.ZstdError:
                    content = buffer[:0]
                # The header says which kind of frame this is, so each frame is compressed only once.
                header = file.read(_DESCRIPTOR_OFFSET + 1)
                has_content_size = bool(int.from_bytes(header[_DESCRIPTOR_OFFSET:]) & _CONTENT_SIZE_FLAGS)
                encoded = self.compress_frame(content, has_content_size) if content else None
                if encoded and header + file.read(len(encoded) - len(header)) == encoded:
                    start += len(encoded)
                    yield DecodedFrame(content, has_content_size)
                else:
                    file.seek(start)
                    reader = None
                    span = range(start, file.seek(min(file.tell(), size) if _skip_frame(file) else size))
                    start = span.stop
                    yield span
