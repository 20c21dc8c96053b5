"""Defines the interface through which ranking reads an index or a pass over the logs."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain, repeat
from operator import sub

from pipeline.search.index.extract import ExtractOutcome, read_row_texts
from pipeline.search.listing import SessionRow
from pipeline.search.matchers import Matcher
from pipeline.search.message_kinds import HEADING_KINDS
from pipeline.search.query import Term
from pipeline.search.tiers import IndexSource
from pipeline.util.parallel import map_sessions_in_processes


class Corpus(ABC):
    """Sessions and their messages, both numbered from 0.

    A row is one message, or one piece of a very long message. The rows of a session are consecutive, and the first two
    are its title and its directory.
    """

    # Whether a tool's output is complete, or is reduced to its error lines.
    has_full_output = False

    def __init__(self) -> None:
        # By session. `first_rows` ends with the total number of rows.
        self.first_rows = [0]
        self.active_at: list[int] = []
        self.created_at: list[int] = []
        self.lengths: list[int] = []
        # By row, as `message_kinds` defines them.
        self.kinds = bytearray()
        self.length_classes = bytearray()
        # Sessions that have a number but are no longer in their tier.
        self.deleted: set[int] = set()

    @property
    def session_count(self) -> int:
        """Return the number of sessions, without the deleted ones."""
        return len(self.lengths) - len(self.deleted)

    @cached_property
    def session_by_row(self) -> list[int]:
        """Return the session of each row."""
        row_counts = map(sub, self.first_rows[1:], self.first_rows)
        return list(chain.from_iterable(map(repeat, range(len(self.lengths)), row_counts)))

    def get_row_range(self, session: int) -> range:
        """Return the rows of `session`."""
        return range(self.first_rows[session], self.first_rows[session + 1])

    def get_message_rows(self, session: int) -> range:
        """Return the rows of `session` without those of its title and its directory."""
        return self.get_row_range(session)[len(HEADING_KINDS) :]

    def list_all_sessions(self) -> set[int]:
        """Return the numbers of all sessions."""
        return set(range(len(self.lengths))) - self.deleted

    def find_sessions(self, matcher: Matcher) -> set[int]:
        """Return the sessions that `matcher` matches."""
        return set(map(self.session_by_row.__getitem__, rows)) if (rows := self.find_rows(matcher)) else set()

    def read_texts_from_logs(self, rows: Iterable[int]) -> dict[int, str]:
        """Return the complete text of those `rows` that can be read from their logs."""
        offsets: dict[int, set[int]] = {}
        for row in rows:
            session = self.session_by_row[row]
            offsets.setdefault(session, set()).add(row - self.first_rows[session])
        jobs = [(session, source, offsets[session]) for session in offsets if (source := self.get_source(session))]
        results = map_sessions_in_processes(
            partial(_read_job_texts, self.has_full_output), jobs, lambda job: job[1].session, "Reading matches"
        )
        return {self.first_rows[job[0]] + offset: text for job, texts in results for offset, text in texts.items()}

    @abstractmethod
    def find_rows(self, matcher: Matcher) -> Sequence[int]:
        """Return the rows of the requested roles that `matcher` matches, in ascending order."""

    @abstractmethod
    def find_excluded(self) -> set[int]:
        """Return the sessions that contain an excluded term."""

    @abstractmethod
    def find_by_id(self, term: Term) -> set[int]:
        """Return the sessions whose id `term` matches."""

    @abstractmethod
    def find_file_changes(self, path: str) -> dict[int, set[int]]:
        """Return the positions of the calls that changed the file with the normalized `path`, by session."""

    @abstractmethod
    def apply_filters(self, sessions: set[int]) -> set[int]:
        """Return those of `sessions` that the request's filters accept."""

    @abstractmethod
    def get_session_rows(self, sessions: Iterable[int]) -> dict[int, SessionRow]:
        """Return the listed fields of each of `sessions`."""

    @abstractmethod
    def get_outcome(self, session: int) -> ExtractOutcome:
        """Return the positions, times and withdrawn messages of `session`."""

    @abstractmethod
    def get_source(self, session: int) -> IndexSource | None:
        """Return the source of `session`, or None if it has left its tier."""

    @abstractmethod
    def read_texts(self, rows: Collection[int]) -> Mapping[int, str]:
        """Return the text of `rows`. An index has only the start, or nothing, of some tool calls and reasoning."""

    @abstractmethod
    def get_title(self, session_id: str) -> str | None:
        """Return the session's title, or None if it is outside the filters' scope."""

    @abstractmethod
    def list_unreadable_ids(self) -> list[str]:
        """Return the sorted ids of the sessions whose logs could not be read completely."""


def _read_job_texts(has_full_output: bool, job: tuple[int, IndexSource, set[int]]) -> dict[int, str]:
    return read_row_texts(job[1], job[2], has_full_output=has_full_output)
