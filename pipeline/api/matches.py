"""Decides which matches of a query a reader shows, and at which of them it opens. The page and the panel share it."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

from pipeline.dsh.conversation import Message, extract_argument_values
from pipeline.search import matchers, snippets, tokenizer
from pipeline.search.index.extract import split_text
from pipeline.search.matchers import Matcher
from pipeline.search.query import Query, Term, parse_query
from pipeline.search.snippets import Span

# The context of a match that is compared with a snippet, in characters. A snippet has about the same extent.
_LEADING_CONTEXT_LENGTH, _TRAILING_CONTEXT_LENGTH = 50, 190
_MAX_COMPARED_SPAN_COUNT = 2000


class MatchCollector:
    """Collects the positions of the messages that match a query, at the strictest level that the session satisfies.

    The levels are the whole phrase, the terms as typed, and the expanded terms.
    """

    def __init__(self, query_text: str) -> None:
        query = parse_query(query_text)
        self._phrase = _build_phrase_matchers(query_text, query)
        self._exact = self._missing = snippets.select_significant_matchers(
            matchers.build_required_matchers(query, whole_word=True)
        )
        self._expanded = [
            *snippets.select_significant_matchers(matchers.build_required_matchers(query, whole_word=False)),
            *matchers.expand_query(query),
        ]
        self._phrase_positions: list[int] = []
        self._exact_positions: list[int] = []
        self._expanded_positions: list[int] = []

    def add_message(self, message: Message) -> None:
        """Record the position of `message` at each level that it matches."""
        if not self._exact:
            return
        if present := find_present_matchers(message, self._exact):
            self._exact_positions.append(message.position)
            self._missing = [matcher for matcher in self._missing if matcher not in present]
            if self._phrase and find_present_matchers(message, self._phrase):
                self._phrase_positions.append(message.position)
        if self._missing and find_present_matchers(message, self._expanded):
            self._expanded_positions.append(message.position)

    def get_positions(self) -> list[int]:
        """Return the ascending positions that Find steps through."""
        return self._phrase_positions or (self._expanded_positions if self._missing else self._exact_positions)

    def find_spans(self, text: str) -> list[Span]:
        """Return the spans to highlight in one whole message: those of the phrase if it occurs, or else the terms."""
        return snippets.find_match_spans(text, self._phrase) or snippets.find_match_spans(
            text, self._expanded if self._missing else self._exact
        )


def _build_phrase_matchers(text: str, query: Query) -> list[Matcher]:
    """Return a matcher for `text` as one phrase, or none if `query` has a single term, alternatives or exclusions."""
    if len(query.groups) < 2 or query.excluded or any(len(group) > 1 for group in query.groups):
        return []
    # The parsed terms would omit a word that the sentence repeats.
    return [Matcher((Term(text.strip(), query.terms[-1].prefix),))]


def find_present_matchers(message: Message, candidates: Sequence[Matcher]) -> set[Matcher]:
    """Return the `candidates` that match the text of `message`, or the argument values of a tool call."""
    chunks = split_text(extract_argument_values(message.text) if message.role == "tool" else message.text)
    return {
        matcher
        for folded in map(tokenizer.fold_text, chunks)
        for matcher in candidates
        if matcher.pattern.search(folded)
    }


def select_opening_position(matches: Sequence[int], requested: int, *, has_snippet: bool) -> int:
    """Return the position at which a reader opens.

    It is `requested` if a hit's snippet came from that message. Otherwise it is the first of the ascending `matches`
    from `requested` on, wrapping around, or `requested` if there are none.
    """
    if has_snippet or not matches:
        return requested
    return matches[bisect_left(matches, requested) % len(matches)]


def select_opening_span(text: str, spans: Sequence[Span], passage: str) -> int:
    """Return the index of the first of `spans` whose context in `text` has the most in common with `passage`.

    `passage` is the snippet of a hit, or else the query. It need not be a substring, as a snippet can have Markdown
    syntax that the rendered text lacks. `spans` must not be empty.
    """
    expected = _list_ngrams(passage)

    def count_shared_ngrams(start: int, end: int) -> int:
        return len(expected & _list_ngrams(text[max(start, 0) : end]))

    scores = [
        (
            count_shared_ngrams(start - _LEADING_CONTEXT_LENGTH, start + _TRAILING_CONTEXT_LENGTH),
            # At the end of a message, the context of an earlier match can contain the whole snippet too.
            count_shared_ngrams(start - _LEADING_CONTEXT_LENGTH, end + _LEADING_CONTEXT_LENGTH),
        )
        for start, end in spans[:_MAX_COMPARED_SPAN_COUNT]
    ]
    return scores.index(max(scores))


def _list_ngrams(text: str) -> set[object]:
    tokens = tokenizer.tokenize_text(text)
    return {*tokens, *pairwise(tokens)}


def find_matching_heading(query_text: str, session_id: str, title: str | None, cwd: str | None) -> str | None:
    """Return "title", "cwd" or "id" for the first of these fields that `query_text` matches, or None.

    A reader names the field when no message matches, so that a hit does not open with "No match".
    """
    query = parse_query(query_text)
    candidates = [*matchers.build_required_matchers(query, whole_word=False), *matchers.expand_query(query)]
    for field, text in (("title", title), ("cwd", cwd)):
        if text and snippets.find_match_spans(text, snippets.select_significant_matchers(candidates)):
            return field
    return "id" if any(term.matches_id(session_id) for term in query.terms) else None
