"""Downloads sessions from one snapshot into a scratch directory, and tells the intact ones from the damaged."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from pipeline.archive import integrity, staging
from pipeline.archive.backup.contents import SnapshotContents, get_storage_path, is_named_in_errors
from pipeline.archive.backup.restic import Restic
from pipeline.archive.catalog.entry_builder import build_entry
from pipeline.archive.catalog.model import Entry, Insertion, require_safe_name
from pipeline.archive.exchange import comparison
from pipeline.archive.packs import pack_files, parity, reader, tar_stream
from pipeline.archive.packs.extractor import SessionExtractor
from pipeline.archive.store import Store
from pipeline.archive.transaction import insertions
from pipeline.dsh import names
from pipeline.dsh.directory import has_log, list_files, read_directory
from pipeline.dsh.log import UnreadableSessionError
from pipeline.dsh.session import SessionDirectory
from pipeline.util import clock
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import make_directory, replace_file, write_atomically
from pipeline.util.paths import to_display_path


class StagedSession(NamedTuple):
    """A session in the scratch directory. `directory` and `document` do not exist while `entry` is packed."""

    entry: Entry
    directory: str
    document: str


class Download:
    """The files of `sessions`, which `contents` lists, in `directory` on the cold root's disk."""

    def __init__(
        self, restic: Restic, store: Store, contents: SnapshotContents, sessions: Sequence[Insertion], directory: str
    ) -> None:
        self.contents, self._store = contents, store
        self._root, self._extracted = os.path.join(directory, "snapshot"), os.path.join(directory, "extracted")
        self._source = store.with_root(Path(to_display_path(self._root)))
        self._intact_packs: dict[str, bool] = {}
        paths = {path for session in sessions for path in self._list_paths(session)}
        make_directory(self._root)
        self._errors = restic.download_snapshot(contents.snapshot.id, self._root, sorted(paths))
        staging.sync_tree(self._root)

    def _list_paths(self, session: Insertion) -> list[str]:
        path = get_storage_path(session, is_live=self.contents.is_live)
        if self.contents.is_live:
            return [path]
        if session.entry.packed:
            return [path, pack_files.get_parity_path(path)]
        return [path, f"{path}.json" if session.trash_name else f"projcache/{session.entry.key}.json"]

    def stage_session(self, session: Insertion, *, accept_damage: bool = False) -> StagedSession | None:
        """Return `session` if its copy is intact. `accept_damage` also takes a directory that was backed up damaged."""
        entry = session.entry
        with suppress_and_log(OSError, UnreadableSessionError, ValueError):
            if self.contents.is_live:
                return self._stage_live_session(entry, accept_damage)
            if entry.packed:
                if not self.is_pack_intact(entry.packed.pack):
                    reader.read_metadata(self._source.packs_directory, entry.packed, verify_parts=True)
                directory = os.path.join(self._extracted, f"{entry.packed.pack}-{entry.packed.offset}")
                return StagedSession(entry, directory, f"{directory}.json")
            directory, document = insertions.get_target_paths(self._source, session)
            is_unverifiable = not entry.sha256 and is_named_in_errors(self._errors, os.path.basename(directory))
            if has_log(directory) and (
                accept_damage or not (is_unverifiable or integrity.verify_directory((directory, entry)))
            ):
                if is_named_in_errors(self._errors, os.path.basename(document)):
                    entry = msgspec.structs.replace(entry, projcache_doc=False)  # DSH rebuilds the document.
                return StagedSession(entry, directory, document)
        return None

    def _stage_live_session(self, stub: Entry, accept_damage: bool) -> StagedSession | None:
        """A live log has no recorded digest. It may end in a torn frame, which DSH discards as after a crash."""
        if is_named_in_errors(self._errors, stub.dir_name):
            return None
        directory = os.path.join(self._root, require_safe_name(stub.project_dir), require_safe_name(stub.dir_name))
        entry, document = describe_directory(directory, stub), f"{directory}.json"
        if not (accept_damage or entry.facts_version or _has_newer_generation(entry)):
            return None  # The log was already damaged in the home, and an earlier snapshot may have it intact.
        if text := self.contents.metadata.cache_documents.get(entry.id):
            write_atomically(Path(to_display_path(document)), text.encode())
            entry.projcache_doc, entry.document_checksum = True, integrity.compute_document_checksum(document)
        return StagedSession(entry, directory, document)

    def is_pack_intact(self, name: str) -> bool:
        """Return whether the downloaded pack matches its parity, after repairing it from that parity if needed."""
        if name not in self._intact_packs:
            self._intact_packs[name] = False
            with suppress_and_log(OSError):
                path = pack_files.get_pack_path(self._source.packs_directory, name)
                pack_state = parity.inspect_pack(path, repair=True)
                tar_stream.clear_pack_cache()
                self._intact_packs[name] = pack_state == "valid" or parity.inspect_pack(path) == "valid"
        return self._intact_packs[name]

    def open_copy(self, staged: StagedSession) -> comparison.SessionCopy:
        """Return `staged` for comparison with a local copy."""
        session = (
            self._source.get_stored_session(staged.entry) if staged.entry.packed else SessionDirectory(staged.directory)
        )
        return comparison.SessionCopy("cold", session, staged.entry)

    def extract_session(self, staged: StagedSession) -> StagedSession:
        """Return `staged` as a plain directory. Raise UnreadableSessionError or OSError."""
        entry = staged.entry
        if not entry.packed:
            return staged
        make_directory(self._extracted)
        reframed = SessionExtractor(
            self._source.packs_directory, entry.packed, staged.directory, staged.document
        ).sync_files()
        entry = msgspec.structs.replace(entry, packed=None)
        return staged._replace(entry=update_entry(entry, staged.directory) if reframed else entry)

    def move_pack(self, name: str) -> None:
        """Move a pack and its parity into the cold root, in place of any files with the same names."""
        tar_stream.clear_pack_cache()
        make_directory(self._store.packs_directory)
        source, target = (
            pack_files.get_pack_path(self._source.packs_directory, name),
            pack_files.get_pack_path(self._store.packs_directory, name),
        )
        replace_file(pack_files.get_parity_path(source), pack_files.get_parity_path(target))
        replace_file(source, target)


def _has_newer_generation(entry: Entry) -> bool:
    return any((names.parse_generation(name) or 0) > names.NEWEST_GENERATION for name in entry.get_file_records())


def describe_directory(directory: str, template: Entry) -> Entry:
    """Return a new entry for `directory`, with the key and the directory names of `template`."""
    return build_entry(
        directory,
        read_directory(directory, list_files(directory)),
        key=template.key,
        project=template.project_dir,
        name=template.directory_name,
        now=clock.now_ms(),
    )


def update_entry(entry: Entry, directory: str) -> Entry:
    """Return `entry` with the size, digests and cwd that `directory` has after its files were rewritten."""
    current = describe_directory(directory, entry)
    changed_fields = {name: getattr(current, name) for name in ("size", "sha256", "files", "cwd", "header_cwd")}
    return msgspec.structs.replace(
        entry, document_checksum=integrity.compute_document_checksum(f"{directory}.json"), **changed_fields
    )
