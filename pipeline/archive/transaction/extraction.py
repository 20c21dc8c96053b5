"""Extracts packed sessions into directories, for a restore or an unpack. The caller holds the run lock."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import chain
from typing import TypeVar

import msgspec

from pipeline.archive import disk_space, staging
from pipeline.archive.catalog.model import Entry, FileRecord, PackLocation
from pipeline.archive.packs import tar_stream
from pipeline.archive.packs.extractor import SessionExtractor
from pipeline.archive.store import Store
from pipeline.dsh.log import UnreadableSessionError
from pipeline.notices import Notice, packs as notices, sessions as session_notices
from pipeline.notices.errors import describe_error
from pipeline.util.credentials import mask_credentials
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import make_directory, remove_tree
from pipeline.util.parallel import get_io_thread_count, map_in_processes, map_in_threads

logger = logging.getLogger(__name__)

T = TypeVar("T")

# This many sessions are written before any is synced, since their syncs then share disk writes. Their files stay open.
_BATCH_SIZE = 16


class ExtractedSession(msgspec.Struct, gc=False):
    """A packed session's temporary directory, which is usable only if `failure` is None."""

    entry: Entry
    directory: str
    failure: Notice | None = None
    # The records of the logs whose recompressed bytes differ from those that DSH wrote.
    recompressed_logs: dict[str, FileRecord] = {}

    @property
    def document(self) -> str:
        """Return the path of the extracted cache document."""
        return f"{self.directory}.json"

    @property
    def location(self) -> PackLocation:
        """Return the location of the member that was extracted."""
        assert self.entry.packed
        return self.entry.packed


@contextmanager
def extract_sessions(
    store: Store, entries: Sequence[Entry], staging_directory: str
) -> Iterator[list[ExtractedSession]]:
    """Yield an extracted copy of each of `entries`, in order, below `staging_directory`. They are removed on exit."""
    directory = staging.create_staging_path(staging_directory, disposable=True)
    sessions = [ExtractedSession(entry, os.path.join(directory, str(index))) for index, entry in enumerate(entries)]
    try:
        if sessions:
            make_directory(directory)
            _extract_all_packs(store, sessions, staging_directory)
        yield sessions
    finally:
        with suppress_and_log(OSError):
            remove_tree(directory, missing_ok=True)


def _extract_all_packs(store: Store, sessions: list[ExtractedSession], staging_directory: str) -> None:
    available_bytes = disk_space.get_available_bytes(staging_directory)
    for session in sessions:
        # Each file and directory takes a block or more.
        if (required_bytes := session.entry.size + (16 << 10)) > available_bytes:
            session.failure = notices.NO_SPACE_TO_UNPACK(
                lacking=required_bytes - available_bytes, folder=os.path.dirname(staging_directory)
            )
        else:
            available_bytes -= required_bytes
    sessions_by_pack = defaultdict(list)
    for session in sorted(
        (session for session in sessions if not session.failure), key=lambda session: session.location.offset
    ):
        sessions_by_pack[session.location.pack].append(session)
    logger.debug("Extracting %d sessions from %d packs", len(sessions), len(sessions_by_pack))
    for group, results in map_in_processes(
        partial(_extract_pack, store.packs_directory),
        list(sessions_by_pack.values()),
        _estimate_work_bytes,
        "Unpacking",
    ):
        for session, result in zip(group, results, strict=True):
            if isinstance(result, Notice):
                session.failure = result
            else:
                session.recompressed_logs = result
    tar_stream.clear_pack_cache()


def _estimate_work_bytes(sessions: list[ExtractedSession]) -> int:
    """Return the estimated work in bytes. Compression costs several times as much as reading."""
    return 4 * sum(session.entry.size for session in sessions)


def _extract_pack(packs_directory: str, sessions: list[ExtractedSession]) -> list[dict[str, FileRecord] | Notice]:
    """Extract `sessions` from one pack, syncing each in a thread while the next ones are written."""
    with ExitStack() as stack:

        def extract_session(session: ExtractedSession) -> SessionExtractor:
            return stack.enter_context(
                closing(SessionExtractor(packs_directory, session.location, session.directory, session.document))
            )

        batches = (sessions[start : start + _BATCH_SIZE] for start in range(0, len(sessions), _BATCH_SIZE))
        extractors = chain.from_iterable(
            [_call_or_describe_failure(partial(extract_session, session)) for session in batch] for batch in batches
        )
        return list(map_in_threads(_sync_session, extractors, get_io_thread_count(len(sessions))))


def _sync_session(extractor: SessionExtractor | Notice) -> dict[str, FileRecord] | Notice:
    return extractor if isinstance(extractor, Notice) else _call_or_describe_failure(extractor.sync_files)


def _call_or_describe_failure(action: Callable[[], T]) -> T | Notice:
    try:
        return action()
    except UnreadableSessionError:
        return notices.PACK_DAMAGED()
    except OSError as error:
        return session_notices.NOT_MOVED(cause=mask_credentials(describe_error(error)))
