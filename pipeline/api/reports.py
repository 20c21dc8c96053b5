"""Builds the status, doctor and usage reports.

Each report is imported on demand, because the three share little and start-up is most of their run time.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pipeline.archive.check import warnings
from pipeline.archive.store import Store
from pipeline.dsh import sqlite_backend
from pipeline.notices import ApiResult, sweep as notices
from pipeline.notices.backup import FAILED
from pipeline.util import clock

if TYPE_CHECKING:
    from pipeline.reports.file_usage import FileKind
    from pipeline.reports.findings import Finding
    from pipeline.reports.status import Status
    from pipeline.reports.usage import Usage


def get_status(store: Store) -> ApiResult["Status"]:
    """Return the home's status, with notices for a failed sweep and for a failed or damaged backup."""
    from pipeline.reports import status as report

    status, messages = report.build_status(store), report.list_status_notices(store)
    status.notes = list(map(str, messages))
    if status.last_sweep and status.last_sweep.errors:
        messages.insert(
            0,
            notices.SWEEP_FAILED(
                when=clock.format_local_minute(status.last_sweep.at), cause=status.last_sweep.errors[0]
            ),
        )
    if status.backup and status.backup.error:
        messages.append(FAILED(cause=status.backup.error))
    if status.backup and status.backup.damage:
        messages.append(status.backup.damage)
    return ApiResult(status, messages + warnings.collect_warnings(store))


def run_doctor(store: Store, *, secrets: bool = False) -> ApiResult[list["Finding"]]:
    """Return the home's findings. `secrets` adds the sessions that contain credentials."""
    from pipeline.reports.doctor import diagnose_home

    return ApiResult(diagnose_home(store, secrets=secrets))


def get_usage(
    store: Store, groupings: Sequence[str], since: str | None = None, until: str | None = None
) -> ApiResult["Usage"]:
    """Return the usage from `since` to `until` by `groupings`, with a notice if sessions were unreadable."""
    from pipeline.reports import usage as report

    usage = report.build_usage_report(store, groupings, since, until)
    omissions = [notices.LEFT_OUT_OF_USAGE(sessions=len(usage.unreadable))] if usage.unreadable else []
    return ApiResult(usage, omissions + sqlite_backend.list_notices(store.home.live_root))


def get_file_usage(store: Store) -> ApiResult[list["FileKind"]]:
    """Return the count and size of the home's files by kind."""
    from pipeline.reports.file_usage import group_files_by_kind

    return ApiResult(group_files_by_kind(store))
