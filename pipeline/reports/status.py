"""Builds the status report: the contents of each tier, the effective policy and the latest runs."""

from bisect import bisect_right
from collections import Counter
from typing import Any

import msgspec

from pipeline.archive.backup.state import BackupStatus, get_backup_status
from pipeline.archive.disk_usage import DiskUsage, measure_disk_usage
from pipeline.archive.operations import trash
from pipeline.archive.scrub_state import read_scrub_state
from pipeline.archive.store import Store
from pipeline.batch.directory import BatchSummary
from pipeline.batch.model import ScanResult
from pipeline.documents import Document
from pipeline.dsh import plugin_installation, sqlite_backend, versions
from pipeline.dsh.registry import list_version_notices
from pipeline.legacy_plugin import loading
from pipeline.live import marks
from pipeline.live.scanner import scan_live_tier
from pipeline.notices import Notice, sweep as notices
from pipeline.policy.model import Policy, strip_url_credentials
from pipeline.retention.budgets import group_movable_sessions
from pipeline.retention.rules import classify_sessions
from pipeline.runner import error_log
from pipeline.runner.sweep_history import SweepRecord, read_last_sweep, read_unresolved_failure
from pipeline.schedule.schedulers import list_installed_schedulers
from pipeline.util import clock
from pipeline.util.credentials import mask_path
from pipeline.util.formatting import format_count

_AGES_IN_DAYS = (0, 1, 3, 7, 14, 30, 90)
_MAX_PROJECT_COUNT = 8


class TierTotals(Document, kw_only=True):
    """A number of sessions and their total size."""

    sessions: int = 0
    size: int = msgspec.field(name="bytes", default=0)

    def add(self, size: int) -> None:
        """Count one more session of `size` bytes."""
        self.sessions += 1
        self.size += size


class AgeBucket(Document):
    """The live sessions whose idle time is between `from_days` and the start of the next bucket."""

    from_days: int
    live: TierTotals
    # What a sweep would move if `retainDays` were `from_days`.
    would_free: TierTotals


class ProjectSize(Document):
    """The size of one project's sessions in each tier."""

    cwd: str | None
    live_bytes: int
    cold_bytes: int


class PolicyValue(Document):
    """The effective value of a policy key, and the layer that set it."""

    key: str
    value: Any
    source: str
    # Whether the value differs from the key's default.
    changed: bool


class VerifySummary(Document):
    """The time and the problem count of the last verification."""

    at: int
    problems: int


class VersionRange(Document):
    """An inclusive range of DSH releases."""

    oldest: str
    newest: str


class Status(Document):
    """The result of the `status` command."""

    home: str
    live_root: str
    cold_root: str
    dry_run: bool
    live: TierTotals
    cold: TierTotals
    trash: TierTotals
    disk: DiskUsage
    ages: list[AgeBucket]
    projects: list[ProjectSize]
    policy: list[PolicyValue]
    pending: BatchSummary | None
    # A failed sweep is reported here until a later one succeeds.
    last_sweep: SweepRecord | None
    last_verify: VerifySummary | None
    backup: BackupStatus | None
    # The path of the error log of scheduled runs, if it exists.
    error_log: str | None
    # The newest batch that froze anything, whether by a sweep, a commit or by name.
    last_move: BatchSummary | None
    schedule: list[str]
    supported_dsh: VersionRange
    # The notices, formatted for the command line.
    notes: list[str] = []


def _list_policy_values(store: Store) -> list[PolicyValue]:
    """Return the effective value and the source of each policy key, with secrets in URLs hidden."""
    urls = store.policy.notify_urls
    values = store.policy.to_public_dict() | {
        "notifyUrls": f"{format_count(len(urls), 'URL')}, hidden" if urls else None,
        "heartbeatUrl": store.policy.heartbeat_url and "hidden",
        "backupRepository": store.policy.backup_repository and strip_url_credentials(store.policy.backup_repository),
    }
    effective, defaults = store.policy.to_public_dict(), Policy().to_public_dict()
    return [
        PolicyValue(
            key=key,
            value=value,
            source=store.settings.sources.get(key, "default"),
            changed=effective[key] != defaults[key] if key in effective else bool(value),
        )
        for key, value in values.items()
    ]


def build_status(store: Store) -> Status:
    """Scan the live tier and return the status of `store`."""
    scan = scan_live_tier(store, store.catalog.get_ids()).scan
    entries = store.catalog.get_entries().values()
    trash_items, summaries = trash.list_trash_items(store), store.batches.list_summaries()
    live_sizes: Counter[str | None] = Counter()
    cold_sizes: Counter[str | None] = Counter()
    for facts in scan.sessions:
        live_sizes[mask_path(facts.cwd)] += facts.size
    for entry in entries:
        cold_sizes[mask_path(entry.cwd or None)] += entry.size
    return Status(
        home=str(store.home.path),
        live_root=str(store.home.live_root),
        cold_root=str(store.root),
        dry_run=store.policy.dry_run,
        live=TierTotals(sessions=len(scan.sessions), size=live_sizes.total()),
        cold=TierTotals(sessions=len(entries), size=cold_sizes.total()),
        trash=TierTotals(
            sessions=sum(item.origin != "cache" for item in trash_items), size=sum(item.size for item in trash_items)
        ),
        disk=measure_disk_usage(store),
        ages=_build_age_buckets(scan, store.policy, can_freeze=not list_version_notices(store.home)),
        projects=[
            ProjectSize(cwd=cwd, live_bytes=live_sizes[cwd], cold_bytes=cold_sizes[cwd])
            for cwd, _ in (live_sizes + cold_sizes).most_common(_MAX_PROJECT_COUNT)
        ],
        policy=_list_policy_values(store),
        pending=next((summary for summary in summaries if summary.state == "pending"), None),
        last_sweep=read_unresolved_failure(store) or read_last_sweep(store),
        last_verify=VerifySummary(scrub_state.at, scrub_state.problems)
        if (scrub_state := read_scrub_state(store))
        else None,
        backup=get_backup_status(store),
        error_log=str(log) if (log := error_log.get_error_log_path(store.home.path)).exists() else None,
        last_move=next((summary for summary in summaries if summary.frozen), None),
        schedule=list_installed_schedulers(store.home.path),
        supported_dsh=VersionRange(versions.OLDEST_DSH_VERSION, versions.NEWEST_DSH_VERSION),
    )


def _build_age_buckets(scan: ScanResult, policy: Policy, *, can_freeze: bool) -> list[AgeBucket]:
    """Group the live sessions by idle time, and predict what each `retainDays` value would freeze."""
    now = clock.now_ms()
    buckets = [AgeBucket(from_days=days, live=TierTotals(), would_free=TierTotals()) for days in _AGES_IN_DAYS]

    def count_buckets_reached(timestamp: int) -> int:
        return max(1, bisect_right(_AGES_IN_DAYS, (now - timestamp) / clock.DAY_MS))

    for facts in scan.sessions:
        buckets[count_buckets_reached(facts.active_at) - 1].live.add(facts.size)
    if not can_freeze:
        return buckets
    # A rule's own retention does not follow `retainDays`, so the rules stay as they are.
    decisions = classify_sessions(scan, msgspec.structs.replace(policy, retain_days=0), now)
    for group in group_movable_sessions(scan, decisions, policy):
        activity_times = [
            max(scan.sessions[index].active_at, scan.sessions[index].restored_at or 0)
            for index in group
            if (rule := decisions[index].rule) is None or policy.rules[rule].retain_days is None
        ]
        for bucket in buckets[: count_buckets_reached(max(activity_times, default=0))]:
            for index in group:
                bucket.would_free.add(scan.sessions[index].size)
    return buckets


def list_status_notices(store: Store) -> list[Notice]:
    """Return the notices about conditions in `store` that need the user's attention."""
    status_notices = list_version_notices(store.home) + sqlite_backend.list_notices(store.home.live_root)
    if profiles := loading.list_loading_profiles(store.home.path):
        status_notices.append(notices.PLUGIN_STILL_LOADED(steps=loading.describe_removal_steps(profiles)))
    if store.batches.has_plugin_pending():
        status_notices.append(notices.PLUGIN_BATCH_IGNORED())
    status_notices += [
        notices.BATCH_UNFINISHED(batch=summary.id)
        for summary in store.batches.list_summaries()
        if summary.state == "unfinished"
    ]
    # An installed plugin restores workspace membership inside the running DSH.
    pending_workspaces = marks.load_restore_marks(store).pending_workspaces
    if pending_workspaces and not plugin_installation.is_installed(store.home.path):
        status_notices.append(notices.WORKSPACES_OWED(sessions=len(pending_workspaces)))
    return status_notices
