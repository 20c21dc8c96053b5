"""Restores sessions from the cold tier or the trash."""

import logging
from collections.abc import Mapping, Sequence

from pipeline.archive import attachments, disk_space
from pipeline.archive.catalog.model import Entry, Move
from pipeline.archive.operations.restore_validation import validate_moves
from pipeline.archive.operations.results import (
    OperationReport,
    SessionResult,
    build_failure,
    build_move_error_notice,
    build_result,
)
from pipeline.archive.store import Store
from pipeline.archive.transaction import journal, recovery, transfer
from pipeline.archive.transaction.extraction import ExtractedSession, extract_sessions
from pipeline.archive.transaction.lock import rejoin_pending_workspaces
from pipeline.dsh import lock
from pipeline.dsh.session_tree import group_families
from pipeline.notices import Notice, packs as pack_notices, sessions as notices
from pipeline.util.progress import track_progress

logger = logging.getLogger(__name__)


def expand_cold_families(store: Store, selected_entries: Sequence[Entry]) -> list[list[Entry]]:
    """Return each cold family that has a member in `selected_entries`, parents first."""
    keys, entries = {entry.key for entry in selected_entries}, store.catalog.get_entries().values()
    parent_ids = {entry.parent for entry in entries}
    related = [entry for entry in entries if entry.key in keys or entry.parent or entry.id in parent_ids]
    return [family for family in group_families(related) if any(entry.key in keys for entry in family)]


def restore_entries(
    store: Store, selected_entries: Sequence[Entry], *, force: bool = False, dry_run: bool = False
) -> OperationReport:
    """Restore `selected_entries` with their families. The caller holds the run lock unless `dry_run` is set."""
    move_factory = journal.MoveFactory(store)
    families = [
        [move_factory.create_move(entry, "cold", "live") for entry in reversed(family)]
        for family in expand_cold_families(store, selected_entries)
    ]
    return restore_families(store, families, force=force, dry_run=dry_run)


def restore_families(
    store: Store, families: list[list[Move]], *, force: bool, dry_run: bool = False
) -> OperationReport:
    """Validate and execute the moves of `families`, each ordered children first. `force` accepts damaged logs."""
    store.home.require_roots()
    if dry_run:
        families, failures = validate_moves(store, families, force, {})
        moves = [move for family in families for move in family]
        return OperationReport(
            [build_result(move.entry, "would-restore", store.get_move_directory(move, "live")) for move in moves]
            + failures
        )
    packed_moves = [move for family in families for move in family if move.entry.packed and move.target == "live"]
    staging_directory = store.get_restore_staging()
    logger.debug("restoring %d families, with %d packed sessions", len(families), len(packed_moves))
    if any(families):
        extracted_bytes = (
            sum(move.entry.size for move in packed_moves) if staging_directory == store.staging_directory else 0
        )
        disk_space.free_space_for_records(store, extracted_bytes)
    with extract_sessions(store, [move.entry for move in packed_moves], staging_directory) as extracted_sessions:
        copies = {move.trash_name: copy for move, copy in zip(packed_moves, extracted_sessions, strict=True)}
        families, failures = validate_moves(store, families, force, copies)
        attachment_notices = _restore_attachments(store, families, copies)
        results = _move_and_commit(store, families, copies)
    restored_ids = {result.id for result in results if result.outcome == "restored"}
    warnings = [
        pack_notices.REFRAMED(id=copy.entry.id)
        for copy in extracted_sessions
        if copy.recompressed_logs and copy.entry.id in restored_ids
    ]
    warnings += [notice for session_id, notice in attachment_notices.items() if session_id in restored_ids]
    return OperationReport(results + failures, [*warnings, *filter(None, [rejoin_pending_workspaces(store)])])


def _restore_attachments(
    store: Store, families: list[list[Move]], copies: Mapping[str, ExtractedSession]
) -> dict[str, Notice]:
    """Restore the attachments of `families`, and return the notices about missing ones, keyed by session id.

    This precedes the moves, so that DSH never sees a session without its attachments.
    """
    attachment_notices = {}
    for move in (
        move for family in families for move in family if move.target == "live" and move.entry.attachments != ()
    ):
        copy = copies.get(move.trash_name)
        directory = copy.directory if copy else store.get_move_directory(move, move.source)
        if notice := attachments.restore_attachments(store, move.entry, directory):
            attachment_notices[move.entry.id] = notice
    return attachment_notices


def _move_and_commit(
    store: Store, families: list[list[Move]], copies: Mapping[str, ExtractedSession]
) -> list[SessionResult]:
    moves = [move for family in families for move in family]
    intent = journal.write_move_intent(store, moves)
    errors, unstarted_names = _execute_moves(store, families, copies)
    if unstarted_names:
        # The commit would mistake a session that DSH has just created under the same id for the restored one.
        intent = journal.write_move_intent(store, [move for move in moves if move.trash_name not in unstarted_names])
    moved_names = {move.trash_name for move in moves} - errors.keys()
    documents = {name: copy.document for name, copy in copies.items() if name in moved_names}
    final_tiers = recovery.commit_journal(store, intent, unpacked=documents)
    return [
        build_result(
            move.entry,
            "restored",
            None if move.entry.packed and move.target == "cold" else store.get_move_directory(move, move.target),
        )
        if final_tiers.get(move.trash_name) == move.target
        else build_failure(move.entry.id, errors.get(move.trash_name, notices.VANISHED()), move.entry.title)
        for move in moves
    ]


def _execute_moves(
    store: Store, families: list[list[Move]], copies: Mapping[str, ExtractedSession]
) -> tuple[dict[str, Notice], set[str]]:
    """Return the cause of each failed move and the moves that were not started, both by `trash_name`."""
    errors: dict[str, Notice] = {}
    unstarted_names = set()
    for family in track_progress(families, "Restoring", len(families)):
        for index, move in enumerate(family):
            try:
                copy = copies.get(move.trash_name)
                transfer.execute_move(store, move, move.source, move.target, copy.directory if copy else None)
            except transfer.MOVE_ERRORS as error:
                # If DSH opens a parent without its subagent, it may drop the reference permanently.
                waiting_names = [later_move.trash_name for later_move in family[index + 1 :]]
                errors |= dict.fromkeys(waiting_names, notices.WAITS(id=move.entry.id))
                errors[move.trash_name] = build_move_error_notice(error)
                unstarted_names.update(waiting_names)
                if isinstance(error, transfer.TargetOccupiedError | lock.SessionLockedError):
                    unstarted_names.add(move.trash_name)
                break
    return errors, unstarted_names
