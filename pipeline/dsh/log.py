"""Streams the events of a log, of any generation, in bounded memory."""

import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from io import BytesIO
from itertools import chain, filterfalse
from typing import Any, BinaryIO, Self, TypedDict

import msgspec
import orjson
import zstandard

from pipeline.documents import Document
from pipeline.dsh import frames, names
from pipeline.notices.errors import describe_error
from pipeline.util import formatting
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import open_for_read
from pipeline.util.multi_pattern import MultiPatternMatcher

Event = dict[str, Any]

MAX_LINE_BYTES = 32 << 20
MAX_RAW_BYTES = 8 << 30
MAX_TIMESTAMP_MS = 32_503_680_000_000  # the year 3000, where Windows stops formatting dates

# DSH deletes these sessions with their `parentSession`. A rewind has that field too, but is independent, like a fork.
_CHILD_ORIGINS = ("subagent", "side")
KNOWN_ORIGINS = (None, *_CHILD_ORIGINS, "rewind")

_BLOCK_BYTES = 1 << 18
# Creating a decompressor costs more than reading a short log, so they are pooled.
_idle_decompressors: list[zstandard.ZstdDecompressor] = []


class UnreadableSessionError(Exception):
    """A session's files cannot be read or interpreted. The message is the cause."""


def describe_read_error(error: Exception) -> str:
    """Return `error` as the problem text of one session. An unexpected error is named by its type only."""
    if isinstance(error, UnreadableSessionError | OSError):
        # The text is stored, and a path in it need not be valid UTF-8.
        return formatting.replace_surrogates(describe_error(error))
    return f"reading it failed unexpectedly ({type(error).__name__})"


class LogHeader(Document):
    """The first line of a log."""

    id: str
    version: int
    created_at: int
    cwd: str | None = None
    parent_session: str | None = None
    origin: str | None = None
    seed_length: int | None = None

    @property
    def subagent_of(self) -> str | None:
        """Return the parent's id if this session is a subagent, and None otherwise."""
        return self.parent_session if self.origin == "subagent" else None

    @property
    def parent(self) -> str | None:
        """Return the parent's id if this session is a subagent or a side conversation, and None otherwise."""
        return self.parent_session if self.origin in _CHILD_ORIGINS else None

    def ends_inherited_part(self, event: Event) -> bool:
        """Return whether the `session/end-seed` `event` ends, or is inside, the events that a fork inherited."""
        return bool(get_nested(event, "data", "inherited")) or (
            self.seed_length is not None and isinstance(seq := event.get("seq"), int) and seq <= self.seed_length
        )

    def follows_seed(self, event: Event) -> bool:
        """Return whether `event` comes after the seed, according to the `seedLength` of a header before v2.

        A seed that already ends in a marker gets no second one, so markers alone do not show the boundary.
        """
        return self.seed_length is not None and isinstance(seq := event.get("seq"), int) and seq >= self.seed_length


class LogReader:
    """One pass over the decompressed bytes of a log. Reading raises UnreadableSessionError or OSError."""

    def __init__(self, chunks: Iterable[bytes], *, has_checksums: bool) -> None:
        self._has_checksums = has_checksums
        blocks = _split_at_line_ends(chunks)
        first_block = next(blocks, b"")
        if not first_block:
            raise UnreadableSessionError("the log is empty, or ends inside its header")
        header, _, self._block = first_block.partition(b"\n")
        self.header = _parse_header(header)
        self._blocks: Iterator[bytes] = chain([self._block], blocks)
        self._watched_types: tuple[str, ...] = ()
        self._watch_callback: Callable[[Event], object] = lambda event: None

    @classmethod
    def from_file(cls, path: str) -> Self:
        """Open the plain or compressed log at `path`, and read its header."""
        return cls(_read_path_chunks(path), has_checksums=names.is_compressed(path))

    def read_lines(self, types: tuple[str, ...]) -> Iterator[bytes]:
        """Return the lines that may hold an event of one of `types`."""
        is_skipped = _compile_skip_pattern(types + self._watched_types, self._has_checksums).match

        def filter_lines(block: bytes) -> Iterable[bytes]:
            self._block, lines = block, filterfalse(is_skipped, BytesIO(block))
            return self._dispatch_watched_events(list(lines)) if self._watched_types else lines

        return chain.from_iterable(map(filter_lines, self._blocks))

    def _dispatch_watched_events(self, lines: list[bytes]) -> list[bytes]:
        is_skipped = _compile_skip_pattern(self._watched_types, self._has_checksums).match
        for event in parse_events(filterfalse(is_skipped, lines), self._watched_types):
            self._watch_callback(event)
        return lines

    def read_events(self, types: tuple[str, ...], fields: tuple[str, ...] = ()) -> Iterator[Event]:
        """Return the events of `types`. If `fields` is given, other keys of `data` may be skipped to save time."""
        return parse_events(self.read_lines(types), types, fields)

    def iter_blocks(self) -> Iterator[bytes]:
        """Return the text after the header, in blocks of whole lines."""
        return self._blocks

    def read_events_containing(self, text: bytes) -> Iterator[Event]:
        """Return the events, of any type, whose line contains `text`."""
        return (event for block in self._blocks for event in _parse_matching_events((text,), block))

    def watch_markers(self, texts: tuple[bytes, ...], callback: Callable[[Event], object]) -> None:
        """During the next pass, also call `callback` with each event whose line contains one of `texts`."""

        def scan_block(block: bytes) -> bytes:
            for event in _parse_matching_events(texts, block):
                callback(event)
            return block

        self._blocks = map(scan_block, self._blocks)

    def watch_event_types(self, types: tuple[str, ...], callback: Callable[[Event], object]) -> None:
        """During the next pass, also call `callback` with each event of `types`. Replaces an earlier callback."""
        self._watched_types, self._watch_callback = types, callback

    def read_remainder(self) -> None:
        """Consume the rest of the log, so that the registered callbacks receive their events."""
        deque(self.read_lines(()), maxlen=0)

    def get_last_event(self) -> Event:
        """Return the last event of any type, or an empty dict. Call this only after the pass."""
        line = self._block.rstrip().rpartition(b"\n")[2]
        return _parse_event(line) if line else {}


def _parse_matching_events(texts: tuple[bytes, ...], block: bytes) -> Iterable[Event]:
    # With one pattern the library uses SIMD, so a pass for each is several times faster than one pass for two.
    found = tuple([text for text in texts if _build_matcher(text).matches_any(block)])
    return map(_parse_event, filter(_build_matcher(*found).matches_any, BytesIO(block))) if found else ()


@cache
def _build_matcher(*texts: bytes) -> MultiPatternMatcher:
    return MultiPatternMatcher([text.decode() for text in texts])


def parse_events(lines: Iterable[bytes], types: tuple[str, ...], fields: tuple[str, ...] = ()) -> Iterator[Event]:
    """Parse `lines` and yield the events of `types`. With `fields`, other keys of `data` may be omitted."""
    parse = _build_event_decoder(fields) if fields else _parse_event
    for line in lines:
        try:
            event = parse(line)
        except (ValueError, RecursionError):
            event = _parse_event(line)
        if event.get("type") in types:
            yield event


@cache
def _build_event_decoder(fields: tuple[str, ...]) -> Callable[[bytes], Event]:
    create_typed_dict: Any = TypedDict
    data = create_typed_dict("Data", dict.fromkeys(fields, Any), total=False)
    return msgspec.json.Decoder(
        create_typed_dict("Event", {"type": Any, "seq": Any, "time": Any, "surfaceOp": Any, "data": data}, total=False)
    ).decode


def get_nested(value: Any, *keys: str) -> Any:
    """Return the value at the path `keys` in nested dicts, or None if the path does not exist."""
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def walk_json_values(value: Any) -> Iterator[Any]:
    """Yield `value` and every value nested in it, in document order and without recursion."""
    pending = [value]
    while pending:
        value = pending.pop()
        yield value
        if isinstance(value, (dict, list)):
            pending.extend(reversed(value.values() if isinstance(value, dict) else value))


def get_event_time(event: Event, key: str = "time") -> int | None:
    """Return `event[key]` in epoch milliseconds, or None if it is not a valid timestamp."""
    timestamp = event.get(key)
    return (
        int(timestamp)
        if (type(timestamp) is int or type(timestamp) is float) and 0 <= timestamp < MAX_TIMESTAMP_MS
        else None
    )


def parse_json(text: bytes | str) -> Any:
    """Parse `text` as JSON, replacing lone surrogates. Raises ValueError or RecursionError."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        # JavaScript writes lone surrogates, which only the standard parser takes.
        return json.loads(formatting.replace_surrogates(json.dumps(json.loads(text), ensure_ascii=False)))


@cache
def _compile_skip_pattern(types: tuple[str, ...], has_checksums: bool) -> re.Pattern[bytes]:
    """Return a pattern for the lines that need no parsing: blank ones, and those that start with another type."""
    type_pattern = "|".join(map(re.escape, types))
    # A plain log has no checksum, so only this check detects a truncated or overwritten line.
    suffix_pattern = "" if has_checksums else r"[^\0]*\}\r?\n"
    return re.compile(rf'\{{"type":"(?!(?:{type_pattern})")[^"\\]*+"{suffix_pattern}|\r?\n'.encode())


def _parse_event(line: bytes) -> Event:
    try:
        event = parse_json(line)
    except (ValueError, RecursionError):
        raise UnreadableSessionError("a line of the log is not JSON") from None
    if not isinstance(event, dict):
        raise UnreadableSessionError("a line of the log is not an event")
    return event


def _parse_header(line: bytes) -> LogHeader:
    with suppress_and_log(ValueError, RecursionError):
        fields = parse_json(line)
        header = msgspec.convert(fields, LogHeader)
        if fields.get("type") == "session" and header.id and get_event_time(fields, "createdAt") is not None:
            return header
    raise UnreadableSessionError("the log has no valid header")


def _split_at_line_ends(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield blocks that end in a newline. An unterminated last line is dropped as a torn write, as in DSH."""
    partial_line, total_bytes = BytesIO(), 0
    for chunk in chunks:
        total_bytes += len(chunk)
        if total_bytes > MAX_RAW_BYTES:
            raise UnreadableSessionError(
                f"the log holds more than the limit of {formatting.format_size(MAX_RAW_BYTES)}"
            )
        first_end, end = chunk.find(b"\n") + 1, chunk.rfind(b"\n") + 1
        if partial_line.tell() + (first_end - 1 if end else len(chunk)) > MAX_LINE_BYTES:
            raise UnreadableSessionError(
                f"a line of the log is longer than the limit of {formatting.format_size(MAX_LINE_BYTES)}"
            )
        if end:
            # A very long line is a block of its own, which is then read without another copy.
            split_offset = first_end if partial_line.tell() > _BLOCK_BYTES else end
            partial_line.write(memoryview(chunk)[:split_offset])
            yield partial_line.getvalue()
            partial_line = BytesIO()
            if split_offset < end:
                yield chunk[split_offset:end]
        partial_line.write(memoryview(chunk)[end:])


def read_file_chunks(file: BinaryIO, *, compressed: bool) -> Iterator[bytes]:
    """Return the content of the log `file` in chunks, decompressed if `compressed` is set."""
    return _decompress_chunks(file) if compressed else iter(lambda: file.read(_BLOCK_BYTES), b"")


def _read_path_chunks(path: str) -> Iterator[bytes]:
    with open_for_read(path, buffering=0) as file:
        yield from read_file_chunks(file, compressed=names.is_compressed(path))


def _decompress_chunks(file: BinaryIO) -> Iterator[bytes]:
    try:
        decompressor = _idle_decompressors.pop()
    except IndexError:
        decompressor = zstandard.ZstdDecompressor()
    offset = 0
    try:
        reader = decompressor.stream_reader(file, read_across_frames=True)
        # `read1` stops at the end of the header's frame, and some callers need only the header.
        yield (last_chunk := reader.read1(_BLOCK_BYTES))
        offset = len(last_chunk)
        while chunk := reader.read(_BLOCK_BYTES):
            yield (last_chunk := chunk)
            offset += len(chunk)
        if frames.has_overrun_last_frame(file, last_chunk, decompressor):
            raise UnreadableSessionError("the log is damaged (a frame runs on over those after it)")
    except zstandard.ZstdError as error:
        yield from _read_until_corruption(file, decompressor, offset)
        raise UnreadableSessionError(f"the log is damaged ({str(error).rpartition(': ')[2].lower()})") from None
    finally:
        _idle_decompressors.append(decompressor)


def _read_until_corruption(file: BinaryIO, decompressor: zstandard.ZstdDecompressor, offset: int) -> Iterator[bytes]:
    """Yield the valid data after `offset` frame by frame, since a failed read discards its earlier frames too."""
    file.seek(0)
    reader = decompressor.stream_reader(file, read_across_frames=True)
    with suppress_and_log(zstandard.ZstdError):
        reader.seek(offset)
        while chunk := reader.read1(_BLOCK_BYTES):
            yield chunk
