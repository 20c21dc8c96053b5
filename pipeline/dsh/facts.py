"""Folds a log into the facts that decide whether its session may move."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pipeline.documents import Document
from pipeline.dsh import attachments, names
from pipeline.dsh.log import Event, LogHeader, LogReader, UnreadableSessionError, get_event_time, get_nested
from pipeline.dsh.message_sources import RETRY_KIND, classify_source
from pipeline.dsh.message_text import extract_answers
from pipeline.util.clock import get_last_active_time
from pipeline.util.credentials import mask_credentials
from pipeline.util.diagnostics import suppress_and_log

# Incremented when an unchanged log yields different facts, which invalidates the caches and the stored entries.
FACTS_VERSION = 5
CWD_CHANGE_TYPE = "workspace-root/change"

_EVENT_TYPES = (
    *("user/message", "command/run", "session/title", "subagent/descriptor", CWD_CHANGE_TYPE),
    *("turn/start", "todo/write", "goal/change", "session/end-seed"),
)
# The start of a person's reply to `ask_user_question` in a tool result. Matching it avoids parsing every result.
_ANSWER_PREFIX = rb'"text":"{\"answers\":['
_TOOL_RESULT_TYPES = ("tool/result", "tool/ptc-dispatch", "tool/code-dispatch")
_MAX_TITLE_LENGTH = 500


class LogFacts(Document, omit_defaults=True, gc=False):
    """The metadata and activity times of one log. `problem` is set if the log is not fully readable."""

    header: LogHeader | None = None
    problem: str | None = None
    title: str | None = None
    # The `cwd` of the last `workspace-root/change` event.
    changed_cwd: str | None = None
    last_prompt_at: int | None = None
    # The last input by a person that is not a prompt: a command, a retry, or an answer to the agent's question.
    last_command_at: int | None = None
    last_event_at: int | None = None
    from_web: bool = False
    reopened: bool = False
    open_goal: bool = False
    open_todo: bool = False
    attachments: tuple[str, ...] = ()

    @property
    def cwd(self) -> str | None:
        """Return the session's current directory. The header's `cwd` still determines its project directory."""
        return self.changed_cwd or (self.header.cwd if self.header else None)

    @property
    def active_at(self) -> int:
        """Return the time of the last input by a person, or of the creation, in epoch milliseconds."""
        return get_last_active_time(
            self.header.created_at if self.header else None, self.last_prompt_at, self.last_command_at
        )


def read_facts(open_log: Callable[[], LogReader], consume_log: Callable[[LogReader], object] | None = None) -> LogFacts:
    """Return the facts of a log. For a damaged log, return those before the damage and set `problem`.

    `consume_log` may consume the log in the same pass, and must propagate every error. Raises OSError.
    """
    facts, references = LogFacts(), set[attachments.Attachment]()
    try:
        log = open_log()
        facts.header = log.header
        if log.header.version > names.NEWEST_GENERATION:
            raise UnreadableSessionError(describe_newer_generation(log.header.version))
        log.watch_markers(
            (attachments.REFERENCE_MARKER, _ANSWER_PREFIX), partial(_fold_matched_event, facts, references)
        )
        log.watch_event_types(_EVENT_TYPES, partial(_fold_event, facts, log.header))
        if consume_log:
            consume_log(log)
        log.read_remainder()
        with suppress_and_log(UnreadableSessionError):  # Only the event's time is needed.
            _record_event_time(facts, log.get_last_event())
    except UnreadableSessionError as error:
        facts.problem = str(error)
    facts.attachments = attachments.serialize_attachments(references)
    if facts.title:
        facts.title = mask_credentials(facts.title)[:_MAX_TITLE_LENGTH]
    return facts


def track_cwd(log: LogReader) -> Callable[[], str | None]:
    """Follow the directory changes in the next pass over `log`, and return a getter for the current directory."""
    facts = LogFacts(header=log.header)
    log.watch_event_types((CWD_CHANGE_TYPE,), partial(_fold_event, facts, log.header))
    return lambda: facts.cwd


def read_cwd(log: LogReader) -> str | None:
    """Return the session's current directory, or the last one before any damage to `log`. Raises OSError."""
    get_cwd = track_cwd(log)
    with suppress_and_log(UnreadableSessionError):
        log.read_remainder()
    return get_cwd()


def describe_newer_generation(generation: int) -> str:
    """Return the problem text for a log whose `generation` is unsupported."""
    return f"the log is of generation v{generation}, and this coldstore knows up to v{names.NEWEST_GENERATION}"


def _record_event_time(facts: LogFacts, event: Event) -> None:
    timestamp = get_event_time(event) or get_event_time(event, "time0")
    if timestamp and timestamp > (facts.last_event_at or 0):
        facts.last_event_at = timestamp


def _record_input(facts: LogFacts, event: Event) -> None:
    facts.last_command_at = max(get_event_time(event) or 0, facts.last_command_at or 0) or None


def _has_answers(data: Any) -> bool:
    blocks = get_nested(data, "message", "content") or get_nested(data, "content")
    block = blocks[0] if blocks and isinstance(blocks, list) else None
    # Before v4, a tool result wraps its blocks in one more block.
    blocks = get_nested(block, "content")
    text = get_nested(blocks[0] if blocks and isinstance(blocks, list) else block, "text")
    return isinstance(text, str) and extract_answers(text) is not None


def _fold_matched_event(facts: LogFacts, references: set[attachments.Attachment], event: Event) -> None:
    references.update(attachments.find_event_attachments(event))
    if event.get("type") in _TOOL_RESULT_TYPES and _has_answers(event.get("data")):
        _record_input(facts, event)


def _fold_person_message(facts: LogFacts, source: dict[str, Any], event: Event) -> None:
    # A script submits the kind "user" without `rpcId`. Every other route means that a person saw the session.
    facts.from_web |= source.get("kind") != "user" or bool(source.get("rpcId"))
    if source.get("kind") == RETRY_KIND:
        _record_input(facts, event)
        return
    facts.last_prompt_at = get_event_time(event)
    if facts.last_prompt_at is None:
        raise UnreadableSessionError("a prompt has no valid time")


def _fold_event(facts: LogFacts, header: LogHeader, event: Event) -> None:
    """Update `facts` with one event of a type in `_EVENT_TYPES`."""
    _record_event_time(facts, event)
    data = event.get("data")
    match event["type"]:
        case "user/message" if classify_source(source := get_nested(data, "source")) == "person":
            _fold_person_message(facts, source, event)
        case "command/run" if get_nested(data, "source", "kind") == "user":
            # Scripts send no commands, so a person had the session open.
            facts.from_web = True
            _record_input(facts, event)
        case "session/title" if isinstance(title := get_nested(data, "title"), str):
            facts.title = title
        case "subagent/descriptor" if header.origin == "subagent" and isinstance(
            label := get_nested(data, "label"), str
        ):
            # The label replaces an inherited title, and a later `session/title` replaces the label.
            facts.title = label or facts.title
        case "workspace-root/change" if isinstance(cwd := get_nested(data, "cwd"), str):
            facts.changed_cwd = cwd
        case "turn/start":
            facts.open_todo = False
        case "todo/write":
            todos = get_nested(data, "todos") or []
            if not isinstance(todos, list):
                raise UnreadableSessionError("a todo list has a shape that this coldstore does not know")
            facts.open_todo = any(get_nested(todo, "status") != "completed" for todo in todos)
        case "goal/change":
            facts.open_goal = get_nested(data, "goal", "phase") in ("active", "paused", "blocked")
        case "session/end-seed":
            facts.reopened = not header.ends_inherited_part(event)
