"""Implements the agent's `read` tool. It streams the log, and keeps only the text that it returns."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Literal

import msgspec

from pipeline.agent import quoting
from pipeline.agent.context import AgentContext, find_session
from pipeline.dsh.conversation import Message
from pipeline.notices.errors import ColdstoreError, InvalidInputError, describe_error
from pipeline.util import clock

if TYPE_CHECKING:
    from pipeline.api.read import Transcript

# Lengths in characters. These three limit a whole result.
DEFAULT_LENGTH, _MIN_LENGTH, MAX_LENGTH = 3000, 2000, 30_000
# These limit the text of one message.
_PRECEDING_LENGTH, _EXCERPT_LENGTH, _MIN_MESSAGE_LENGTH = 150, 300, 200
# These are reserved for the lines after a result's last message, and for those around a message's text.
_FOOTER_LENGTH, _MESSAGE_FRAME_LENGTH = 170, 130
_PRECEDING_MESSAGE_COUNT = 2
_MAX_OUTLINE_LINE_LENGTH = 100
_MAX_COMPARED_SPAN_COUNT = 200
_DIALOGUE_ROLES = ("user", "assistant", "summary")
_END_OF_SESSION = "That is the end of the session."


class ReadArguments(msgspec.Struct):
    """The arguments of `read`."""

    id: str
    around: int | None = None
    grep: str | None = None
    outline: bool | None = None
    offset: int | None = None
    length: int | None = None
    tier: Literal["live", "cold"] | None = None


def run_read(agent: AgentContext, arguments: ReadArguments) -> Iterator[str]:
    """Yield the lines of the part of a session that `arguments` select."""
    from pipeline.api.read import create_transcript_opener

    if arguments.grep and arguments.outline:
        raise InvalidInputError("Give `grep` or `outline`, and not both.")
    transcript = create_transcript_opener(agent.store, find_session(agent, arguments.id, arguments.tier), set())()
    heading = quoting.format_heading(
        transcript.title, transcript.cwd, clock.format_local_time(transcript.created_at), transcript.tier
    )
    yield (header := f"{heading}\nid={quoting.quote_text(transcript.id)}\n{quoting.CAUTION}")
    position = max(arguments.around or 0, 0)
    max_length = min(max(arguments.length or DEFAULT_LENGTH, _MIN_LENGTH), MAX_LENGTH) - len(header) - _FOOTER_LENGTH
    if arguments.outline:
        yield from _format_outline(transcript, position, max_length)
    elif arguments.grep:
        yield from _format_matches(transcript, arguments.grep, position, max_length)
    else:
        yield from _format_window(transcript, position, max(arguments.offset or 0, 0), max_length)


class _MessageStream:
    """Iterates over messages, and records the error in place of raising it if the log is damaged."""

    def __init__(self, messages: Iterable[Message]) -> None:
        self._messages = messages
        self.error: str | None = None

    def __iter__(self) -> Iterator[Message]:
        try:
            yield from self._messages
        except ColdstoreError as error:
            self.error = quoting.format_problem(describe_error(error))


class _Window:
    """The messages from a focus on, and the focus's reply: a prompt's last answer, or a call's output."""

    def __init__(self, focus: Message, offset: int, max_length: int, cwd: str | None, earlier_call_count: int) -> None:
        self._focus, self._offset, self._max_length, self._cwd = focus, offset, max_length, cwd
        self._earlier_call_count = earlier_call_count
        # Each message after the focus by position. One that is shown as one line is stored as that line.
        self._following: dict[int, Message | str] = {}
        self._following_length = 0
        self._reply: Message | None = None
        self._awaits_reply = focus.role in ("user", "tool") and not offset
        # The first message that did not fit, which is set by `format_lines`.
        self.next_position: int | None = None

    @property
    def is_complete(self) -> bool:
        """Return whether no later message can change the result."""
        return self._following_length > 2 * self._max_length and not self._awaits_reply

    def add_message(self, message: Message) -> None:
        """Record a `message` that follows the focus, unless those before it are already more than can be shown."""
        if self._awaits_reply:
            self._track_reply(message)
        if self._following_length > 2 * self._max_length:
            return
        if message.role in _DIALOGUE_ROLES or message is self._reply:
            self._following[message.position] = message
            self._following_length += min(len(message.text), self._max_length) + len(message.role)
        elif _is_listed(message):
            self._following[message.position] = line = quoting.format_tool_line(message, self._cwd)
            self._following_length += len(line)

    def _track_reply(self, message: Message) -> None:
        if self._focus.role == "user":
            if message.role == "assistant":
                self._reply = message
            # Consecutive prompts share one answer.
            self._awaits_reply = message.role != "user" or self._reply is None
        elif message.role == "output" and message.tool in (self._focus.tool, None):
            # DSH records the outputs of parallel calls in call order.
            if not self._earlier_call_count:
                self._reply, self._awaits_reply = message, False
            self._earlier_call_count -= 1
        elif message.role == "assistant":
            self._awaits_reply = False

    def format_lines(self) -> Iterator[str]:
        """Yield the messages that fit, and then the reply if it is not among them."""
        reply, remaining_length = self._reply, self._max_length
        # The reply can be hundreds of calls away, so up to half of the result is reserved for it.
        reserved_length = len(_format_within(reply, remaining_length // 2)) + _MESSAGE_FRAME_LENGTH if reply else 0
        yield (text := _format_within(self._focus, remaining_length - reserved_length, self._offset))
        remaining_length -= len(text) + 1
        for position, item in self._following.items():
            available_length = remaining_length - (0 if item is reply else reserved_length)
            text = item if isinstance(item, str) else _format_within(item, available_length)
            if len(text) >= available_length:
                self.next_position = position
                break
            yield text
            remaining_length -= len(text) + 1
            if item is reply:
                reply, reserved_length = None, 0
        else:
            if self._following_length > 2 * self._max_length:
                self.next_position = max(self._following) + 1
        if reply:
            reply_name = "last answer to" if self._focus.role == "user" else "output of"
            yield (text := f"\nFurther on, the {reply_name} [{self._focus.position}]:")
            yield _format_within(reply, remaining_length - len(text))


def _format_within(message: Message, max_length: int, offset: int = 0) -> str:
    """Format `message` in about `max_length` characters, including its heading, but never as a mere fragment."""
    return quoting.format_message(message, max(max_length - _MESSAGE_FRAME_LENGTH, _MIN_MESSAGE_LENGTH), offset)


def _is_listed(message: Message) -> bool:
    return message.role in _DIALOGUE_ROLES or message.role == "tool" or message.failed


def _format_window(transcript: "Transcript", position: int, offset: int, max_length: int) -> Iterator[str]:
    """Yield the message at `position` from `offset` on, with the messages around it."""
    # Masking is left to `quoting`, so that only the messages in the result are masked.
    stream = _MessageStream(transcript.read_messages(tools=True, masked=False))
    preceding: deque[Message] = deque(maxlen=0 if offset else _PRECEDING_MESSAGE_COUNT)
    pending_tools: list[str | None] = []
    window, message_count = None, 0
    for message in stream:
        message_count += 1
        if window:
            window.add_message(message)
            if window.is_complete:
                break
        elif message.position < position:
            _track_pending_calls(pending_tools, message)
            if _is_listed(message):
                preceding.append(message)
        else:
            texts = [_format_preceding_message(earlier, transcript.cwd) for earlier in preceding]
            yield from texts
            window_length = max_length - sum(len(text) + 1 for text in texts)
            window = _Window(message, offset, window_length, transcript.cwd, pending_tools.count(message.tool))
    if window:
        yield from window.format_lines()
    elif message_count and not stream.error:
        raise InvalidInputError(
            f"There is no message {position}: this session's positions run from 0 to {message_count - 1}."
        )
    yield ""
    if (first_position := preceding[0].position if preceding else position) > 0:
        yield f"Earlier: around={first_position - 1}, or around=0 for the start."
    if window and window.next_position is not None:
        yield f"Later: around={window.next_position}."
    else:
        yield stream.error or _END_OF_SESSION


def _track_pending_calls(pending_tools: list[str | None], message: Message) -> None:
    """Update `pending_tools`, the names of the calls that have no output yet, for `message`."""
    if message.role == "tool":
        pending_tools.append(message.tool)
    elif message.role != "output":
        pending_tools.clear()
    elif message.tool in pending_tools:
        pending_tools.remove(message.tool)


def _format_preceding_message(message: Message, cwd: str | None) -> str:
    if message.role in _DIALOGUE_ROLES:
        return quoting.format_message(message, _PRECEDING_LENGTH)
    return quoting.format_tool_line(message, cwd)


def _format_outline(transcript: "Transcript", start: int, max_length: int) -> Iterator[str]:
    from pipeline.api import outline

    result = outline.read_outline(transcript, start=start)
    next_position, previous_position = result.data.next_position, None
    yield ""
    for entry in result.data.entries:
        text = entry.text if entry.kind == "file" else outline.shorten_text(entry.text, _MAX_OUTLINE_LINE_LENGTH)
        line = f"[{entry.position}] {outline.format_entry_label(entry)}: {quoting.quote_text(text)}"
        if (max_length := max_length - len(line) - 1) < 0:
            # The next result must start later than this one, even if one patch changed more files than fit.
            is_first_message = previous_position == entry.position == result.data.entries[0].position
            next_position = entry.position + is_first_message
            break
        previous_position = entry.position
        yield line
    if next_position is not None:
        yield f"\nLater: outline=true around={next_position}, of {result.data.total:,} messages."
    else:
        yield from list(quoting.format_notices(result.notices)) or [f"\n{_END_OF_SESSION}"]


def _format_matches(transcript: "Transcript", words: str, start: int, max_length: int) -> Iterator[str]:
    """Yield an excerpt of each message from `start` on that has all `words`. Reasoning is used only as a fallback."""
    from pipeline.search import matchers, snippets
    from pipeline.search.query import parse_query

    if not (query := parse_query(words)):
        raise InvalidInputError("`grep` needs a word to look for.")
    required = matchers.build_required_matchers(query, whole_word=False)
    stream = _MessageStream(transcript.grep_messages(query))
    texts: list[str] = []
    has_only_reasoning, next_position = True, None
    for message in (message for message in stream if message.position >= start):
        if message.role != "reasoning" and has_only_reasoning:
            texts, has_only_reasoning, next_position = [], False, None
        if next_position is None and (has_only_reasoning or message.role != "reasoning"):
            body = quoting.format_body(message)
            offset = _select_excerpt_offset(body, snippets.find_match_spans(body, required))
            text = quoting.format_message(message, _EXCERPT_LENGTH, offset)
            if sum(map(len, texts)) + len(texts) + len(text) < max_length:
                texts.append(text)
            else:
                next_position = message.position
        if next_position is not None and not has_only_reasoning:
            break
    yield from texts
    if next_position is not None:
        yield f"\nMore matches: the same grep with around={next_position}."
    else:
        advice = " Try fewer, or OR between them." if len(query.groups) > 1 else ""
        yield "\n" + (stream.error or f"No {'further ' if texts or start else ''}message has all the words.{advice}")


def _select_excerpt_offset(text: str, spans: Sequence[tuple[int, int]]) -> int:
    """Return the offset of the excerpt of `text` that has the most distinct matches among `spans`."""
    spans = spans[:_MAX_COMPARED_SPAN_COUNT]

    def count_distinct_matches(offset: int) -> int:
        return len({text[start:end].lower() for start, end in spans if offset <= start < offset + _EXCERPT_LENGTH})

    # A third of the excerpt is left for the prefixes of its lines.
    last_offset = max(len(text) - _EXCERPT_LENGTH * 2 // 3, 0)
    offsets = (min(max(start - _EXCERPT_LENGTH // 4, 0), last_offset) for start, _ in spans)
    return max(offsets, key=count_distinct_matches, default=0)
