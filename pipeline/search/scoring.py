"""Scores sessions by their best passage and by BM25 over the whole session.

A passage is one message, with the messages around it at a lower weight. The rarest matchers give every session an
estimate, and the sessions that are displayed are then scored with all matchers and the text of their best messages.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from heapq import nlargest
from itertools import chain, islice, pairwise

import msgspec

from pipeline.search import message_kinds as kinds, snippets
from pipeline.search.corpus import Corpus
from pipeline.search.index.extract import ExtractOutcome
from pipeline.search.matchers import Matcher
from pipeline.search.request import SearchRequest
from pipeline.util import clock

_KIND_WEIGHTS = {
    kinds.USER: 1.0,
    kinds.TITLE: 0.95,
    kinds.ASSISTANT: 0.9,
    **dict.fromkeys((kinds.COMMAND, kinds.CHANGE, kinds.OUTPUT), 0.8),
    **dict.fromkeys((kinds.TOOL, kinds.READ, kinds.SUMMARY, kinds.CWD, kinds.LOOKUP), 0.6),
    kinds.REASONING: 0.5,
}
# The weight of the tool calls that the question asks about.
_REQUESTED_KIND_WEIGHT = 1.3
# A long message contains many words by chance. Its weight falls with this power of its length in bytes.
_LENGTH_SCALE, _LENGTH_EXPONENT = 400, 0.2
_LENGTH_FACTORS: list[float] = [
    (1 + kinds.decode_length(number) / _LENGTH_SCALE) ** -_LENGTH_EXPONENT for number in range(256)
]
_BM25_K1, _BM25_B, _MIN_SESSION_LENGTH = 1.2, 0.75, 2000
_SESSION_WEIGHT = 2.0
# The weight of a match in an adjacent message, the distance in rows that halves it, and the weight of the title.
_CONTEXT_WEIGHT, _CONTEXT_HALF_DISTANCE, _TITLE_CONTEXT_WEIGHT = 0.6, 6, 0.3
# The length in characters of about two sentences, and the weight of a match outside the best such span of a message.
_SPAN_LENGTH, _OUTSIDE_SPAN_WEIGHT = 200, 0.8
# The bonus for a span that has all matchers, and for each e-fold repetition of a matcher in a message.
_PROXIMITY_WEIGHT, _REPETITION_WEIGHT = 0.2, 0.1
_PERIOD_FACTOR, _LOOKUP_FACTOR = 1.5, 0.1
# The score of a passage without matches, so that its factors still order it.
_BASE_SCORE = 1e-9
# Dates are remembered imprecisely, and sessions run past midnight.
_PERIOD_MARGIN_MS = 12 * clock.HOUR_MS
# The estimates stop at this many matches, since the remaining matchers are the most frequent and weigh least.
_MAX_ESTIMATED_MATCH_COUNT, _MIN_CANDIDATE_COUNT = 20_000, 100
# By session, the number of rows that are scored with their context, and of those that are scored with their text.
_CONTEXT_ROW_COUNT, _TEXT_ROW_COUNT = 16, 5


class Passage(msgspec.Struct):
    """A message that matches, scored with its context."""

    row: int
    position: int
    # The strength, from 0 to about 1, with which each matcher occurs in the message itself and around it.
    own: dict[Matcher, float]
    context: dict[Matcher, float]
    # The product of the factors for the message's time and turn.
    factor: float
    score: float = 0.0
    text: str = ""


class ScoredSession(msgspec.Struct):
    """A session with its score and its passages, the best first."""

    number: int
    score: float
    passages: list[Passage]
    outcome: ExtractOutcome
    # The stored text of the first prompt and of the message after it, which a fork inherits.
    opening_texts: tuple[str, ...] = ()


def _compute_idf(matching_count: int, total_count: int) -> float:
    return math.log(1 + (total_count - matching_count + 0.5) / (matching_count + 0.5))


class Scorer:
    """Scores the sessions of `corpus` for `request`. `file_changes` restricts passages to those positions."""

    def __init__(self, corpus: Corpus, request: SearchRequest, file_changes: dict[int, set[int]] | None) -> None:
        self._corpus, self._request, self._file_changes = corpus, request, file_changes
        self._rows = {matcher: rows for matcher in request.scored_matchers if (rows := corpus.find_rows(matcher))}
        # A word weighs more in a passage if few messages have it, and in a session if few sessions have it.
        self.weights = {
            matcher: matcher.weight * _compute_idf(len(rows), len(corpus.kinds)) for matcher, rows in self._rows.items()
        }
        self._session_weights = {
            matcher: _SESSION_WEIGHT * matcher.weight * self._compute_session_idf(matcher) for matcher in self._rows
        }
        self._total_weight = sum(self.weights.values())
        self._kind_weights = [
            _REQUESTED_KIND_WEIGHT if kind in request.requested_kinds else _KIND_WEIGHTS[kind]
            for kind in range(len(kinds.ROLE_BY_KIND))
        ]
        average_length = max(sum(corpus.lengths) / max(len(corpus.lengths), 1), _MIN_SESSION_LENGTH)
        # By the class of a session's length, so that similar sessions tie and the newer ranks first.
        self._damping = [
            _BM25_K1 * (1 - _BM25_B + _BM25_B * max(kinds.decode_length(number), _MIN_SESSION_LENGTH) / average_length)
            for number in range(256)
        ]

    def _compute_session_idf(self, matcher: Matcher) -> float:
        """Return the IDF of `matcher` over sessions. With very many rows, each is taken to be in another session."""
        corpus, row_count = self._corpus, len(self._rows[matcher])
        count = row_count if row_count > _MAX_ESTIMATED_MATCH_COUNT else len(corpus.find_sessions(matcher))
        return _compute_idf(min(count, corpus.session_count), corpus.session_count)

    def estimate_scores(self, hits: set[int], excluded: set[int]) -> dict[int, float]:
        """Return an approximate score for each of `hits`, and for the related sessions that are not `excluded`."""
        corpus, scores, match_count = self._corpus, dict.fromkeys(hits, 0.0), 0
        row_weights: defaultdict[int, float] = defaultdict(float)
        kind_weights, row_kinds, damping, lengths = self._kind_weights, corpus.kinds, self._damping, corpus.lengths
        for matcher in sorted(self.weights, key=self.weights.__getitem__, reverse=True):
            weight, rows, session_by_row = self.weights[matcher], self._rows[matcher], corpus.session_by_row
            if (
                match_count
                and match_count + len(rows) > _MAX_ESTIMATED_MATCH_COUNT
                and len(scores) >= _MIN_CANDIDATE_COUNT
            ):
                continue
            match_count, session_weight = match_count + len(rows), self._session_weights[matcher]
            counts: defaultdict[int, float] = defaultdict(float)
            for row in rows:
                counts[session_by_row[row]] += kind_weights[row_kinds[row]]
            accepted = corpus.apply_filters(counts.keys() - hits - excluded) | (hits & counts.keys())
            for session in accepted:
                count = counts[session]
                share = count / (count + damping[kinds.encode_length(lengths[session])])
                scores[session] = scores.get(session, 0.0) + session_weight * share
            for row in rows if len(rows) <= _MAX_ESTIMATED_MATCH_COUNT else ():
                row_weights[row] += weight
        best_scores: defaultdict[int, float] = defaultdict(float)
        for row, weight in row_weights.items():
            score = weight * kind_weights[row_kinds[row]] * _LENGTH_FACTORS[corpus.length_classes[row]]
            if score > best_scores[session := session_by_row[row]]:
                best_scores[session] = score
        for session in best_scores.keys() & scores.keys():
            scores[session] += best_scores[session]
        if self._request.date_mentions:
            if not self.weights:
                in_period = set(filter(self._is_active_in_period, corpus.list_all_sessions() - excluded))
                scores = dict.fromkeys(corpus.apply_filters(in_period), 0.0) | scores
            for session in filter(self._is_active_in_period, scores):
                scores[session] *= _PERIOD_FACTOR
        return scores

    def _is_active_in_period(self, session: int) -> bool:
        return self._overlaps_period(self._corpus.created_at[session], self._corpus.active_at[session])

    def _overlaps_period(self, start: int, end: int) -> bool:
        margin = _PERIOD_MARGIN_MS if self._request.date_mentions else clock.MINUTE_MS
        return any(period.start - margin <= end and start <= period.end + margin for period in self._request.periods)

    def score_sessions(self, sessions: Collection[int]) -> dict[int, ScoredSession]:
        """Return `sessions` with their final scores and their passages, in the same order."""
        scored_sessions = list(map(self._score_without_text, sessions))
        opening_rows = {session: self._corpus.get_message_rows(session)[:2] for session in sessions}
        passage_rows = (passage.row for scored in scored_sessions for passage in scored.passages)
        texts = self._corpus.read_texts({*passage_rows, *chain.from_iterable(opening_rows.values())})
        for scored in scored_sessions:
            scored.opening_texts = tuple(texts.get(row, "") for row in opening_rows[scored.number])
            for passage in scored.passages:
                passage.text = texts.get(passage.row, "")
                self._rescore_with_text(passage)
            scored.passages.sort(key=lambda passage: (-passage.score, passage.row))
            scored.score = round(scored.score + (scored.passages[0].score if scored.passages else 0), 6)
        return {scored.number: scored for scored in scored_sessions}

    def _score_without_text(self, session: int) -> ScoredSession:
        """Return `session` with its BM25 score and the passages that may be its best."""
        corpus, row_range = self._corpus, self._corpus.get_row_range(session)
        outcome, lookup_rows = corpus.get_outcome(session), set(self._list_lookup_rows(row_range))
        rows_by_matcher = {
            matcher: session_rows
            for matcher, rows in self._rows.items()
            if (session_rows := rows[bisect_left(rows, row_range.start) : bisect_left(rows, row_range.stop)])
        }
        row_weights: defaultdict[int, float] = defaultdict(float)
        score, damping = 0.0, self._damping[kinds.encode_length(corpus.lengths[session])]
        for matcher, rows in rows_by_matcher.items():
            count, weight = 0.0, self.weights[matcher]
            for row in rows:
                row_weights[row] += weight
                count += self._kind_weights[corpus.kinds[row]] * (_LOOKUP_FACTOR if row in lookup_rows else 1)
            score += self._session_weights[matcher] * count / (count + damping)

        def get_factor(row: int) -> float:
            time = outcome.minutes[row - row_range.start] * clock.MINUTE_MS
            is_in_period = self._request.periods and self._overlaps_period(time, time)
            return (_PERIOD_FACTOR if is_in_period else 1) * (_LOOKUP_FACTOR if row in lookup_rows else 1)

        candidate_rows = nlargest(
            _CONTEXT_ROW_COUNT,
            self._list_candidate_rows(session, outcome, row_weights),
            key=lambda row: (row_weights[row] * self._get_strength(row) + _BASE_SCORE) * get_factor(row),
        )
        passages = [
            self._build_passage(row, outcome.positions[row - row_range.start], get_factor(row), rows_by_matcher)
            for row in candidate_rows
        ]
        passages = nlargest(_TEXT_ROW_COUNT, passages, key=lambda passage: passage.score)
        return ScoredSession(session, score * (passages[0].factor if passages else 1), passages, outcome)

    def _list_candidate_rows(self, session: int, outcome: ExtractOutcome, matching_rows: Collection[int]) -> list[int]:
        """Return the file's changes, or else `matching_rows`, or else the first prompt in the requested period."""
        row_range = self._corpus.get_row_range(session)
        if self._file_changes is not None:
            positions = self._file_changes[session]
            return [
                row
                for row, position in zip(row_range, outcome.positions, strict=True)
                if position in positions and self._corpus.kinds[row] == kinds.CHANGE
            ]
        if matching_rows or not self._request.periods:
            return sorted(matching_rows)
        prompt_rows = (
            row
            for row, minute in zip(row_range, outcome.minutes, strict=True)
            if self._corpus.kinds[row] == kinds.USER
            and self._overlaps_period(minute * clock.MINUTE_MS, minute * clock.MINUTE_MS)
        )
        return list(islice(prompt_rows, 1))

    def _list_lookup_rows(self, row_range: range) -> Iterator[int]:
        """Yield the rows of the turns that asked coldstore, and neither changed a file nor ran another command."""
        row_kinds = self._corpus.kinds
        if row_kinds.find(kinds.LOOKUP, row_range.start, row_range.stop) < 0:
            return
        # The title is generated from the first prompt, so it belongs to the first turn.
        turn_starts = [row for row in row_range if row_kinds[row] == kinds.USER][1:]
        for start, stop in pairwise([row_range.start, *turn_starts, row_range.stop]):
            turn_kinds = set(row_kinds[start:stop])
            if kinds.LOOKUP in turn_kinds and turn_kinds.isdisjoint((kinds.CHANGE, kinds.COMMAND)):
                yield from range(start, stop)

    def _get_strength(self, row: int) -> float:
        return self._kind_weights[self._corpus.kinds[row]] * _LENGTH_FACTORS[self._corpus.length_classes[row]]

    def _build_passage(
        self, row: int, position: int, factor: float, rows_by_matcher: dict[Matcher, Sequence[int]]
    ) -> Passage:
        passage, row_kinds = Passage(row, position, {}, {}, factor), self._corpus.kinds
        is_heading = row_kinds[row] in kinds.HEADING_KINDS
        for matcher, rows in rows_by_matcher.items():
            before, after = bisect_left(rows, row), bisect_right(rows, row)
            if before < after:
                passage.own[matcher] = self._get_strength(row)
            strength = _TITLE_CONTEXT_WEIGHT if row_kinds[rows[0]] == kinds.TITLE else 0.0
            for neighbor in () if is_heading else (*rows[max(before - 1, 0) : before], *rows[after : after + 1]):
                decay = 1 + (abs(neighbor - row) - 1) / _CONTEXT_HALF_DISTANCE
                strength = max(strength, _CONTEXT_WEIGHT * self._get_strength(neighbor) / decay)
            passage.context[matcher] = strength
        self._update_score(passage)
        return passage

    def _update_score(self, passage: Passage) -> None:
        own, weights = passage.own, self.weights
        strengths = (
            weights[matcher] * max(own.get(matcher, 0), context) for matcher, context in passage.context.items()
        )
        passage.score = passage.factor * (sum(strengths) + _BASE_SCORE)

    def _rescore_with_text(self, passage: Passage) -> None:
        """Raise the strength of matchers that are close together or repeated in the text, and lower the others."""
        kind = self._corpus.kinds[passage.row]
        if not passage.own:
            return
        weights = {matcher: self.weights[matcher] for matcher in passage.own}
        matches = snippets.find_matches(snippets.get_fold_function(weights)(passage.text), weights)
        start, end = snippets.find_densest_span(matches, weights, _SPAN_LENGTH)
        close = [matcher for matcher, spans in matches.items() if any(start <= span[0] < end for span in spans)]
        proximity = 1 + _PROXIMITY_WEIGHT * sum(sorted(map(weights.__getitem__, close))[:-1]) / self._total_weight
        for matcher, spans in matches.items():
            if matcher in close:
                passage.own[matcher] = proximity * math.sqrt(passage.own[matcher] * self._kind_weights[kind])
            elif spans:
                passage.own[matcher] *= _OUTSIDE_SPAN_WEIGHT
            passage.own[matcher] *= 1 + _REPETITION_WEIGHT * math.log(len(spans) or 1)
        self._update_score(passage)
