"""Keeps the token totals of destroyed sessions, so that emptying the trash does not change past usage.

The totals are by day, model and a digest of the project's directory. They hold no text, title, path or session id.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pipeline.archive.session_lookup import list_all_sessions
from pipeline.archive.store import Store
from pipeline.documents import Document, read_document, write_document
from pipeline.dsh.facts import track_cwd
from pipeline.dsh.log import UnreadableSessionError
from pipeline.dsh.session import ReadableSession
from pipeline.dsh.tokens import UNKNOWN_MODEL, SessionUsage, TokenUsage, count_tokens, read_usage_events
from pipeline.notices.errors import InvalidInputError
from pipeline.util import clock
from pipeline.util.credentials import mask_path
from pipeline.util.diagnostics import log_suppressed, suppress_and_log
from pipeline.util.parallel import map_sessions_in_processes

MAX_ROW_COUNT = 10_000


class DailyUsage(TokenUsage, kw_only=True):
    """The usage of one project and model on one local date. A session counts on the last day that it was used."""

    day: str
    model: str
    # The digest of the project's directory, or "" if it is unknown.
    project: str
    sessions: int = 0
    inherited: int = 0


class CountedSession(Document):
    """The directory, creation time and token usage of one session."""

    cwd: str | None
    created_at: int
    tally: SessionUsage

    def list_daily_usage(self) -> list[DailyUsage]:
        """Return a row for each day and model. The last row also counts the session and its inherited tokens."""
        project, last_model = hash_name(self.cwd) if self.cwd else "", self.tally.last_model
        last_day = max(self.tally.own, default="") or clock.format_local_time(self.created_at)
        rows = {
            (day, model): DailyUsage(day=day, model=model, project=project, **msgspec.structs.asdict(usage))
            for day, models in self.tally.own.items()
            for model, usage in models.items()
        }
        last_row = rows.pop((last_day, last_model), None) or DailyUsage(day=last_day, model=last_model, project=project)
        return [*rows.values(), replace(last_row, sessions=1, inherited=self.tally.inherited.tokens)]


class UsageHistory(Document):
    """The content of `usage-history.json`."""

    rows: list[DailyUsage] = []
    # The usage of the sessions that are being destroyed, by `get_identity`. It is saved before their logs are removed
    # and merged into `rows` afterwards, so that an interrupted run neither loses nor doubles it.
    pending: dict[str, list[DailyUsage]] = {}

    def add_pending(self, identity: str, rows: list[DailyUsage]) -> None:
        """Add the `rows` of one copy of a session. Of several copies, the one with the most tokens counts."""
        self.pending[identity] = max(
            rows, self.pending.get(identity, []), key=lambda copy: sum(row.tokens for row in copy)
        )


def hash_name(name: str) -> str:
    """Return a short digest of a directory or a session id."""
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:16]


def get_identity(session_id: str, created_at: int) -> str:
    """Return a key that the copies of one session share, and that a later session with the same id does not."""
    return f"{hash_name(session_id)}-{created_at}"


def count_session(session: ReadableSession) -> CountedSession | None:
    """Read the log of `session` and return its usage, or None if it is unreadable."""
    try:
        log = session.open_log()
        get_cwd = track_cwd(log)
        tally = count_tokens(log.header, read_usage_events(log))
        return CountedSession(mask_path(get_cwd()), log.header.created_at, tally)
    except Exception as error:  # One unreadable log must fail neither a report nor emptying the trash.
        log_suppressed(error)
        return None


def _get_history_path(store: Store) -> Path:
    return store.state_directory / "usage-history.json"


def read_history(store: Store) -> UsageHistory:
    """Return the history of `store`. Raise InvalidInputError if its file is damaged."""
    remedy = "Remove it to report without the destroyed sessions."
    return read_document(_get_history_path(store), UsageHistory, remedy) or UsageHistory()


@contextmanager
def preserve_usage(store: Store, sessions: list[tuple[str, ReadableSession]]) -> Iterator[None]:
    """Add the usage of those `sessions` that the context destroys to the history. The caller holds the run lock.

    Each of `sessions` is an id and a reader. A full disk or a damaged history does not stop the block.
    """
    history = UsageHistory()
    with suppress_and_log(OSError, InvalidInputError):
        history = read_history(store)
        for (session_id, _), counted in map_sessions_in_processes(
            _count_job, sessions, lambda job: job[1], "Counting tokens"
        ):
            if counted:
                history.add_pending(get_identity(session_id, counted.created_at), counted.list_daily_usage())
        if history.pending:
            write_document(_get_history_path(store), history)
    yield
    # On a full disk the file lacks the pending usage, for which the block has now freed space.
    if history.pending:
        with suppress_and_log(OSError, InvalidInputError):
            _merge_pending(store, history)


def _count_job(job: tuple[str, ReadableSession]) -> CountedSession | None:
    return count_session(job[1])


def _merge_pending(store: Store, history: UsageHistory) -> None:
    """Move the pending usage of each session that has no copy left into the rows, and drop that of existing ones."""
    id_digests = {identity.partition("-")[0] for identity in history.pending}
    for located in list_all_sessions(store):
        if hash_name(located.id) in id_digests:
            with suppress_and_log(OSError, UnreadableSessionError):
                history.pending.pop(get_identity(located.id, located.session.open_log().header.created_at), None)
    trashed_digests = {hash_name(item.entry.id) for item in store.catalog.read_manifest().trash.values()}
    for identity in [key for key in history.pending if key.partition("-")[0] not in trashed_digests]:
        history.rows += history.pending.pop(identity)
    history.rows = limit_rows(history.rows)
    write_document(_get_history_path(store), history)


def _merge_rows(rows: Iterable[DailyUsage]) -> list[DailyUsage]:
    """Return one row for each day, project and model of `rows`, oldest first."""
    merged: dict[tuple[str, str, str], DailyUsage] = {}
    for row in rows:
        key = row.day, row.project, row.model
        total = merged.setdefault(key, DailyUsage(day=row.day, project=row.project, model=row.model))
        total.add(row)
        total.sessions += row.sessions
        total.inherited += row.inherited
    return [merged[key] for key in sorted(merged)]


_COARSENING_STEPS: tuple[Callable[[DailyUsage], DailyUsage], ...] = (
    lambda row: replace(row, day=f"{row.day[:7]}-01"),
    lambda row: replace(row, project=""),
    lambda row: replace(row, model=UNKNOWN_MODEL),
)


def limit_rows(rows: list[DailyUsage]) -> list[DailyUsage]:
    """Merge `rows`. Past MAX_ROW_COUNT, the older ones lose their day, then their project, then their model."""
    rows, recent_count = _merge_rows(rows), MAX_ROW_COUNT // 2
    for coarsen in _COARSENING_STEPS:
        if len(rows) > MAX_ROW_COUNT:
            rows = _merge_rows([*map(coarsen, rows[:-recent_count]), *rows[-recent_count:]])
    return rows
