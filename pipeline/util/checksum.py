"""Adds and verifies a CRC-32 as the last member of a JSON object. It covers the bytes before that member."""

import re
import zlib
from collections.abc import Iterable, Iterator

_TRAILER_FORMAT = b',"checksum":"%08x"}'
_TRAILER = re.compile(rb',"checksum":"([0-9a-f]{8})"\}\s*\Z')
_MAX_TRAILER_BYTES = 64


def append_checksum(encoded: bytes) -> bytes:
    """Return the non-empty JSON object `encoded` with a checksum as its last member."""
    return encoded[:-1] + _TRAILER_FORMAT % zlib.crc32(encoded[:-1])


def append_checksum_to_chunks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the non-empty JSON object in `chunks` with a checksum as its last member."""
    checksum, pending = 0, b""
    for chunk in filter(None, chunks):
        checksum = zlib.crc32(pending, checksum)
        yield pending
        pending = chunk
    yield pending[:-1] + _TRAILER_FORMAT % zlib.crc32(pending[:-1], checksum)


def verify_checksum(content: bytes) -> bool:
    """Return whether `content` has a checksum. Raise ValueError if it has one that does not match."""
    trailer = _TRAILER.search(content, max(len(content) - _MAX_TRAILER_BYTES, 0))
    if trailer and zlib.crc32(memoryview(content)[: trailer.start()]) != int(trailer[1], 16):
        raise ValueError("its content does not match its checksum")
    return trailer is not None
