"""Synchronizes a search index with its tier. The index is derived from the logs and can be rebuilt."""

import errno
import logging
import os
import shutil
import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager

import msgspec

from pipeline.archive.catalog.model import Entry
from pipeline.archive.store import Store
from pipeline.notices import search as notices
from pipeline.notices.errors import ColdstoreError, describe_error
from pipeline.search.index.builder import ExtractCache, add_sessions
from pipeline.search.index.database import (
    CORRUPTION_ERRORS,
    DISK_FULL_CODES,
    create_temporary_database,
    get_database_size,
    get_error_code,
    is_foreign,
    open_for_read,
    open_for_write,
    remove_database,
)
from pipeline.search.index.shard import Shard, list_shards
from pipeline.search.tiers import ColdTier, IndexSource, LiveTier, SearchTier, get_entry_stamp
from pipeline.util.diagnostics import log_suppressed, suppress_and_log

logger = logging.getLogger(__name__)

# A lower bound for the size of an index relative to its logs.
_MIN_INDEX_SIZE_RATIO = 0.01


class IndexDifference(msgspec.Struct):
    """The sessions that only the index has, and the entries that only the catalog has."""

    # The indexed sessions that are no longer cold, each as its shard's number and its own.
    removed: set[tuple[int, int]]
    missing: list[Entry]


class UpdateResult(msgspec.Struct):
    """The number of sessions that an update added, and its read errors."""

    added: int = 0
    # By id, for the sessions that could not be read whole.
    problems: dict[str, str] = {}


def open_cold_index(store: Store) -> AbstractContextManager[sqlite3.Connection]:
    """Return a context manager for a read transaction on the cold index."""
    return open_for_read(store.index_path)


def is_current(database: sqlite3.Connection, store: Store) -> bool:
    """Return whether `database` was last synchronized with the catalog's current version."""
    (indexed_version,) = database.execute("SELECT manifest FROM state").fetchone()
    return indexed_version is not None and indexed_version == store.catalog.get_version()


def compare_with_catalog(database: sqlite3.Connection, entries: Mapping[str, Entry]) -> IndexDifference:
    """Return the difference between the indexed sessions and `entries`."""
    shards, stamps = list_shards(database), {key: get_entry_stamp(entry) for key, entry in entries.items()}
    removed, missing = compare_shards(shards, stamps)
    return IndexDifference(
        {(shard.number, number) for shard in shards for number in removed[shard]}, [entries[key] for key in missing]
    )


def compare_shards(
    shards: Sequence[Shard], stamps: Mapping[str, int | str], *, retry: bool = False
) -> tuple[dict[Shard, set[int]], list[str]]:
    """Return the numbers of the removed sessions by shard, and the keys in `stamps` that are not indexed.

    With `retry`, incompletely read sessions are in both.
    """
    removed: dict[Shard, set[int]] = {shard: set() for shard in shards}
    missing = dict(stamps)
    for shard in shards:
        deleted, incomplete = shard.summary.deleted, shard.summary.incomplete if retry else ()
        for number, key, stamp in shard.select_columns("key, stamp"):
            if number in deleted:
                continue
            if missing.get(key) == stamp and number not in incomplete:
                del missing[key]
            else:
                removed[shard].add(number)
    return removed, list(missing)


def remove_indexes(store: Store) -> None:
    """Remove the cold and the live index."""
    for tier in (ColdTier(store), LiveTier(store)):
        remove_database(tier.index_path)


def remove_index_if_empty(store: Store) -> None:
    """Remove the cold index if no session is cold. The caller must hold the run lock."""
    if store.index_path.exists() and not store.catalog.get_entries():
        with suppress_and_log(OSError):
            remove_database(store.index_path)


def purge_sessions(store: Store, ids: Collection[str]) -> None:
    """Remove all text of the sessions `ids` from every index file.

    The caller must hold the run lock. Other sessions of the same shards are missing until the next update or search.
    """
    remove_database(LiveTier(store).index_path)
    with suppress_and_log(*CORRUPTION_ERRORS), open_for_write(store.index_path) as database:
        database.execute("BEGIN IMMEDIATE")
        for shard in list_shards(database):
            if any(shard.find_ids_in_range(session_id, session_id) for session_id in ids):
                shard.drop_tables()
                database.execute("UPDATE state SET manifest = NULL")
        database.execute("COMMIT")
        (is_blocked, *_) = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if not is_blocked:
            return
    remove_database(store.index_path)


def try_update_cold_index(store: Store) -> None:
    """Update the cold index if the policy enables it. After a failure, the next search updates it instead."""
    if store.policy.index_cold:
        with suppress_and_log(ColdstoreError):
            update_cold_index(store)


def update_cold_index(
    store: Store, *, rebuild: bool = False, extract_cache: ExtractCache | None = None
) -> UpdateResult:
    """Synchronize the index with the cold tier, or recreate it with `rebuild`. The caller must hold the run lock."""
    result = update_tier(ColdTier(store), rebuild=rebuild, thorough=True, extract_cache=extract_cache)
    if result.added:
        # The live index would keep a second copy of the frozen sessions' text.
        with suppress_and_log(OSError):
            remove_database(LiveTier(store).index_path)
    return result


def update_tier(
    tier: SearchTier,
    *,
    rebuild: bool,
    thorough: bool,
    only: Collection[str] | None = None,
    extract_cache: ExtractCache | None = None,
) -> UpdateResult:
    """Synchronize the index of `tier`, and recreate it if it is corrupt or `rebuild` is set.

    `thorough` also retries incomplete sessions and compacts shards, which is too slow for a search. `only` limits
    the keys to add. Raise ColdstoreError on failure.
    """
    path, size_before = tier.index_path, get_database_size(tier.index_path)
    try:
        if not rebuild:
            try:
                with open_for_write(path) as database:
                    return _synchronize_index(database, tier, thorough, only, extract_cache)
            except CORRUPTION_ERRORS as error:
                # Rebuilding would discard a valid index because of a full disk or a lock.
                if get_error_code(error) in (*DISK_FULL_CODES, sqlite3.SQLITE_BUSY):
                    raise
                log_suppressed(error)
        if is_foreign(path):
            raise ColdstoreError(notices.FOREIGN_INDEX(path=path))
        size_before = 0
        with open_for_write(path, recreate=True) as database:
            return _synchronize_index(database, tier, thorough, only, extract_cache)
    except (OSError, *CORRUPTION_ERRORS) as error:
        is_disk_error = isinstance(error, OSError) or get_error_code(error) in DISK_FULL_CODES
        if is_disk_error and get_database_size(path) > size_before:
            # Session data has priority over the index for disk space.
            with suppress_and_log(OSError):
                remove_database(path)
        raise ColdstoreError(notices.INDEX_NOT_UPDATED(cause=describe_error(error))) from None


@contextmanager
def open_temporary_index(sources: list[IndexSource]) -> Iterator[sqlite3.Connection]:
    """Yield a temporary index of `sources`, for use when the stored index cannot be updated."""
    for in_memory in (False, True):
        with closing(create_temporary_database(in_memory=in_memory)) as database:
            try:
                database.execute("BEGIN")
                add_sessions(database, None, sources, None)
                database.execute("COMMIT")
            except sqlite3.OperationalError:
                if in_memory:
                    raise
                continue  # The temporary directory is on the full disk too.
            yield database
            return


def _synchronize_index(
    database: sqlite3.Connection,
    tier: SearchTier,
    thorough: bool,
    only: Collection[str] | None,
    extract_cache: ExtractCache | None,
) -> UpdateResult:
    version, stamps = tier.get_version(), tier.get_stamps()
    database.execute("BEGIN IMMEDIATE")
    shards = list_shards(database)
    removed, missing = compare_shards(shards, stamps, retry=thorough)
    for shard in list(shards):
        if removed[shard]:
            shard.mark_deleted(removed[shard])
            shard.save_changes()
        # No sweep compacts the live index.
        if (thorough or isinstance(tier, LiveTier)) and shard.is_mostly_deleted:
            missing += [key for number, key in shard.select_columns("key") if number not in shard.summary.deleted]
            shard.drop_tables()
            shards.remove(shard)
    sources = [tier.get_source(key) for key in missing if only is None or key in only]
    if shutil.disk_usage(tier.index_path.parent).free < _MIN_INDEX_SIZE_RATIO * sum(
        source.row.size for source in sources
    ):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    logger.debug("adding %d sessions to %s", len(sources), tier.index_path)
    if sources:
        database.execute("UPDATE state SET manifest = NULL")
    problems = add_sessions(
        database, next((shard for shard in shards if not shard.is_full), None), sources, extract_cache
    )
    database.execute("UPDATE state SET manifest = ? WHERE manifest IS NOT ?", (version, version))
    database.execute("COMMIT")
    return UpdateResult(len(sources), problems)
