"""Handles the requests of the panel's reader: windows of messages, and the outline."""

from typing import TYPE_CHECKING

import msgspec

from pipeline.notices.errors import NotFoundError
from pipeline.plugin.context import PluginContext, PluginRequest
from pipeline.util.errors import ColdstoreError

if TYPE_CHECKING:
    from pipeline.api.html import SpanFinder
    from pipeline.api.read import Transcript
    from pipeline.dsh.conversation import Message

_MESSAGES_BEFORE_HIT, _MESSAGES_PER_WINDOW = 10, 60
# Rendering can take a second at this length, so longer text is shown verbatim.
_MAX_MARKDOWN_LENGTH = 100_000


class ReadRequest(PluginRequest, tag="read"):
    """Reads a window of messages: `around` a position, from `start`, or up to `end`.

    `passage` is the snippet of a hit for `query` in the message at `around`.
    """

    id: str
    around: int | None = None
    start: int = 0
    end: int | None = None
    query: str = ""
    passage: str = ""

    def handle_request(self, context: PluginContext) -> object:
        """Return the messages, and the request fields for the earlier and the later window."""
        from pipeline.api.read import read_window
        from pipeline.dsh.conversation import format_arguments

        if self.end is not None:
            at, before, after = self.end, _MESSAGES_PER_WINDOW, 0
        else:
            at, before, after = (
                self.around or self.start,
                _MESSAGES_BEFORE_HIT if self.around else 0,
                _MESSAGES_PER_WINDOW,
            )
        result = read_window(_open_transcript(context, self.id), at=at, before=before, after=after, query=self.query)
        window = result.data
        context.notices += [] if window.has_later else result.notices
        positions = [message.position for message in window.messages]
        for message in window.messages:
            message.text = format_arguments(message.text) if message.role == "tool" else message.text
        return {
            "messages": [
                _serialize_hit_message(message, window.find_match_spans, self.passage)
                if self.passage and message.position == self.around
                else _serialize_message(message)
                for message in window.messages
            ],
            "earlier": {"end": positions[0]} if window.has_earlier and positions else None,
            "later": {"start": positions[-1] + 1} if window.has_later and positions else None,
        }


class OutlineRequest(PluginRequest, tag="outline"):
    """Reads a range of a session's outline, from position `start`."""

    id: str
    start: int = 0

    def handle_request(self, context: PluginContext) -> object:
        """Return the outline's entries, and the start of the next range."""
        from pipeline.api.outline import read_outline

        result = read_outline(_open_transcript(context, self.id), start=self.start)
        context.notices += result.notices
        return result.data


def _open_transcript(context: PluginContext, session_id: str) -> "Transcript":
    from pipeline.api.read import open_transcript

    tier = "cold" if session_id in context.store.catalog.get_ids() else None
    try:
        transcript = open_transcript(context.store, session_id, tier)
    except NotFoundError:
        if messages := context.describe_trashed_sessions([session_id]):
            raise ColdstoreError(messages[0]) from None
        raise
    context.record_title(transcript.id, transcript.title)
    return transcript


def _serialize_hit_message(message: "Message", find_spans: "SpanFinder", passage: str) -> dict[str, object]:
    """Return the fields of `message`, with `html` in which the matches are marked as on the page."""
    from pipeline.api.html import highlight_texts, render_markdown

    is_markdown = message.role == "assistant" and len(message.text) <= _MAX_MARKDOWN_LENGTH
    html = (
        render_markdown(message.text, find_spans, passage)
        if is_markdown
        else highlight_texts([message.text], find_spans, passage)[0]
    )
    fields: dict[str, object] = msgspec.to_builtins(message)
    return fields | {"html": html, "isMarkdown": is_markdown}


def _serialize_message(message: "Message") -> dict[str, object]:
    """Return the fields of `message`, with `html` added for an answer that may contain a Markdown image.

    DSH's Markdown component fetches every remote image and has no option against it, so it never gets such an answer.
    The test is on the raw text, because two parsers can disagree about what is code. Every image starts with `![`, and
    has its address after `](` or in a definition, after `]:`.
    """
    fields: dict[str, object] = msgspec.to_builtins(message)
    text = message.text
    if message.role == "assistant" and "![" in text and ("](" in text or "]:" in text):
        from pipeline.api.html import render_markdown

        fields |= {"html": render_markdown(text, lambda _: ()), "isMarkdown": True}
    return fields
