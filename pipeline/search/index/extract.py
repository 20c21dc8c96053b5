"""Converts a session into the rows that the index stores, in parts of bounded size."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from itertools import islice

import msgspec

from pipeline.dsh.conversation import Conversation, extract_argument_values, release_text_after_use
from pipeline.dsh.log import LogReader, describe_read_error
from pipeline.dsh.tool_calls import parse_tool_call
from pipeline.search import message_kinds, tokenizer
from pipeline.search.changed_files import normalize_path
from pipeline.search.index.error_lines import extract_error_lines
from pipeline.search.tiers import IndexSource
from pipeline.util import clock, credentials

# The kind and the text of a message, or of a piece of a long one.
Row = tuple[int, str]

_PART_LENGTH = 1 << 18
# A longer message is cut into pieces that overlap, so that a phrase is whole in one of them.
_MAX_PIECE_LENGTH, _OVERLAP, _MAX_WORD_LENGTH = 1 << 18, 2000, 50
# More than this is not sent between processes at once.
_MAX_TRANSFER_LENGTH = 3 << 20
# Reasoning and tool calls are most of the text and the least read. Beyond this many characters of them in a session,
# only a prefix is stored for snippets, and a snippet from the rest is read from the log.
_MAX_BULK_LENGTH = 1000
_PREFIX_LENGTHS = {
    **dict.fromkeys((message_kinds.TOOL, message_kinds.READ, message_kinds.LOOKUP), 60),
    message_kinds.REASONING: 0,
    message_kinds.CHANGE: 120,
    message_kinds.COMMAND: 200,
}


class IndexPart(msgspec.Struct, array_like=True, gc=False):
    """Consecutive rows of one session."""

    kinds: bytes
    length_classes: bytes
    # The FTS5 input of each row, and the text that is stored for snippets, in UTF-8.
    tokens: list[bytes]
    texts: list[bytes]


class ExtractOutcome(msgspec.Struct, array_like=True, gc=False):
    """What is known about a session besides its text. It is complete once the session has been read."""

    # In characters, without tool output.
    length: int = 0
    # By row, starting with those of the title and the directory. A time is in minutes since the epoch, or 0.
    positions: list[int] = msgspec.field(default_factory=lambda: [0, 0])
    minutes: list[int] = msgspec.field(default_factory=lambda: [0, 0])
    # Message positions.
    withdrawn: set[int] = set()
    file_changes: dict[str, list[int]] = {}
    # The error that prevented reading the log to its end.
    error: str | None = None


class SessionExtract(msgspec.Struct, array_like=True, gc=False):
    """All parts of one session, with the outcome of reading it."""

    parts: list[IndexPart]
    outcome: ExtractOutcome


def read_session_rows(source: IndexSource, outcome: ExtractOutcome, *, has_full_output: bool = False) -> Iterator[Row]:
    """Yield the rows of the title, the cwd and the log, and fill in `outcome`, including any read error."""
    yield from build_heading_rows(source.row.title, source.row.cwd)
    try:
        yield from read_log_rows(source.session.open_log(), outcome, has_full_output=has_full_output)
    except Exception as error:
        outcome.error = describe_read_error(error)


def read_row_texts(source: IndexSource, offsets: Collection[int], *, has_full_output: bool) -> dict[int, str]:
    """Return the text of the rows of `source` at `offsets`. The log is read only up to the last of them."""
    rows = islice(read_session_rows(source, ExtractOutcome(), has_full_output=has_full_output), max(offsets) + 1)
    return {offset: text for offset, (_, text) in enumerate(rows) if offset in offsets}


def build_heading_rows(title: str | None, cwd: str | None) -> list[Row]:
    """Return the rows of `title` and `cwd`, which precede those of the log."""
    return [(message_kinds.TITLE, title or ""), (message_kinds.CWD, cwd or "")]


def read_log_rows(log: LogReader, outcome: ExtractOutcome, *, has_full_output: bool = False) -> Iterator[Row]:
    """Yield the rows of `log`, and fill in `outcome`.

    A tool call is reduced to its argument values and, unless `has_full_output` is set, its output to its error lines.
    """
    conversation, change_tracker = Conversation(log), _ChangeTracker(outcome.file_changes)
    outcome.withdrawn = conversation.withdrawn
    for message in release_text_after_use(conversation):
        kind = message_kinds.KIND_BY_ROLE[message.role]
        if kind == message_kinds.OUTPUT:
            change_tracker.add_result(message.tool, failed=message.failed)
            text = message.text if has_full_output else extract_error_lines(message)
        else:
            if kind == message_kinds.TOOL:
                activity = parse_tool_call(message.tool, message.text)
                kind = message_kinds.classify_tool_call(message.tool, activity)
                change_tracker.add_call(message.tool, message.position, activity.changed_paths)
                message.text = _lead_with_paths(extract_argument_values(message.text), activity.changed_paths)
            else:
                change_tracker.end_step()
            text = message.text
            outcome.length += len(text)
        for piece in split_text(text):
            outcome.positions.append(message.position)
            outcome.minutes.append((message.time or 0) // clock.MINUTE_MS)
            yield kind, piece
        del text  # It may take 100 MB, and the next message is parsed before the loop resumes.


class _ChangeTracker:
    """Records the calls that change files in `file_changes`, and removes those whose result is an error."""

    def __init__(self, file_changes: dict[str, list[int]]) -> None:
        self._file_changes = file_changes
        # By tool, the position and paths of each call that awaits its result. DSH logs results in the order of calls.
        self._pending_calls: defaultdict[str | None, deque[tuple[int, set[str]]]] = defaultdict(deque)

    def add_call(self, tool: str | None, position: int, paths: Iterable[str]) -> None:
        normalized_paths = set(map(normalize_path, paths))
        self._pending_calls[tool].append((position, normalized_paths))
        for path in sorted(normalized_paths):
            self._file_changes.setdefault(path, []).append(position)

    def add_result(self, tool: str | None, *, failed: bool) -> None:
        if calls := self._pending_calls.get(tool):
            position, paths = calls.popleft()
            for path in paths if failed else ():
                self._file_changes[path].remove(position)

    def end_step(self) -> None:
        """Discard the pending calls, because an interrupted call has no result."""
        self._pending_calls.clear()


def _lead_with_paths(text: str, paths: tuple[str, ...]) -> str:
    """Return `text` with `paths` at its start, so that the stored prefix of an edit names its files."""
    return "\n".join([*paths, text]) if paths and not text.startswith(paths[0]) else text


def split_text(text: str) -> Iterable[str]:
    """Return `text` as overlapping pieces of bounded length, or no pieces if it is empty."""
    if len(text) > _MAX_PIECE_LENGTH:
        # Mask before splitting, because a split credential may no longer be recognized.
        return _split_with_overlap(credentials.mask_credentials(text))
    return (text,) if text else ()


def _split_with_overlap(text: str) -> Iterator[str]:
    start = 0
    while len(text) - start > _MAX_PIECE_LENGTH:
        end = _find_word_boundary(text, start + _MAX_PIECE_LENGTH)
        yield text[start:end]
        start = _find_word_boundary(text, end - _OVERLAP)
    yield text[start:]


def _find_word_boundary(text: str, offset: int) -> int:
    """Return the nearest word boundary at or before `offset`, or `offset` if none is within _MAX_WORD_LENGTH."""
    for candidate in range(offset, max(offset - _MAX_WORD_LENGTH, 0), -1):
        if not text[candidate].isalnum():
            return candidate
    return offset


def extract_parts(source: IndexSource, outcome: ExtractOutcome) -> Iterator[IndexPart]:
    """Yield the parts of `source` as its log is read, and fill in `outcome`."""
    return group_into_parts(read_session_rows(source, outcome))


def group_into_parts(rows: Iterable[Row]) -> Iterator[IndexPart]:
    """Yield `rows` in parts of about _PART_LENGTH characters. There is always at least one part."""
    part_rows: list[Row] = []
    part_length = bulk_length = 0
    for row in rows:
        if part_length > _PART_LENGTH:
            part, bulk_length = _build_part(part_rows, bulk_length)
            yield part
            part_rows, part_length = [], 0
        part_rows.append(row)
        part_length += len(row[1]) + 32
    yield _build_part(part_rows, bulk_length)[0]


def extract_small_session(source: IndexSource) -> SessionExtract | None:
    """Return the extract of `source`, or None if it is so long that the writing process must stream it."""
    outcome = ExtractOutcome()
    rows = collect_if_small(read_session_rows(source, outcome), source.session.size)
    return None if rows is None else SessionExtract(list(group_into_parts(rows)), outcome)


def collect_if_small(rows: Iterable[Row], stored_size: int) -> list[Row] | None:
    """Return `rows` as a list, or None if they are too long to send between processes."""
    # Jobs are batched by stored size, so one batch may hold many logs that decompress a hundredfold.
    remaining_length, collected = min(_MAX_TRANSFER_LENGTH, (1 << 18) + 4 * stored_size), []
    for row in rows:
        if (remaining_length := remaining_length - len(row[1]) - 32) < 0:
            return None
        collected.append(row)
    return collected


def _build_part(rows: list[Row], bulk_length: int) -> tuple[IndexPart, int]:
    """Return the part for `rows`, and the updated count of characters in reasoning and tool calls."""
    texts = [text for _, text in rows]
    if any(credentials.find_credential_kinds("\n".join(texts))):
        texts = list(map(credentials.mask_credentials, texts))
    kinds, stored_texts = bytes([kind for kind, _ in rows]), []
    for kind, text in zip(kinds, texts, strict=True):
        if kind in _PREFIX_LENGTHS and (bulk_length := bulk_length + len(text)) > _MAX_BULK_LENGTH:
            prefix_length = _PREFIX_LENGTHS[kind]
            if len(text) > prefix_length:
                text = text[: _find_word_boundary(text, prefix_length)] + "…" if prefix_length else ""
        stored_texts.append(text.encode())
    length_classes = bytes(map(message_kinds.classify_length, texts))
    tokens = [tokenizer.build_index_text(text).encode() for text in texts]
    return IndexPart(kinds, length_classes, tokens, stored_texts), bulk_length
