"""Commits the journal from the state of the disk, both at the end of an operation and after a crash."""

import logging
import os
from collections.abc import Mapping

from pipeline.archive import file_copy
from pipeline.archive.catalog.model import Journal, Manifest, Move, Tier, TrashRecord
from pipeline.archive.integrity import is_document_damaged
from pipeline.archive.packs import pack_files
from pipeline.archive.store import Store
from pipeline.archive.transaction import insertions, pack_commit
from pipeline.archive.transaction.extraction import extract_sessions
from pipeline.archive.transaction.location import is_fully_restored, locate_session
from pipeline.dsh.directory import has_log
from pipeline.dsh.workspaces import WorkspaceReference
from pipeline.live import marks
from pipeline.notices import archive as notices
from pipeline.notices.errors import describe_error
from pipeline.util import mount_guard
from pipeline.util.diagnostics import log_suppressed
from pipeline.util.errors import ColdstoreError
from pipeline.util.filesystem import list_names, make_directory, remove_file, sync_directory
from pipeline.util.paths import to_extended_path

logger = logging.getLogger(__name__)


class ManifestWriteError(ColdstoreError):
    """The sessions have moved but the manifest could not be written, so the journal remains pending."""


def commit_journal(
    store: Store,
    journal: Journal | None = None,
    *,
    is_recovery: bool = False,
    unpacked: Mapping[str, str] | None = None,
) -> dict[str, Tier | None]:
    """Update the catalog to match the disk, remove the journal, and return each moved session's tier by `trash_name`.

    Passing `journal` avoids reading it again. `unpacked` maps the `trash_name` of each session that this run extracted
    into the live root to its cache document's path, which avoids reading the packs again. With `is_recovery`, a cache
    document that cannot be moved is skipped.
    """
    mount_guard.require_root(store.root)
    if (journal := journal or store.catalog.read_journal()) is None:
        return {}
    store.catalog.require_current(journal)
    logger.debug("Committing a journal with %d moves (recovery: %s)", len(journal.moves), is_recovery)
    if journal.packing:
        pack_commit.finish_packing(store, journal)
    pack_commit.finish_unpacking(store, journal.unpacking)
    if journal.insertions:
        insertions.commit_insertions(store, journal)
    tiers = _finish_moves(store, journal, is_recovery, unpacked or {}) if journal.moves else {}
    pack_files.remove_empty_packs(store.packs_directory, store.catalog.read_manifest())
    remove_file(store.catalog.journal_path)
    sync_directory(store.root)
    return tiers


def _finish_moves(
    store: Store, journal: Journal, is_recovery: bool, unpacked: Mapping[str, str]
) -> dict[str, Tier | None]:
    if any("live" in (move.source, move.target) for move in journal.moves):
        store.home.require_roots()
    packed_restores = [move for move in journal.moves if move.entry.packed and move.target == "live"]
    tiers = _locate_unpacked(store, packed_restores, is_recovery, unpacked) if packed_restores else {}
    tiers |= {move.trash_name: locate_session(store, move) for move in journal.moves if move.trash_name not in tiers}
    # The renames must be on disk before any record that relies on them.
    projects = {move.entry.project_dir for move in journal.moves if "live" in (move.source, move.target)}
    parents = (
        store.sessions_directory,
        store.trash_directory,
        *(to_extended_path(store.home.live_root / project) for project in projects),
    )
    for parent in filter(os.path.isdir, parents):
        sync_directory(parent)
    _commit_moves(store, journal, tiers)
    completed_moves = [move for move in journal.moves if tiers[move.trash_name] == move.target]
    document_sources = [
        (move, store.get_move_document(move, move.source)) for move in completed_moves if not move.entry.packed
    ]
    _move_cache_documents(store, document_sources, is_recovery)
    _record_restores(store, completed_moves, journal.started_at)
    return tiers


def _locate_unpacked(
    store: Store, moves: list[Move], is_recovery: bool, unpacked: Mapping[str, str]
) -> dict[str, Tier | None]:
    """Return the tier of each session that `moves` restore from a pack, and move its cache document.

    A live directory that is not in `unpacked` is compared with a new extraction from the pack.
    """
    documents: dict[str, str | None] = dict(unpacked)
    unverified_moves = [
        move
        for move in moves
        if move.trash_name not in unpacked and os.path.isdir(store.get_move_directory(move, "live"))
    ]
    with extract_sessions(
        store, [move.entry for move in unverified_moves], store.get_restore_staging()
    ) as extracted_sessions:
        for move, extracted in zip(unverified_moves, extracted_sessions, strict=True):
            if _is_restored_and_pack_removed(store, move):
                documents[move.trash_name] = None
            elif is_fully_restored(store, move, None if extracted.failure else extracted.directory):
                documents[move.trash_name] = None if extracted.failure else extracted.document
        _move_cache_documents(store, [(move, documents.get(move.trash_name)) for move in moves], is_recovery)
    return {move.trash_name: "live" if move.trash_name in documents else move.source for move in moves}


def _is_restored_and_pack_removed(store: Store, move: Move) -> bool:
    """Return whether an earlier attempt restored the session and already removed its empty pack."""
    assert move.entry.packed
    is_pack_missing = not os.path.exists(pack_files.get_pack_path(store.packs_directory, move.entry.packed.pack))
    return is_pack_missing and has_log(store.get_move_directory(move, "live"))


def _commit_moves(store: Store, journal: Journal, tiers: dict[str, Tier | None]) -> None:
    """Record in one commit the tier that each move's session is in. `tiers` is keyed by `trash_name`."""
    trash_names = {*list_names(store.trash_directory), *(name for name, tier in tiers.items() if tier == "trash")}
    try:
        with store.catalog.transaction(journal=journal) as manifest:
            for move in journal.moves:
                _apply_move(manifest, move, tiers[move.trash_name], is_in_trash=move.trash_name in trash_names)
    except OSError as error:
        raise ManifestWriteError(notices.MANIFEST_NOT_WRITTEN(cause=describe_error(error))) from None


def _apply_move(manifest: Manifest, move: Move, tier: Tier | None, *, is_in_trash: bool) -> None:
    entry = move.entry
    if tier == "cold" and entry.key not in manifest.entries:
        entry.files = entry.files.copy()  # Without the copy, the entire journal would stay in memory.
        manifest.entries[entry.key] = entry
    # A session that is in no tier keeps its entry, so that `verify` reports it.
    elif tier not in ("cold", None) and "cold" in (move.source, move.target):
        manifest.entries.pop(entry.key, None)
    if tier == "live":
        manifest.mark_dead([entry.packed])
    if move.source == "trash":
        if not is_in_trash:
            manifest.trash.pop(move.trash_name, None)
    elif is_in_trash:
        is_from_live = (move.source, move.target) == ("live", "trash")
        manifest.trash[move.trash_name] = TrashRecord(entry, "live" if is_from_live else "cold", move.target != "trash")


def _move_cache_documents(store: Store, sources: list[tuple[Move, str | None]], is_recovery: bool) -> None:
    directories: set[str] = set()
    for move, source in sources:
        target = store.get_move_document(move, move.target)
        if move.entry.projcache_doc and source and target and os.path.exists(source):
            try:
                if move.target == "live" and not move.entry.packed and is_document_damaged(source, move.entry):
                    remove_file(source)
                    continue
                if (directory := os.path.dirname(target)) not in directories:
                    make_directory(directory)
                    directories.add(directory)
                file_copy.move_file(source, target)
            except OSError as error:
                # DSH can rebuild the document, so it must not block every later run. It is harmless in DSH's cache.
                if not (is_recovery or move.source == "live"):
                    raise
                log_suppressed(error)
    for directory in directories:
        sync_directory(directory)


def _record_restores(store: Store, completed_moves: list[Move], timestamp: int) -> None:
    restore_marks, is_changed = marks.load_restore_marks(store), False
    for move in completed_moves:
        entry = move.entry
        if move.target == "live":
            restore_marks.restored_at[entry.id], is_changed = timestamp, True
            # The plugin recorded no workspace, and DSH itself groups by cwd.
            path = entry.workspace if entry.session_id else entry.cwd
            if path or entry.workspace_id:
                restore_marks.pending_workspaces[entry.id] = WorkspaceReference(
                    path, entry.workspace_id, entry.frozen_at
                )
        elif move.source == "live" and entry.id in restore_marks.restored_at:
            del restore_marks.restored_at[entry.id]
            restore_marks.pending_workspaces.pop(entry.id, None)
            is_changed = True
    if is_changed:
        marks.save_restore_marks(store, restore_marks)
