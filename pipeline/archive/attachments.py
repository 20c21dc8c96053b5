"""Keeps one copy of each stored session's attachments in the cold root, by digest. DSH's copies are never removed."""

import logging
import os
from collections.abc import Callable, Container, Iterable, Iterator, Sequence

import msgspec

from pipeline.archive import disk_space, file_copy
from pipeline.archive.catalog.model import Entry, UnsafeNameError
from pipeline.archive.integrity import Problem
from pipeline.archive.store import Store
from pipeline.dsh import attachments as dsh
from pipeline.dsh.attachments import Attachment
from pipeline.dsh.home import DshHome
from pipeline.dsh.log import UnreadableSessionError
from pipeline.dsh.session import ReadableSession, SessionDirectory
from pipeline.notices import Notice, archive as notices
from pipeline.notices.errors import describe_error
from pipeline.util import mount_guard
from pipeline.util.diagnostics import log_suppressed, suppress_and_log
from pipeline.util.filesystem import hash_file, list_names, make_directory, remove_file, sync_directory
from pipeline.util.parallel import map_in_processes, map_sessions_in_processes
from pipeline.util.paths import to_extended_path
from pipeline.util.system_causes import get_system_cause

logger = logging.getLogger(__name__)

_TYPICAL_ATTACHMENT_BYTES = 1 << 18


def get_attachment_path(store: Store, digest: str) -> str:
    """Return the path of the cold root's copy of the attachment with `digest`."""
    return f"{store.attachments_directory}{os.sep}{digest}"


def find_attachment(store: Store, attachment: Attachment) -> str | None:
    """Return the path of the cold root's copy of `attachment`, or else of DSH's copy, or None."""
    stored_path = get_attachment_path(store, attachment.digest)
    return stored_path if os.path.isfile(stored_path) else find_in_home(store.home, attachment)


def find_in_home(home: DshHome, attachment: Attachment) -> str | None:
    """Return the path of DSH's copy of `attachment`, or None if there is none."""
    return path if os.path.isfile(path := to_extended_path(attachment.get_path(home))) else None


def has_valid_digest(path: str, digest: str) -> bool:
    """Return whether the file at `path` is readable and has the SHA-256 `digest`."""
    try:
        return hash_file(path) == digest
    except OSError as error:
        log_suppressed(error)
        return False


def list_used_attachments(entries: Iterable[Entry]) -> list[Attachment]:
    """Return the distinct attachments to which `entries` refer."""
    return dsh.parse_attachments({text for entry in entries if entry.attachments for text in entry.attachments})


def list_missing_notices(entries: Iterable[Entry], available_digests: Container[str]) -> list[Notice]:
    """Return a notice for each of `entries` that refers to an attachment outside `available_digests`."""
    return [
        notices.NOT_PUT_BACK(id=entry.id, number=missing_count, cause=notices.NO_VALID_COPY())
        for entry in entries
        if (
            missing_count := sum(
                attachment.digest not in available_digests for attachment in list_used_attachments([entry])
            )
        )
    ]


def _list_stored_entries(store: Store) -> list[Entry]:
    return [
        *store.catalog.get_entries().values(),
        *(item.entry for item in store.catalog.read_manifest().trash.values()),
    ]


def store_attachments(store: Store) -> list[Notice]:
    """Copy each attachment of a cold or trashed session into the cold root.

    Return notices about those that are still missing. The caller holds the run lock.
    """
    _backfill_references(store)
    attachments = list_used_attachments(_list_stored_entries(store))
    if error := copy_from_home(store, attachments):
        return [notices.ATTACHMENT_NOT_KEPT(cause=describe_error(error), system_cause=get_system_cause(error))]
    lost_digests = {attachment.digest for attachment in attachments} - set(list_names(store.attachments_directory))
    return [notices.ATTACHMENTS_LOST(number=len(lost_digests))] if lost_digests else []


def copy_from_home(store: Store, attachments: Iterable[Attachment]) -> OSError | None:
    """Link or copy each of `attachments` that the home has and the cold root lacks. Return the last error, if any."""
    stored_digests, last_error = set(list_names(store.attachments_directory)), None
    initial_count = len(stored_digests)
    for attachment in attachments:
        if attachment.digest not in stored_digests and (source := find_in_home(store.home, attachment)):
            try:
                _link_or_copy(source, get_attachment_path(store, attachment.digest))
                stored_digests.add(attachment.digest)
            except OSError as error:
                last_error = error
    if len(stored_digests) > initial_count:
        logger.debug("Stored %d attachments", len(stored_digests) - initial_count)
        sync_directory(store.attachments_directory)
    return last_error


def _link_or_copy(source: str, target: str) -> None:
    mount_guard.require_root(target)
    make_directory(directory := os.path.dirname(target))
    try:
        os.link(os.path.realpath(source), target)
    except FileExistsError:
        pass
    except OSError:
        disk_space.require_space(os.path.getsize(source), directory)
        file_copy.publish_copy(source, target)


def _backfill_references(store: Store) -> None:
    """Read and commit the references of the entries for which an older release recorded none."""
    current = store.catalog.read_manifest()
    cold_references = read_references(
        [(key, store.get_stored_session(entry)) for key, entry in current.entries.items() if entry.attachments is None]
    )
    trashed_sessions = []
    for name, item in current.trash.items():
        with suppress_and_log(UnsafeNameError):
            if item.entry.attachments is None:
                trashed_sessions.append((name, store.get_trashed_session(name, item.entry)))
    if not ((trashed_references := read_references(trashed_sessions)) or cold_references):
        return
    with store.catalog.transaction() as manifest:
        for key, references in cold_references.items():
            manifest.entries[key] = msgspec.structs.replace(manifest.entries[key], attachments=references)
        for name, references in trashed_references.items():
            entry = msgspec.structs.replace(manifest.trash[name].entry, attachments=references)
            manifest.trash[name] = msgspec.structs.replace(manifest.trash[name], entry=entry)


def read_references(sessions: Sequence[tuple[str, ReadableSession]]) -> dict[str, tuple[str, ...]]:
    """Return the attachments that each log of `sessions` refers to, by its name. An unreadable log is omitted."""
    results = map_sessions_in_processes(
        _read_log_references, sessions, lambda named_session: named_session[1], "Looking for attachments"
    )
    return {name: references for (name, _), references in results if references is not None}


def _read_log_references(named_session: tuple[str, ReadableSession]) -> tuple[str, ...] | None:
    try:
        return dsh.serialize_attachments(dsh.read_references(named_session[1].open_log()))
    except (OSError, UnreadableSessionError) as error:
        log_suppressed(error)
        return None


def restore_attachments(store: Store, entry: Entry, directory: str) -> Notice | None:
    """Copy the attachments that DSH lacks into the home, before the session in `directory` becomes live.

    Return a notice if any could not be restored.
    """
    references = (
        _read_log_references(("", SessionDirectory(directory))) if entry.attachments is None else entry.attachments
    )
    return _copy_to_home(store, entry.id, dsh.parse_attachments(references or ()))


def _copy_to_home(store: Store, session_id: str, attachments: Iterable[Attachment]) -> Notice | None:
    causes = []
    for attachment in attachments:
        target = to_extended_path(attachment.get_path(store.home))
        stored_path = get_attachment_path(store, attachment.digest)
        if os.path.exists(target):
            continue
        if not os.path.exists(stored_path) or (attachment.is_upload and not attachment.name):
            causes.append(notices.NO_COPY())
        elif not has_valid_digest(stored_path, attachment.digest):
            causes.append(notices.COPY_DAMAGED())
        else:
            try:
                _link_or_copy(stored_path, target)
                sync_directory(os.path.dirname(target))
            except OSError as error:
                causes.append(notices.REASON(cause=describe_error(error)))
    return notices.NOT_PUT_BACK(id=session_id, number=len(causes), cause=causes[0]) if causes else None


def replace_damaged(store: Store, attachment: Attachment, valid_path: str) -> None:
    """Replace the damaged copies of `attachment` with `valid_path`.

    DSH's copy is included, since a hard link shares its damage.
    """
    make_directory(store.attachments_directory)
    for target in filter(None, [get_attachment_path(store, attachment.digest), find_in_home(store.home, attachment)]):
        if not has_valid_digest(target, attachment.digest):
            file_copy.publish_copy(valid_path, target)
            sync_directory(os.path.dirname(target))


def repair_attachments(store: Store) -> list[Notice]:
    """Repair the cold root's copies from DSH's valid ones, and restore those that live sessions lack."""
    faulty_digests = {problem.location for problem in verify_attachments(store)}
    store_attachments(store)
    for attachment in list_used_attachments(_list_stored_entries(store)):
        home_path = find_in_home(store.home, attachment)
        if attachment.digest in faulty_digests and home_path and has_valid_digest(home_path, attachment.digest):
            replace_damaged(store, attachment, home_path)
    repaired_count = sum(
        has_valid_digest(get_attachment_path(store, digest), digest) for digest in filter(None, faulty_digests)
    )
    results = [notices.ATTACHMENTS_REPAIRED(number=repaired_count)] if repaired_count else []
    stored_digests = set(list_names(store.attachments_directory))
    for session_id, attachments in _read_live_references(store) if stored_digests else ():
        stored_attachments = [attachment for attachment in attachments if attachment.digest in stored_digests]
        if notice := _copy_to_home(store, session_id, stored_attachments):
            results.append(notice)
    return results


def _read_live_references(store: Store) -> Iterator[tuple[str, list[Attachment]]]:
    # The import is deferred to keep it out of a restore's start-up time.
    from pipeline.live.scanner import read_live_sessions

    for directory, snapshot in read_live_sessions(store, update_cache=False):
        yield directory.id, dsh.parse_attachments(snapshot.facts.attachments)


def verify_attachments(store: Store, is_selected: Callable[[str], bool] = bool) -> Iterator[Problem]:
    """Yield a problem for each damaged or missing attachment whose digest `is_selected` accepts.

    An entry from an older release has no recorded references until the next sweep, and may rely on DSH's copy.
    """
    entries = [entry for entry in store.catalog.get_entries().values() if entry.attachments != ()]
    unrecorded_references = read_references(
        [
            (entry.key, store.get_stored_session(entry))
            for entry in entries
            if not entry.attachments and is_selected(entry.key)
        ]
    )
    stored_digests = set(list_names(store.attachments_directory))
    trashed = [item.entry for item in store.catalog.read_manifest().trash.values() if item.entry.attachments]
    digests = {attachment.digest for attachment in list_used_attachments([*entries, *trashed])}
    paths = [get_attachment_path(store, digest) for digest in digests & stored_digests if is_selected(digest)]
    checks = map_in_processes(_matches_file_name, paths, lambda _: _TYPICAL_ATTACHMENT_BYTES, "Checking attachments")
    damaged_digests = {os.path.basename(path) for path, is_valid in checks if not is_valid}
    for entry in (entry for entry in entries if entry.attachments or unrecorded_references.get(entry.key)):
        for attachment in dsh.parse_attachments(entry.attachments or unrecorded_references[entry.key]):
            digest = attachment.digest
            if digest in damaged_digests:
                yield Problem(entry.id, "attachment", f"its attachment {digest[:12]} is damaged", digest)
            elif (
                digest not in stored_digests
                and is_selected(digest)
                and (entry.attachments or not find_in_home(store.home, attachment))
            ):
                detail = f"its attachment {digest[:12]} is not in the cold root"
                yield Problem(entry.id, "no-attachment", detail, digest)
    # A missing copy is no problem here: a session that was deleted while live has none until the next sweep.
    for entry in trashed:
        for digest in sorted({attachment.digest for attachment in list_used_attachments([entry])} & damaged_digests):
            yield Problem(entry.id, "attachment", f"its attachment {digest[:12]} is damaged (in the trash)", digest)


def _matches_file_name(path: str) -> bool:
    return has_valid_digest(path, os.path.basename(path))


def collect_used_digests(store: Store) -> set[str]:
    """Return the digest of every attachment of a live, cold or trashed session. The caller holds the run lock."""
    _backfill_references(store)
    live = (attachment for _, attachments in _read_live_references(store) for attachment in attachments)
    return {attachment.digest for attachment in (*list_used_attachments(_list_stored_entries(store)), *live)}


def remove_unused_attachments(store: Store) -> None:
    """Remove the cold root's copies to which no session refers.

    The caller holds the run lock, and the manifest must list every cold session.
    """
    if not (unused_names := set(list_names(store.attachments_directory))):
        return
    _backfill_references(store)
    entries = _list_stored_entries(store)
    unused_names -= {attachment.digest for attachment in list_used_attachments(entries)}
    if unused_names:
        # The cold root's copy may be the last copy of what a restored session needs.
        unused_names -= {
            attachment.digest for _, attachments in _read_live_references(store) for attachment in attachments
        }
    # The references of an unreadable log are unknown, so then only attachments that the home also has are removed.
    # The same holds for an entry of an older format that has not been checked against its log yet.
    has_unknown_references = any(
        entry.attachments is None or (entry.session_id and not entry.facts_version) for entry in entries
    )
    for name in unused_names:
        is_attachment_name = dsh.DIGEST_PATTERN.fullmatch(name.removesuffix(file_copy.PARTIAL_SUFFIX))
        if is_attachment_name and (
            not has_unknown_references or find_in_home(store.home, Attachment(name, is_upload=False))
        ):
            remove_file(get_attachment_path(store, name))
