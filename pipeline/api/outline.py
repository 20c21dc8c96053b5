"""Builds a session's outline: its prompts, the files that it changed and the commands that it ran, one line each."""

from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Literal

from pipeline.api.read import Transcript
from pipeline.documents import Document
from pipeline.dsh.conversation import Conversation, Message, release_text_after_use
from pipeline.dsh.log import UnreadableSessionError
from pipeline.dsh.tool_calls import parse_tool_call
from pipeline.notices import ApiResult, Notice
from pipeline.notices.errors import describe_error
from pipeline.notices.search import READ_IN_PART
from pipeline.util.credentials import mask_credentials
from pipeline.util.formatting import to_single_line

EntryKind = Literal["prompt", "file", "command"]

MAX_ENTRY_COUNT = 5000
MAX_LINE_LENGTH = 200


class OutlineEntry(Document, gc=False):
    """One prompt, changed file or command."""

    position: int
    kind: EntryKind
    # One line of at most MAX_LINE_LENGTH characters. A path below the session's cwd is relative to it.
    text: str
    time: int | None = None
    # The number of consecutive changes to the same file. `position` is that of the first.
    count: int = 1
    # Whether DSH recorded the call's output as an error.
    failed: bool = False
    withdrawn: bool = False


class Outline(Document):
    """A range of a session's outline, in message order."""

    entries: list[OutlineEntry]
    # The session's message count, tool output included.
    total: int = 0
    # The `start` of the next range, or None if this is the last.
    next_position: int | None = None


def read_outline(
    transcript: Transcript, *, start: int = 0, limit: int = MAX_ENTRY_COUNT, masked: bool = True
) -> ApiResult[Outline]:
    """Read about `limit` entries from position `start` on, in one pass. A damaged log gives a notice."""
    outline, problems = Outline([]), list[Notice]()
    withdrawn: set[int] = set()
    # The entries of the calls that have no output yet. DSH records the outputs of one step in call order.
    pending_calls: defaultdict[str | None, deque[list[OutlineEntry]]] = defaultdict(deque)
    try:
        conversation = Conversation(transcript.session.open_log())
        withdrawn = conversation.withdrawn
        for message in release_text_after_use(conversation):
            outline.total += 1
            if message.role == "output":
                calls = pending_calls[message.tool]
                for entry in calls.popleft() if calls else ():
                    entry.failed = message.failed
            elif outline.next_position is None:
                entries = list(islice(_build_entries(message, transcript.cwd, masked), MAX_ENTRY_COUNT))
                if message.position < start:
                    entries.clear()
                if entries and len(outline.entries) >= limit:
                    outline.next_position = message.position
                    continue
                outline.entries += entries
                if message.role == "tool":
                    pending_calls[message.tool].append(entries)
                elif not message.via:
                    pending_calls.clear()  # An interrupted call has no output.
    except (UnreadableSessionError, OSError) as error:
        problems.append(READ_IN_PART(id=transcript.id, cause=describe_error(error)))
    for entry in outline.entries:
        entry.withdrawn = entry.position in withdrawn
    outline.entries = list(_merge_repeated_changes(outline.entries))
    return ApiResult(outline, problems)


def format_entry_label(entry: OutlineEntry) -> str:
    """Return the kind of `entry` with its remarks, such as "file (3 changes, failed)"."""
    candidates = {f"{entry.count} changes": entry.count > 1, "failed": entry.failed, "withdrawn": entry.withdrawn}
    remarks = ", ".join(remark for remark, applies in candidates.items() if applies)
    return f"{entry.kind} ({remarks})" if remarks else entry.kind


def shorten_text(text: str, max_length: int = MAX_LINE_LENGTH) -> str:
    """Return the start of `text` as one line of at most `max_length` characters. Mask `text` before this cuts it."""
    prefix = text[: 10 * max_length]
    line = to_single_line(" ".join(prefix.split()))
    return line if len(line) <= max_length and len(prefix) == len(text) else line[: max_length - 1] + "…"


def shorten_path(path: str, cwd: str | None) -> str:
    """Return `path` as one line, relative to `cwd` if it is below it. A long path loses its start, not its name."""
    prefix = (cwd or "").replace("\\", "/").rstrip("/") + "/"
    if prefix != "/" and path.replace("\\", "/").startswith(prefix):
        path = path[len(prefix) :] or path
    line = to_single_line(path)
    return line if len(line) <= MAX_LINE_LENGTH else "…" + line[1 - MAX_LINE_LENGTH :]


def _build_entries(message: Message, cwd: str | None, masked: bool) -> Iterator[OutlineEntry]:
    mask = mask_credentials if masked else str
    if message.role == "user":
        yield OutlineEntry(message.position, "prompt", shorten_text(mask(message.text)), message.time)
    elif message.role == "tool":
        activity = parse_tool_call(message.tool, message.text)
        for path in activity.changed_paths:
            yield OutlineEntry(message.position, "file", shorten_path(mask(path), cwd), message.time)
        if activity.command:
            yield OutlineEntry(message.position, "command", shorten_text(mask(activity.command)), message.time)


def _merge_repeated_changes(entries: list[OutlineEntry]) -> Iterator[OutlineEntry]:
    for (kind, *_), group in groupby(entries, lambda entry: (entry.kind, entry.text, entry.failed, entry.withdrawn)):
        repeats = list(group)
        if kind == "file":
            repeats[0].count = len(repeats)
            del repeats[1:]
        yield from repeats
