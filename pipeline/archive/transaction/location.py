"""Determines the tier of a journalled session, and resolves a duplicate or partial copy that a crash left."""

import os

from pipeline.archive import file_copy, integrity, staging
from pipeline.archive.catalog.model import Move, Tier
from pipeline.archive.store import Store
from pipeline.archive.transaction import transfer
from pipeline.dsh import lock, names
from pipeline.dsh.directory import find_newest_log, has_log
from pipeline.dsh.log import UnreadableSessionError
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import list_names, make_directory, rename_path, sync_directory


def locate_session(store: Store, move: Move) -> Tier | None:
    """Return the tier that holds the session of `move`, or None if none does.

    If it is in two tiers, a stored copy that the live one contains is discarded, and a diverging cold copy is
    quarantined.
    """
    if "live" not in (move.source, move.target):
        if move.entry.packed:
            return move.target  # The session stays in its pack, and only the catalog changes.
        return next(
            (tier for tier in (move.target, move.source) if os.path.isdir(store.get_move_directory(move, tier))), None
        )
    stored_tier = move.target if move.source == "live" else move.source
    live_directory, stored_directory = (
        store.get_move_directory(move, "live"),
        store.get_move_directory(move, stored_tier),
    )
    if not os.path.isdir(stored_directory):
        return "live" if has_log(live_directory) else None
    if not _complete_live_copy(live_directory, stored_directory, move):
        return stored_tier
    if file_copy.contains_directory(live_directory, stored_directory):
        staging.discard_directory(stored_directory, store.staging_directory)
    elif stored_tier == "cold" and _is_live_copy_older(live_directory, stored_directory):
        return stored_tier
    elif stored_tier == "cold":
        make_directory(store.trash_directory)
        rename_path(stored_directory, store.get_move_directory(move, "trash"))
        sync_directory(store.trash_directory)
    return "live"


def is_fully_restored(store: Store, move: Move, extracted_directory: str | None) -> bool:
    """Return whether the live root has all of a packed session. `extracted_directory` is None if extraction failed."""
    live_directory = store.get_move_directory(move, "live")
    if extracted_directory is None:
        return integrity.verify_directory((live_directory, move.entry)) is None
    return _complete_live_copy(live_directory, extracted_directory, move) and file_copy.contains_directory(
        live_directory, extracted_directory
    )


def _complete_live_copy(live_directory: str, stored_directory: str, move: Move) -> bool:
    """Complete a live copy that has its newest log, or remove one that has no log.

    Return whether a live copy remains.
    """
    if not os.path.isdir(live_directory):
        return False
    with (
        suppress_and_log(lock.SessionLockedError, FileNotFoundError, UnreadableSessionError, ValueError),
        lock.hold_lock(live_directory),
    ):
        if not has_log(live_directory):
            transfer.remove_source_files(live_directory, stored_directory)
            return False
        file_copy.remove_partials(live_directory)
        newest_log = find_newest_log(stored_directory)
        if file_copy.is_prefix(newest_log, os.path.join(live_directory, os.path.basename(newest_log))):
            transfer.copy_missing_files(stored_directory, live_directory, move.entry.get_file_records())
    return has_log(live_directory)


def _is_live_copy_older(live_directory: str, stored_directory: str) -> bool:
    """Return whether each live log is a prefix of the stored one, as after the home was restored from a backup."""
    logs = names.filter_log_names(list_names(live_directory))
    return all(
        file_copy.is_prefix(os.path.join(live_directory, log), os.path.join(stored_directory, log)) for log in logs
    )
