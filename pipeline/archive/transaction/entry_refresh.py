"""Updates the stored entries whose facts an earlier release derived from the log by different rules.

Entries of formats 1 and 2 had no checksum, so the same pass corrects them from their pack member or their log.
"""

from functools import partial
from typing import NamedTuple

import msgspec

from pipeline.archive.catalog.entry_builder import apply_log_facts, correct_from_member
from pipeline.archive.catalog.model import Entry, UnsafeNameError
from pipeline.archive.store import Store
from pipeline.dsh import names
from pipeline.dsh.facts import FACTS_VERSION, LogFacts, read_facts
from pipeline.dsh.session import ReadableSession
from pipeline.util.diagnostics import log_suppressed, suppress_and_log
from pipeline.util.parallel import map_sessions_in_processes


class _ReadJob(NamedTuple):
    # The entry's key in the cold tier, or its name in the trash.
    name: str
    is_trashed: bool
    session: ReadableSession
    entry: Entry


def refresh_entries(store: Store) -> None:
    """Read the log of each outdated cold or trashed entry, and commit its current facts. Requires the run lock.

    An entry whose log cannot be read to its end stays unchanged, so that it is retried after a repair.
    """
    if not (readable := _read_outdated_logs(store, with_plugin_entries=store.policy.deletes_sessions)):
        return
    with store.catalog.transaction() as manifest:
        for job, entry in readable:
            if job.is_trashed:
                item = manifest.trash[job.name]
                manifest.trash[job.name] = msgspec.structs.replace(item, entry=entry)
            else:
                manifest.entries[job.name] = entry


def read_current_entries(store: Store) -> list[Entry]:
    """Return the cold entries, each outdated one with the facts of its log if that is readable. Nothing is written."""
    readable = _read_outdated_logs(store, with_plugin_entries=True)
    refreshed = {job.name: entry for job, entry in readable if not job.is_trashed}
    return [refreshed.get(key, entry) for key, entry in store.catalog.get_entries().items()]


def _read_outdated_logs(store: Store, *, with_plugin_entries: bool) -> list[tuple[_ReadJob, Entry]]:
    if not (jobs := _list_jobs(store, with_plugin_entries)):
        return []
    refresh_entry = partial(_refresh_entry, store.packs_directory)
    results = map_sessions_in_processes(refresh_entry, jobs, lambda job: job.session, "Updating entries")
    return [(job, entry) for job, entry in results if entry]


def _is_outdated(entry: Entry, with_plugin_entries: bool = False) -> bool:
    # The Node plugin's entries have no `session_id`. They keep the plugin's fields, unless expiry needs their parents.
    return entry.facts_version < FACTS_VERSION and (with_plugin_entries or entry.session_id is not None)


def _list_jobs(store: Store, with_plugin_entries: bool) -> list[_ReadJob]:
    manifest = store.catalog.read_manifest()
    jobs = [
        _ReadJob(key, False, store.get_stored_session(entry), entry)
        for key, entry in manifest.entries.items()
        if _is_outdated(entry, with_plugin_entries)
    ]
    for name, item in manifest.trash.items():
        if _is_outdated(item.entry):
            with suppress_and_log(UnsafeNameError):
                jobs.append(_ReadJob(name, True, store.get_trashed_session(name, item.entry), item.entry))
    return jobs


def _refresh_entry(packs_directory: str, job: _ReadJob) -> Entry | None:
    try:
        if (facts := read_facts(job.session.open_log)).problem:
            return None
        entry = job.entry if job.entry.facts_version else _correct_legacy_entry(packs_directory, job.entry, facts)
    except Exception as error:  # One unreadable log must not block the command that took the run lock.
        log_suppressed(error)
        return None
    return apply_log_facts(entry, facts)


def _correct_legacy_entry(packs_directory: str, entry: Entry, facts: LogFacts) -> Entry:
    """Return `entry` with the fields that decide where it is restored, and which attachments it keeps, corrected."""
    if entry.packed:
        from pipeline.archive.packs.reader import read_metadata

        member = read_metadata(packs_directory, entry.packed).entry
        return correct_from_member(entry, msgspec.structs.replace(member, packed=entry.packed))
    header = facts.header
    if entry.session_id is None or header is None or names.get_directory_name(header.id) != entry.directory_name:
        return entry
    # An entry without references relies on DSH's copies until a sweep stores them, and records them only then.
    attachments = None if entry.attachments is None else facts.attachments
    return msgspec.structs.replace(
        entry, session_id=header.id, project_dir=names.get_project_name(header.cwd), attachments=attachments
    )
