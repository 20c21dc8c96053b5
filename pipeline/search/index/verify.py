"""Checks that the cold index is valid and consistent with the catalog."""

import sqlite3

from pipeline.archive.integrity import Problem
from pipeline.archive.store import Store
from pipeline.search.index import update
from pipeline.search.index.database import CORRUPTION_ERRORS, IndexUnavailableError
from pipeline.search.index.shard import list_shards
from pipeline.util.formatting import format_count


def find_index_problems(store: Store) -> list[Problem]:
    """Return the corruption and inconsistencies of the cold index.

    An unavailable or outdated index has none, because the next search updates it.
    """
    if not store.policy.index_cold:
        return []
    entries = store.catalog.get_entries()
    try:
        with update.open_cold_index(store) as database:
            _verify_pages(database)
            for shard in list_shards(database):
                shard.verify_checksum()
            difference = update.compare_with_catalog(database, entries)
            if not update.is_current(database, store) or store.catalog.get_entries() is not entries:
                return []
    except IndexUnavailableError:
        return []
    except CORRUPTION_ERRORS as error:
        return [Problem(id=None, kind="index", detail=f"the index is damaged: {error}")]
    problems = [
        Problem(id=entry.id, kind="index", detail="it is missing from the index") for entry in difference.missing
    ]
    if difference.removed:
        detail = f"the index has {format_count(len(difference.removed), 'session')} too many"
        problems.append(Problem(id=None, kind="index", detail=detail))
    return problems


def _verify_pages(database: sqlite3.Connection) -> None:
    """Raise sqlite3.DatabaseError if the b-tree of a table or of one of its indexes is damaged.

    A check of the whole database includes FTS5's own, which SQLite 3.44 fails on a read-only connection.
    """
    tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0").fetchall()
    # The check of sqlite_master includes the list of free pages.
    for (table_name,) in [("sqlite_master",), *tables]:
        (result,) = database.execute("SELECT * FROM pragma_integrity_check(?)", (table_name,)).fetchone()
        if result != "ok":
            raise sqlite3.DatabaseError(result.splitlines()[-1])
