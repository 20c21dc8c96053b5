"""Diagnoses a home and gives a remedy for each finding. Nothing is written."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import get_args

from pipeline.archive.backup import state
from pipeline.archive.backup.state import get_backup_status
from pipeline.archive.catalog.model import Entry
from pipeline.archive.check import warnings
from pipeline.archive.store import Store
from pipeline.dsh import attachments, names, plugin_installation, sqlite_backend
from pipeline.dsh.conversation import read_credential_kinds
from pipeline.dsh.directory import find_version_mismatch
from pipeline.dsh.log import describe_read_error
from pipeline.dsh.process import list_desktop_homes
from pipeline.dsh.registry import list_version_notices
from pipeline.dsh.session import ReadableSession, SessionDirectory
from pipeline.dsh.storage import UnreadableStorageError
from pipeline.legacy_plugin import loading
from pipeline.live.scanner import LiveScan, LiveSession, scan_live_tier
from pipeline.notices.errors import InvalidInputError
from pipeline.reports.findings import Finding, Severity, create_finding, create_group_finding
from pipeline.reports.unknown_values import UnknownValue, build_unknown_value_findings, track_unknown_values
from pipeline.runner import sweep_history
from pipeline.schedule.schedulers import list_installed_schedulers
from pipeline.util import clock, formatting
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import list_names
from pipeline.util.parallel import map_sessions_in_processes

OVERSIZED_CACHE_BYTES = 50 << 20

# A session with its tier, its id and the name of its log, if that is known.
_InspectionJob = tuple[ReadableSession, str, str, str | None]
# The margin is long enough that a computer switched off for a few weeks causes no finding.
_OVERDUE_MARGIN_MS = 30 * clock.DAY_MS
_MAX_DRY_RUN_PERIOD_MS = 14 * clock.DAY_MS
_MAX_BACKUP_AGE_MS = 7 * clock.DAY_MS


@dataclass
class _LogInspection:
    """The results of reading one session's log."""

    faults: list[tuple[str, str]] = field(default_factory=list)
    references: set[attachments.Attachment] = field(default_factory=set)
    is_readable_by_others: bool = False
    unknown_values: set[UnknownValue] = field(default_factory=set)


def diagnose_home(store: Store, *, secrets: bool) -> list[Finding]:
    """Return the findings about `store`, most severe first. With `secrets`, also scan the logs for credentials."""
    store.home.require_home()
    findings = [*_check_sweeps(store), *_check_dry_runs(store)]
    try:
        findings += [*_check_environment(store), *_check_backup(store)]
        store.home.require_roots()
    except InvalidInputError as error:
        return [*findings, create_finding("relocated", str(error))]
    catalog_version = store.catalog.get_version()
    try:
        live_scan = scan_live_tier(store, store.catalog.get_ids(), update_cache=False)
        findings += _check_backup_exists(store)
        findings += (
            create_finding("other-cold-root", str(notice)) for notice in warnings.list_former_root_warnings(store)
        )
        findings += (create_finding("set-aside", str(notice)) for notice in warnings.list_quarantine_warnings(store))
        findings += (create_finding("out-of-sight", str(notice)) for notice in warnings.list_unlisted_warnings(store))
        findings += (create_finding("dsh-too-new", str(notice)) for notice in list_version_notices(store.home))
        if store.batches.has_plugin_pending():
            findings.append(create_finding("plugin-batch", "The old plugin left a staged batch in pending.json."))
    except InvalidInputError as error:
        kind = "dsh-file" if isinstance(error, UnreadableStorageError) else "state-file"
        return [*findings, create_finding(kind, str(error))]
    findings += [
        *_check_live_root(store, live_scan.sessions),
        *_check_references(store, live_scan),
        *_check_logs(store, live_scan, secrets),
    ]
    # Taking the write lock would make a scheduled sweep skip its run, so detect concurrent writes instead.
    if catalog_version is None or catalog_version != store.catalog.get_version():
        findings = _drop_transient_findings(findings, live_scan)
    return sorted(
        findings, key=lambda finding: (get_args(Severity).index(finding.severity), finding.kind, finding.id or "")
    )


def _drop_transient_findings(findings: list[Finding], live_scan: LiveScan) -> list[Finding]:
    """Drop the findings that a concurrent move can cause: a session may seem absent, truncated or in both tiers."""
    damaged_ids = {
        session.facts.id for session in live_scan.sessions if session.facts.unreadable and not session.snapshot.retry
    }
    stable_findings = [
        finding
        for finding in findings
        if finding.kind not in ("both-tiers", "orphan-subagent", "leftover-cache", "out-of-sight")
        and (finding.kind != "unreadable" or finding.id in damaged_ids)
    ]
    return [
        *stable_findings,
        create_finding("moving", "Sessions are being moved, so not all of them could be checked."),
    ]


def _check_sweeps(store: Store) -> Iterator[Finding]:
    last_sweep, interval_ms = (
        sweep_history.read_last_sweep(store),
        store.policy.sweep_interval_minutes * clock.MINUTE_MS,
    )
    if failure := sweep_history.read_unresolved_failure(store):
        failure_time = clock.format_local_minute(failure.at)
        yield create_finding(
            "failed-sweep", f"The sweep of {failure_time} failed, and none has succeeded since: {failure.errors[0]}"
        )
    elif (
        last_sweep
        and interval_ms
        and clock.now_ms() - last_sweep.at > interval_ms + _OVERDUE_MARGIN_MS
        and list_installed_schedulers(store.home.path)
    ):
        yield create_finding(
            "overdue-sweep", f"A sweep is scheduled, but the last one ran on {clock.format_local_time(last_sweep.at)}."
        )


def _check_dry_runs(store: Store) -> Iterator[Finding]:
    """Yield a finding if unattended sweeps are dry runs. A scheduler that we did not install shows only in its runs."""
    last_sweep = sweep_history.read_last_sweep(store)
    if last_sweep and last_sweep.dry_run_since and last_sweep.at - last_sweep.dry_run_since > _MAX_DRY_RUN_PERIOD_MS:
        since = clock.format_local_time(last_sweep.dry_run_since)
        yield create_finding(
            "only-dry-runs", f"Every sweep since {since} was a dry run, which freezes and backs up nothing."
        )
    elif store.policy.dry_run and list_installed_schedulers(store.home.path):
        yield create_finding(
            "only-dry-runs", "A sweep is scheduled, but as a dry run, which freezes and backs up nothing."
        )


def _check_backup(store: Store) -> Iterator[Finding]:
    if backup := get_backup_status(store):
        age_text = f"The last backup was made {backup.format_age()} ago" if backup.at else "No backup has been made yet"
        if backup.error:
            yield create_finding("failed-backup", f"{age_text}, and the latest try failed. {backup.error}")
        elif backup.behind and clock.now_ms() - (backup.at or 0) > _MAX_BACKUP_AGE_MS:
            yield create_finding(
                "old-backup", f"{age_text}, and sessions have changed since." if backup.at else f"{age_text}."
            )
        if backup.damage:
            yield create_finding("damaged-backup", backup.damage.format_text())
        if state.needs_reminder(store):
            path = store.policy.backup_password_file
            yield create_finding("backup-password", f"The only known copy of the backup's password is {path}.")


def _check_backup_exists(store: Store) -> Iterator[Finding]:
    if not store.policy.backup_repository and (session_count := len(store.catalog.get_entries())):
        yield create_finding(
            "no-backup", f"The cold tier holds the only copy of {formatting.format_count(session_count, 'session')}."
        )


def _check_environment(store: Store) -> Iterator[Finding]:
    home = store.home
    if profiles := loading.list_loading_profiles(home.path):
        yield create_finding(
            "plugin", f"DSH still loads {loading.PLUGIN_NAME}. {loading.describe_removal_steps(profiles)}"
        )
    if notice := sqlite_backend.detect_backend(home.live_root):
        yield create_finding("sqlite-backend", str(notice))
    if problem := plugin_installation.get_plugin_state(home.path).problem:
        yield create_finding("stale-plugin", problem.format_text())
    if home.single_file_cache.is_file() and (size := home.single_file_cache.stat().st_size) > OVERSIZED_CACHE_BYTES:
        yield create_finding("oversized-cache", f"{home.single_file_cache} holds {formatting.format_size(size)}.")
    for desktop_home in list_desktop_homes():
        if not desktop_home.samefile(home.path) and not list_installed_schedulers(desktop_home):
            yield create_finding(
                "desktop-home", f"DSH Desktop has a home at {desktop_home}, and no sweep is scheduled for it."
            )


def _check_live_root(store: Store, sessions: list[LiveSession]) -> Iterator[Finding]:
    for project in sorted(list_names(store.home.live_root)):
        with suppress_and_log(OSError):
            for name in os.listdir(store.home.live_root / project):
                if name.endswith((".jsonl", ".jsonl.zstd")):
                    yield create_finding(
                        "loose-log", f"{store.home.live_root / project / name} is outside any session directory."
                    )
    logs = [(session, log) for session in sessions for log in names.filter_log_names(session.snapshot.files)]
    majority_compression = Counter(names.is_compressed(log) for _, log in logs).most_common(1)
    for session, log in logs:
        if names.is_compressed(log) != majority_compression[0][0]:
            detail = f"{log} is {'compressed' if names.is_compressed(log) else 'plain'}, unlike most logs in the root."
            yield create_finding("mixed-compression", detail, session.facts.id)
    for session in sessions:
        header, directory = session.snapshot.facts.header, session.directory
        expected_names = (names.get_project_name(header.cwd), names.get_directory_name(header.id)) if header else ()
        if header and expected_names != (directory.project, directory.name):
            yield create_finding("misplaced-log", f"{directory.path} belongs at {'/'.join(expected_names)}.", header.id)
        elif session.facts.unreadable:
            has_link = directory.is_linked or any(map(os.path.islink, Path(directory.path).rglob("*")))
            kind = "symlink" if has_link else "unreadable"
            yield create_finding(kind, f"{directory.path}: {session.facts.unreadable}.", session.facts.id)


def _check_references(store: Store, live_scan: LiveScan) -> Iterator[Finding]:
    if sqlite_backend.detect_backend(store.home.live_root):
        return  # The parent of a cold subagent may be in the database.
    parents = {entry.id: entry.parent for entry in store.catalog.get_entries().values()}
    parents |= {facts.id: facts.parent for facts in live_scan.scan.sessions}
    orphans = defaultdict(list)
    for session_id, parent in parents.items():
        if parent and parent not in parents:
            orphans[parent].append(session_id)
    for parent, ids in sorted(orphans.items()):
        detail = f"{parent}, the parent of {formatting.format_count(len(ids), 'session')}, is in neither tier."
        yield create_group_finding("orphan-subagent", detail, ids)
    for facts in live_scan.scan.sessions:
        if facts.already_cold:
            yield create_finding(
                "both-tiers", "This id is both live and cold, so it can be neither frozen nor restored.", facts.id
            )
    if leftovers := live_scan.scan.leftovers:
        yield create_finding(
            "leftover-cache", f"The cache has {formatting.format_count(len(leftovers), 'document')} without a session."
        )


def _check_logs(store: Store, live_scan: LiveScan, secrets: bool) -> Iterator[Finding]:
    jobs: list[_InspectionJob] = [
        (SessionDirectory(session.directory.path, session.facts.size), "live", session.facts.id, session.snapshot.log)
        for session in live_scan.sessions
        if not session.snapshot.facts.problem
    ]
    jobs += [
        (store.get_stored_session(entry), "cold", entry.id, _get_log_name(entry))
        for entry in store.catalog.get_entries().values()
    ]
    exposed_counts, cold_digests = Counter[str](), set(list_names(store.attachments_directory))
    ids_by_unknown_value = defaultdict(list)
    for (_, tier, session_id, _), inspection in map_sessions_in_processes(
        partial(_inspect_log, secrets), jobs, lambda job: job[0], "Examining logs"
    ):
        exposed_counts[tier] += inspection.is_readable_by_others
        for value in inspection.unknown_values:
            ids_by_unknown_value[value].append(session_id)
        yield from (create_finding(kind, detail, session_id) for kind, detail in inspection.faults)
        missing = attachments.list_missing_digests(store.home, inspection.references)
        if lost_digests := [digest for digest in missing if digest not in cold_digests]:
            detail = f"This {tier} session lacks {formatting.format_count(len(lost_digests), 'attachment')}."
            yield create_finding("missing-attachment", detail, session_id)
        elif missing and tier == "live":
            count_text = formatting.format_count(len(missing), "attachment")
            detail = f"DSH lacks {count_text} of this session, which the cold root has."
            yield create_finding("attachment-in-cold-root", detail, session_id)
    yield from build_unknown_value_findings(ids_by_unknown_value)
    for tier, root in (("live", store.home.live_root), ("cold", store.root)):
        if exposed_counts[tier]:
            yield create_finding(
                "readable-by-others",
                f"{formatting.format_count(exposed_counts[tier], 'log')} under {root} can be read by other users.",
            )


def _get_log_name(entry: Entry) -> str | None:
    with suppress_and_log(ValueError, IndexError):
        return names.filter_log_names(entry.get_file_records())[-1]
    return None


def _inspect_log(secrets: bool, job: _InspectionJob) -> _LogInspection:
    session, tier, _, log_name = job
    inspection = _LogInspection()
    try:
        inspection.is_readable_by_others = session.is_readable_by_others()
        log = session.open_log()
        if log_name and (mismatch := find_version_mismatch(log_name, log.header)):
            inspection.faults.append(("version-mismatch", f"This {tier} session's log is misnamed: {mismatch}."))
        inspection.unknown_values = track_unknown_values(log)
        referenced = set[attachments.Attachment]()
        log.watch_markers(
            (attachments.REFERENCE_MARKER,), lambda event: referenced.update(attachments.find_event_attachments(event))
        )
        log.read_remainder()
        inspection.references = referenced
        if secrets and (kinds := read_credential_kinds(session.open_log())):
            inspection.faults.append(("secret", f"This {tier} session holds: {', '.join(sorted(kinds))}."))
        if fault := session.find_framing_fault():
            inspection.faults.append(fault)
    except Exception as error:
        inspection.faults.append(("unreadable", f"Its {tier} log cannot be read: {describe_read_error(error)}."))
    return inspection
