"""Checks every digest, and that the manifest and the disk agree."""

import logging
import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

import msgspec

from pipeline.archive import attachments, integrity
from pipeline.archive.catalog import entry_log
from pipeline.archive.catalog.checksum import NewerFormatError
from pipeline.archive.catalog.model import Entry, UnsafeNameError
from pipeline.archive.check.warnings import find_unlisted_in_packs
from pipeline.archive.integrity import Problem
from pipeline.archive.packs import checker, pack_files
from pipeline.archive.store import Store
from pipeline.documents import Document
from pipeline.dsh import names
from pipeline.live import marks
from pipeline.notices.errors import InvalidInputError
from pipeline.util.filesystem import list_names
from pipeline.util.formatting import replace_surrogates
from pipeline.util.parallel import map_in_processes

logger = logging.getLogger(__name__)


class VerifyResult(Document):
    """The number of cold sessions that were checked, the problems found and the repairs made."""

    checked: int
    problems: list[Problem]
    repairs: list[str] = msgspec.field(default_factory=list)
    # A repair could not search a backup that may hold intact copies.
    is_backup_unsearched: bool = False


def verify_cold_root(store: Store, is_selected: Callable[[str], bool] = bool) -> VerifyResult:
    """Check the catalog, the cold tier and the trash.

    `is_selected` chooses what is read. It receives a plain session's key or name in the trash, a pack's name, an
    attachment's digest, or the entry log's file name.
    """
    try:
        cold, trash = store.catalog.get_entries(), store.catalog.read_manifest().trash
    except NewerFormatError:
        raise
    except InvalidInputError as error:
        return VerifyResult(checked=0, problems=[Problem(id=None, kind="manifest", detail=str(error))])
    entries = [entry for entry in cold.values() if is_selected(_get_location_name(entry.key, entry))]
    items = {name: item.entry for name, item in trash.items() if is_selected(_get_location_name(name, item.entry))}
    logger.debug("verifying %d cold sessions and %d trash items", len(entries), len(items))
    problems = [*_check_records(store, is_selected), *_check_sessions(store, entries, items, is_selected)]
    problems += attachments.verify_attachments(store, is_selected)
    problems += [
        Problem(id=session_id, kind="stranded", detail="the manifest and the packs disagree about it")
        for session_id in find_unlisted_in_packs(store)
    ]
    problems += [
        Problem(id=names.parse_directory_name(key), kind="stranded", detail=f"sessions/{key} is not in the manifest")
        for key in map(replace_surrogates, store.catalog.list_unlisted_keys())
    ]
    return VerifyResult(checked=len(entries), problems=problems)


def _get_location_name(name: str, entry: Entry) -> str:
    """Return the `Problem.location` of the session whose key or name in the trash is `name`."""
    return entry.packed.pack if entry.packed else name


def _check_records(store: Store, is_selected: Callable[[str], bool]) -> Iterator[Problem]:
    checks: list[Callable[[], None]] = [store.catalog.require_current]
    checks += [partial(marks.verify_mark_file, store, file_name) for file_name in marks.MARK_FILE_NAMES]
    for check in checks:
        try:
            check()
        except InvalidInputError as error:
            yield Problem(id=None, kind="manifest", detail=str(error))
    if is_selected(entry_log.FILE_NAME) and (line_numbers := entry_log.replay_log(store.root).damaged_line_numbers):
        detail = f"line {line_numbers[0]} of {store.catalog.entry_log_path} does not match its checksum"
        yield Problem(id=None, kind="manifest", detail=detail, location=entry_log.FILE_NAME)


def _check_sessions(
    store: Store, entries: list[Entry], items: dict[str, Entry], is_selected: Callable[[str], bool]
) -> list[Problem]:
    """Check the cold `entries` and the trash `items`, which are keyed by name, and the packs that are selected."""
    problems, directory_jobs, trash_jobs = [], [], []
    pack_jobs = {
        name: checker.PackCheckJob(store.packs_directory, name)
        for name in filter(is_selected, _list_committed_packs(store))
    }
    for trash_name, entry in [*(("", entry) for entry in entries), *items.items()]:
        try:
            store.get_live_directory(entry)
            if location := entry.packed:
                pack_job = pack_jobs.setdefault(
                    location.pack, checker.PackCheckJob(store.packs_directory, location.pack)
                )
                pack_job.entries.append(entry)
            elif not trash_name:
                directory_jobs.append((store.get_cold_directory(entry), entry))
            elif _is_verifiable(directory := store.get_trash_directory(trash_name), entry):
                trash_jobs.append((directory, msgspec.structs.replace(entry, key=trash_name)))
        except UnsafeNameError as error:
            # Deleting is the remedy for an unsafe entry.
            if not trash_name:
                problems.append(Problem(id=entry.id, kind="manifest", detail=str(error)))
    check_directory = partial(integrity.verify_directory, parse_log=True)
    results = chain(
        map_in_processes(check_directory, directory_jobs, lambda job: job[1].size, "Checking digests"),
        # A session that was deleted while live may have been unreadable already, so only its digests are checked.
        map_in_processes(integrity.verify_directory, trash_jobs, lambda job: job[1].size, "Checking the trash"),
    )
    faults = [problem for _, problem in results if problem]
    pack_results = map_in_processes(
        checker.verify_pack, list(pack_jobs.values()), lambda job: job.size, "Checking packs"
    )
    faults += [problem for _, pack_problems in pack_results for problem in pack_problems]
    return problems + _select_current_faults(store, faults)


def _is_verifiable(trash_directory: str, entry: Entry) -> bool:
    """Return False for an item without digests, and for the empty directory of a session deleted after its loss."""
    return entry.sha256 is not None and (not os.path.isdir(trash_directory) or bool(list_names(trash_directory)))


def _select_current_faults(store: Store, faults: list[Problem]) -> list[Problem]:
    """Drop the faults of what a concurrent run has moved or repacked, and label those of deleted sessions."""
    if not faults:
        return []
    cold = {(entry.id, _get_location_name(key, entry)) for key, entry in store.catalog.get_entries().items()}
    journal = store.catalog.read_journal()
    moving_names = {move.trash_name for move in journal.moves} if journal else set()
    trashed = {
        (item.entry.id, _get_location_name(name, item.entry))
        for name, item in store.catalog.read_manifest().trash.items()
        if name not in moving_names
    }
    packs, current = set(_list_committed_packs(store)), []
    for fault in sorted(faults, key=lambda fault: fault.id or ""):
        subject = fault.id, fault.location
        if subject in trashed and subject not in cold:
            fault.detail += " (in the trash)"
        if subject in cold or subject in trashed or fault.location in packs:
            current.append(fault)
    return current


def _list_committed_packs(store: Store) -> list[str]:
    return sorted(store.catalog.read_manifest().packs.keys() & set(pack_files.list_pack_names(store.packs_directory)))
