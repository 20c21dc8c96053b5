"""Reads one session, live or cold, as a conversation."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec

from pipeline.api.matches import MatchCollector, find_present_matchers
from pipeline.archive import attachments
from pipeline.archive.catalog.model import Entry
from pipeline.archive.session_lookup import LocatedSession, NameResolver, create_session_resolver, find_in_single_tier
from pipeline.archive.store import Store
from pipeline.dsh.attachments import Attachment
from pipeline.dsh.conversation import Conversation, Message, has_rewinds
from pipeline.dsh.facts import FACTS_VERSION, read_facts
from pipeline.dsh.log import UnreadableSessionError
from pipeline.dsh.session import ReadableSession
from pipeline.live import marks
from pipeline.notices import ApiResult, Notice, page as notices
from pipeline.notices.errors import ColdstoreError, NotFoundError, describe_error
from pipeline.notices.search import CANNOT_READ, READ_IN_PART
from pipeline.notices.sessions import TRASHED_LOG_UNREADABLE
from pipeline.search import matchers, snippets
from pipeline.search.query import Query
from pipeline.util.credentials import mask_credentials, mask_path
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import read_bytes
from pipeline.util.paths import to_display_path

_SPEAKER_LABELS = {
    "user": "User",
    "assistant": "Assistant",
    "reasoning": "Reasoning",
    "summary": "Summary",
    "tool": "Tool call",
    "output": "Tool output",
}
# A window is held in memory, and one message may have tens of megabytes.
_MAX_WINDOW_MESSAGE_LENGTH = 1_000_000


@dataclass(frozen=True)
class Transcript:
    """A session's metadata, with access to its messages."""

    id: str
    tier: str
    title: str | None
    # Masked, like the title.
    cwd: str | None
    created_at: int | None
    last_prompt_at: int | None
    parent: str | None
    side: bool
    starred: bool
    session: ReadableSession

    def get_metadata(self) -> dict[str, object]:
        """Return the metadata under its JSON keys."""
        return {
            "id": self.id,
            "tier": self.tier,
            "title": self.title,
            "cwd": self.cwd,
            "createdAt": self.created_at,
            "lastPromptAt": self.last_prompt_at,
            "parent": self.parent,
            "side": self.side,
            "starred": self.starred,
        }

    def read_messages(self, *, tools: bool, masked: bool = True) -> Iterator[Message]:
        """Yield the messages, and raise ColdstoreError where the log is damaged.

        Without `tools`, a tool call has only the tool's name, and its output is omitted.
        """
        for message in self._read_all_messages():
            if tools or message.role != "output":
                yield _prepare_message(message, tools, masked)

    def grep_messages(self, query: Query, *, masked: bool = True) -> Iterator[Message]:
        """Yield the messages that contain all terms of `query`, also as substrings, tool calls and output included."""
        required = matchers.build_required_matchers(query, whole_word=False)
        excluded = matchers.build_excluded_matchers(query)
        for message in self.read_messages(tools=True, masked=masked):
            present = find_present_matchers(message, [*required, *excluded])
            if present.issuperset(required) and present.isdisjoint(excluded):
                yield message

    def _read_all_messages(self) -> Iterator[Message]:
        withdrawn: set[int] = set()
        with suppress_and_log(UnreadableSessionError, OSError):
            if has_rewinds(self.session.open_log()):
                first_pass = Conversation(self.session.open_log())
                withdrawn = first_pass.withdrawn
                deque(first_pass, maxlen=0)
        try:
            for message in Conversation(self.session.open_log()):
                message.withdrawn |= message.position in withdrawn
                yield message
        except (UnreadableSessionError, OSError) as error:
            raise ColdstoreError(READ_IN_PART(id=self.id, cause=describe_error(error))) from None


@dataclass
class MessageWindow:
    """A range of a session's messages, with the positions of all matches of a query."""

    messages: list[Message] = field(default_factory=list)
    # The session's message count, tool output included. Positions start at 0.
    total: int = 0
    # Whether there is more to show before and after these.
    has_earlier: bool = False
    has_later: bool = False
    # The positions of all the session's messages that match the query, tool output included. The whole phrase wins.
    matches: list[int] = field(default_factory=list)
    # Returns the start and end, in characters, of each match to highlight in the text of one whole message.
    find_match_spans: Callable[[str], list[snippets.Span]] = field(default=lambda _: [])


def format_speaker(message: Message) -> str:
    """Return the heading of `message`, such as "Tool call: bash (withdrawn)"."""
    label = _SPEAKER_LABELS[message.role] + (f": {message.tool}" if message.tool else "")
    remarks = [f"via {message.via}"] if message.via else []
    if message.withdrawn:
        remarks.append("withdrawn")
    return f"{label} ({', '.join(remarks)})" if remarks else label


def open_transcript(store: Store, name: str, tier: str | None = None) -> Transcript:
    """Open the session whose id starts with `name`. `tier` selects one if it is in both tiers."""
    return create_transcript_opener(
        store, find_in_single_tier(create_session_resolver(store, tier), name), marks.load_stars(store)
    )()


def open_trashed_transcript(store: Store, name: str) -> Transcript:
    """Open the session in the trash whose name or id starts with `name`. Its tier is "trash"."""
    # The import is deferred, because `show` and the agent's tools do not otherwise load the operations.
    from pipeline.archive.operations.trash import list_trash_items

    sessions = (item for item in list_trash_items(store) if item.origin != "cache")
    item = NameResolver(sessions, "item in the trash").find_one(name)
    if item.entry is None:
        raise ColdstoreError(TRASHED_LOG_UNREADABLE(path=to_display_path(store.get_trash_directory(item.key))))
    located = LocatedSession(item.id, item.key, "cold", store.get_trashed_session(item.key, item.entry))
    return replace(_read_transcript(located, item.entry, starred=False), tier="trash")


def create_transcript_opener(store: Store, located: LocatedSession, stars: set[str]) -> Callable[[], Transcript]:
    """Return a function that opens the transcript of `located`, and that a worker process can call."""
    entry = store.catalog.get_entries().get(located.key) if located.tier == "cold" else None
    return partial(_read_transcript, located, entry, located.id in stars)


def _read_transcript(located: LocatedSession, entry: Entry | None, starred: bool) -> Transcript:
    try:
        if entry and entry.facts_version == FACTS_VERSION:
            # The manifest's facts save a pass over the log.
            header = located.session.open_log().header
            title, cwd, last_prompt_at = entry.title, entry.cwd or None, entry.last_prompt_at
        else:
            facts = read_facts(located.session.open_log)
            if facts.header is None:
                raise UnreadableSessionError(facts.problem)
            header, title, cwd, last_prompt_at = facts.header, facts.title, facts.cwd, facts.last_prompt_at
    except (UnreadableSessionError, OSError) as error:
        raise ColdstoreError(CANNOT_READ(id=located.id, cause=describe_error(error))) from None
    return Transcript(
        located.id,
        located.tier,
        mask_credentials(title) if title else None,
        mask_path(cwd),
        header.created_at,
        last_prompt_at,
        header.parent,
        header.origin == "side",
        starred,
        located.session,
    )


def read_window(
    transcript: Transcript,
    *,
    at: int | None = 0,
    before: int = 0,
    after: int = 40,
    tools: bool = True,
    reasoning: bool = True,
    query: str = "",
    masked: bool = True,
) -> ApiResult[MessageWindow]:
    """Read up to `before` messages ahead of position `at`, and `after` from there on. None is the session's end.

    Without `tools`, calls are folded and their output is omitted, and without `reasoning` that is omitted too. Neither
    applies to the message at `at`.
    """
    omitted_roles = {role for role, is_shown in (("output", tools), ("reasoning", reasoning)) if not is_shown}
    window, problems = MessageWindow(), list[Notice]()
    collector = MatchCollector(query)
    earlier: deque[Message] = deque()
    withdrawn: set[int] = set()
    try:
        conversation = Conversation(transcript.session.open_log())
        withdrawn = conversation.withdrawn
        for message in conversation:
            window.total += 1
            collector.add_message(message)
            if message.role in omitted_roles and message.position != at:
                continue
            if at is None or message.position < at:
                earlier.append(_truncate_message(message, masked))
                if len(earlier) > before:
                    earlier.popleft()
                    window.has_earlier = True
            elif len(window.messages) < after:
                window.messages.append(_truncate_message(message, masked))
            else:
                window.has_later = True
    except (UnreadableSessionError, OSError) as error:
        problems.append(READ_IN_PART(id=transcript.id, cause=describe_error(error)))
    window.messages = [
        _prepare_message(message, tools or message.position == at, masked) for message in (*earlier, *window.messages)
    ]
    for message in window.messages:
        message.withdrawn = message.position in withdrawn
    window.matches, window.find_match_spans = collector.get_positions(), collector.find_spans
    return ApiResult(window, problems)


def _truncate_message(message: Message, masked: bool) -> Message:
    if len(message.text) > _MAX_WINDOW_MESSAGE_LENGTH:
        # Masked before the cut, which could leave a piece of a key that no longer looks like one.
        text = mask_credentials(message.text) if masked else message.text
        message.text = f"{text[:_MAX_WINDOW_MESSAGE_LENGTH]}\n[…]"
    return message


def _prepare_message(message: Message, show_arguments: bool, masked: bool) -> Message:
    if message.role == "tool" and not show_arguments:
        message.text = ""
    if masked:
        message.text = mask_credentials(message.text)
        if message.attachments:
            message.attachments = tuple(
                msgspec.structs.replace(attachment, name=attachment.name and mask_credentials(attachment.name))
                for attachment in message.attachments
            )
    return message


def read_image(store: Store, attachment_id: str) -> bytes:
    """Return the bytes of the image `attachment_id` ("sha256:…"), or raise NotFoundError."""
    match = re.fullmatch("sha256:([0-9a-f]{64})", attachment_id)
    path = match and attachments.find_attachment(store, Attachment(match[1], is_upload=False))
    if not path:
        raise NotFoundError(notices.IMAGE_GONE())
    return read_bytes(path)
