"""Extracts a log's text while a sweep reads its facts, so that indexing need not decompress it again."""

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping
from functools import partial

import msgspec

from pipeline.archive.catalog.model import Entry
from pipeline.archive.store import Store
from pipeline.dsh import names
from pipeline.dsh.directory import DirectorySnapshot, read_directory
from pipeline.dsh.log import LogReader, UnreadableSessionError
from pipeline.live.scanner import ReadJob, get_job_size, read_in_workers
from pipeline.search.index.extract import (
    ExtractOutcome,
    Row,
    SessionExtract,
    build_heading_rows,
    collect_if_small,
    group_into_parts,
    read_log_rows,
)
from pipeline.util import clock
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.paths import join_record_path, to_extended_path

_MAX_MEMORY_BYTES = 4 << 20
# The fraction of the disk space that would stay free even if every session had to be copied.
_MAX_DISK_FRACTION = 0.1
# With this suffix, a spool that a power failure left behind is removed like any unfinished file.
_SUFFIX = ".00000000.unfinished"


class ExtractSpool:
    """Holds extracts in a temporary file that is deleted when the process ends.

    They are stored by log digest, and retrieved by the session's key in `entries`.
    """

    def __init__(self, store: Store, moving_bytes: int) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MAX_MEMORY_BYTES, dir=to_extended_path(store.root), suffix=_SUFFIX)  # noqa: SIM115
        self._capacity = _MAX_DISK_FRACTION * (shutil.disk_usage(store.root).free - moving_bytes)
        self._ranges: dict[str | None, tuple[int, int]] = {}
        self._end, self._lock = 0, threading.Lock()
        self.entries: Mapping[str, Entry] = {}
        self.close = weakref.finalize(self, _close_file, self._file)

    def add_extract(self, digest: str, extract: bytes) -> None:
        """Store `extract` under `digest` if it fits. A write error discards all extracts."""
        if self._end + len(extract) > self._capacity:
            return
        try:
            self._file.write(extract)
            self._file.flush()
        except OSError:
            self._ranges, self._capacity = {}, 0
            self.close()
        else:
            self._ranges[digest] = self._end, len(extract)
            self._end += len(extract)

    def __contains__(self, key: str) -> bool:
        return self.entries[key].sha256 in self._ranges

    def __getitem__(self, key: str) -> SessionExtract:
        start, length = self._ranges[self.entries[key].sha256]
        with self._lock:
            self._file.seek(start)
            return _decode_extract(self._file.read(length))


_decode_extract = msgspec.msgpack.Decoder(SessionExtract).decode
_spools = weakref.WeakKeyDictionary[Store, ExtractSpool]()


def _close_file(file: "tempfile.SpooledTemporaryFile[bytes]") -> None:
    with suppress_and_log(OSError):
        file.close()


def read_logs(store: Store, jobs: list[ReadJob]) -> Iterator[tuple[ReadJob, DirectorySnapshot]]:
    """Yield each job with its snapshot for the scan, and spool the text of logs that are idle enough to freeze."""
    _spools[store] = spool = ExtractSpool(store, sum(map(get_job_size, jobs)))
    read = partial(_read_session, clock.now_ms() - store.policy.retain_days * clock.DAY_MS)
    for job, (snapshot, extract) in read_in_workers(read, jobs):
        if extract:
            spool.add_extract(snapshot.digests[snapshot.log], extract)
        yield job, snapshot


def take_spool(store: Store) -> ExtractSpool | None:
    """Remove and return the extracts that this run spooled for `store`, or None if there is no spool."""
    if spool := _spools.pop(store, None):
        spool.entries = store.catalog.get_entries()
    return spool


def _read_session(idle_since: float, job: ReadJob) -> tuple[DirectorySnapshot, bytes | None]:
    directory, files = job
    if files[names.filter_log_names(files)[-1]].mtime_ns <= idle_since * 1e6:
        # The index stage gets any error here again, and reports it without blocking the move.
        with suppress_and_log(Exception):
            return _read_with_extract(job)
    return read_directory(directory, files), None


def _read_with_extract(job: ReadJob) -> tuple[DirectorySnapshot, bytes | None]:
    directory, files = job
    outcome, collected = ExtractOutcome(), list[list[Row] | None]()

    def collect_rows(log: LogReader) -> None:
        collected.append(collect_if_small(read_log_rows(log, outcome), get_job_size(job)))

    snapshot = read_directory(directory, files, collect_rows)
    facts = snapshot.facts
    if facts.problem or not facts.header:
        raise UnreadableSessionError  # The error may be in a line that the facts do not depend on.
    status, listed_file = os.stat(join_record_path(directory, snapshot.log)), files[snapshot.log]
    # After a concurrent write, the digest may cover more than was read.
    if collected[0] is None or (status.st_size, status.st_mtime_ns) != (listed_file.size, listed_file.mtime_ns):
        return snapshot, None
    rows = [*build_heading_rows(facts.title, facts.cwd), *collected[0]]
    return snapshot, msgspec.msgpack.encode(SessionExtract(list(group_into_parts(rows)), outcome))
