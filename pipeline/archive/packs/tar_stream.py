"""Reads and writes the pack file format: one tar in one zstd frame."""

import hashlib
import mmap
import os
import sys
import tarfile
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any, BinaryIO, cast

import zstandard

from pipeline.dsh.log import UnreadableSessionError
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import get_file_version, open_for_read, open_private, sync_file

_BLOCK_BYTES = 512
_END_MARKER = bytes(2 * _BLOCK_BYTES)
_CHUNK_BYTES = 1 << 18
# Most of the gain lies between sessions, so matches are looked for across the whole pack.
# Sampling them sparsely saves a quarter of the time, for less than 1% of the size.
_COMPRESSION_PARAMETERS = zstandard.ZstdCompressionParameters.from_level(
    8,
    window_log=25,
    hash_log=20,
    enable_ldm=True,
    ldm_min_match=128,
    ldm_hash_rate_log=8,
    ldm_hash_log=17,
    ldm_bucket_size_log=3,
    write_checksum=1,
)
# A pack up to this size is decompressed once and kept in memory. The rest of a larger one is streamed.
_MAX_BUFFERED_BYTES = 56 << 20


class CorruptPackError(UnreadableSessionError):
    """A pack cannot be decompressed or parsed, or fails a digest check."""

    def __init__(self) -> None:
        super().__init__("its pack is damaged")


class TarWriter:
    """Writes a new pack at `path`. `position` is the current offset in the decompressed tar."""

    def __init__(self, path: str) -> None:
        self._file = open(path, "xb", opener=open_private)  # noqa: SIM115
        self._stream = zstandard.ZstdCompressor(compression_params=_COMPRESSION_PARAMETERS).stream_writer(
            self._file, closefd=False
        )
        self.position = 0

    def add_file(self, name: str, size: int, chunks: Iterable[bytes | bytearray], mtime_ns: int) -> None:
        """Write one tar file, whose `chunks` must total `size` bytes."""
        header = tarfile.TarInfo(name)
        header.size, header.mode, header.mtime = size, 0o600, max(mtime_ns, 0) // 10**9
        self.write_chunks([header.tobuf(tarfile.GNU_FORMAT, "utf-8")])
        self.write_chunks(chunks)
        self.write_chunks([bytes(-size % _BLOCK_BYTES)])

    def write_chunks(self, chunks: Iterable[bytes | bytearray]) -> None:
        """Append `chunks` to the tar unchanged."""
        for chunk in chunks:
            self._stream.write(chunk)
            self.position += len(chunk)

    def finish_archive(self) -> None:
        """End the tar and the zstd frame, and sync the file."""
        self._stream.write(_END_MARKER)
        self._stream.flush(zstandard.FLUSH_FRAME)
        self._file.flush()
        sync_file(self._file.fileno())
        if sys.platform == "linux":
            # Drop the page cache, so that verification reads from the disk.
            os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def close(self) -> None:
        """Close the file, which is incomplete unless `finish_archive` was called."""
        self._file.close()


class TarReader:
    """Reads the tar of a pack sequentially. Every method raises CorruptPackError for invalid data."""

    def __init__(self, source: memoryview | BinaryIO, position: int) -> None:
        self._source, self.position = source, position
        # The unread bytes of the current file.
        self.remaining_bytes = 0
        # While this is a list, `finish_file` appends the digest of each file.
        self.digests: list[str] | None = None
        self._digest: Any = None

    def read_exact(self, size: int) -> bytes:
        """Return the next `size` bytes of the tar, regardless of file boundaries."""
        if isinstance(self._source, memoryview):
            data = bytes(self._source[self.position : self.position + size])
        else:
            try:
                data = self._source.read(size)
            except zstandard.ZstdError:
                raise CorruptPackError from None
        if len(data) != size:
            raise CorruptPackError
        self.position += size
        return data

    def read_chunks(self, size: int) -> Iterator[bytes]:
        """Return an iterator over the next `size` bytes of the tar."""
        return (self.read_exact(min(_CHUNK_BYTES, size - start)) for start in range(0, size, _CHUNK_BYTES))

    def skip_bytes(self, size: int) -> None:
        """Advance by `size` bytes."""
        if isinstance(self._source, memoryview):
            self.position += size
        else:
            deque(self.read_chunks(size), maxlen=0)

    def read(self, size: int = _CHUNK_BYTES) -> bytes:
        """Return up to `size` bytes of the current file."""
        size = min(size, self.remaining_bytes)
        self.remaining_bytes -= size
        data = self.read_exact(size)
        if self._digest:
            self._digest.update(data)
        return data

    def finish_file(self) -> None:
        """Advance past the current file and its padding, and record its digest if `digests` is a list."""
        if self._digest and self.digests is not None:
            while self.read():
                pass
            self.digests.append(self._digest.hexdigest())
        self._digest = None
        self.skip_bytes(self.remaining_bytes + -(self.position + self.remaining_bytes) % _BLOCK_BYTES)
        self.remaining_bytes = 0

    def open_next_file(self) -> str | None:
        """Advance to the next file and return its name, or None at the end.

        `tarfile` would take several times as long.
        """
        self.finish_file()
        header = self.read_exact(_BLOCK_BYTES)
        if header == _END_MARKER[:_BLOCK_BYTES]:
            return None
        try:
            self.remaining_bytes = int.from_bytes(header[125:136]) if header[124] == 0x80 else int(header[124:135], 8)
        except ValueError:
            raise CorruptPackError from None
        name = header[:100]
        if self.remaining_bytes < 0:
            raise CorruptPackError
        if header[156:157] == tarfile.GNUTYPE_LONGNAME:
            name = self.read()
            self.open_next_file()
        elif self.digests is not None:
            self._digest = hashlib.sha256()
        return name.partition(b"\0")[0].decode(errors="replace")


class _DecompressionContext:
    """A buffer and a decompressor for one pack.

    They are reused, since new memory costs three times as much as decompression.
    """

    def __init__(self) -> None:
        self.buffer, self.decompressor = allocate_buffer(_MAX_BUFFERED_BYTES), zstandard.ZstdDecompressor()


_free_contexts = deque[_DecompressionContext](maxlen=1)


def allocate_buffer(size: int) -> memoryview:
    """Return a buffer of `size` bytes, whose pages the system allocates on first write."""
    memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    if sys.platform == "linux":
        with suppress_and_log(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)


class DecompressedPack:
    """The start of a pack's tar in memory, which for most packs is the entire tar."""

    def __init__(self, path: str) -> None:
        try:
            context = _free_contexts.pop()
        except IndexError:
            context = _DecompressionContext()
        weakref.finalize(self, _free_contexts.append, context)
        self._path = path
        filled_bytes, has_failed = self._fill_buffer(context, 0, _CHUNK_BYTES)
        if has_failed:
            # A failed read returns no data, so the range before the damage is read again in small steps.
            filled_bytes, _ = self._fill_buffer(context, filled_bytes, _BLOCK_BYTES)
        self._head, self._has_more = context.buffer[:filled_bytes], filled_bytes == len(context.buffer)
        # The frame's own checksum then covers every byte.
        self.has_valid_checksum = not (has_failed or self._has_more) and self._head[-len(_END_MARKER) :] == _END_MARKER
        # Without that checksum, these are the offsets of the members that have passed their own digests.
        self.verified_offsets: set[int] = set()

    def _fill_buffer(self, context: _DecompressionContext, filled_bytes: int, step: int) -> tuple[int, bool]:
        """Decompress from offset `filled_bytes` in reads of `step` bytes.

        Return the offset reached, and whether a read failed.
        """
        buffer = context.buffer
        with suppress_and_log(zstandard.ZstdError), self._open_stream(context.decompressor) as stream:
            stream.seek(filled_bytes)
            while filled_bytes < len(buffer) and (
                read_count := stream.readinto(buffer[filled_bytes : filled_bytes + step])
            ):
                filled_bytes += read_count
            return filled_bytes, False
        return filled_bytes, True

    @contextmanager
    def _open_stream(self, decompressor: zstandard.ZstdDecompressor) -> Iterator[zstandard.ZstdDecompressionReader]:
        with open_for_read(self._path, buffering=0) as file:
            yield decompressor.stream_reader(file)

    @contextmanager
    def open_reader(self, offset: int = 0, end: int = sys.maxsize) -> Iterator[TarReader]:
        """Yield a reader at `offset`. It is invalid after the context exits, since the buffer may then be reused."""
        if end <= len(self._head) or not self._has_more:
            yield TarReader(self._head, offset)
        else:
            with self._open_stream(zstandard.ZstdDecompressor()) as stream, closing(stream):
                cursor = TarReader(cast(BinaryIO, stream), 0)
                cursor.skip_bytes(offset)
                yield cursor


# The sessions of a pack are read consecutively, so the last pack is cached, keyed by path and file version.
_pack_cache: dict[tuple[str, str], DecompressedPack] = {}


def load_pack(path: str) -> DecompressedPack:
    """Return the decompressed pack at `path`, from the cache if the file is unchanged. Raise OSError."""
    cache_key = path, get_file_version(path)
    if (pack := _pack_cache.get(cache_key)) is None:
        # The previous pack is released first, so that its buffer is reused.
        _pack_cache.clear()
        pack = _pack_cache[cache_key] = DecompressedPack(path)
    return pack


def clear_pack_cache() -> None:
    """Release the cached pack and its buffer."""
    _pack_cache.clear()
    _free_contexts.clear()
