"""Runs the maintenance step: trash, attachments, verification, packing and backup. A failure here undoes no move."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import msgspec

from pipeline.archive import attachments, disk_space
from pipeline.archive.check import scrub
from pipeline.archive.disk_usage import measure_disk_usage
from pipeline.archive.operations import dsh_cleanup, dsh_deletions, expiry, pack
from pipeline.archive.packs import pack_files
from pipeline.archive.store import Store
from pipeline.archive.transaction import staging_cleanup
from pipeline.archive.transaction.lock import release_lock_temporarily
from pipeline.batch.model import Batch, MaintenanceResult
from pipeline.notices import Notice
from pipeline.notices.archive import ATTACHMENTS_LOST
from pipeline.notices.errors import describe_error
from pipeline.runner.destruction import destroy_trash_items
from pipeline.util import formatting
from pipeline.util.errors import ColdstoreError
from pipeline.util.filesystem import get_file_version
from pipeline.util.system_causes import get_system_cause

logger = logging.getLogger(__name__)

_MAX_MESSAGE_COUNT = 10


def run_maintenance(batch: Batch, store: Store, saved_before: int, *, with_backup: bool) -> None:
    """Run the local tasks unless `batch` records them already, then the backup if `with_backup` is set.

    `saved_before` is the number of bytes that the cold tier saved before this run, from which `freed` is computed.
    """
    if batch.maintenance is None:
        # `freeze` applies only to the sessions that it names, so it only stores their attachments.
        tasks = _TASKS if batch.command != "freeze" else (_store_attachments,)
        # Destruction comes first, so that no other task spends time or space on those items.
        batch.maintenance = _run_tasks(store, (*_list_destruction_tasks(batch, store), *tasks))
        # A destroyed item no longer counts towards the saving, although its whole size is now saved.
        saved_bytes = measure_disk_usage(store).saved_bytes + batch.maintenance.destroyed_bytes
        batch.maintenance.freed = saved_bytes - saved_before
    if with_backup:
        result = _run_backup(store, _release_batch(batch, store))
        batch.maintenance.backup, batch.maintenance.uploaded = result.backup, result.uploaded
        batch.maintenance.errors += [error for error in result.errors if error not in batch.maintenance.errors]


def run_maintenance_without_batch(store: Store) -> list[str]:
    """Run the tasks that need none of DSH's marks, then the backup, and return their errors.

    It is for a sweep that cannot tell which sessions must stay. The caller holds the run lock.
    """
    errors = _run_tasks(store, _MARK_INDEPENDENT_TASKS).errors
    return errors + (_run_backup(store, release_lock_temporarily()).errors if store.policy.backup_repository else [])


def _run_tasks(store: Store, tasks: Sequence[Callable[[Store, MaintenanceResult], None]]) -> MaintenanceResult:
    result = MaintenanceResult()
    for task in tasks:
        logger.debug("running %s", task.__name__.lstrip("_"))
        try:
            task(store, result)
        except (ColdstoreError, OSError) as error:
            result.errors.append(formatting.replace_surrogates(describe_error(error)))
            result.system_cause = result.system_cause or get_system_cause(error)
    result.errors, result.warnings = _truncate_messages(result.errors), _truncate_messages(result.warnings)
    disk_space.maintain_reserve(store)
    return result


def _list_destruction_tasks(batch: Batch, store: Store) -> list[Callable[[Store, MaintenanceResult], None]]:
    """Return the task that destroys the planned trash items, or none. A resumed batch can be in a dry run."""

    def destroy_expired_items(store: Store, result: MaintenanceResult) -> None:
        if items := expiry.list_destroyable_items(store, batch):
            with _reload_if_redacted(batch, store):
                outcome = destroy_trash_items(store, items)
            sizes = [item.size for item in items if item.key in outcome.destroyed_names]
            result.destroyed, result.destroyed_bytes = len(sizes), sum(sizes)
            _add_errors(result, outcome.failures)

    return [destroy_expired_items] if batch.plan and batch.plan.destructions and not store.policy.dry_run else []


@contextmanager
def _release_batch(batch: Batch, store: Store) -> Iterator[None]:
    """Save `batch` and release the run lock. Another process may empty the trash meanwhile."""
    with _reload_if_redacted(batch, store), release_lock_temporarily():
        yield


@contextmanager
def _reload_if_redacted(batch: Batch, store: Store) -> Iterator[None]:
    """Save `batch`. On exit, reload it if emptying the trash has redacted it."""
    store.batches.write(batch)
    batch_version = get_file_version(store.batches.get_path(batch.id))
    try:
        yield
    finally:
        if get_file_version(store.batches.get_path(batch.id)) not in (batch_version, ""):
            for field, value in msgspec.structs.asdict(store.batches.read(batch.id)).items():
                setattr(batch, field, value)


def _run_backup(store: Store, unlocked: AbstractContextManager[None]) -> MaintenanceResult:
    """Upload what has changed, and check the slices of the repository that are due.

    Without a change, restic is started only for an overdue check. It runs inside `unlocked`, which releases the run
    lock so that a restore need not wait.
    """
    from pipeline.archive.backup import state

    logger.debug("running the backup")
    status, result = state.get_backup_status(store), MaintenanceResult(backup="current")
    is_upload_due = bool(status and (status.behind or status.error))
    if is_upload_due or state.is_check_overdue(store):
        with unlocked:
            _upload_and_check(store, result, is_upload_due)
    if damage := state.read_state(store).damage:
        result.errors.append(str(damage))
    return result


def _upload_and_check(store: Store, result: MaintenanceResult, is_upload_due: bool) -> None:
    from pipeline.archive.backup.check import check_due_slices
    from pipeline.archive.backup.upload import upload_backup

    try:
        if is_upload_due:
            result.backup = "failed"
            result.uploaded, result.backup = upload_backup(store), "made"
        check_due_slices(store)
    except (ColdstoreError, OSError) as error:
        summary = "The backup failed." if result.backup == "failed" else "The repository could not be checked."
        result.errors.append(f"{summary} {describe_error(error)}")


def _store_attachments(store: Store, result: MaintenanceResult) -> None:
    for notice in attachments.store_attachments(store):
        if notice.code == ATTACHMENTS_LOST.code:
            result.warnings.append(str(notice))
        else:
            _add_errors(result, [notice])


def _scrub_next_range(store: Store, result: MaintenanceResult) -> None:
    # An attachment that was gone before its session froze must not fail every sweep. It has had its warning.
    for problem in (candidate for candidate in scrub.scrub_next_range(store) if candidate.kind != "no-attachment"):
        description = f"{problem.id}: {problem.detail}" if problem.id else problem.detail
        result.errors.append(f"The cold tier needs attention: {description.rstrip('.')}. See `coldstore verify`.")


def _pack_idle_sessions(store: Store, result: MaintenanceResult) -> None:
    days = store.policy.pack_after_days
    outcome = pack.pack_entries(store, [] if days is None else pack.list_idle_entries(store, days))
    result.packed, result.packs = len(outcome.packed), len(pack_files.list_pack_names(store.packs_directory))
    result.errors += map(str, outcome.errors)
    result.system_cause = result.system_cause or outcome.system_cause
    result.warnings += map(str, outcome.skipped)


def _clear_staging(store: Store, result: MaintenanceResult) -> None:
    result.warnings += map(str, staging_cleanup.remove_stale_staging_files(store))


def _apply_dsh_deletions(store: Store, result: MaintenanceResult) -> None:
    result.warnings += map(str, dsh_deletions.apply_queued_deletions(store))


def _remove_dsh_search_index(store: Store, result: MaintenanceResult) -> None:
    result.warnings += map(str, dsh_cleanup.remove_if_scheduled(store))


def _add_errors(result: MaintenanceResult, notices: list[Notice]) -> None:
    """Add the text of `notices` to `result`, and the first system cause that one of them carries."""
    for notice in notices:
        result.errors.append(str(notice))
        result.system_cause = result.system_cause or notice.values.get("system_cause")


def _truncate_messages(messages: list[str]) -> list[str]:
    omitted_count = len(messages) - _MAX_MESSAGE_COUNT
    return [*messages[:_MAX_MESSAGE_COUNT], f"And {omitted_count:,} more."] if omitted_count > 0 else messages


# Verification precedes packing, because packing reads back what it writes.
_TASKS = (
    _store_attachments,
    _apply_dsh_deletions,
    _scrub_next_range,
    _pack_idle_sessions,
    _clear_staging,
    _remove_dsh_search_index,
)
# A task that deletes or destroys sessions must not be listed here, because pins may be unknown.
_MARK_INDEPENDENT_TASKS = (
    _store_attachments,
    _scrub_next_range,
    _pack_idle_sessions,
    _clear_staging,
    _remove_dsh_search_index,
)
