"""Splits the piece boundaries and delays of stream rows from a log's text, and joins them again exactly.

A stream row repeats an answer in pieces of a few bytes, which hides the repetition from zstd. Splitting turns
`"dt":[3,40],"texts":["a","b","c"]` into `"dt":[],"texts":["abc"]`. Joining only inserts bytes at recorded offsets, so
the rules that find rows can change without affecting stored packs.
"""

import re
import sys
from array import array
from collections.abc import Iterator
from io import BytesIO
from typing import Annotated, NamedTuple

import msgspec
import orjson

# Only these lines are searched, because a tool's arguments can have the same keys and must be read unchanged.
_LINE_PREFIXES = (
    b'{"type":"assistant/message"',
    b'{"type":"assistant/attempt"',
    b'{"type":"text-chunks"',
    b'{"type":"reasoning-chunks"',
    b'{"type":"tool-call-chunks"',
)
_ROW_START_PATTERN = re.compile(rb'"dt":(\[[,0-9]+\]),(?:"id":"[^"]*",)?(?:"name":"[^"]*",)?"(?:texts|args)":\["')
# Neither alternative can occur inside a list of JSON strings.
_ROW_END_PATTERN = re.compile(rb'"\]\}(?:,\{"type"|\}\n)')
_PIECE_SEPARATOR = b'","'
_UNMASK_TABLE = bytes.maketrans(b"\1\2", b'\\"')
_NATIVE_UTF_32 = "utf-32-le" if sys.byteorder == "little" else "utf-32-be"
# Each piece of a row takes over 100 bytes of memory while the row is processed, and content is copied several times.
_MAX_ROW_BYTES = 1 << 20
_MAX_CONTENT_BYTES = 16 << 20
# A layout stores each length and delay as a code point, since UTF-8 is a compact code that Python converts fast.
_DELAYS_DECODER = msgspec.json.Decoder(list[Annotated[int, msgspec.Meta(le=sys.maxunicode)]])
_ROWS_DECODER = msgspec.json.Decoder(list[Annotated[int, msgspec.Meta(ge=0, lt=1 << 31)]])


class SplitContent(NamedTuple):
    """The lines of a log with each stream row in one piece, and the `layout` that `join_rows` needs."""

    text: bytes
    layout: bytes


def split_rows(content: bytes) -> SplitContent | None:
    """Return `content` split, or None if it has no stream row or if `join_rows` does not reproduce it."""
    if len(content) > _MAX_CONTENT_BYTES:
        return None
    texts: list[bytes | memoryview] = []
    rows, lengths, delays = list[int](), array("I"), array("I")
    view, position, last_piece_length = memoryview(content), 0, 0
    for row_start, pieces_end in _find_rows(content):
        row_delays, pieces_start = _parse_delays(row_start[1]), row_start.end()
        text, piece_lengths = _merge_pieces(content[pieces_start:pieces_end])
        if row_delays and len(piece_lengths) == len(row_delays) + 1:
            delays_start, delays_end = row_start.start(1) + 1, row_start.end(1) - 1
            texts += view[position:delays_start], view[delays_end:pieces_start], text
            rows += last_piece_length + delays_start - position, pieces_start - delays_end, len(row_delays)
            position, last_piece_length = pieces_end, piece_lengths.pop()
            lengths.fromlist(piece_lengths)
            delays.fromlist(row_delays)
    if not rows:
        return None
    numbers = str(lengths + delays, _NATIVE_UTF_32, "surrogatepass").encode("utf-8", "surrogatepass")
    split = SplitContent(b"".join([*texts, view[position:]]), orjson.dumps(rows) + b"\n" + numbers)
    return split if join_rows(split.text, split.layout) == content else None


def join_rows(text: bytes, layout: bytes) -> bytes:
    """Return the content that was split into `text` and `layout`. Raise ValueError if `layout` is malformed."""
    header, _, body = layout.partition(b"\n")
    rows = iter(_ROWS_DECODER.decode(header))
    numbers = memoryview(body.decode("utf-8", "surrogatepass").encode(_NATIVE_UTF_32, "surrogatepass")).cast("I")
    lengths, delays = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
    read, chunks, start = BytesIO(text).read, list[bytes](), 0
    for gap_bytes, key_bytes, delay_count in zip(rows, rows, rows, strict=True):
        end = start + delay_count
        chunks += read(gap_bytes), orjson.dumps(delays[start:end].tolist())[1:-1], read(key_bytes)
        chunks += _PIECE_SEPARATOR.join(map(read, lengths[start:end])), _PIECE_SEPARATOR
        start = end
    return b"".join([*chunks, read()])


def _find_rows(content: bytes) -> Iterator[tuple[re.Match[bytes], int]]:
    """Yield for each row the match of `_ROW_START_PATTERN`, and the offset of its last piece's closing quote."""
    position = 0
    while line_end := content.find(b"\n", position) + 1:
        if content.startswith(_LINE_PREFIXES, position):
            while (start := _ROW_START_PATTERN.search(content, position, line_end)) and (
                end := _ROW_END_PATTERN.search(content, start.end(), line_end)
            ):
                position = end.end()
                if position - start.start() <= _MAX_ROW_BYTES:
                    yield start, end.start()
        position = line_end


def _parse_delays(encoded: bytes) -> list[int]:
    """Return the numbers in the JSON array `encoded`, or none if it is invalid or a number is no code point."""
    try:
        return _DELAYS_DECODER.decode(encoded)
    except ValueError:
        return []


def _merge_pieces(pieces: bytes) -> tuple[bytes, list[int]]:
    """Return `pieces` without separators and the length of each, or no lengths unless they are JSON strings."""
    if has_escaped_quote := b'\\"' in pieces:
        # An escaped quote must not be taken for the start of a separator. JSON has no raw control characters.
        pieces = pieces.replace(b"\\\\", b"\1\1").replace(b'\\"', b"\1\2")
    items = pieces.split(_PIECE_SEPARATOR)
    if b'"' in (text := b"".join(items)):
        return b"", []
    return text.translate(_UNMASK_TABLE) if has_escaped_quote else text, list(map(len, items))
