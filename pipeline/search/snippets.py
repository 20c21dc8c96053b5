"""Locates matches in a text, and extracts a snippet around the best of them."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice

from msgspec.structs import replace

from pipeline.search import tokenizer
from pipeline.search.matchers import Matcher
from pipeline.util import formatting
from pipeline.util.credentials import mask_credentials

MAX_LENGTH = 240
_LEADING_CONTEXT_LENGTH = 50
_MAX_MATCH_COUNT = 50
_MIN_STEP = 8

# Start and end, in characters.
Span = tuple[int, int]


def get_fold_function(matchers: Sequence[Matcher] | Mapping[Matcher, float]) -> Callable[[str], str]:
    """Return the function that normalizes text for `matchers`. Text for a user's regex stays unchanged."""
    return str if any(matcher.expression is not None for matcher in matchers) else tokenizer.fold_text


def select_significant_matchers(matchers: Sequence[Matcher]) -> Sequence[Matcher]:
    """Return the `matchers` that are not stop words, or all of them if there are no others."""
    return [matcher for matcher in matchers if not matcher.is_stop_word] or matchers


def find_match_spans(text: str, matchers: Sequence[Matcher]) -> list[Span]:
    """Return the sorted, merged spans of `text` that `matchers` match."""
    fold = get_fold_function(matchers)
    folded = fold(text)
    spans: list[Span] = []
    for start, end in sorted(
        match.span() for matcher in matchers for match in matcher.pattern.finditer(folded) if match[0]
    ):
        if spans and start <= spans[-1][1]:
            start, end = spans[-1][0], max(end, spans.pop()[1])
        spans.append((start, end))
    return _map_to_original_spans(text, folded, fold, spans)


def highlight_spans(text: str, spans: Sequence[Span], mark: Callable[[str], str]) -> str:
    """Return `text` with `mark` applied to each of the sorted `spans`."""
    pieces: list[str] = []
    offset = 0
    for start, end in spans:
        pieces += text[offset:start], mark(text[start:end])
        offset = end
    return "".join(pieces) + text[offset:]


def find_matches(folded: str, matchers: Iterable[Matcher]) -> dict[Matcher, list[Span]]:
    """Return the spans of the first matches of each of `matchers` in the text `folded`."""
    return {
        matcher: [match.span() for match in islice(matcher.pattern.finditer(folded), _MAX_MATCH_COUNT)]
        for matcher in matchers
    }


def find_densest_span(spans: Mapping[Matcher, list[Span]], weights: Mapping[Matcher, float], length: int) -> Span:
    """Return the window of about `length` characters in which the distinct matchers of `spans` weigh most."""
    matcher_weights = [weights[matcher] for matcher in spans]
    matches = sorted((*span, index) for index, matcher_spans in enumerate(spans.values()) for span in matcher_spans)
    best_weight, span = 0.0, (0, 0)
    window_counts, weight, first = [0] * len(weights), 0.0, 0
    for last, (_, end, matcher_index) in enumerate(matches):
        weight += 0 if window_counts[matcher_index] else matcher_weights[matcher_index]
        window_counts[matcher_index] += 1
        while first < last and (end - matches[first][0] > length or window_counts[matches[first][2]] > 1):
            window_counts[removed_index := matches[first][2]] -= 1
            weight -= 0 if window_counts[removed_index] else matcher_weights[removed_index]
            first += 1
        if weight > best_weight + 1e-9:
            best_weight, span = weight, (matches[first][0], end)
    return span


def build_snippet(text: str, weights: Mapping[Matcher, float]) -> tuple[str, list[Span]]:
    """Return one masked line of `text` around the best matches, and the spans of the matches in it."""
    # Mask before truncating, because a truncated credential may no longer be recognized.
    text = formatting.strip_control_characters(" ".join(mask_credentials(text).split()))
    fold = get_fold_function(weights)
    folded = fold(text)
    weights = {_widen_if_absent(matcher, folded): weight for matcher, weight in weights.items()}
    matches = find_matches(folded, weights)
    span = find_densest_span(matches, weights, MAX_LENGTH - _LEADING_CONTEXT_LENGTH)
    # The window may hold only some words of a long phrase.
    overlapping = [match for spans in matches.values() for match in spans if match[0] < span[1] and span[0] < match[1]]
    if overlapping:
        span = min(start for start, _ in overlapping), max(end for _, end in overlapping)
    ((first, last),) = _map_to_original_spans(text, folded, fold, [span])
    # A long match shortens the leading context.
    start = max(0, first - 1 - max(0, min(_LEADING_CONTEXT_LENGTH, MAX_LENGTH - 2 - (last - first))))
    snippet = "…" + text[start + 1 :][:MAX_LENGTH] if start else text[: MAX_LENGTH + 1]
    if len(snippet) > MAX_LENGTH:
        snippet = snippet[: MAX_LENGTH - 1] + "…"
    spans = find_match_spans(snippet, select_significant_matchers(list(weights)))
    if not spans and last > first:
        spans = [(first - start, min(last - start, len(snippet)))]
    return snippet, spans


def _widen_if_absent(matcher: Matcher, folded: str) -> Matcher:
    """Return `matcher`, or a copy for substrings if it matched the part of an identifier, which folding hides."""
    is_part = matcher.in_identifiers and not matcher.pattern.search(folded)
    return replace(matcher, whole_word=False) if is_part else matcher


def _map_to_original_spans(text: str, folded: str, fold: Callable[[str], str], spans: list[Span]) -> list[Span]:
    """Map `spans` in `folded` to spans in `text`. Folding can change the length, as with ß, … and combining accents."""
    if folded is text or text.isascii():
        return spans
    # Each search starts where the last one ended, so that a long text is not folded again for every match.
    offset = folded_offset = 0

    def get_folded_length(length: int) -> int:
        return folded_offset + len(fold(text[offset:length]))

    original = []
    for start, end in spans:
        # Approaching the match in a few steps keeps the text of the binary searches short.
        while (step := min((start - folded_offset) // 2, len(text) - offset)) > _MIN_STEP:
            if (reached := get_folded_length(offset + step)) >= start:
                break
            offset, folded_offset = offset + step, reached
        first, last = offset + start - folded_offset, offset + end - folded_offset
        if get_folded_length(first) != start or get_folded_length(last) != end or last > len(text):
            max_length = min(len(text), offset + 4 * (end - folded_offset))
            lengths = range(max_length + 1)
            first = max(offset, bisect_right(lengths, start, offset, key=get_folded_length) - 1)
            last = min(max_length, bisect_left(lengths, end, first, key=get_folded_length))
        original.append((first, last))
        offset, folded_offset = first, get_folded_length(first)
    return original
