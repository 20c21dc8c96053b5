"""The run lock, which admits one writer to a cold root, and the recovery that each writer starts with."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from pipeline.archive import disk_space, export_staging, ownership
from pipeline.archive.store import Store
from pipeline.archive.transaction import recovery, staging_cleanup, transfer
from pipeline.archive.transaction.entry_refresh import refresh_entries
from pipeline.dsh import plugin_installation
from pipeline.dsh.process import list_running_pids
from pipeline.dsh.storage import UnsupportedVersionError
from pipeline.dsh.workspaces import rejoin_workspaces
from pipeline.legacy_plugin import loading
from pipeline.live import marks
from pipeline.notices import Notice, archive as notices, dsh as dsh_notices, sessions as session_notices
from pipeline.notices.errors import InvalidInputError, LockTimeoutError
from pipeline.util import mount_guard
from pipeline.util.diagnostics import log_suppressed, suppress_and_log
from pipeline.util.errors import ColdstoreError
from pipeline.util.filesystem import make_directory

logger = logging.getLogger(__name__)

if TYPE_CHECKING:
    from filelock import BaseFileLock

# This is long enough for a process that was just killed to release the lock.
_DEFAULT_TIMEOUT_SECONDS = 0.3

_held_lock: ContextVar["BaseFileLock"] = ContextVar("run lock")


@contextmanager
def hold_run_lock(store: Store, *, timeout_seconds: float = _DEFAULT_TIMEOUT_SECONDS) -> Iterator[None]:
    """Hold the run lock for the context. Raise LockTimeoutError if it is not acquired within `timeout_seconds`."""
    from filelock import FileLock, Timeout

    if store.is_foreign:
        raise InvalidInputError(notices.ONLY_TO_READ(root=store.root))
    mount_guard.require_root(store.root)
    if not store.root.is_dir():
        make_directory(store.root)
        mount_guard.register_root(store.root)
    lock = FileLock(store.root / "run.lock", mode=0o600)
    try:
        lock.acquire(timeout=timeout_seconds)
    except Timeout:
        raise LockTimeoutError(notices.BUSY(root=store.root)) from None
    logger.debug("Acquired the run lock of %s", store.root)
    token = _held_lock.set(lock)
    try:
        yield
    finally:
        _held_lock.reset(token)
        lock.release()


@contextmanager
def release_lock_temporarily() -> Iterator[None]:
    """Release the run lock for the context, and then wait for it.

    State that was read before may be stale afterwards.
    """
    (lock := _held_lock.get()).release()
    try:
        yield
    finally:
        lock.acquire(timeout=-1)


@contextmanager
def open_for_write(
    store: Store, *, recover: bool = True, migrate: bool = True, timeout_seconds: float = _DEFAULT_TIMEOUT_SECONDS
) -> Iterator[None]:
    """Hold the run lock, and first finish what an interrupted run left.

    Repair passes `recover=False`, because it cannot trust the catalog. `migrate=False` keeps an older format.
    """
    store.home.require_home()
    loading.require_plugin_unloaded(store.home.path)
    with hold_run_lock(store, timeout_seconds=timeout_seconds):
        ownership.claim_root(store)
        staging_cleanup.remove_stale_staging_files(store)
        export_staging.remove_abandoned_exports(store)
        # Neither a full disk nor a damaged file here may block a restore.
        with suppress_and_log(OSError, InvalidInputError):
            marks.migrate_marks(store)
        if recover:
            store.catalog.require_current()
            if store.catalog.journal_path.exists():
                disk_space.free_space_for_records(store)
            recovery.commit_journal(store, is_recovery=True)
            rejoin_pending_workspaces(store)
            if migrate:
                store.catalog.migrate_format()
                # On a full disk the entries stay outdated until a later run, and a restore can still proceed.
                with suppress_and_log(OSError):
                    refresh_entries(store)
        try:
            yield
        except KeyboardInterrupt:
            # If this commit fails, the next run recovers the journal.
            with suppress_and_log(ColdstoreError, *transfer.MOVE_ERRORS):
                recovery.commit_journal(store)
            raise
        disk_space.maintain_reserve(store)


def open_for_dry_run(store: Store) -> AbstractContextManager[None]:
    """Return the context for a dry run.

    While the Node plugin is loaded, it only locks and does not modify the cold tier.
    """
    store.home.require_home()
    return (
        hold_run_lock(store) if loading.list_loading_profiles(store.home.path) else open_for_write(store, migrate=False)
    )


def rejoin_pending_workspaces(store: Store) -> Notice | None:
    """Add restored sessions to their workspaces again.

    Return a notice if that is deferred, which never fails a command.
    """
    restore_marks = marks.load_restore_marks(store)
    if not restore_marks.pending_workspaces:
        return None
    if list_running_pids(store.home.path):
        # The coldstore plugin regroups them from inside DSH.
        return None if plugin_installation.is_installed(store.home.path) else session_notices.AWAITS_DSH()
    try:
        store.home.require_roots()
        rejoin_workspaces(store.home, restore_marks.pending_workspaces)
    except UnsupportedVersionError:
        return dsh_notices.WORKSPACES_AWAIT_UPGRADE()
    except (InvalidInputError, OSError) as error:
        log_suppressed(error)
        return session_notices.WORKSPACES_NOT_UPDATED(path=store.home.workspace_file)
    restore_marks.pending_workspaces = {}
    marks.save_restore_marks(store, restore_marks)
    return None
