"""Writes the intent of an operation to the journal, before any session moves.

`recovery.commit_journal` then needs only the journal and the disk, so the same code commits and recovers.
"""

import logging
import os
from collections.abc import Mapping

from pipeline.archive.catalog.model import Entry, Insertion, Journal, KeyAllocator, Move, Pack, Tier
from pipeline.archive.store import Store
from pipeline.util import clock
from pipeline.util.filesystem import list_names, make_directory, remove_file

logger = logging.getLogger(__name__)


def create_key_allocator(store: Store) -> KeyAllocator:
    """Return an allocator of keys that no cold entry or directory uses."""
    return KeyAllocator([*store.catalog.get_entries(), *list_names(store.sessions_directory)])


class MoveFactory:
    """Creates the moves of one operation, each with an unused name in the trash."""

    def __init__(self, store: Store) -> None:
        self._timestamp = clock.format_file_timestamp(clock.now_ms())
        self._trash_names = KeyAllocator([*list_names(store.trash_directory), *store.catalog.read_manifest().trash])

    def create_move(self, entry: Entry, source: Tier, target: Tier) -> Move:
        """Return the move of `entry` from tier `source` to tier `target`."""
        return Move(entry=entry, source=source, target=target, trash_name=self.allocate_trash_name(entry))

    def allocate_trash_name(self, entry: Entry) -> str:
        """Reserve and return an unused name in the trash for `entry`."""
        return self._trash_names.allocate_key(f"{self._timestamp}-{entry.key}")


def write_move_intent(store: Store, moves: list[Move]) -> Journal | None:
    """Write `moves` durably as the journal, replacing any earlier intent.

    With no moves, remove the journal and return None.
    """
    if not moves:
        remove_file(store.catalog.journal_path, missing_ok=True)
        return None
    for directory in {os.path.dirname(store.get_move_directory(move, move.target)) for move in moves}:
        make_directory(directory)
    return write_intent(store, Journal(started_at=clock.now_ms(), moves=moves))


def write_insertion_intent(store: Store, insertions: list[Insertion], packs: Mapping[str, Pack] | None = None) -> None:
    """Write `insertions` durably as the journal.

    The manifest is created first, since a session in a root without one would indicate a lost manifest.
    """
    store.catalog.create_manifest()
    write_intent(store, Journal(started_at=clock.now_ms(), insertions=insertions, packs=dict(packs or {})))


def write_intent(store: Store, journal: Journal) -> Journal:
    """Write `journal` durably, and return it."""
    store.catalog.write_journal(journal)
    logger.debug("Wrote a journal with %d moves and %d insertions", len(journal.moves), len(journal.insertions))
    return journal
