"""Packs and unpacks sessions, and selects the packs to rewrite. The caller holds the run lock."""

import logging
import os
import random
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, groupby

import msgspec

from pipeline.archive import disk_space
from pipeline.archive.catalog.model import Entry, Journal, PackIntent, UnsafeNameError
from pipeline.archive.integrity import is_document_damaged
from pipeline.archive.operations.results import OperationReport, build_failure, build_move_error_notice, build_result
from pipeline.archive.packs import pack_files, transcoding, writer
from pipeline.archive.packs.writer import PackWriteJob, PlainSession
from pipeline.archive.store import Store
from pipeline.archive.transaction import journal, pack_commit, recovery
from pipeline.archive.transaction.extraction import ExtractedSession, extract_sessions
from pipeline.dsh import names
from pipeline.dsh.directory import get_total_size, list_files
from pipeline.dsh.session_tree import group_families
from pipeline.notices import Notice, packs as notices, sessions as session_notices
from pipeline.util import clock
from pipeline.util.credentials import mask_credentials
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import make_directory, rename_path, replace_file, sync_directory
from pipeline.util.parallel import map_in_processes
from pipeline.util.system_causes import SystemCause

logger = logging.getLogger(__name__)

_MAX_PACK_BYTES = 32 << 20
_SMALL_PACK_BYTES = _MAX_PACK_BYTES // 2
# A compressed log is about a third of its decompressed size.
_STORED_BYTES_PER_PACK = 10 << 20
# Small packs are merged only from this count on, so that most sweeps rewrite nothing.
_MIN_SMALL_PACK_COUNT = 4
# A sweep examines at most this many packs of format 2, so that the first one after an upgrade stays short.
_MAX_SHRINK_COUNT = 4


@dataclass
class PackOutcome:
    """The accumulated results of pack write jobs."""

    # The ids of the plain sessions that were packed.
    packed: list[str] = field(default_factory=list)
    # A notice for each session that was left unchanged because it is damaged.
    skipped: list[Notice] = field(default_factory=list)
    errors: list[Notice] = field(default_factory=list)
    system_cause: SystemCause | None = None


def list_idle_entries(store: Store, days: float) -> list[Entry]:
    """Return the plain cold entries that have been inactive for at least `days`."""
    cutoff_ms = clock.now_ms() - days * clock.DAY_MS
    return [
        entry for entry in store.catalog.get_entries().values() if not entry.packed and entry.active_at <= cutoff_ms
    ]


def pack_entries(store: Store, entries: Sequence[Entry], *, shrink_all: bool = False) -> PackOutcome:
    """Pack the plain `entries`, then merge small packs and drop dead members.

    A few packs of format 2 are shrunk as well, or all of them with `shrink_all`.
    """
    outcome = PackOutcome()
    _execute_in_rounds(store, list(_build_plain_jobs(store, [entry for entry in entries if not entry.packed])), outcome)
    manifest, names_on_disk = store.catalog.read_manifest(), set(pack_files.list_pack_names(store.packs_directory))
    entries_by_pack = group_by_pack(manifest.list_stored_entries())
    inconsistent = pack_files.find_inconsistent_packs(store.packs_directory, manifest)
    used_lengths = {
        name: sum(entry.packed.length for entry in members if entry.packed)
        for name, members in entries_by_pack.items()
        if name in names_on_disk and name not in inconsistent
    }
    small_packs = [name for name, length in used_lengths.items() if length < _SMALL_PACK_BYTES]
    sparse_packs = [name for name, length in used_lengths.items() if 3 * length <= 2 * manifest.packs[name].length]
    unchecked = [name for name in used_lengths if not manifest.packs[name].frames_checked]
    if not shrink_all and len(unchecked) > _MAX_SHRINK_COUNT:
        # The sample is random, so that damaged packs, which stay unchecked, do not block the others.
        unchecked = random.sample(unchecked, _MAX_SHRINK_COUNT)
    shrinkable = _find_shrinkable_packs(store, [entries_by_pack[name] for name in unchecked])
    selected_packs = dict.fromkeys(
        sparse_packs + shrinkable + (small_packs if len(small_packs) >= _MIN_SMALL_PACK_COUNT else [])
    )
    _execute_in_rounds(
        store,
        list(build_rewrite_jobs(store, [entries_by_pack[name] for name in selected_packs], set(shrinkable))),
        outcome,
    )
    return outcome


def _find_shrinkable_packs(store: Store, unchecked_packs: list[list[Entry]]) -> list[str]:
    """Return the names of the `unchecked_packs` that can shrink. Mark the others, so that each is read only once."""
    if not unchecked_packs:
        return []
    packs = store.catalog.read_manifest().packs
    unchecked = [[entry.packed for entry in entries if entry.packed] for entries in unchecked_packs]
    examine_pack = partial(transcoding.examine_pack, store.packs_directory, store.staging_directory)
    results = map_in_processes(
        examine_pack, unchecked, lambda locations: packs[locations[0].pack].length, "Examining packs"
    )
    can_shrink = {locations[0].pack: result for locations, result in results}
    with store.catalog.transaction() as manifest:
        for name, result in can_shrink.items():
            manifest.packs[name].frames_checked = result is False
    return [name for name, result in can_shrink.items() if result]


def group_by_pack(entries: list[Entry]) -> dict[str, list[Entry]]:
    """Return the packed `entries` by pack name, ordered by offset. Any other name gives an empty list."""
    members = defaultdict(list)
    located_entries = [(entry.packed, entry) for entry in entries if entry.packed]
    for location, entry in sorted(located_entries, key=lambda pair: pair[0].offset):
        members[location.pack].append(entry)
    return members


def _build_plain_jobs(store: Store, entries: list[Entry]) -> Iterator[PackWriteJob]:
    """Yield jobs that pack `entries`. A large session gets its own pack.

    Sessions are ordered by project and time, with families adjacent, because similar text compresses better.
    """
    entries_by_age = sorted(entries, key=lambda entry: entry.created_at or entry.active_at)
    families = sorted(group_families(entries_by_age), key=lambda family: (family[0].project_dir, family[0].active_at))
    plain_sessions = []
    for entry in (entry for family in families for entry in family):
        # `verify` reports an unsafe name.
        with suppress_and_log(UnsafeNameError):
            path = store.get_cold_document(entry)
            document = path if entry.projcache_doc and not is_document_damaged(path, entry) else None
            plain_sessions.append(PlainSession(store.get_cold_directory(entry), document, entry))
    for session in plain_sessions:
        if session.entry.size >= _STORED_BYTES_PER_PACK:
            yield PackWriteJob(store.packs_directory, plain_sessions=[session], size=session.entry.size)
    small_sessions = [session for session in plain_sessions if session.entry.size < _STORED_BYTES_PER_PACK]
    # The other sessions are split into consecutive ranges of about equal size.
    offsets = list(accumulate((session.entry.size + 1 for session in small_sessions), initial=0))
    total_bytes = offsets.pop()
    pack_count = max(round(total_bytes / _STORED_BYTES_PER_PACK), 1)
    for _, pairs in groupby(
        zip(offsets, small_sessions, strict=True), key=lambda pair: pair[0] * pack_count // total_bytes
    ):
        members = [session for _, session in pairs]
        yield PackWriteJob(
            store.packs_directory, plain_sessions=members, size=sum(session.entry.size for session in members)
        )


def build_rewrite_jobs(
    store: Store, packs: list[list[Entry]], shrinkable: Container[str] = ()
) -> Iterator[PackWriteJob]:
    """Yield jobs that copy `packs`, each a list of one pack's entries. Those named in `shrinkable` are transcoded."""
    job, length, pack_index = PackWriteJob(store.packs_directory), 0, store.catalog.read_manifest().packs
    for members in sorted(packs, key=lambda members: (members[0].project_dir, members[0].active_at)):
        locations = [entry.packed for entry in members if entry.packed]
        name, used_bytes = locations[0].pack, sum(location.length for location in locations)
        if job.retained_members and length + used_bytes > _MAX_PACK_BYTES:
            yield job
            job, length = PackWriteJob(store.packs_directory), 0
        job.retained_members.append(members)
        length += used_bytes
        with suppress_and_log(OSError):
            job.size += os.path.getsize(pack_files.get_pack_path(store.packs_directory, name))
        if name in shrinkable:
            job.staging_directory = store.staging_directory
            job.size += max(entry.size for entry in members)
        elif not pack_index[name].frames_checked:
            job.frames_checked = False
    if job.retained_members:
        yield job


def _execute_in_rounds(store: Store, jobs: list[PackWriteJob], outcome: PackOutcome) -> None:
    """Execute `jobs`, smallest first. On a nearly full disk, each round frees the space for the next one."""
    jobs.sort(key=lambda job: job.size)
    while jobs:
        make_directory(store.packs_directory)
        if jobs[0].retained_members:
            disk_space.free_space_for_records(store, jobs[0].size)
        available_bytes, round_jobs = disk_space.get_available_bytes(store.packs_directory), []
        while jobs and (available_bytes := available_bytes - jobs[0].size) >= 0:
            round_jobs.append(jobs.pop(0))
        if not round_jobs:
            outcome.errors.append(notices.NO_SPACE_TO_PACK(lacking=-available_bytes, root=store.root))
            outcome.system_cause = "disk-full"
            return
        execute_jobs(store, round_jobs, outcome)


def execute_jobs(store: Store, jobs: list[PackWriteJob], outcome: PackOutcome) -> None:
    """Write and commit the packs of `jobs` under one journal, and add the results to `outcome`. Clears `jobs`."""
    logger.debug("running %d pack write jobs", len(jobs))
    intent = Journal(started_at=clock.now_ms(), packing=[PackIntent(job.name, _list_source_paths(job)) for job in jobs])
    journal.write_intent(store, intent)
    written = pack_commit.WrittenPacks()
    # Packing takes several times as long as reading the same bytes.
    with closing(map_in_processes(writer.write_packs, jobs, lambda job: 4 * job.size, "Packing")) as results:
        for job, result in results:
            written.packs |= result.packs
            written.vacated += result.vacated_locations
            written.members += _reuse_job_entries(job, result.entries)
            outcome.packed += [entry.id for entry in result.entries if job.plain_sessions]
            template = notices.STAYS_PLAIN if job.plain_sessions else notices.PACK_STAYS
            outcome.skipped += [
                template(id=session_id, cause=mask_credentials(cause)) for session_id, cause in result.skipped.items()
            ]
            outcome.errors += [notices.NOT_PACKED(cause=result.error)] if result.error else []
            outcome.system_cause = outcome.system_cause or result.system_cause
    jobs.clear()  # This frees memory for the commit.
    if written.members:
        sync_directory(store.packs_directory)
        pack_commit.commit_packs(store, intent.packing, written)
    recovery.commit_journal(store, intent)


def _reuse_job_entries(job: PackWriteJob, members: list[Entry]) -> Iterator[Entry]:
    """Yield `members`, sharing field values with the entries of `job` to save memory.

    A worker returns copies in which only `packed`, and sometimes `files`, has changed.
    """
    original_entries = {session.entry.key: session.entry for session in job.plain_sessions}
    for member in members:
        entry = original_entries.get(member.key, member)
        files = entry.files if entry.files == member.files else member.files
        yield msgspec.structs.replace(entry, packed=member.packed, files=files)


def _list_source_paths(job: PackWriteJob) -> list[str]:
    """Return the directories and packs that `job` replaces, relative to the cold root."""
    session_paths = [
        f"sessions/{session.entry.key}" for session in job.plain_sessions if os.path.exists(session.directory)
    ]
    locations = filter(None, (members[0].packed for members in job.retained_members))
    pack_paths = (pack_files.get_pack_path(job.packs_directory, location.pack) for location in locations)
    return session_paths + [f"packs/{os.path.basename(path)}" for path in pack_paths]


def unpack_entries(store: Store, entries: Sequence[Entry]) -> OperationReport:
    """Unpack the packed `entries` under one journal. The caller holds the run lock."""
    with extract_sessions(store, [entry for entry in entries if entry.packed], store.staging_directory) as copies:
        for copy in copies:
            if not copy.failure and os.path.lexists(directory := store.get_cold_directory(copy.entry)):
                copy.failure = session_notices.NOT_MOVED(cause=f"{directory} is in the way")
        if valid_copies := [copy for copy in copies if not copy.failure]:
            journal.write_intent(
                store, Journal(started_at=clock.now_ms(), unpacking=list(map(_build_unpacked_entry, valid_copies)))
            )
            for copy in valid_copies:
                try:
                    _publish_session(store, copy)
                except OSError as error:
                    copy.failure = build_move_error_notice(error)
            recovery.commit_journal(store)
    results = [
        build_failure(copy.entry.id, copy.failure, copy.entry.title)
        if copy.failure
        else build_result(copy.entry, "unpacked", store.get_cold_directory(copy.entry))
        for copy in copies
    ]
    return OperationReport(
        results,
        [notices.REFRAMED(id=copy.entry.id) for copy in valid_copies if copy.recompressed_logs and not copy.failure],
    )


def _build_unpacked_entry(copy: ExtractedSession) -> Entry:
    """Return the entry of `copy`, with new digests and size if extraction compressed its frames differently."""
    if not copy.recompressed_logs:
        return copy.entry
    records = copy.entry.get_file_records() | copy.recompressed_logs
    return msgspec.structs.replace(
        copy.entry,
        files=msgspec.Raw(msgspec.json.encode(records)),
        sha256=records[names.filter_log_names(records)[-1]].sha256,
        size=get_total_size(list_files(copy.directory)),
    )


def _publish_session(store: Store, copy: ExtractedSession) -> None:
    if os.path.exists(copy.document):
        make_directory(store.documents_directory)
        replace_file(copy.document, store.get_cold_document(copy.entry))
    make_directory(store.sessions_directory)
    rename_path(copy.directory, store.get_cold_directory(copy.entry))
