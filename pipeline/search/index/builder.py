"""Adds sessions to the shards of an index, in parallel if there are enough of them."""

import sqlite3
from collections.abc import Generator, Iterable
from contextlib import closing
from functools import partial
from typing import NamedTuple, Protocol

from pipeline.search.index.database import can_copy_fts_tables, create_temporary_database
from pipeline.search.index.extract import ExtractOutcome, SessionExtract, extract_parts, extract_small_session
from pipeline.search.index.shard import Shard, list_shards, partition_into_shards
from pipeline.search.tiers import IndexSource
from pipeline.util.parallel import get_core_count, map_in_threads, map_sessions_in_processes
from pipeline.util.progress import track_progress

_LARGE_LOG_BYTES = 8 << 20
# Each shard takes about 30 MB of memory while it is built.
_MAX_CONCURRENT_SHARDS = 4


class ExtractCache(Protocol):
    """The extracts of logs that were already read, by session key. Implementations must be thread-safe."""

    def __contains__(self, key: str) -> bool: ...

    def __getitem__(self, key: str) -> SessionExtract: ...


class _JobSize(NamedTuple):
    size: int
    group: tuple[str, int] | None


def add_sessions(
    database: sqlite3.Connection, shard: Shard | None, sources: list[IndexSource], extract_cache: ExtractCache | None
) -> dict[str, str]:
    """Index `sources` in the open transaction, filling `shard` first.

    Return an error message for each session that could not be read completely, by id.
    """
    # This is the order of the packs, so that rebuilding a shard opens few of them.
    sources.sort(key=lambda source: (source.directory_key, source.row.active_at))
    extract_cache = extract_cache or {}
    cached_sources = [source for source in sources if source.key in extract_cache]
    if len(partitions := partition_into_shards(cached_sources)) > 1 and can_copy_fts_tables():
        _build_shards_in_parallel(database, partitions, extract_cache)
        cached_sources = []
    with closing(
        _iterate_extracts(
            cached_sources, [source for source in sources if source.key not in extract_cache], extract_cache
        )
    ) as extracts:
        return _add_sequentially(database, shard, extracts)


def _build_shards_in_parallel(
    database: sqlite3.Connection, partitions: list[list[IndexSource]], extract_cache: ExtractCache
) -> None:
    """Build each shard in a separate database, because a database allows only one writer, and copy it in."""
    with closing(
        map_in_threads(
            partial(_build_shard_database, extract_cache), partitions, min(_MAX_CONCURRENT_SHARDS, get_core_count())
        )
    ) as shard_databases:
        for shard_database in track_progress(shard_databases, "Indexing", len(partitions)):
            with closing(shard_database):
                list_shards(shard_database)[0].copy_into_database(database)
            _commit_and_begin(database)


def _build_shard_database(extract_cache: ExtractCache, sources: list[IndexSource]) -> sqlite3.Connection:
    database = create_temporary_database(in_memory=True)
    database.execute("BEGIN")
    shard = Shard.create(database)
    for source in sources:
        extract = extract_cache[source.key]
        shard.add_session(source, extract.parts, extract.outcome)
    shard.save_changes()
    database.execute("COMMIT")
    return database


def _iterate_extracts(
    cached_sources: list[IndexSource], uncached_sources: list[IndexSource], extract_cache: ExtractCache
) -> Generator[tuple[IndexSource, SessionExtract | None]]:
    yield from (
        (source, extract_cache[source.key])
        for source in track_progress(cached_sources, "Indexing", len(cached_sources))
    )
    small_sizes = [source.session.size for source in uncached_sources if source.session.size < _LARGE_LOG_BYTES]
    mean_size = sum(small_sizes) // max(len(small_sizes), 1)

    def get_job_size(source: IndexSource) -> _JobSize:
        """Return the mean size for every small log, because jobs of equal size run in input order."""
        return _JobSize(
            mean_size if source.session.size < _LARGE_LOG_BYTES else source.session.size, source.session.group
        )

    yield from map_sessions_in_processes(extract_small_session, uncached_sources, get_job_size, "Indexing")


def _add_sequentially(
    database: sqlite3.Connection, shard: Shard | None, extracts: Iterable[tuple[IndexSource, SessionExtract | None]]
) -> dict[str, str]:
    problems, unsaved = {}, None
    for source, extract in extracts:
        unsaved = shard = shard or Shard.create(database)
        outcome = extract.outcome if extract else ExtractOutcome()
        shard.add_session(source, extract.parts if extract else extract_parts(source, outcome), outcome)
        if outcome.error:
            problems[source.row.id] = f"Not fully indexed: {source.row.id}. {outcome.error}."
        if shard.is_full:
            shard.save_changes()
            unsaved = shard = None
            _commit_and_begin(database)
    if unsaved:
        unsaved.save_changes()
    return problems


def _commit_and_begin(database: sqlite3.Connection) -> None:
    """Commit and begin a new transaction, so that an interrupted run keeps its full shards."""
    database.execute("COMMIT")
    database.execute("BEGIN IMMEDIATE")
