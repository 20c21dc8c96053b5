"""Inserts staged session directories into the cold tier or the trash, for an import or a repair."""

import os
from collections.abc import Sequence

import msgspec

from pipeline.archive.catalog.model import Insertion
from pipeline.archive.store import Store
from pipeline.archive.transaction import journal, recovery
from pipeline.archive.transaction.insertions import get_target_paths, publish_insertion


def insert_sessions(store: Store, insertions: Sequence[tuple[Insertion, str, str]]) -> None:
    """Publish `insertions`, each with its staged directory and cache document, in one transaction.

    A directory at an insertion's target path is a damaged copy. It is quarantined in the trash, because it may hold a
    file that its replacement lacks.
    """
    if not insertions:
        return
    move_factory, quarantined = journal.MoveFactory(store), []
    for insertion, _, _ in insertions:
        if os.path.isdir(directory := get_target_paths(store, insertion)[0]):
            # Without digests, the damaged directory is never taken for a copy of the session.
            entry = msgspec.structs.replace(
                insertion.entry, sha256=None, files=msgspec.Raw(b"{}"), imported=msgspec.UNSET, projcache_doc=False
            )
            quarantined.append(
                (Insertion(entry, move_factory.allocate_trash_name(entry), quarantined=True), directory, "")
            )
    journal.write_insertion_intent(store, [insertion for insertion, _, _ in (*quarantined, *insertions)])
    try:
        for insertion, directory, document in (*quarantined, *insertions):
            publish_insertion(store, insertion, directory, document)
    finally:
        recovery.commit_journal(store)
