"""Records the last sweep and the last failure, and decides whether a sweep is due."""

from collections.abc import Collection
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pipeline.archive import ownership
from pipeline.archive.store import Store
from pipeline.batch.redaction import REDACTED_TEXT
from pipeline.documents import Document, read_cache, write_cache, write_document
from pipeline.dsh.sqlite_backend import SqliteBackendError
from pipeline.dsh.storage import UnsupportedVersionError
from pipeline.live.context import HomeContext
from pipeline.notices.errors import ColdstoreError, InvalidInputError, describe_error
from pipeline.policy import layers
from pipeline.policy.model import Policy
from pipeline.util import clock, formatting
from pipeline.util.credentials import mask_credentials
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import remove_file
from pipeline.util.system_causes import get_system_cause

# Scheduler ticks are inexact. Without a tolerance, a sweep due just after one would wait for the next.
_INTERVAL_TOLERANCE_MS = 30_000


class SweepRecord(Document):
    """The time, counts and errors of one sweep."""

    at: int
    dry_run: bool
    batch: str | None = None
    planned: int = 0
    frozen: int = 0
    errors: list[str] = []
    # False if the policy or the cold root could not even be opened.
    started: bool = True
    # The time of the first dry run since the last real sweep, if this sweep is a later one.
    dry_run_since: int | None = None


def _get_failure_path(context: HomeContext) -> Path:
    """Return a path in the home, which is reachable when the cold root is not."""
    return context.state_directory / "failed-sweep.json"


def read_last_sweep(context: HomeContext) -> SweepRecord | None:
    """Return the record of the last sweep that started, or None if there is none."""
    return read_cache(context.last_sweep_path, SweepRecord)


def read_unresolved_failure(context: HomeContext) -> SweepRecord | None:
    """Return the last failed sweep, unless one has succeeded since.

    A dry run does not resolve the failure of a real sweep.
    """
    last = read_cache(_get_failure_path(context), SweepRecord) or read_last_sweep(context)
    return last if last and last.errors else None


def record_sweep(context: HomeContext, sweep: SweepRecord) -> None:
    """Store `sweep` as the last sweep if it started, and set or clear the failure record."""
    failure = read_unresolved_failure(context)
    hides_real_failure = failure is not None and sweep.dry_run and not failure.dry_run
    if sweep.started:
        if sweep.dry_run and (previous := read_last_sweep(context)) and previous.dry_run:
            sweep = replace(sweep, dry_run_since=previous.dry_run_since or previous.at)
        write_cache(context.last_sweep_path, sweep)
    if sweep.errors:
        write_cache(_get_failure_path(context), replace(sweep, dry_run=False) if hides_real_failure else sweep)
    elif hides_real_failure:
        write_cache(_get_failure_path(context), failure)
    else:
        with suppress_and_log(OSError):
            remove_file(_get_failure_path(context))


def purge_sweep_records(context: HomeContext, ids: Collection[str]) -> None:
    """Redact each recorded error that contains one of the session `ids`."""
    for path in (context.last_sweep_path, _get_failure_path(context)):
        if sweep := read_cache(path, SweepRecord):
            errors = [
                REDACTED_TEXT if any(session_id in error for session_id in ids) else error for error in sweep.errors
            ]
            if errors != sweep.errors:
                write_document(path, replace(sweep, errors=errors))


def has_interval_elapsed(policy: Policy, since: int) -> bool:
    """Return whether the sweep interval has elapsed after `since`.

    A future `since` came from a wrong clock, and counts as elapsed.
    """
    elapsed, interval = clock.now_ms() - since, policy.sweep_interval_minutes * clock.MINUTE_MS
    return elapsed < 0 or (interval > 0 and elapsed >= interval - _INTERVAL_TOLERANCE_MS)


def is_sweep_due(context: HomeContext) -> bool:
    """Return whether sweepIntervalMinutes or sweepOnBoot requires a sweep now."""
    policy, last, failure = context.policy, read_last_sweep(context), read_unresolved_failure(context)
    if not (policy.sweep_interval_minutes or policy.sweep_on_boot):
        return False
    if last is None or (last.dry_run and not policy.dry_run) or has_interval_elapsed(policy, last.at):
        return True
    # The last sweep could not start, and the disk or the policy is usable again.
    if failure and not failure.started and (failure.dry_run or not policy.dry_run):
        return True
    import psutil

    return policy.sweep_on_boot and last.at < psutil.boot_time() * 1000


def report_start_failure(options: layers.GlobalOptions, error: Exception, *, unattended: bool) -> None:
    """Record and notify that the policy or the cold root could not be opened."""
    try:
        settings = layers.load_settings(options)
        cause = "the cold root or the home cannot be used, perhaps an unmounted disk"
    except (InvalidInputError, OSError):
        if not unattended:
            return  # An interactive user sees the error directly.
        policy = msgspec.structs.replace(layers.load_notification_policy(options), dry_run=False)
        settings = layers.Settings(options, policy, {})
        cause = "the policy cannot be read"
    store = Store(settings)
    _record_and_notify(store, _build_failure_record(store, error, started=False), error, cause, unattended)


def report_sweep_failure(store: Store, error: Exception, *, unattended: bool) -> None:
    """Record that `error` ended a sweep, and notify if the sweep was real or `unattended`."""
    if isinstance(error, UnsupportedVersionError):
        cause = "DSH is newer than this coldstore, which must be upgraded"
    elif isinstance(error, SqliteBackendError):
        cause = "DSH keeps its sessions in SQLite, from which none can be frozen"
    elif isinstance(error, InvalidInputError):
        cause = "a file or directory that it relies on is damaged or out of place"
    else:
        cause = "a file could not be read or written" if isinstance(error, OSError) else "an unexpected error"
    record = _build_failure_record(store, error, started=True)
    if len(record.errors) > 1:
        cause += ", and the cold tier or its backup needs attention too"
    _record_and_notify(store, record, error, cause, unattended)


def _build_failure_record(store: Store, error: Exception, *, started: bool) -> SweepRecord:
    text = describe_error(error) if isinstance(error, ColdstoreError | OSError) else f"{type(error).__name__}: {error}"
    errors = [
        mask_credentials(formatting.replace_surrogates(line)) for line in (text, *getattr(error, "__notes__", ()))
    ]
    return SweepRecord(at=clock.now_ms(), dry_run=store.policy.dry_run, errors=errors, started=started)


def _record_and_notify(store: Store, sweep: SweepRecord, error: Exception, cause: str, unattended: bool) -> None:
    from pipeline.notifications import delivery, failures, messages

    if is_writable := is_home_writable(store):
        record_sweep(store, sweep)
    cause = messages.describe_cause(get_system_cause(error), cause)
    if (unattended or not sweep.dry_run) and failures.is_notification_due(store, cause):
        result = delivery.send_notification(store.policy, messages.format_failure_message(cause))
        if is_writable:
            failures.record_notification(store, cause, result)


def report_dry_run_success(store: Store) -> None:
    """Notify that a failure has cleared, for a scheduled dry run, which has no notify stage."""
    from pipeline.notifications import failures

    if failures.clear_failures(store):
        from pipeline.notifications import delivery, messages

        delivery.send_notification(store.policy, messages.format_recovery_message())


def is_home_writable(store: Store) -> bool:
    """Return whether the home exists and belongs to this user.

    A record must not create a home, or leave a file that the home's owner cannot replace.
    """
    try:
        store.home.require_home()
        ownership.check_user(store)
    except (InvalidInputError, OSError):
        return False
    return True
