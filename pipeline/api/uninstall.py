"""Takes coldstore out of a home: restores every cold session, then removes the schedule and the plugin.

It destroys no session, and deletes no cold root. It only lists the paths that the user may delete.
"""

import os
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from pipeline.api.restore import LOCK_TIMEOUT_SECONDS, list_unlisted_failures
from pipeline.archive.check import warnings
from pipeline.archive.operations import dsh_deletions, restore, trash
from pipeline.archive.operations.results import SessionResult
from pipeline.archive.store import RESERVED_NAMES, Store
from pipeline.archive.transaction import staging_cleanup
from pipeline.archive.transaction.lock import open_for_write
from pipeline.documents import Document
from pipeline.dsh import plugin_installation
from pipeline.dsh.attachments import DIGEST_PATTERN, Attachment
from pipeline.live import marks
from pipeline.notices import ApiResult, Notice, uninstall as notices
from pipeline.schedule import schedulers
from pipeline.search.index.update import remove_index_if_empty
from pipeline.util.filesystem import is_within, list_names

_AUXILIARY_NAMES = ("run.lock", "backup.lock", "index.sqlite-wal", "index.sqlite-shm", "index.sqlite-journal")
_CACHE_FILE_PREFIXES = ("scan.json", "usage.json", "batches.json", "backup-chain.json", "live.sqlite", "live.lock")


class UninstallResult(Document, kw_only=True):
    """What `uninstall_home` did or, in a dry run, would do."""

    dry_run: bool
    # False if a session is still cold, in which case the schedule and the plugin stay.
    ok: bool
    sessions: list[SessionResult]
    # The schedulers from which the job was removed, and whether the plugin was.
    schedule: list[str] = []
    plugin: bool = False
    trash: list[dict[str, object]] = []
    # The paths that may now be deleted. It is empty for as long as any of them holds something that DSH lacks.
    deletable: list[str] = []


def uninstall_home(store: Store, remove_plugin: Callable[[], bool], *, dry_run: bool) -> ApiResult[UninstallResult]:
    """Restore all cold sessions and, only if that succeeds, remove the schedule and call `remove_plugin`.

    The run lock is held throughout, so that no scheduled sweep freezes a session in between.
    """
    with nullcontext() if dry_run else open_for_write(store, timeout_seconds=LOCK_TIMEOUT_SECONDS):
        # The queue is in the plugin's directory, and sessions that were deleted in DSH must not come back.
        messages = [] if dry_run else dsh_deletions.apply_queued_deletions(store)
        entries = list(store.catalog.get_entries().values())
        unlisted = list_unlisted_failures(store, entries)
        report = restore.restore_entries(store, entries, dry_run=dry_run)
        report.sessions += unlisted
        blockers = warnings.list_unlisted_warnings(store) + warnings.list_former_root_warnings(store)
        result = UninstallResult(dry_run=dry_run, ok=not (report.failures or blockers), sessions=report.sessions)
        messages += report.notices + blockers
        if not result.ok:
            return ApiResult(result, [*messages, notices.STOPPED()])
        stores = [store, *map(store.with_root, store.find_former_roots())]
        for root_store in stores:
            if items := [item for item in trash.list_trash_items(root_store) if item.origin != "cache"]:
                result.trash += (item.to_public_dict() for item in items)
                messages.append(notices.TRASH_REMAINS(root=root_store.root, number=len(items)))
        messages += (notices.ROOT_UNREACHABLE(root=root) for root in store.find_unreachable_roots())
        if dry_run:
            result.schedule = schedulers.list_installed_schedulers(store.home.path)
            result.plugin = plugin_installation.has_patch_row(store.home.path)
            return ApiResult(result, messages)
        result.schedule, result.plugin = schedulers.remove_job(store.home.path), remove_plugin()
        remove_index_if_empty(store)
        leftovers = [] if result.trash else _list_leftovers(store, stores)
        if not (result.trash or leftovers):
            result.deletable = _list_deletable_paths(store, stores)
        return ApiResult(
            result, messages + leftovers + ([notices.BACKUP_REMAINS()] if store.policy.backup_repository else [])
        )


def _list_leftovers(store: Store, root_stores: list[Store]) -> list[Notice]:
    """Return a notice for each kind of data, other than sessions, that DSH lacks and `root_stores` still hold."""
    leftovers = staging_cleanup.remove_stale_staging_files(store)
    for root_store in root_stores:
        digests = filter(DIGEST_PATTERN.fullmatch, list_names(root_store.attachments_directory))
        if missing_count := sum(not _is_in_home(store, digest) for digest in digests):
            leftovers.append(notices.ATTACHMENTS_REMAIN(path=root_store.root / "attachments", number=missing_count))
    if pending_workspaces := marks.load_restore_marks(store).pending_workspaces:
        leftovers.append(notices.WORKSPACES_PENDING(number=len(pending_workspaces)))
    return leftovers


def _is_in_home(store: Store, digest: str) -> bool:
    image_path, upload_directory = (Attachment(digest, is_upload).get_path(store.home) for is_upload in (False, True))
    return image_path.is_file() or bool(list_names(upload_directory))


def _list_deletable_paths(store: Store, root_stores: list[Store]) -> list[str]:
    """Return each directory of coldstore, or only coldstore's own entries in one that holds anything else."""
    policy, home_directories = store.policy, {store.default_root, store.state_directory}
    password_file = policy.backup_password_file or os.environ.get("RESTIC_PASSWORD_FILE")
    backup_paths = (password_file, policy.backup_env_file, policy.backup_repository)
    kept_paths = [*map(Path, filter(None, backup_paths)), store.home.live_root, store.home.storage_root]
    kept_paths += [directory / "backup-password" for directory in home_directories]
    roots = {*home_directories, *(root_store.root for root_store in root_stores)}
    deletable = []
    for directory in sorted({*roots, store.workdir}):
        own_names = (*RESERVED_NAMES, *_AUXILIARY_NAMES) if directory in roots else _list_workdir_names(store)
        paths = [directory / name for name in sorted(list_names(directory))]
        own_paths = [
            path
            for path in paths
            if (directory in home_directories or path.name in own_names)
            and not any(kept_path.exists() and is_within(kept_path, path) for kept_path in kept_paths)
        ]
        deletable += [directory] if paths and own_paths == paths else own_paths
    return list(map(str, deletable))


def _list_workdir_names(store: Store) -> list[str]:
    """Return the entries of `workdir` that hold only coldstore's files. Unlike a cold root, it may be any directory."""
    paths = [store.last_sweep_path, store.batches.pending_path]
    if len(list_names(store.batches.directory)) == len(store.batches.list_ids()):
        paths.append(store.batches.directory)
    if all(name.startswith(_CACHE_FILE_PREFIXES) for name in list_names(store.cache_directory)):
        paths.append(store.cache_directory)
    return [path.name for path in paths]
