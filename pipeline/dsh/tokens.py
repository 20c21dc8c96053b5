"""Counts a session's tokens by DSH's own rule."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from pipeline.documents import Document
from pipeline.dsh.log import Event, LogHeader, LogReader, get_event_time, get_nested, parse_events
from pipeline.util import clock

UNKNOWN_MODEL = "(unknown)"

_EVENT_TYPES = (
    "assistant/message",
    "assistant/attempt",
    "assistant/chunk",
    "llm/retry-started",
    "compaction/summary",
    "request/context",
    "session/end-seed",
    "turn/start",
)


class TokenUsage(Document, gc=False):
    """Counts of turns and of tokens by category."""

    turns: int = 0
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    compaction: int = 0

    def add(self, other: "TokenUsage", sign: int = 1) -> None:
        """Add the counts of `other` in place, or subtract them if `sign` is -1."""
        for field in TokenUsage.__struct_fields__:
            setattr(self, field, getattr(self, field) + sign * getattr(other, field))

    @property
    def tokens(self) -> int:
        """Return the sum of input, output and cache tokens, without those of compaction."""
        return self.input + self.output + self.cache_read + self.cache_write


class SessionUsage(Document):
    """The token usage of one session."""

    # The session's own usage, keyed by local date and then by model.
    own: dict[str, dict[str, TokenUsage]] = msgspec.field(default_factory=dict)
    # The usage that a fork copied from its source. DSH counts it again, but totals over a home must not.
    inherited: TokenUsage = msgspec.field(default_factory=TokenUsage)
    last_model: str = UNKNOWN_MODEL

    def count_as_inherited(self) -> None:
        """Move all usage counted so far from `own` to `inherited`."""
        for models in self.own.values():
            for step_usage in models.values():
                self.inherited.add(step_usage)
        self.own = {}

    def get_counter(self, timestamp: int) -> TokenUsage:
        """Return the counter for the last model on the day of `timestamp`, creating it if necessary."""
        return self.own.setdefault(clock.format_local_time(timestamp), {}).setdefault(self.last_model, TokenUsage())


def read_usage_events(log: LogReader) -> Iterator[Event]:
    """Return the events of `log` that `count_tokens` needs."""
    # v0 writes a line for each piece of a stream, and few of those carry usage.
    lines = (
        line
        for line in log.read_lines(_EVENT_TYPES)
        if not line.startswith(b'{"type":"assistant/chunk"') or b'"usage"' in line
    )
    return parse_events(lines, _EVENT_TYPES)


def count_tokens(header: LogHeader, events: Iterable[Event]) -> SessionUsage:
    """Return the usage in `events` by day and model, with a fork's inherited usage counted separately."""
    result = SessionUsage()
    # A later figure for the same turn and step replaces the earlier one, unless a retry came between.
    previous_step: tuple[tuple[Any, Any], TokenUsage, TokenUsage] | None = None
    unassigned_turns = 0
    timestamp = header.created_at
    in_seed = header.seed_length is not None
    for event in events:
        ends_seed = event["type"] == "session/end-seed" and header.ends_inherited_part(event)
        if (leaves_seed := in_seed and header.follows_seed(event)) or ends_seed:
            result.count_as_inherited()
            previous_step, unassigned_turns, in_seed = None, 0, in_seed and not leaves_seed
        data, timestamp = event.get("data"), get_event_time(event) or timestamp
        step = get_nested(data, "turn"), get_nested(data, "step")
        model = get_nested(data, "message", "source", "model") or (
            event["type"] == "request/context" and get_nested(data, "model")
        )
        if model and isinstance(model, str):
            result.last_model = model
        match event["type"]:
            case "turn/start":
                unassigned_turns += 1
            case "llm/retry-started" if previous_step and previous_step[0] == step:
                previous_step = None
            case "compaction/summary":
                result.get_counter(timestamp).compaction += _parse_usage(get_nested(data, "usage")).tokens
            case "assistant/message" | "assistant/attempt" | "assistant/chunk" if usage := _find_usage(data):
                if previous_step and previous_step[0] == step:
                    previous_step[1].add(previous_step[2], -1)
                counter, step_usage = result.get_counter(timestamp), _parse_usage(usage)
                counter.add(step_usage)
                # A turn's model is known only once it answers.
                counter.turns += unassigned_turns
                previous_step, unassigned_turns = (step, counter, step_usage), 0
    if in_seed:
        result.count_as_inherited()
    elif unassigned_turns:
        result.get_counter(timestamp).turns += unassigned_turns
    return result


def _find_usage(data: Any) -> Any:
    if usage := get_nested(data, "usage") or get_nested(data, "chunk", "usage"):
        return usage
    stream = get_nested(data, "stream")
    records = reversed(stream) if isinstance(stream, list) else ()
    return next(filter(None, (get_nested(record, "chunk", "usage") for record in records)), None)


def _parse_usage(usage: Any) -> TokenUsage:
    def get_count(key: str) -> int:
        value = get_nested(usage, key)
        # A gateway can report fractional counts.
        return int(value + 0.5) if isinstance(value, int | float) and 0 <= value < 1 << 40 else 0

    return TokenUsage(
        input=get_count("inputTokens"),
        output=get_count("outputTokens"),
        cache_read=get_count("cacheReadTokens"),
        cache_write=get_count("cacheWriteTokens"),
    )
