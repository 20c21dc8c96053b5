"""Answers a query from the logs themselves, tool output and parts of words included."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import msgspec

from pipeline.notices import ApiResult
from pipeline.search import matchers, message_kinds, ranking, snippets, tokenizer
from pipeline.search.changed_files import find_change_positions
from pipeline.search.corpus import Corpus
from pipeline.search.index.extract import ExtractOutcome, read_session_rows
from pipeline.search.listing import Page, SearchResults, SessionRow
from pipeline.search.matchers import Matcher
from pipeline.search.query import Term
from pipeline.search.request import SearchRequest
from pipeline.search.tiers import IndexSource, SearchTier
from pipeline.util.parallel import map_sessions_in_processes

_BUFFER_LENGTH = 1 << 16
# Folded text has no capitals, so no term matches this word and no phrase runs across it.
_SEPARATOR = "\nX\n"


class _ScanResult(NamedTuple):
    """The rows of one session, numbered from 0."""

    kinds: bytearray
    length_classes: bytearray
    # In the order of the matchers.
    matching_rows: list[list[int]]
    is_excluded: bool
    # An encoded outcome takes far less memory, and few are needed.
    encoded_outcome: bytes


_decode_outcome = msgspec.msgpack.Decoder(ExtractOutcome).decode


def search_logs(
    tiers: Sequence[SearchTier], request: SearchRequest, page: Page, sort: str, *, snippets: bool
) -> ApiResult[SearchResults]:
    """Scan the logs of the sessions in `tiers` that the filters accept, and return one page of results."""
    sources = [
        tier.get_source(key)
        for tier in tiers
        for key, session in tier.sessions.items()
        if request.filters.accepts_row(session)
    ]
    result = ranking.rank_sessions(_LogCorpus(sources, request), request, page, sort, snippets=snippets)
    result.data.deep = True
    return result


class _LogCorpus(Corpus):
    """Implements `Corpus` with one pass over the logs, and a second over those that are scored."""

    has_full_output = True

    def __init__(self, sources: list[IndexSource], request: SearchRequest) -> None:
        super().__init__()
        self._sources: list[IndexSource] = []
        self._encoded_outcomes: list[bytes] = []
        self._unreadable_ids: list[str] = []
        self._excluded: set[int] = set()
        self._titles = {source.row.id: source.row.title for source in sources}
        # Matchers that differ only in their weight are scanned once.
        scanned = {matcher.pattern.pattern: matcher for matcher in (*request.required, *request.scored_matchers)}
        self._rows: dict[str, list[int]] = {key: [] for key in scanned}
        scan_session = partial(
            _scan_session, list(scanned.values()), matchers.build_excluded_matchers(request.query), request.roles
        )
        jobs = list(enumerate(sources))
        with closing(
            map_sessions_in_processes(scan_session, jobs, lambda job: job[1].session, "Searching logs")
        ) as scan_results:
            # Workers finish in any order, which must not decide between equal scores.
            for (_, source), result in sorted(scan_results, key=lambda item: item[0][0]):
                self._add_session(source, result)

    def _add_session(self, source: IndexSource, result: _ScanResult) -> None:
        outcome = _decode_outcome(result.encoded_outcome)
        if outcome.error:
            self._unreadable_ids.append(source.row.id)
        if result.is_excluded:
            self._excluded.add(len(self._sources))
        for rows, matching_rows in zip(self._rows.values(), result.matching_rows, strict=True):
            rows += map(len(self.kinds).__add__, matching_rows)
        self._sources.append(source)
        self._encoded_outcomes.append(result.encoded_outcome)
        self.kinds += result.kinds
        self.length_classes += result.length_classes
        self.first_rows.append(len(self.kinds))
        self.active_at.append(source.row.active_at)
        self.created_at.append(source.row.created_at or source.row.active_at)
        self.lengths.append(outcome.length)

    def find_rows(self, matcher: Matcher) -> Sequence[int]:
        return self._rows[matcher.pattern.pattern]

    def find_excluded(self) -> set[int]:
        return self._excluded

    def find_by_id(self, term: Term) -> set[int]:
        return {session for session, source in enumerate(self._sources) if term.matches_id(source.row.id)}

    def find_file_changes(self, path: str) -> dict[int, set[int]]:
        return {
            session: positions
            for session, outcome in enumerate(map(_decode_outcome, self._encoded_outcomes))
            if (positions := find_change_positions(outcome.file_changes, self._sources[session].row.cwd, path))
        }

    def apply_filters(self, sessions: set[int]) -> set[int]:
        return sessions

    def get_session_rows(self, sessions: Iterable[int]) -> dict[int, SessionRow]:
        return {session: self._sources[session].row for session in sessions}

    def get_outcome(self, session: int) -> ExtractOutcome:
        return _decode_outcome(self._encoded_outcomes[session])

    def get_source(self, session: int) -> IndexSource:
        return self._sources[session]

    def read_texts(self, rows: Collection[int]) -> Mapping[int, str]:
        return self.read_texts_from_logs(rows)

    def get_title(self, session_id: str) -> str | None:
        return self._titles.get(session_id)

    def list_unreadable_ids(self) -> list[str]:
        return sorted(self._unreadable_ids)


def _scan_session(
    scanned_matchers: Sequence[Matcher],
    excluded_matchers: Sequence[Matcher],
    roles: Collection[str],
    job: tuple[int, IndexSource],
) -> _ScanResult:
    """Return the rows of the job's session, with those of `roles` that each of `scanned_matchers` matches."""
    outcome, scanner, kinds, length_classes = ExtractOutcome(), _RowScanner(scanned_matchers), bytearray(), bytearray()
    may_be_excluded = False
    for row, (kind, text) in enumerate(read_session_rows(job[1], outcome, has_full_output=True)):
        kinds.append(kind)
        length_classes.append(message_kinds.classify_length(text))
        if text and message_kinds.ROLE_BY_KIND[kind] in roles:
            scanner.add_row(row, text)
            may_be_excluded = may_be_excluded or _contains_whole_words(excluded_matchers, text)
    # Exclude only on indexed text, so that a deep search never finds fewer sessions than the index.
    is_excluded = may_be_excluded and (
        set(roles) == {"output"}
        or any(
            message_kinds.ROLE_BY_KIND[kind] in roles and _contains_whole_words(excluded_matchers, text)
            for kind, text in read_session_rows(job[1], ExtractOutcome())
        )
    )
    return _ScanResult(kinds, length_classes, scanner.flush_rows(), is_excluded, msgspec.msgpack.encode(outcome))


class _RowScanner:
    """Finds matches in buffered rows, because starting a regex search costs more than scanning a short row."""

    def __init__(self, scanned_matchers: Sequence[Matcher]) -> None:
        self._matchers, self._fold = scanned_matchers, snippets.get_fold_function(scanned_matchers)
        # A user's regular expression could match the separator, so it disables buffering.
        has_expression = any(matcher.expression is not None for matcher in scanned_matchers)
        self._max_length = 0 if has_expression else _BUFFER_LENGTH
        # Only a text that contains one of these can have an identifier with a matching part.
        self._part_words = {
            form.text for matcher in scanned_matchers if matcher.in_identifiers for form in matcher.forms
        }
        self._buffer: dict[int, str] = {}
        self._buffered_length = 0
        self._matching_rows: list[list[int]] = [[] for _ in scanned_matchers]

    def add_row(self, row: int, text: str) -> None:
        """Buffer `text` as `row`, and flush the buffer if it is full."""
        folded = self._fold(text)
        parts = tokenizer.list_identifier_parts(text) if any(word in folded for word in self._part_words) else ()
        self._buffer[row] = _SEPARATOR.join([folded, *parts])
        self._buffered_length += len(text)
        if self._buffered_length > self._max_length:
            self.flush_rows()

    def flush_rows(self) -> list[list[int]]:
        """Scan the buffered rows, and return all matching rows so far in the order of the matchers."""
        rows, text = list(self._buffer), _SEPARATOR.join(self._buffer.values())
        ends = list(accumulate(len(folded) + len(_SEPARATOR) for folded in self._buffer.values()))
        for matcher, matching_rows in zip(self._matchers, self._matching_rows, strict=True):
            start = index = 0
            while index < len(rows) and (match := matcher.pattern.search(text, start)):
                index = bisect_right(ends, match.start())
                matching_rows.append(rows[index])
                start, index = ends[index], index + 1
        self._buffer, self._buffered_length = {}, 0
        return self._matching_rows


def _contains_whole_words(excluded_matchers: Sequence[Matcher], text: str) -> bool:
    """Return whether the index would find one of `excluded_matchers` in `text`."""
    folded = tokenizer.fold_text(text) if excluded_matchers else ""
    terms = [term for matcher in excluded_matchers if matcher.pattern.search(folded) for term in matcher.forms]
    tokens = f" {' '.join(tokenizer.tokenize_text(text))} " if terms else ""
    return any(not term.words or f" {' '.join(term.words)}{'' if term.prefix else ' '}" in tokens for term in terms)
