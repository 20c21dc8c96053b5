"""Writes sessions, live or cold, into a bundle. It does not take the run lock, and changes no cold session."""

import errno
import logging
import os
import zipfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import msgspec

from pipeline.archive import attachments
from pipeline.archive.catalog.entry_builder import build_entry_from_snapshot
from pipeline.archive.catalog.model import Entry, KeyAllocator
from pipeline.archive.exchange.bundle import BUNDLE_VERSION, MANIFEST_NAME, add_file
from pipeline.archive.exchange.session_source import SessionSource, copy_session
from pipeline.archive.export_staging import create_staging_directory
from pipeline.archive.session_lookup import create_session_resolver, find_in_single_tier
from pipeline.archive.store import Store
from pipeline.documents import Document
from pipeline.dsh.directory import list_files
from pipeline.dsh.log import UnreadableSessionError
from pipeline.dsh.session_tree import group_families
from pipeline.live.scanner import read_live_sessions
from pipeline.notices import ApiResult, Notice, exchange as notices
from pipeline.notices.errors import ColdstoreError, describe_error
from pipeline.util.credentials import mask_credentials
from pipeline.util.filesystem import open_for_read, open_private, remove_tree, replace_file, sync_directory, sync_file
from pipeline.util.parallel import map_sessions_in_processes
from pipeline.util.paths import join_record_path

logger = logging.getLogger(__name__)


class BundleResult(Document, kw_only=True):
    """The path, contents and size of a written bundle."""

    path: str
    sessions: list[str]
    attachments: int
    size: int = msgspec.field(name="bytes")
    # Whether the bundle contains every selected session and attachment.
    ok: bool


class _ExportCandidate(msgspec.Struct, gc=False):
    id: str
    parent: str | None
    tier: str
    key: str
    source: SessionSource


class _AddedSessions(msgspec.Struct):
    ids: list[str] = []
    entries_with_attachments: list[Entry] = []


def select_sessions(store: Store, requested_names: Sequence[str] | None, tier: str | None) -> list[SessionSource]:
    """Return the requested sessions with their families from both tiers.

    If `requested_names` is None, every session in `tier` is selected.
    """
    candidates = [
        _ExportCandidate(entry.id, entry.parent, "cold", key, SessionSource.from_entry(store, entry))
        for key, entry in store.catalog.get_entries().items()
    ]
    tier = "cold" if store.is_foreign else tier
    for directory, snapshot in () if store.is_foreign else read_live_sessions(store, update_cache=False):
        header, document = snapshot.facts.header, store.home.get_cache_document(directory.id)
        source = SessionSource(name=directory.id, size=snapshot.size, source=directory.path, document=document)
        candidates.append(
            _ExportCandidate(directory.id, header.parent if header else None, "live", directory.key, source)
        )
    if requested_names is None:
        selected_keys = {(candidate.tier, candidate.key) for candidate in candidates if tier in (None, candidate.tier)}
    else:
        resolver = create_session_resolver(store, tier)
        selected_keys = {
            (match.tier, match.key) for match in (find_in_single_tier(resolver, name) for name in requested_names)
        }
    # Another copy of a selected id is not part of its family.
    selected_ids = {candidate.id for candidate in candidates if (candidate.tier, candidate.key) in selected_keys}
    families = group_families(
        [
            candidate
            for candidate in candidates
            if (candidate.tier, candidate.key) in selected_keys or candidate.id not in selected_ids
        ]
    )
    return [
        candidate.source
        for family in families
        if any(candidate.id in selected_ids for candidate in family)
        for candidate in family
    ]


def write_bundle(
    store: Store, sources: list[SessionSource], path: Path, omissions: list[Notice]
) -> ApiResult[BundleResult]:
    """Write the bundle to `path`. A session that cannot be read does not stop the others.

    `omissions` say why `sources` is incomplete. An incomplete bundle never replaces the file at `path`, which may
    hold the only intact copy of a session. It is written beside that file, as `NAME.incomplete.zip`.
    """
    logger.debug("writing %d sessions to the bundle %s", len(sources), path)
    with create_staging_directory(store, path.parent) as staging_directory:
        with open(staged_path := os.path.join(staging_directory, "bundle"), "xb", opener=open_private) as file:
            with zipfile.ZipFile(file, "w") as archive:
                added, session_errors = _add_sessions(archive, sources, staging_directory)
                attachment_count, attachment_errors = _add_attachments(store, archive, added.entries_with_attachments)
                _add_path(archive, MANIFEST_NAME, os.path.join(staging_directory, MANIFEST_NAME))
            file.flush()
            sync_file(file.fileno())
        errors = [*omissions, *session_errors, *attachment_errors]
        if not added.ids:
            raise ColdstoreError(errors[0] if errors else notices.NOTHING_TO_BUNDLE())
        output_path = path
        if errors and path.exists():
            output_path = path.with_stem(f"{path.stem}.incomplete")
            errors.append(notices.BUNDLE_NOT_REPLACED(path=path, incomplete_path=output_path))
        replace_file(staged_path, output_path)
        sync_directory(path.parent)
    size = output_path.stat().st_size
    result = BundleResult(
        path=str(output_path), sessions=added.ids, attachments=attachment_count, size=size, ok=not errors
    )
    return ApiResult(result, errors)


def _add_sessions(
    archive: zipfile.ZipFile, sources: list[SessionSource], staging_directory: str
) -> tuple[_AddedSessions, list[Notice]]:
    added, errors, keys = _AddedSessions(), [], KeyAllocator(())
    jobs = [(source, os.path.join(staging_directory, str(index))) for index, source in enumerate(sources)]
    with (
        open(os.path.join(staging_directory, MANIFEST_NAME), "xb", opener=open_private) as manifest,
        closing(map_sessions_in_processes(_copy_and_encode_entry, jobs, lambda job: job[0], "Bundling")) as copies,
    ):
        # Entries are streamed to a file, because 50,000 of them and the zip's index would use too much memory.
        manifest.write(b'{"version":%d,"entries":{' % BUNDLE_VERSION)
        for (source, directory), result in copies:
            if isinstance(result, str):
                errors.append(notices.NOT_BUNDLED(id=source.name, cause=mask_credentials(result)))
                continue
            entry = msgspec.json.decode(result, type=Entry)
            entry.key = keys.allocate_key(entry.directory_name)

            separator = b"," if added.ids else b""
            manifest.write(separator + msgspec.json.encode({entry.key: entry})[1:-1])
            added.ids.append(entry.id)
            if entry.attachments:
                added.entries_with_attachments.append(entry)
            for name in list_files(directory):
                _add_path(archive, f"sessions/{entry.key}/{name}", join_record_path(directory, name))
            if entry.projcache_doc:
                _add_path(archive, f"projcache/{entry.key}.json", f"{directory}.json")
            remove_tree(directory)
        manifest.write(b"}}")
    return added, errors


def _copy_and_encode_entry(job: tuple[SessionSource, str]) -> bytes | str:
    """Copy a session, and return its encoded entry or an error message. DSH may keep writing to the original."""
    source, directory = job
    try:
        entry = build_entry_from_snapshot(directory, copy_session(source, directory, durable=False))
    except (OSError, UnreadableSessionError, ValueError) as error:
        # A full disk aborts the export, because it is not a defect of this session.
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise
        return describe_error(error)
    entry.projcache_doc = os.path.exists(f"{directory}.json")
    entry.imported = source.entry.imported if source.entry else msgspec.UNSET
    return msgspec.json.encode(entry)


def _add_attachments(store: Store, archive: zipfile.ZipFile, entries: list[Entry]) -> tuple[int, list[Notice]]:
    added_digests = set()
    for attachment in attachments.list_used_attachments(entries):
        digest, path = attachment.digest, attachments.find_attachment(store, attachment)
        if digest not in added_digests and path and attachments.has_valid_digest(path, digest):
            _add_path(archive, f"attachments/{digest}", path)
            added_digests.add(digest)
    return len(added_digests), attachments.list_missing_notices(entries, added_digests)


def _add_path(archive: zipfile.ZipFile, name: str, path: str) -> None:
    with open_for_read(path) as file:
        add_file(archive, name, file, os.fstat(file.fileno()).st_size)
