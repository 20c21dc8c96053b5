"""Sends one summary when a sweep moved something, failed, or succeeded after a failure.

It has only counts, because it may pass through third-party servers.
"""

from pipeline.archive.backup import state
from pipeline.archive.store import Store
from pipeline.batch.model import Batch, NotifyResult
from pipeline.notices import backup
from pipeline.notifications import failures, messages
from pipeline.notifications.delivery import send_notification
from pipeline.util import formatting

_BACKUP_CAUSES = {
    backup.WRONG_PASSWORD.code: "the password is wrong",
    backup.LOCKED.code: "the repository is locked",
    backup.ACCESS_REFUSED.code: "its server refuses the credentials",
    backup.NO_RESTIC.code: "restic is not installed",
    **{
        template.code: "the repository cannot be reached"
        for template in (backup.UNREACHABLE, backup.TOO_SLOW, backup.NO_REPOSITORY)
    },
}


def run(batch: Batch, store: Store) -> None:
    """Send the summary if there is anything to report, and set `batch.notify`."""
    assert batch.scan and batch.move
    frozen_ids = {outcome.id for outcome in batch.list_outcomes("frozen")}
    size = sum(facts.size for facts in batch.scan.sessions if facts.id in frozen_ids)
    packed, freed = (batch.maintenance.packed, batch.maintenance.freed) if batch.maintenance else (0, 0)
    expiry_summary = _describe_expiry(batch)
    should_notify = bool(frozen_ids or expiry_summary or packed or batch.move.cleared)
    text = messages.format_sweep_summary(len(frozen_ids), size, len(batch.move.cleared)) + expiry_summary
    if frozen_ids or packed:
        text += f" {formatting.format_disk_change(packed, freed)}"
    cause = _describe_failure(batch, store) if batch.errors else None
    if cause:
        text += f" {formatting.format_count(len(batch.errors), 'failure')}: {cause}. See `coldstore status`."
        should_notify = should_notify or failures.is_notification_due(store, cause)
    # `freeze` omits most of maintenance, so its success does not show that a failure has cleared.
    elif batch.command != "freeze" and failures.clear_failures(store):
        text = messages.format_recovery_message() + (f" {text}" if should_notify else "")
        should_notify = True
    batch.notify = send_notification(store.policy, text) if should_notify else NotifyResult([], [])
    if cause:
        failures.record_notification(store, cause, batch.notify)


def _describe_expiry(batch: Batch) -> str:
    """Return a sentence, with a leading space, for the deleted sessions and one for the destroyed items, if any."""
    text = ""
    if deleted_count := len(batch.list_deletion_outcomes("deleted")):
        text += f" Moved {formatting.format_count(deleted_count, 'cold session')} to the trash."
    if batch.maintenance and batch.maintenance.destroyed:
        text += f" Destroyed {formatting.format_count(batch.maintenance.destroyed, 'item')} in the trash."
    return text


def _describe_failure(batch: Batch, store: Store) -> str:
    cause = messages.describe_cause(batch.find_system_cause(), _describe_failed_step(batch))
    if not batch.maintenance or batch.maintenance.backup != "failed":
        return cause
    return (
        f"{cause}, and {_describe_backup_failure(store)}" if len(batch.errors) > 1 else _describe_backup_failure(store)
    )


def _describe_failed_step(batch: Batch) -> str:
    if batch.list_outcomes("failed") or batch.list_deletion_outcomes("failed") or (batch.move and batch.move.errors):
        return "something could not be moved"
    return "the search index is incomplete" if batch.index and batch.index.errors else "the cold tier needs attention"


def _describe_backup_failure(store: Store) -> str:
    error = state.read_state(store).error
    cause = _BACKUP_CAUSES.get(error.code) if error else None
    return "the backup failed" + (f", because {cause}" if cause else "")
