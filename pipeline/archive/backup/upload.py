"""Makes a backup, which is a snapshot of the live root and one of the cold root, while both stay in use.

restic reads both in place, without any lock. The cold root's snapshot gets its final tags only if no session moved
between the start and the end. Otherwise the backup is repeated, with little left to send.
"""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pipeline.archive import attachments
from pipeline.archive.backup import history, home_metadata, homes, live_tier, state
from pipeline.archive.backup.restic import Restic, UploadResult
from pipeline.archive.backup.restic_process import BackupError
from pipeline.archive.check import warnings
from pipeline.archive.store import Store
from pipeline.archive.transaction.lock import open_for_write
from pipeline.documents import write_document
from pipeline.dsh import attachments as dsh_attachments, names
from pipeline.dsh.home import LiveDirectory
from pipeline.live.scanner import read_live_sessions
from pipeline.notices import Notice, backup as notices
from pipeline.notices.errors import describe_error
from pipeline.util import clock
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.errors import ColdstoreError
from pipeline.util.filesystem import is_link, make_directory, remove_file
from pipeline.util.paths import to_display_path, to_extended_path

logger = logging.getLogger(__name__)

_MAX_ATTEMPTS = 3
_LOCK_TIMEOUT_SECONDS = 300


@dataclass
class _UploadPlan:
    """The state of the home at the start of one attempt."""

    started_at: int
    tier_version: list[str]
    content_digest: str
    backup_state: state.BackupState
    metadata: home_metadata.HomeMetadata
    live_directories: list[LiveDirectory]
    inventory: history.SessionInventory
    # False if the cold root has sessions that its manifest, and therefore `inventory`, does not list.
    is_catalog_complete: bool
    # Why an attachment of a live session could not be copied into the cold root.
    attachment_error: OSError | None


def upload_backup(store: Store, *, reread: bool = False) -> int:
    """Make a backup and return the bytes that the repository gained. The caller must not hold the run lock.

    `reread` makes restic read unchanged files too. A failure is recorded in the backup state and raised.
    """
    with state.hold_upload_lock(store):
        try:
            return _upload_with_retries(store, Restic(store.policy), ["--force"] if reread else [])
        except (ColdstoreError, OSError) as error:
            cause = getattr(error, "notice", None) or notices.NOT_READ(cause=describe_error(error))
            backup_state = state.read_state(store)
            backup_state.error, backup_state.failed_at = cause, clock.now_ms()
            with suppress_and_log(OSError):
                state.write_state(store, backup_state)
            raise BackupError(cause) from None
        finally:
            with suppress_and_log(OSError):
                remove_file(store.root / home_metadata.FILE)


def _upload_with_retries(store: Store, restic: Restic, options: list[str]) -> int:
    restic.check_access()
    added_bytes, discarded_ids = 0, []
    try:
        for attempt in range(1, _MAX_ATTEMPTS + 1):
            logger.debug("upload attempt %d of %d", attempt, _MAX_ATTEMPTS)
            plan = _plan_upload(store)
            origin_tag = homes.ORIGIN_PREFIX + plan.backup_state.origin
            live = _upload_live_root(store, restic, plan, origin_tag, options)
            write_document(store.root / home_metadata.FILE, plan.metadata)
            paths, linked_files = _list_cold_paths(store)
            cold = restic.create_snapshot(store.root, paths, [homes.UNCHECKED_TAG, origin_tag], options)
            results = [live, cold] if live else [cold]
            added_bytes += sum(result.added_bytes for result in results)
            snapshot_ids = [result.snapshot_id for result in results]
            # A file that DSH removes during the upload is a read error too, and the next attempt does not have it.
            is_retry_due = live and live.read_error and attempt < _MAX_ATTEMPTS
            if is_retry_due or plan.tier_version != state.get_tier_version(store):
                discarded_ids += snapshot_ids
                continue
            include_tags = [homes.INCLUDES_PREFIX + reference for reference in plan.backup_state.includes]
            restic.set_tags(cold.snapshot_id, [homes.TAG, origin_tag, *include_tags])
            # An incomplete backup is reported as a failure, but kept: it protects every other session.
            errors: list[Notice] = [result.read_error for result in results if result.read_error]
            errors += [notices.LINKED_FILE(path=to_display_path(path)) for path in linked_files]
            errors += [notices.NOT_READ(cause=describe_error(plan.attachment_error))] if plan.attachment_error else []
            if errors:
                raise BackupError(errors[0])
            if plan.is_catalog_complete:
                history.record_backup(store, [*plan.metadata.supersedes, *snapshot_ids], plan.inventory)
            record_success(store, plan.started_at, plan.content_digest, cold.snapshot_id)
            return added_bytes
        raise BackupError(notices.KEPT_CHANGING())
    finally:
        with suppress_and_log(BackupError):
            restic.forget_snapshots(discarded_ids)


def _plan_upload(store: Store) -> _UploadPlan:
    # The live tier's version is taken before its logs are read, so that a concurrent append counts as a change.
    live_version, started_at = live_tier.get_version(store), clock.now_ms()
    is_live_included = live_tier.is_included(store)
    with open_for_write(store, timeout_seconds=_LOCK_TIMEOUT_SECONDS):
        live_sessions = read_live_sessions(store, update_cache=True) if is_live_included else []
        # DSH lists no linked directory. A project that cannot be listed stays, so that restic reports it.
        live_sessions = [(directory, snapshot) for directory, snapshot in live_sessions if not directory.is_linked]
        used_attachments = {text for _, snapshot in live_sessions for text in snapshot.facts.attachments}
        attachment_error = attachments.copy_from_home(store, dsh_attachments.parse_attachments(used_attachments))
        backup_state = state.read_state(store)
        state.write_state(store, backup_state)
        # restic finds the parent snapshot by its paths, and then reads only the files that have changed.
        for name in state.BACKED_UP_DIRECTORIES:
            make_directory(store.root / name)
        manifest, metadata = store.catalog.read_manifest(), home_metadata.collect_metadata(store)
        if is_live_included:
            home_metadata.add_dsh_files(metadata, store.home, (directory.id for directory, _ in live_sessions))
        live_sizes = ((directory.id, snapshot.size) for directory, snapshot in live_sessions)
        inventory = history.build_inventory(manifest, live_sizes)
        metadata.supersedes = history.list_superseded(store, manifest, inventory)
        metadata.live_session_count = len(live_sessions)
        return _UploadPlan(
            started_at=started_at,
            tier_version=state.get_tier_version(store),
            content_digest=state.hash_content_state(store, live_version),
            backup_state=backup_state,
            metadata=metadata,
            live_directories=[directory for directory, _ in live_sessions],
            inventory=inventory,
            is_catalog_complete=not warnings.list_unlisted_warnings(store),
            attachment_error=attachment_error,
        )


def _upload_live_root(
    store: Store, restic: Restic, plan: _UploadPlan, origin_tag: str, options: Sequence[str]
) -> UploadResult | None:
    """Only project directories are read, because the live root may be a directory that also holds credentials."""
    if not (projects := sorted({directory.project for directory in plan.live_directories})):
        return None
    # Windows refuses to read a lock file that is held. The file is always empty.
    excludes = [f"--exclude={names.LOCK_FILE}"] if os.name == "nt" else []
    tags = [homes.TAG, homes.LIVE_TAG, origin_tag]
    result = restic.create_snapshot(store.home.live_root, projects, tags, [*options, *excludes])
    plan.metadata.live_snapshot = result.snapshot_id
    if result.read_error or not all(os.path.isdir(directory.path) for directory in plan.live_directories):
        plan.metadata.supersedes = []
    return result


def _list_cold_paths(store: Store) -> tuple[list[str], list[str]]:
    """Return the relative paths to upload, and the files of which restic would store only a symbolic link."""
    selected_names = {*state.BACKED_UP_DIRECTORIES, *state.BACKED_UP_FILES, home_metadata.FILE}
    paths, linked_files = [], []
    for entry in (entry for entry in _scan_directory(to_extended_path(store.root)) if entry.name in selected_names):
        children = _scan_directory(entry.path) if entry.is_dir() else []
        # restic stores a link as a link, but follows one that is a parent of a path that it is given.
        if entry.is_dir() and (is_link(entry) or any(map(is_link, children))):
            paths += [path for child in children for path in _expand_link(child, f"{entry.name}/{child.name}")]
        else:
            paths.append(entry.name)
        linked_files += [child.path for child in (entry, *children) if is_link(child) and not child.is_dir()]
    return sorted(paths), linked_files


def _expand_link(entry: os.DirEntry[str], path: str) -> Iterator[str]:
    if is_link(entry) and entry.is_dir():
        yield from (f"{path}/{name}" for name in os.listdir(entry.path))
    else:
        yield path


def _scan_directory(directory: str) -> list[os.DirEntry[str]]:
    with os.scandir(directory) as entries:
        return list(entries)


def record_success(store: Store, started_at: int, content_digest: str, snapshot_id: str) -> None:
    """Record a complete backup, whose snapshot of the cold root has the stable id `snapshot_id`."""
    backup_state, repository = state.read_state(store), state.hash_repository_address(store)
    if backup_state.repository != repository or backup_state.checked_at is None:
        backup_state.checked_at, backup_state.damage = started_at, None
    backup_state.at, backup_state.content, backup_state.repository = started_at, content_digest, repository
    backup_state.snapshot = snapshot_id
    backup_state.error = backup_state.failed_at = None
    state.write_state(store, backup_state)
