"""Limits the reports of a lasting failure to one a day, and reports once that it has cleared."""

import hashlib
from pathlib import Path

from pipeline.batch.model import NotifyResult
from pipeline.documents import Document, read_cache, write_cache
from pipeline.live.context import HomeContext
from pipeline.util import clock
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import remove_file

# Scheduler ticks are inexact, so a daily sweep can start slightly less than a day after the previous one.
_REPEAT_INTERVAL_MS = clock.DAY_MS - 15 * clock.MINUTE_MS


class ReportedFailures(Document):
    """The times at which failures were last reported, since the last sweep that succeeded."""

    # Keyed by the cause that the notification named.
    notified: dict[str, int] = {}
    # Keyed by the digest of what a quiet sweep printed, since that text may name sessions.
    printed: dict[str, int] = {}


def _get_path(context: HomeContext) -> Path:
    return context.state_directory / "reported-failures.json"


def _read_reports(context: HomeContext) -> ReportedFailures:
    return read_cache(_get_path(context), ReportedFailures) or ReportedFailures()


def _select_recent(times: dict[str, int]) -> dict[str, int]:
    """Return the `times` of the last day. A future time came from a wrong clock, and is dropped."""
    now = clock.now_ms()
    return {key: time for key, time in times.items() if 0 <= now - time < _REPEAT_INTERVAL_MS}


def is_notification_due(context: HomeContext, cause: str) -> bool:
    """Return whether no notification has named `cause` within the last day."""
    return cause not in _select_recent(_read_reports(context).notified)


def record_notification(context: HomeContext, cause: str, result: NotifyResult) -> None:
    """Record that a notification named `cause`, unless `result` shows that it reached no destination."""
    if result.sent:
        reports = _read_reports(context)
        reports.notified[cause] = clock.now_ms()
        write_cache(_get_path(context), reports)


def record_output(context: HomeContext, text: str) -> bool:
    """Record that a quiet sweep is about to print `text`. Return False if one already has within the last day."""
    reports, digest = _read_reports(context), hashlib.sha256(text.encode(errors="replace")).hexdigest()
    reports.printed = _select_recent(reports.printed)
    if digest in reports.printed:
        return False
    reports.printed[digest] = clock.now_ms()
    write_cache(_get_path(context), reports)
    return True


def clear_failures(context: HomeContext) -> bool:
    """Remove the record after a sweep has succeeded. Return whether any failure had been notified."""
    if not _get_path(context).exists():
        return False
    was_notified = bool(_read_reports(context).notified)
    with suppress_and_log(OSError):
        remove_file(_get_path(context))
    return was_notified
