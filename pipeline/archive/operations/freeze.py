"""Moves sessions from the live root to the cold tier or the trash."""

import os
from contextlib import ExitStack
from typing import Literal

import msgspec

from pipeline.archive.catalog.entry_builder import build_entry
from pipeline.archive.catalog.model import Move
from pipeline.archive.integrity import compute_document_checksum
from pipeline.archive.store import Store
from pipeline.archive.transaction import journal, transfer
from pipeline.batch.model import MoveOutcome, SkipReason
from pipeline.dsh import lock
from pipeline.dsh.directory import FileStates, exclude_lock_file, list_files
from pipeline.live.scanner import LiveSession
from pipeline.notices.errors import describe_error
from pipeline.util import clock, formatting
from pipeline.util.credentials import mask_credentials
from pipeline.util.system_causes import get_system_cause


class PreparedMove(msgspec.Struct, gc=False):
    """A journal record, with the live directory's path and the file states that it must still have."""

    move: Move
    path: str
    # The file states at the time when the session was classified.
    files: FileStates


class MovePreparer:
    """Creates the journal records for one operation that moves live sessions to the `target` tier."""

    def __init__(self, store: Store, target: Literal["cold", "trash"], batch: str | None = None) -> None:
        self._target, self._batch_id, self._now = target, batch, clock.now_ms()
        self._keys = journal.create_key_allocator(store)
        self._home, self._cached_ids = store.home, store.home.list_cached_ids()
        self.move_factory = journal.MoveFactory(store)
        lock.raise_descriptor_limit()

    def prepare_move(self, session: LiveSession) -> PreparedMove:
        """Allocate a key for `session`, and return its move with a new catalog entry."""
        directory = session.directory
        key = self._keys.allocate_key(directory.name)
        entry = build_entry(
            directory.path, session.snapshot, key=key, project=directory.project, name=directory.name, now=self._now
        )
        entry.batch = self._batch_id
        entry.renewed_at = session.facts.restored_at or msgspec.UNSET
        entry.projcache_doc = entry.id in self._cached_ids and not session.has_duplicate
        if entry.projcache_doc:
            entry.document_checksum = compute_document_checksum(self._home.get_cache_document(entry.id))
        if session.workspace:
            entry.workspace, entry.workspace_id = session.workspace.path, session.workspace.id
        return PreparedMove(
            self.move_factory.create_move(entry, "live", self._target), directory.path, session.snapshot.files
        )


def build_skipped_outcomes(ids: list[str], reasons: dict[str, SkipReason]) -> list[MoveOutcome]:
    """Return a skipped outcome for each of a family's `ids`. An id not in `reasons` gets the reason "family"."""
    return [
        MoveOutcome(id=session_id, outcome="skipped", reason=reasons.get(session_id, "family")) for session_id in ids
    ]


def build_failed_outcomes(ids: list[str], error: Exception) -> list[MoveOutcome]:
    """Return a failed outcome for each of `ids`, with the masked description of `error`."""
    detail = mask_credentials(formatting.replace_surrogates(describe_error(error)))
    return [
        MoveOutcome(id=session_id, outcome="failed", detail=detail, system_cause=get_system_cause(error))
        for session_id in ids
    ]


def move_from_live_tier(store: Store, family: list[PreparedMove]) -> list[MoveOutcome]:
    """Move all members of `family`, parents first, or none of them. The journal must already hold these moves."""
    ids = [member.move.entry.id for member in family]
    started_moves = []
    try:
        with ExitStack() as locks:
            for member in family:
                if reason := _lock_and_check_session(member, locks):
                    return build_skipped_outcomes(ids, {member.move.entry.id: reason})
            for move in (member.move for member in family):
                if os.path.lexists(target := store.get_move_directory(move, move.target)):
                    raise FileExistsError(f"{target} is in the way")
                started_moves.append(move)
                transfer.execute_move(store, move, "live", move.target)
    except transfer.MOVE_ERRORS as error:
        transfer.roll_back_moves(store, started_moves)
        return build_failed_outcomes(ids, error)
    return [MoveOutcome(id=session_id, outcome="frozen") for session_id in ids]


def _lock_and_check_session(prepared_move: PreparedMove, locks: ExitStack) -> SkipReason | None:
    """Add the session's lock to `locks`. Return a skip reason if the session is open, missing or modified."""
    try:
        locks.enter_context(lock.hold_lock(prepared_move.path))
        current_files = exclude_lock_file(list_files(prepared_move.path))
        return None if current_files == exclude_lock_file(prepared_move.files) else "changed"
    except lock.SessionLockedError:
        return "live"
    except FileNotFoundError:
        return "missing"
