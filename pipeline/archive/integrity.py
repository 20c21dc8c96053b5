"""Checks a session directory against its entry."""

import zlib
from collections.abc import Callable, Collection

import msgspec

from pipeline.archive.catalog.model import Entry
from pipeline.documents import Document
from pipeline.dsh import names
from pipeline.dsh.directory import list_files
from pipeline.dsh.facts import read_facts
from pipeline.dsh.log import UnreadableSessionError
from pipeline.dsh.session import SessionDirectory
from pipeline.notices.errors import describe_error
from pipeline.util.credentials import mask_credentials
from pipeline.util.filesystem import hash_file, read_bytes
from pipeline.util.paths import join_record_path, to_display_path


class Problem(Document):
    """One finding of `verify`. `id` is None if it concerns no single session."""

    id: str | None
    kind: str
    detail: str
    # The session's key, the pack's name, or the attachment's digest.
    location: str | None = msgspec.field(name="place", default=None)


def verify_directory(job: tuple[str, Entry], *, parse_log: bool = False) -> Problem | None:
    """Return the first difference between the directory and the entry in `job`, or None.

    With `parse_log`, also parse the log, unless a freeze or an import has already shown it to be readable.
    """
    directory, entry = job
    try:
        kind, detail = _find_first_fault(directory, entry, parse_log)
    except (FileNotFoundError, NotADirectoryError):
        kind, detail = "missing", f"{directory} is gone"
    except (OSError, UnreadableSessionError, ValueError) as error:
        kind, detail = "unreadable", describe_error(error)
    if not kind:
        return None
    return Problem(id=entry.id, kind=kind, detail=mask_credentials(to_display_path(detail)), location=entry.key)


def _find_first_fault(directory: str, entry: Entry, parse_log: bool) -> tuple[str, str]:
    """Return the kind and the detail of the first fault, or two empty strings."""
    files = list_files(directory)
    if not names.filter_log_names(files):
        return "no-log", f"{directory} holds no log"
    if mismatch := find_digest_mismatch(entry, files, lambda name: hash_file(join_record_path(directory, name))):
        return "corrupt", mismatch
    is_unparsed = parse_log and not (entry.batch or entry.imported)
    if is_unparsed and (cause := read_facts(SessionDirectory(directory).open_log).problem):
        return "unreadable", cause
    return "", ""


def find_digest_mismatch(
    entry: Entry, file_names: Collection[str], get_digest: Callable[[str], str | None]
) -> str | None:
    """Return a description of the first file that contradicts the digests in `entry`, or None.

    `file_names` must include a log, and `get_digest` returns a file's SHA-256 by name. Raise ValueError if the file
    records of `entry` are damaged.
    """
    logs = names.filter_log_names(file_names)
    recorded = {name: record.sha256 for name, record in entry.get_file_records().items() if record.sha256}
    if recorded and (unrecorded_logs := set(logs) - recorded.keys()):
        return f"{min(unrecorded_logs)} was not there when the session was stored"
    # The Node plugin recorded a digest for the newest log alone, if at all.
    for name, digest in (recorded or ({logs[-1]: entry.sha256} if entry.sha256 else {})).items():
        if name not in file_names:
            return f"{name} is gone"
        if get_digest(name) != digest:
            return f"{name} has changed since it was stored"
    return None


def compute_document_checksum(path: str | None) -> int | msgspec.UnsetType:
    """Return the CRC-32 of the cache document at `path`, or UNSET if there is none or it cannot be read."""
    try:
        return zlib.crc32(read_bytes(path)) if path else msgspec.UNSET
    except OSError:
        return msgspec.UNSET


def is_document_damaged(path: str, entry: Entry) -> bool:
    """Return whether the cache document at `path` differs from the one that was stored with `entry`.

    DSH resumes from the state in such a document but rebuilds a missing one, so a damaged one must be dropped.
    """
    expected = entry.document_checksum
    return expected is not msgspec.UNSET and compute_document_checksum(path) not in (expected, msgspec.UNSET)
