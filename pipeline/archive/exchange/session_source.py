"""Makes a verified copy of a session from a directory, a pack or a bundle. It can run in a worker process."""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import IO

import msgspec

from pipeline.archive.catalog.model import Entry, FileRecord, require_safe_name
from pipeline.archive.exchange.bundle import Bundle
from pipeline.archive.file_copy import finish_file, read_file_metadata
from pipeline.archive.integrity import find_digest_mismatch, is_document_damaged
from pipeline.archive.packs.extractor import SessionExtractor
from pipeline.archive.store import Store
from pipeline.dsh import frames, names
from pipeline.dsh.directory import DirectorySnapshot, exclude_lock_file, list_files, read_directory
from pipeline.dsh.log import MAX_LINE_BYTES, MAX_TIMESTAMP_MS, UnreadableSessionError
from pipeline.util import clock
from pipeline.util.filesystem import (
    make_directory,
    open_for_read,
    open_private,
    remove_file,
    remove_tree,
    sync_directory,
)
from pipeline.util.paths import join_record_path

_FRAME_BYTES = 1 << 20
_MAX_COPY_ATTEMPTS = 3
# Keyed by path and process id, because a forked worker must not share its parent's file position.
_open_bundles: dict[tuple[str, int], Bundle] = {}


class SessionSource(msgspec.Struct, kw_only=True, gc=False):
    """The location of a session to copy."""

    # The session id or, if that is unknown, the zip member name of its log.
    name: str
    size: int
    # The entry that the copy is verified against. A live session and DSH's export have none.
    entry: Entry | None = None
    # The path of the session's directory, of the packs directory, or of the bundle.
    source: str
    # For a bundle, the zip member names, keyed by path relative to the session's directory.
    members: dict[str, str] | None = None
    document: str | None = None
    # Whether to compress the uncompressed logs while copying. DSH exports them decompressed.
    to_compress: bool = False
    # Whether to repeat the copy if the directory changes meanwhile, as under a running DSH.
    require_stable: bool = False

    @property
    def group(self) -> tuple[str, int] | None:
        """Return the pack name and offset of a packed session, or None for any other."""
        return self.entry.packed.group if self.entry and self.entry.packed else None

    @classmethod
    def from_entry(cls, store: Store, entry: Entry) -> "SessionSource":
        """Return the source for the cold `entry` of `store`."""
        source = store.packs_directory if entry.packed else store.get_cold_directory(entry)
        return cls(name=entry.id, size=entry.size, entry=entry, source=source, document=store.get_cold_document(entry))


@contextmanager
def open_shared_bundle(path: str) -> Iterator[Bundle]:
    """Yield the bundle at `path`, which `copy_session` reuses in this process until the context exits."""
    bundle = _get_shared_bundle(path)
    try:
        yield bundle
    finally:
        _open_bundles.pop((path, os.getpid())).close()


def _get_shared_bundle(path: str) -> Bundle:
    if (key := (path, os.getpid())) not in _open_bundles:
        _open_bundles[key] = Bundle(path)
    return _open_bundles[key]


def copy_session(session: SessionSource, directory: str, *, durable: bool = True) -> DirectorySnapshot:
    """Copy `session` to `directory` and its cache document to `<directory>.json`, and return the copy's snapshot.

    With `durable`, the files are synced. Raise UnreadableSessionError, OSError or ValueError if copying or verifying
    fails.
    """
    entry = session.entry
    if entry and entry.packed:
        SessionExtractor(session.source, entry.packed, directory, f"{directory}.json", durable=durable).sync_files()
    else:
        try:
            (_copy_stable_files if session.require_stable else _copy_files)(session, directory, durable)
        except RecursionError:
            raise UnreadableSessionError("its directories are nested too deeply") from None
    snapshot = read_directory(directory, list_files(directory))
    if snapshot.facts.problem:
        raise UnreadableSessionError(snapshot.facts.problem)
    if entry and not entry.packed and (mismatch := find_digest_mismatch(entry, snapshot.files, snapshot.digests.get)):
        raise UnreadableSessionError(mismatch)
    return snapshot


def _copy_stable_files(session: SessionSource, directory: str, durable: bool) -> None:
    """Copy a directory that DSH may be writing to, until its files are the same before and after one copy."""
    for _ in range(_MAX_COPY_ATTEMPTS):
        files_before = exclude_lock_file(list_files(session.source))
        # DSH removes its temporary files, as when it upgrades a log.
        with suppress(FileNotFoundError):
            _copy_files(session, directory, durable)
            if exclude_lock_file(list_files(session.source)) == files_before:
                return
        remove_tree(directory, missing_ok=True)
        remove_file(f"{directory}.json", missing_ok=True)
    raise UnreadableSessionError("DSH is writing to it. Import again when it is idle")


def _copy_files(session: SessionSource, directory: str, durable: bool) -> None:
    if session.members is None and os.path.islink(session.source):
        raise UnreadableSessionError("the directory is a symlink")
    members = session.members or {name: join_record_path(session.source, name) for name in list_files(session.source)}
    recorded, directories = session.entry.get_file_records() if session.entry else {}, {directory}
    os.mkdir(directory, 0o700)
    for name, source in members.items():
        to_compress = session.to_compress and names.parse_generation(name) is not None and not names.is_compressed(name)
        path = os.path.join(directory, *map(require_safe_name, name.split("/"))) + (".zstd" if to_compress else "")
        if (parent := os.path.dirname(path)) not in directories:
            make_directory(parent)
            directories.add(parent)
        _copy_file(session, source, path, recorded.get(name), durable, to_compress=to_compress)
    if session.document and not (
        session.members is None and session.entry and is_document_damaged(session.document, session.entry)
    ):
        with suppress(FileNotFoundError):
            _copy_file(session, session.document, f"{directory}.json", None, durable)
    for parent in directories if durable else ():
        sync_directory(parent)


def _copy_file(
    session: SessionSource,
    source: str,
    target: str,
    record: FileRecord | None,
    durable: bool,
    *,
    to_compress: bool = False,
) -> None:
    """Copy one file to `target` with mode 0o600, regardless of its original mode."""
    source_file: AbstractContextManager[IO[bytes]]
    if session.members is None:
        source_file, record = open_for_read(source), record or read_file_metadata(source)
    else:
        source_file = _get_shared_bundle(session.source).open(source)
    mtime_ns = min(max(record.mtime_ns, 0), MAX_TIMESTAMP_MS * 10**6) if record else clock.now_ms() * 10**6
    with source_file as reader, open(target, "xb", opener=open_private) as writer:
        if to_compress:
            contents = _split_into_frames(reader, drop_torn_line=session.members is None)
            writer.writelines(map(frames.Recompressor().compress_frame, filter(None, contents)))
        # The lock file is empty, and Windows refuses to read it while it is held.
        elif os.path.basename(target) != names.LOCK_FILE:
            shutil.copyfileobj(reader, writer, 1 << 20)
        finish_file(writer, target, FileRecord(mode=0o600, mtime_ns=mtime_ns), durable=durable)


def _split_into_frames(log: IO[bytes], *, drop_torn_line: bool) -> Iterator[bytes]:
    """Yield the content of each frame. DSH requires only the header in the first, and whole lines in every frame.

    `drop_torn_line` omits an unterminated last line, which a crash of DSH leaves and DSH itself discards.
    """
    yield log.readline(MAX_LINE_BYTES)
    while lines := log.read(_FRAME_BYTES):
        remainder = log.readline(MAX_LINE_BYTES)
        content = lines + remainder
        yield content[: content.rfind(b"\n") + 1] if drop_torn_line and len(remainder) < MAX_LINE_BYTES else content
