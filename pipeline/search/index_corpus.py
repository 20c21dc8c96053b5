"""Presents the shards of one or more indexes as one corpus."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, chain, compress
from typing import NamedTuple

from pipeline.search import matchers, tokenizer
from pipeline.search.changed_files import find_change_positions
from pipeline.search.corpus import Corpus
from pipeline.search.index.extract import ExtractOutcome
from pipeline.search.index.shard import Shard
from pipeline.search.listing import SessionRow
from pipeline.search.matchers import Matcher
from pipeline.search.message_kinds import ROLE_BY_KIND
from pipeline.search.query import ROLES, Term
from pipeline.search.request import SearchRequest
from pipeline.search.tiers import IndexSource, SearchTier

# The index omits punctuation, so a literal is checked in the stored text of at most this many rows.
_MAX_LITERAL_ROW_COUNT = 2000


class _Segment(NamedTuple):
    """A shard with the corpus numbers of its first session and its first row."""

    shard: Shard
    tier: SearchTier
    first_session: int
    first_row: int


class IndexCorpus(Corpus):
    """Implements `Corpus` over consecutively numbered shards."""

    def __init__(self, tier_shards: list[tuple[Shard, SearchTier]], request: SearchRequest) -> None:
        super().__init__()
        self._request = request
        self._segments: list[_Segment] = []
        self._rows_by_expression: dict[str, list[int]] = {}
        self._checked_sessions: set[int] = set()
        self._accepted_sessions: set[int] = set()
        for shard, tier in tier_shards:
            shard.verify_sentinel()
            summary, first_session = shard.summary, len(self.lengths)
            self._segments.append(_Segment(shard, tier, first_session, len(self.kinds)))
            self.active_at += summary.active_at
            self.created_at += summary.created_at
            self.lengths += summary.lengths
            self.kinds += summary.kinds
            self.length_classes += summary.length_classes
            self.deleted.update(first_session + number for number in summary.deleted)
        row_counts = chain.from_iterable(shard.summary.row_counts for shard, _ in tier_shards)
        self.first_rows = list(accumulate(row_counts, initial=0))
        self._first_sessions = [segment.first_session for segment in self._segments]

    def _get_segment(self, session: int) -> _Segment:
        return self._segments[bisect_right(self._first_sessions, session) - 1]

    def _group_by_segment(self, sessions: Iterable[int]) -> Iterator[tuple[_Segment, list[int]]]:
        """Yield each segment that has some of `sessions`, with their numbers within its shard."""
        local_numbers = defaultdict(list)
        for session in sessions:
            index = bisect_right(self._first_sessions, session) - 1
            local_numbers[index].append(session - self._first_sessions[index])
        return ((self._segments[index], numbers) for index, numbers in local_numbers.items())

    @cached_property
    def _row_mask(self) -> bytearray | None:
        """Return 1 for each row of a requested role in a session that is not deleted, or None if that is every row."""
        roles = self._request.roles
        if not self.deleted and set(roles) == set(ROLES):
            return None
        mask = self.kinds.translate(bytes(role in roles for role in ROLE_BY_KIND).ljust(256, b"\0"))
        for rows in map(self.get_row_range, self.deleted):
            mask[rows.start : rows.stop] = bytes(len(rows))
        return mask

    def find_rows(self, matcher: Matcher) -> Sequence[int]:
        expression = matcher.to_fts_query()
        if (rows := self._rows_by_expression.get(expression)) is None:
            rows = []
            for segment in self._segments:
                rows += segment.shard.find_matching_rows(expression, segment.first_row)
            if (mask := self._row_mask) is not None:
                rows = list(compress(rows, map(mask.__getitem__, rows)))
            self._rows_by_expression[expression] = rows
        if not matcher.is_literal:
            return rows
        texts = self.read_texts(rows[-_MAX_LITERAL_ROW_COUNT:])
        return sorted(row for row, text in texts.items() if matcher.pattern.search(tokenizer.fold_text(text)))

    def find_excluded(self) -> set[int]:
        return set[int]().union(*map(self.find_sessions, matchers.build_excluded_matchers(self._request.query)))

    def find_by_id(self, term: Term) -> set[int]:
        start = term.id_prefix
        ranges = [(prefix, f"{prefix}\U0010ffff") for prefix in (start, f"session-{start}")] if start else []
        return {session for span in (*ranges, (term.text, term.text)) for session in self._find_id_range(*span)}

    def _find_id_range(self, first: str, last: str) -> set[int]:
        sessions = {
            segment.first_session + number
            for segment in self._segments
            for number, _ in segment.shard.find_ids_in_range(first, last)
        }
        return sessions - self.deleted

    def find_file_changes(self, path: str) -> dict[int, set[int]]:
        return {
            session: positions
            for segment in self._segments
            for number, cwd, changes in segment.shard.read_file_changes(path.rpartition("/")[2])
            if (session := segment.first_session + number) not in self.deleted
            and (positions := find_change_positions(changes, cwd, path))
        }

    def apply_filters(self, sessions: set[int]) -> set[int]:
        if not (filters := self._request.filters):
            return sessions
        if filters.ids is not None and len(filters.ids) * len(self._segments) < len(sessions):
            # Looking up a few ids is faster than reading the row of every match.
            sessions = sessions & {number for name in filters.ids for number in self._find_id_range(name, name)}
        self._accepted_sessions.update(
            segment.first_session + number
            for segment, numbers in self._group_by_segment(sessions - self._checked_sessions)
            for number, *facts in segment.shard.select_columns("id, cwd, active_at, place, created_at", numbers)
            if filters.accepts_session(*facts)
        )
        self._checked_sessions |= sessions
        return sessions & self._accepted_sessions

    def get_session_rows(self, sessions: Iterable[int]) -> dict[int, SessionRow]:
        return {
            segment.first_session + number: row
            for segment, numbers in self._group_by_segment(sessions)
            for number, row in segment.shard.read_rows(numbers, segment.tier.name)
        }

    def get_outcome(self, session: int) -> ExtractOutcome:
        segment = self._get_segment(session)
        return segment.shard.read_outcome(session - segment.first_session)

    def get_source(self, session: int) -> IndexSource | None:
        shard, tier, first_session, _ = self._get_segment(session)
        ((_, key),) = shard.select_columns("key", [session - first_session])
        return tier.get_source(key) if key in tier.sessions else None

    def read_texts(self, rows: Collection[int]) -> Mapping[int, str]:
        segments = {row: self._get_segment(self.session_by_row[row]) for row in sorted(rows)}
        return {row: segment.shard.read_text(row - segment.first_row) for row, segment in segments.items()}

    def get_title(self, session_id: str) -> str | None:
        for segment, numbers in self._group_by_segment(self._find_id_range(session_id, session_id)):
            for _, title, directory_key in segment.shard.select_columns("title, coalesce(place, cwd)", numbers):
                if self._request.filters.is_in_scope(directory_key):
                    return title or None
        return None

    def list_unreadable_ids(self) -> list[str]:
        incomplete = {
            segment.first_session + number for segment in self._segments for number in segment.shard.summary.incomplete
        }
        return sorted(row.id for row in self.get_session_rows(self.apply_filters(incomplete - self.deleted)).values())
