"""Extracts a session's messages, without system prompts, tool schemas, injected context or stream chunks."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, TypeGuard

import msgspec

from pipeline.documents import Document
from pipeline.dsh import message_sources, message_text
from pipeline.dsh.log import Event, LogReader, get_event_time, get_nested, parse_events, parse_json, walk_json_values
from pipeline.util.credentials import find_credential_kinds

_TURN_TYPES = ("user/message", "assistant/message")
_NESTED_CALL_TYPES = ("tool/ptc-dispatch", "tool/code-dispatch")
_MESSAGE_TYPES = (
    *_TURN_TYPES,
    *_NESTED_CALL_TYPES,
    "agent/inbox/spliced",
    "command/run",
    "compaction/summary",
    "tool/call",
    "tool/result",
)
_FIELDS = (
    *("message", "content", "source", "summary", "name", "arguments", "args", "callId", "isError"),
    *("inserted", "target", "start", "removedCount", "outcome", "rootCallId", "parentCallId"),
)
_QUESTION_TOOL = "ask_user_question"


class MessageAttachment(Document, omit_defaults=True, gc=False):
    """An image or a file that is attached to a message."""

    # The kind is "image" or "file".
    kind: str
    attachment_id: str | None = None
    name: str | None = None
    media_type: str | None = None


class Message(Document, omit_defaults=True, gc=False):
    """One prompt, answer, reasoning block, summary, tool call or tool output."""

    role: str
    # For a tool call, this holds the arguments as DSH wrote them. An attachment appears as a placeholder.
    text: str
    time: int | None = None
    tool: str | None = None
    # The zero-based index among all messages of the session, including tool output.
    position: int = -1
    # The plugin or agent that relayed the message.
    via: str | None = None
    attachments: tuple[MessageAttachment, ...] = ()
    # Whether DSH recorded this tool output as an error.
    failed: bool = False
    # Whether the message was removed from the queue or rewound.
    withdrawn: bool = False


class Conversation:
    """One pass over a log's messages.

    Iteration raises UnreadableSessionError or OSError after yielding the messages that precede the error.
    """

    def __init__(self, log: LogReader) -> None:
        self._log = log
        # Message positions. A rewind follows the turns that it withdraws, so the set is complete only after the pass.
        self.withdrawn: set[int] = set()
        self._seqs = array("d")
        self._inboxes: defaultdict[str | None, list[Message | None]] = defaultdict(list)
        self._queued_prompts: dict[str, Message] = {}
        self._tool_names: dict[str | None, str] = {}
        self._nested_outputs = message_text.NestedOutputs()
        self._parent_id = log.header.subagent_of

    def __iter__(self) -> Iterator[Message]:
        seqs = self._seqs
        for event in self._log.read_events(_MESSAGE_TYPES, _FIELDS):
            if type(event.get("surfaceOp")) is dict and (span := _parse_rewind_range(event)):
                self._withdraw_range(*span)
            if type(data := event.get("data")) is dict:
                if not _is_seq(seq := event.get("seq")):
                    seq = -1
                for message in self._parse_messages(event["type"], data, get_event_time(event)):
                    message.position = len(seqs)
                    seqs.append(seq)
                    if message.withdrawn:
                        self.withdrawn.add(message.position)
                    yield message
                data.clear()  # Free the payload before the next event is parsed.
        # A prompt that DSH accepted and never started exists nowhere else.
        for position, message in enumerate(self._queued_prompts.values(), len(seqs)):
            message.position = position
            yield message

    def _withdraw_range(self, first: int, last: int) -> None:
        for position in reversed(range(len(self._seqs))):
            if 0 <= (seq := self._seqs[position]) < first:
                break
            if first <= seq <= last:
                self.withdrawn.add(position)

    def _parse_messages(self, event_type: str, data: dict[str, Any], time: int | None) -> Iterable[Message]:
        match event_type:
            case "assistant/message" if type(answer := data.get("message")) is dict:
                return _parse_assistant_blocks(answer.get("content"), time)
            case "tool/call" if type(arguments := data.get("arguments")) is str:
                self._tool_names[_coerce_name(data.get("callId"))] = tool = _coerce_name(data.get("name")) or "?"
                return (Message("tool", arguments, time, tool),)
            case "tool/result" if type(result := data.get("message")) is dict:
                return self._parse_result(result, time)
            case "user/message" if prompt := _parse_prompt(data, time, self._parent_id):
                self._queued_prompts.pop(prompt.text, None)
                return (prompt,)
            case "agent/inbox/spliced":
                return self._apply_inbox_splice(data, time)
            case "command/run" if get_nested(data, "source", "kind") == "user":
                arguments_text = data.get("args")
                arguments_text = arguments_text.strip() if type(arguments_text) is str else ""
                return (Message("user", f"/{_coerce_name(data.get('name')) or '?'} {arguments_text}".rstrip(), time),)
            case "compaction/summary":
                return (_build_message("summary", data.get("summary"), time),)
            case _ if event_type in _NESTED_CALL_TYPES:
                return self._parse_nested_call(data, time)
        return ()

    def _parse_nested_call(self, data: dict[str, Any], time: int | None) -> tuple[Message, Message]:
        """Return the call and the output of a tool that an Agent Mode program called."""
        output = _build_message("output", data.get("content"), time)
        output.tool, output.failed = _coerce_name(data.get("name")) or "?", data.get("isError") is True
        call_id = _coerce_name(data.get("rootCallId") or data.get("parentCallId"))
        self._nested_outputs.add(call_id, output.text, failed=output.failed)
        return Message("tool", _encode_json(data.get("arguments")), time, output.tool), _convert_answer(output)

    def _parse_result(self, result: dict[str, Any], time: int | None) -> tuple[Message, ...]:
        """Return the output of a tool call, or nothing if it only repeats the output of the call's nested calls."""
        blocks, source = _coerce_list(result.get("content")), result.get("source")
        output = _build_message("output", blocks, time)
        call_id = _coerce_name(source.get("callId")) if type(source) is dict else None
        output.tool = self._tool_names.pop(call_id, None)
        first = blocks[0] if blocks and type(blocks[0]) is dict else result
        output.failed = result.get("isError") is True or first.get("isError") is True
        had_text = bool(output.text)
        output.text = self._nested_outputs.remove_repeats(call_id, output.text)
        return (_convert_answer(output),) if output.text or output.failed or not had_text else ()

    def _apply_inbox_splice(self, data: dict[str, Any], time: int | None) -> Iterator[Message]:
        """Apply a splice to DSH's prompt queue, and yield the prompts that it cancels."""
        inbox = self._inboxes[_coerce_name(data.get("target"))]
        start, removed_count = (
            value if _is_seq(value) else 0 for value in (data.get("start", 0), data.get("removedCount", 0))
        )
        for prompt in inbox[start : start + removed_count] if data.get("outcome") == "canceled" else ():
            if prompt and self._queued_prompts.pop(prompt.text, None):
                prompt.withdrawn = True
                yield prompt
        inserted = [_parse_prompt(item, time, self._parent_id) for item in _coerce_list(data.get("inserted"))]
        inbox[start : start + removed_count] = inserted
        self._queued_prompts |= {prompt.text: prompt for prompt in inserted if prompt}


def release_text_after_use(messages: Iterable[Message]) -> Iterator[Message]:
    """Yield each message, and clear its text when the next is requested, since each may hold 100 MB."""
    for message in messages:
        yield message
        message.text = ""


def has_rewinds(log: LogReader) -> bool:
    """Return whether `log` has a rewind, without building its messages. Raises UnreadableSessionError or OSError."""
    replacing = (line for line in log.read_lines(_TURN_TYPES) if b'"replace"' in line)
    return any(map(_parse_rewind_range, parse_events(replacing, _TURN_TYPES)))


def extract_argument_values(arguments: str) -> str:
    """Return the values in the JSON `arguments` of a tool call, one on each line.

    Decoding keeps an escape sequence from joining the next word. Keys are omitted because they are the tool's schema.
    """
    parsed = _parse_arguments(arguments)
    try:
        return "\n".join(parsed.values())  # Most calls have only string values.
    except (AttributeError, TypeError):
        return "\n".join([str(value) for value in walk_json_values(parsed) if type(value) in (str, int, float)])


def format_arguments(arguments: str) -> str:
    """Return the JSON `arguments` of a tool call as one `key: value` entry for each argument."""
    parsed = _parse_arguments(arguments)
    if type(parsed) is not dict:
        return arguments
    values = {key: _encode_json(value) for key, value in parsed.items()}
    return "\n".join(key + (":\n" if "\n" in value else ": ") + value for key, value in values.items())


def read_credential_kinds(log: LogReader) -> set[str]:
    """Return the kinds of credentials in `log`, including those in injected and system text."""
    events = log.read_events((*_MESSAGE_TYPES, "system/message"), _FIELDS)
    return {kind for event in events for kind in find_credential_kinds(_encode_json(event))}


def _parse_rewind_range(event: Event) -> tuple[int, int] | None:
    """Return the first and last `seq` that `event` withdraws, or None. Replacing turns by a summary is no rewind."""
    change = event.get("surfaceOp")
    if type(change) is not dict or change.get("op") != "replace" or event["type"] not in _TURN_TYPES:
        return None
    message = get_nested(event, "data", "message") or event.get("data")
    source = get_nested(message, "source")
    first, last = change.get("startSeq", change.get("start", "")), change.get("endSeq", change.get("end", ""))
    is_summary = (
        get_nested(message, "content") and get_nested(source, "kind") != "user" and "rewind" not in _encode_json(source)
    )
    return (first, last) if _is_seq(first) and _is_seq(last) and not is_summary else None


def _parse_prompt(data: Any, time: int | None, parent_id: str | None) -> Message | None:
    """Return the message in `data`, or None for injected context. A subagent's prompts come from `parent_id`."""
    source = get_nested(data, "source")
    if (sender_type := message_sources.classify_source(source)) == "context":
        return None
    prompt, producer = _build_message("user", data.get("content"), time), message_sources.get_producer_name(source)
    prompt.via = None if producer == "user" else producer
    if sender_type == "agent":
        prompt.text = message_text.strip_agent_framing(prompt.text)
        if parent_id is None or message_sources.get_sender_session_id(source) != parent_id:
            prompt.role = "assistant"
    elif producer == message_sources.REMINDER_KIND:
        prompt.text = message_text.extract_reminder_prompts(prompt.text)
    elif producer == message_sources.LATE_REPLY_KIND:
        prompt.text = message_text.extract_answers(prompt.text) or prompt.text
    return prompt if prompt.text else None


def _convert_answer(output: Message) -> Message:
    """Return `output` as a person's message if it is a reply to `ask_user_question`, and unchanged otherwise."""
    if output.tool == _QUESTION_TOOL and not output.failed and (answers := message_text.extract_answers(output.text)):
        return Message("user", answers, output.time, via=output.tool)
    return output


def _parse_assistant_blocks(blocks: Any, time: int | None) -> list[Message]:
    messages = []
    for block in _coerce_list(blocks):
        if type(block) is dict and type(text := block.get("text")) is str and text:
            if (kind := block.get("type")) == "text":
                messages.append(Message("assistant", text, time))
            elif kind == "reasoning":
                messages.append(Message("reasoning", text, time))
    return messages


def _build_message(role: str, blocks: Any, time: int | None) -> Message:
    texts, attachments = [], []
    pending = _coerce_list(blocks)[::-1]
    while pending:
        if type(block := pending.pop()) is not dict:
            continue
        if "content" in block:
            # Before v4, a tool's result wraps its blocks in one more.
            pending += _coerce_list(block["content"])[::-1]
        elif type(text := block.get("text")) is str:
            texts.append(text)
        elif (kind := block.get("type")) in ("image", "file"):
            fields = (
                _coerce_name(get_nested(block, "attachment", key)) for key in ("attachmentId", "name", "mediaType")
            )
            attachments.append(attachment := MessageAttachment(kind, *fields))
            texts.append(f"[{kind}: {attachment.name}]" if attachment.name else f"[{kind}]")
    return Message(role, "\n".join(texts), time, attachments=tuple(attachments))


def _coerce_list(value: Any) -> list[Any]:
    return value if type(value) is list else []


def _coerce_name(value: Any) -> str | None:
    return value[: message_sources.MAX_NAME_LENGTH] if type(value) is str else None


def _is_seq(value: Any) -> TypeGuard[int]:
    return type(value) is int and 0 <= value < 1 << 53


def _parse_arguments(arguments: str) -> Any:
    try:
        return parse_json(arguments)
    except (ValueError, RecursionError):
        return arguments


def _encode_json(value: Any) -> str:
    """Return `value` encoded as JSON, or unchanged if it is a string."""
    try:
        return value if type(value) is str else msgspec.json.encode(value).decode()
    except RecursionError:
        return "\n".join([item for item in walk_json_values(value) if type(item) is str])
