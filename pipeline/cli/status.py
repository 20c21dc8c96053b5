"""Implements `status`."""

import json
from collections.abc import Iterator
from itertools import chain, zip_longest
from typing import Annotated

from typer import Option

from pipeline.api import reports
from pipeline.archive.backup.state import BackupStatus
from pipeline.cli import output
from pipeline.cli.command import CommandContext, define_command
from pipeline.notices import Notice
from pipeline.notices.sweep import SWEEP_FAILED
from pipeline.reports.status import Status
from pipeline.runner.sweep_history import SweepRecord
from pipeline.util import clock
from pipeline.util.formatting import format_count, format_size


@define_command
def run_status(
    context: CommandContext,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Also list the keys that have their default.")] = False,
) -> None:
    """Show what needs attention, the policy's changed keys, the tiers, and what another retainDays would move.

    Example: coldstore status
    """
    result = reports.get_status(context.open_store())
    lines = chain(
        _format_attention(result.data, result.notices),
        _format_policy(result.data, verbose),
        _format_status(result.data),
    )
    context.print_result(result.data, lines, result.notices if context.json else ())


def _format_attention(status: Status, notices: list[Notice]) -> Iterator[str]:
    items = []
    if status.last_sweep and status.last_sweep.errors:
        items += [f"The sweep of {clock.format_local_minute(status.last_sweep.at)} failed:"]
        items += (f"  {error}" for error in status.last_sweep.errors)
    items += (str(notice) for notice in notices if notice.code != SWEEP_FAILED.code)
    if status.last_verify and status.last_verify.problems:
        items.append(
            f"The last verification found {format_count(status.last_verify.problems, 'problem')}. "
            "See `coldstore verify`."
        )
    if status.pending:
        items.append(f"Batch {status.pending.id} awaits `coldstore commit` or `coldstore discard`.")
    if status.dry_run:
        items.append("The policy is still in dry run: no sweep moves anything until it has `dryRun: false`.")
    yield "Needs attention:" if items else "Nothing needs attention."
    yield from (*(f"  {item}" for item in items), "")


def _format_policy(status: Status, verbose: bool) -> Iterator[str]:
    settings = [setting for setting in status.policy if verbose or setting.changed]
    if settings:
        rows = ((setting.key, _format_value(setting.value), setting.source) for setting in settings)
        yield from output.format_table(("Policy", "Value", "From"), rows, shrink=("Value", "From"))
    if not verbose:
        yield f"{'The other' if settings else 'All'} policy keys have their defaults; --verbose lists them."
    yield ""


def _format_status(status: Status) -> Iterator[str]:
    tiers = (
        ("live", status.live, status.live_root),
        ("cold", status.cold, status.cold_root),
        ("trash", status.trash, ""),
    )
    rows = ((name, f"{amount.sessions:,}", format_size(amount.size), path) for name, amount, path in tiers)
    yield from output.format_table(
        ("Tier", "Sessions", "Size", "Where"), rows, right=("Sessions", "Size"), shrink=("Where",)
    )
    if status.disk.original_bytes:
        yield from ("", _format_disk_usage(status))
    yield ""
    max_session_count = max(age.live.sessions for age in status.ages)
    ages = (
        (
            f"{age.from_days}-{older.from_days} days" if older else f"{age.from_days}+ days",
            f"{age.live.sessions:,}",
            output.format_bar(age.live.sessions, max_session_count),
            age.from_days,
            f"{age.would_free.sessions:,}",
            format_size(age.would_free.size),
        )
        for age, older in zip_longest(status.ages, status.ages[1:])
    )
    numeric_headers = ("Live", "retainDays", "would move", "of size")
    yield from output.format_table(("Idle for", "Live", "", *numeric_headers[1:]), ages, right=numeric_headers)
    yield ""
    pending = status.pending and f"{status.pending.id}, to move {format_count(status.pending.planned, 'session')}"
    if status.pending and (status.pending.planned_deletions or status.pending.planned_destructions):
        deletion_count, destruction_count = status.pending.planned_deletions, status.pending.planned_destructions
        pending = f"{pending}, delete {deletion_count:,} and destroy {destruction_count:,}"
    yield f"Pending batch: {pending or 'none'}"
    yield f"Last sweep:    {_format_last_sweep(status.last_sweep)}"
    if check := status.last_verify:
        yield f"Last verify:   {clock.format_local_minute(check.at)}, {format_count(check.problems, 'problem')}"
    yield f"Last backup:   {_format_last_backup(status.backup)}"
    if status.error_log:
        yield f"Error log:     {status.error_log}"
    if status.last_move:
        yield f"Last move:     batch {status.last_move.id} froze {format_count(status.last_move.frozen, 'session')}"
    yield f"Schedule:      {', '.join(status.schedule) or 'none; `coldstore schedule install` adds one'}"
    yield f"Supported DSH: {status.supported_dsh.oldest} to {status.supported_dsh.newest}"


def _format_disk_usage(status: Status) -> str:
    disk = status.disk
    result = (
        f"{format_size(disk.saved_bytes)} less" if disk.saved_bytes >= 0 else f"{format_size(-disk.saved_bytes)} more"
    )
    packed = f"{disk.packed_sessions:,} of {format_count(status.cold.sessions, 'cold session')} packed"
    return (
        f"The cold root takes {format_size(disk.used_bytes)}, index included: "
        f"{result} than its sessions did ({packed})."
    )


def _format_value(value: object) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    return value if isinstance(value, str) else "none" if value in (None, []) else json.dumps(value, ensure_ascii=False)


def _format_last_sweep(record: SweepRecord | None) -> str:
    if record is None:
        return "none"
    result = (
        f"dry run, would have moved {record.planned:,}"
        if record.dry_run
        else f"froze {format_count(record.frozen, 'session')}"
    )
    return f"{clock.format_local_minute(record.at)}, " + (
        "FAILED" if not record.batch else result + (", with FAILURES" if record.errors else "")
    )


def _format_last_backup(backup: BackupStatus | None) -> str:
    if backup is None:
        return "none; `coldstore backup init` sets one up"
    time_text = f"{clock.format_local_minute(backup.at)}, {backup.format_age()} ago" if backup.at else "none yet"
    return time_text + (
        "; the last try FAILED" if backup.error else "; there are changes since" if backup.behind and backup.at else ""
    )
