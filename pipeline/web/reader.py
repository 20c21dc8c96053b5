"""Builds what the reader view shows of a live, cold or trashed session."""

from typing import Any, Literal

from pipeline.api import matches, read
from pipeline.archive.store import Store
from pipeline.documents import Document
from pipeline.notices import ApiResult
from pipeline.web.messages import render_message

_MAX_MESSAGE_COUNT = 500


class ReaderRequest(Document):
    """A session, and the window of its messages around the position `at`."""

    # The session's id or, in the trash, the item's name.
    id: str = ""
    tier: Literal["live", "cold", "trash"] | None = None
    q: str = ""
    # The snippet of the hit whose message is at `at`.
    snippet: str = ""
    at: int | Literal["end"] = 0
    before: int = 0
    after: int = 100

    def open_transcript(self, store: Store) -> read.Transcript:
        """Open the requested session."""
        if self.tier == "trash":
            return read.open_trashed_transcript(store, self.id)
        return read.open_transcript(store, self.id, self.tier)


def build_window(store: Store, request: ReaderRequest) -> ApiResult[dict[str, Any]]:
    """Return the rendered messages of `request`, the positions of the matches, and the position to open at."""
    transcript, at = request.open_transcript(store), None if request.at == "end" else request.at
    result = read.read_window(
        transcript,
        at=at,
        before=min(request.before, _MAX_MESSAGE_COUNT),
        after=min(request.after, _MAX_MESSAGE_COUNT),
        query=request.q,
    )
    window, passage = result.data, request.snippet or request.q
    opening_position = matches.select_opening_position(window.matches, at or 0, has_snippet=bool(request.snippet))
    response = {
        "heading": transcript.get_metadata(),
        "messages": [
            render_message(message, window.find_match_spans, passage if message.position == opening_position else None)
            for message in window.messages
        ],
        "matches": window.matches,
        "matchingField": matches.find_matching_heading(request.q, transcript.id, transcript.title, transcript.cwd),
        "openingPosition": opening_position,
        "hasEarlier": window.has_earlier,
        "hasLater": window.has_later,
    }
    return ApiResult(response, result.notices)
