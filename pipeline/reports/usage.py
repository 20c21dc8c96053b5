"""Reports the sessions, turns and tokens of a period, by project, time, model or session."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from pipeline import __version__
from pipeline.archive import usage_history
from pipeline.archive.session_lookup import list_all_sessions
from pipeline.archive.store import Store
from pipeline.archive.usage_history import CountedSession, DailyUsage
from pipeline.documents import Document, read_cache, write_cache
from pipeline.dsh.facts import FACTS_VERSION
from pipeline.dsh.log import UnreadableSessionError
from pipeline.dsh.session import ReadableSession
from pipeline.dsh.tokens import TokenUsage
from pipeline.notices.errors import InvalidInputError
from pipeline.policy import time_input
from pipeline.util import clock
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.parallel import map_sessions_in_processes

GROUPINGS = ("project", "month", "day", "model", "session")
_DELETED_SESSIONS = "(deleted)"


class _SessionRecord(Document):
    """The cached usage of one session, which is valid while its files have the stamp `version`."""

    version: str
    size: int
    counted: CountedSession


class _UsageCache(Document):
    # The version, a count of changes to how logs are read, and the time zone, which dates depend on.
    written_by: str
    sessions: dict[str, _SessionRecord]


class _Source(NamedTuple):
    id: str
    cache_key: str
    session: ReadableSession
    is_deleted: bool


class _CountJob(NamedTuple):
    source: _Source
    version: str
    size: int
    group: tuple[str, int] | None


class UsageRow(TokenUsage, kw_only=True):
    """The tokens, session count and size of one group. `name` joins the values of the requested groupings."""

    name: str
    sessions: int = 0
    size: int = msgspec.field(name="bytes", default=0)
    # Tokens that forks copied from their sources. No other column counts them.
    inherited: int = 0
    # The value of each grouping. The row of a session also has its project, last date and models.
    labels: dict[str, str] = {}


class Usage(Document):
    """The usage rows for the comma-separated groupings `by`, and the ids of the sessions that could not be read."""

    by: str
    rows: list[UsageRow]
    totals: UsageRow
    unreadable: list[str]
    # The first and the last local date of the period, if it is limited.
    since: str | None = None
    until: str | None = None


def build_usage_report(store: Store, groupings: Sequence[str], since: str | None, until: str | None) -> Usage:
    """Return the usage on the days from `since` to `until`. Raise InvalidInputError for an invalid argument.

    Tokens count towards the day and model that used them, and a session and its size towards its last day and model.
    Deleted sessions count too, without a size.
    """
    groupings = list(dict.fromkeys(groupings))
    if invalid := [name for name in groupings if name not in GROUPINGS]:
        raise InvalidInputError(f'Cannot group by "{invalid[0]}". Choose from {", ".join(GROUPINGS)}.')
    first_day, last_day = _parse_day(since, is_end=False), _parse_day(until, is_end=True)
    if first_day and last_day and first_day > last_day:
        raise InvalidInputError(f"--since {first_day} is later than --until {last_day}.")
    store.home.require_roots()
    sources = _list_sources(store)
    records = _load_usage_records(store, sources)
    cwds = {record.counted.cwd for record in records.values()}
    projects = {usage_history.hash_name(cwd): cwd for cwd in cwds if cwd} | {"": "(no directory)"}
    rows: dict[tuple[str, ...], UsageRow] = {}
    totals = UsageRow(name="total")
    for session_id, size, daily in _list_daily_usage(store, sources, records):
        if not (first_day or daily.day) <= daily.day <= (last_day or daily.day):
            continue
        project = projects.get(daily.project) or f"(deleted project {daily.project[:8]})"
        values = {"project": project, "month": daily.day[:7], "day": daily.day, "model": daily.model}
        values["session"] = session_id
        key = tuple(values[name] for name in groupings)
        if key not in rows:
            rows[key] = UsageRow(name=" / ".join(key), labels=dict(zip(groupings, key, strict=True)))
        if "session" in groupings and session_id != _DELETED_SESSIONS:
            _describe_session(rows[key].labels, project, daily)
        for row in (rows[key], totals):
            row.add(daily)
            row.sessions += daily.sessions
            row.size += daily.sessions * size
            row.inherited += daily.inherited
    time_groupings = [name for name in groupings if name in ("month", "day")]
    return Usage(
        by=",".join(groupings),
        rows=sorted(
            rows.values(), key=lambda row: ([row.labels[name] for name in time_groupings], -row.tokens, row.name)
        ),
        totals=totals,
        unreadable=[source.id for source in sources if source.cache_key not in records and not source.is_deleted],
        since=first_day,
        until=last_day,
    )


def _parse_day(text: str | None, *, is_end: bool) -> str | None:
    return None if text is None else clock.format_local_time(time_input.parse_time(text, end_of_day=is_end) or 1)


def _describe_session(labels: dict[str, str], project: str, daily: DailyUsage) -> None:
    """Update the project, the last date and the list of models in the `labels` of a session's row."""
    labels["project"], labels["date"] = project, max(labels.get("date", ""), daily.day)
    if daily.model not in (models := labels["model"].split(", ") if "model" in labels else []):
        labels["model"] = ", ".join([*models, daily.model])


def _list_sources(store: Store) -> list[_Source]:
    trash = store.catalog.read_manifest().trash
    return [
        *(_Source(item.id, f"{item.tier}/{item.key}", item.session, False) for item in list_all_sessions(store)),
        *(
            _Source(item.entry.id, f"trash/{name}", store.get_trashed_session(name, item.entry), True)
            for name, item in trash.items()
        ),
    ]


def _list_daily_usage(
    store: Store, sources: list[_Source], records: dict[str, _SessionRecord]
) -> Iterator[tuple[str, int, DailyUsage]]:
    """Yield each daily row with its session's id and size. A deleted copy of an existing session is omitted."""
    history, existing_identities = usage_history.read_history(store), set()
    for source in sources:
        if record := records.get(source.cache_key):
            identity = usage_history.get_identity(source.id, record.counted.created_at)
            if source.is_deleted:
                history.add_pending(identity, record.counted.list_daily_usage())
            else:
                existing_identities.add(identity)
                yield from ((source.id, record.size, daily) for daily in record.counted.list_daily_usage())
    for rows in (history.rows, *(rows for key, rows in history.pending.items() if key not in existing_identities)):
        yield from ((_DELETED_SESSIONS, 0, daily) for daily in rows)


def _count_job(job: _CountJob) -> CountedSession | None:
    return usage_history.count_session(job.source.session)


def _load_usage_records(store: Store, sources: list[_Source]) -> dict[str, _SessionRecord]:
    """Return the usage of each readable session by cache key, reading only the logs that changed."""
    path = store.cache_directory / "usage.json"
    written_by = f"{__version__}/{FACTS_VERSION} {clock.format_local_time(clock.DAY_MS, '%z')}"
    cache = read_cache(path, _UsageCache)
    cached_records = cache.sessions if cache and cache.written_by == written_by else {}
    records, jobs = {}, []
    for source in sources:
        with suppress_and_log(UnreadableSessionError, OSError):
            version, size = source.session.get_stamp_and_size()
            if (cached := cached_records.get(source.cache_key)) and cached.version == version:
                records[source.cache_key] = cached
            else:
                jobs.append(_CountJob(source, version, size, source.session.group))
    for job, counted in map_sessions_in_processes(_count_job, jobs, lambda job: job, "Counting tokens"):
        if counted:
            records[job.source.cache_key] = _SessionRecord(job.version, job.size, counted)
    if jobs or len(records) < len(cached_records):
        write_cache(path, _UsageCache(written_by=written_by, sessions=records))
    return records
