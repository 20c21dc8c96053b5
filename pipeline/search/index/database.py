"""Opens, identifies and removes the database file of an index."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec
import zstandard

from pipeline.util import filesystem, paths
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.network_disk import is_on_network_disk

FORMAT_VERSION = 6
CORRUPTION_ERRORS = (sqlite3.Error, zstandard.ZstdError, msgspec.DecodeError, UnicodeDecodeError)
DISK_FULL_CODES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)

_APPLICATION_ID = 0x434F4C44  # "COLD"
# The WAL is removed first, because SQLite would apply a stale one to a new database.
_SUFFIXES = ("-wal", "-shm", "-journal", "")
# Reading would need a write (a read-only or full disk, another program's unfinished journal), or a wait.
_UNAVAILABLE_CODES = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_BUSY, *DISK_FULL_CODES)
# Going to WAL by way of MEMORY writes no journal for a crash to leave. The tables need a journal to be atomic.
_SCHEMA = f"""
PRAGMA page_size = 4096;
PRAGMA journal_mode = MEMORY;
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = {{journal_mode}};
BEGIN;
CREATE TABLE state (manifest TEXT);
INSERT INTO state VALUES (NULL);
CREATE TABLE shards (no INTEGER PRIMARY KEY, summary BLOB NOT NULL, summary_checksum INTEGER, tables_checksum INTEGER);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class IndexUnavailableError(sqlite3.DatabaseError):
    """Reports an index that is missing, incomplete, foreign, of another format or inaccessible, but not corrupt."""


def get_error_code(error: Exception) -> int:
    """Return the primary SQLite result code of `error`, or 0 if it has none."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


@contextmanager
def open_for_read(path: Path, *, immutable: bool = False) -> Iterator[sqlite3.Connection]:
    """Yield a read transaction, which a writer delays only on a network disk.

    With `immutable`, no file is written beside the index. Raise IndexUnavailableError if the index cannot be used.
    """
    try:
        if immutable and get_database_size(path, ("-wal", "-journal")):
            raise IndexUnavailableError("its own home is writing to it")
        with closing(
            _begin_read(_open_connection(path, "ro&immutable=1")) if immutable else _open_snapshot(path)
        ) as database:
            _require_current_format(database)
            yield database
    except sqlite3.OperationalError as error:
        if get_error_code(error) in _UNAVAILABLE_CODES:
            raise IndexUnavailableError(str(error)) from None
        raise


@contextmanager
def open_for_write(path: Path, *, recreate: bool = False) -> Iterator[sqlite3.Connection]:
    """Yield a writable connection to the index. With `recreate`, replace the index with an empty one first."""
    if recreate:
        remove_database(path)
        filesystem.make_directory(path.parent)
        os.close(filesystem.open_private(str(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL))
    # WAL needs memory that all connections share, which two machines cannot do.
    journal_mode = "DELETE" if is_on_network_disk(path) else "WAL"
    with closing(_open_connection(path, "rw")) as database:
        if recreate:
            database.executescript(_SCHEMA.format(journal_mode=journal_mode))
        _require_current_format(database)
        database.execute(f"PRAGMA journal_mode = {journal_mode}")
        # Freed pages are zeroed, so that a dropped shard leaves no text in the file.
        database.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
        yield database


def create_temporary_database(*, in_memory: bool) -> sqlite3.Connection:
    """Return an empty index in memory or in a temporary file, which is deleted when it is closed."""
    database = sqlite3.connect(":memory:" if in_memory else "", isolation_level=None, check_same_thread=False)
    database.executescript(_SCHEMA.format(journal_mode="MEMORY"))
    return database


def can_copy_fts_tables() -> bool:
    """Return whether FTS5's shadow tables are writable.

    They are not in Apple's SQLite, which runs in defensive mode.
    """
    with closing(sqlite3.connect(":memory:")) as database:
        try:
            database.executescript("CREATE VIRTUAL TABLE words USING fts5(text); DELETE FROM words_idx")
        except sqlite3.OperationalError:
            return False
    return True


def is_foreign(path: Path) -> bool:
    """Return whether `path` is a valid database that belongs to neither coldstore nor the legacy plugin."""
    try:
        with closing(_open_snapshot(path)) as database:
            if _read_pragma(database, "application_id") == _APPLICATION_ID:
                return False
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
    except sqlite3.Error as error:
        # A coldstore index never blocks a reader for long.
        return get_error_code(error) == sqlite3.SQLITE_BUSY
    return bool(tables) and not tables >= {"cold", "cold_fts"}


def remove_database(path: Path) -> None:
    """Remove the database at `path` and its auxiliary files, unless it belongs to another program."""
    if not is_foreign(path):
        for suffix in _SUFFIXES:
            filesystem.remove_file(f"{path}{suffix}", missing_ok=True)


def get_database_size(path: Path, suffixes: tuple[str, ...] = ("-wal", "")) -> int:
    """Return the total size in bytes of the existing files named `path` plus one of `suffixes`."""
    total = 0
    for suffix in suffixes:
        with suppress_and_log(OSError):
            total += os.path.getsize(f"{path}{suffix}")
    return total


def _open_snapshot(path: Path) -> sqlite3.Connection:
    try:
        return _begin_read(_open_connection(path, "ro"))
    except sqlite3.OperationalError as error:
        if get_error_code(error) == sqlite3.SQLITE_BUSY or get_database_size(path, ("-wal", "-journal")):
            raise
    # A reader's shared memory is a file, which a full or read-only disk refuses. Nobody writes there either.
    return _begin_read(_open_connection(path, "ro&immutable=1"))


def _begin_read(database: sqlite3.Connection) -> sqlite3.Connection:
    try:
        database.execute("BEGIN")
        _read_pragma(database, "user_version")
    except sqlite3.Error:
        database.close()
        raise
    return database


def _open_connection(path: Path, mode: str) -> sqlite3.Connection:
    if not path.exists():
        raise IndexUnavailableError(f"there is no index at {path}")
    return sqlite3.connect(
        paths.build_sqlite_uri(path, mode), uri=True, isolation_level=None, timeout=2, cached_statements=512
    )


def _read_pragma(database: sqlite3.Connection, name: str) -> int:
    return int(database.execute(f"PRAGMA {name}").fetchone()[0])


def _require_current_format(database: sqlite3.Connection) -> None:
    if (_read_pragma(database, "application_id"), _read_pragma(database, "user_version")) != (
        _APPLICATION_ID,
        FORMAT_VERSION,
    ):
        raise IndexUnavailableError("the index was written by another program or version")
