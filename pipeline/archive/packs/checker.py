"""Verifies and repairs one pack. It does not modify the catalog, so it can run in a worker process."""

import os

import msgspec

from pipeline.archive.catalog.model import Entry
from pipeline.archive.integrity import Problem
from pipeline.archive.packs import pack_files, parity, reader, tar_stream
from pipeline.dsh.log import UnreadableSessionError
from pipeline.notices import Notice, archive as archive_notices, packs as notices
from pipeline.notices.errors import describe_error
from pipeline.util.diagnostics import log_suppressed, suppress_and_log
from pipeline.util.paths import to_display_path

_PROBLEMS_BY_STATE = {
    "repairable": ("pack", "is damaged, and its parity can repair it"),
    "unrepairable": ("pack", "is damaged past what its parity can repair"),
    "bad-parity": ("parity", "is valid, but its parity is damaged"),
    "unprotected": ("parity", "has no usable parity"),
}


class PackCheckJob(msgspec.Struct):
    """The pack `name` in the directory `packs_directory`, to be verified or repaired."""

    packs_directory: str
    name: str
    # The cold sessions that it should hold.
    entries: list[Entry] = []

    @property
    def path(self) -> str:
        """Return the path of the pack file."""
        return pack_files.get_pack_path(self.packs_directory, self.name)

    @property
    def size(self) -> int:
        """Return the estimated work in bytes. A pack decompresses to about ten times its file size."""
        with suppress_and_log(OSError):
            return 4 * os.path.getsize(self.path)
        return 0


def verify_pack(job: PackCheckJob) -> list[Problem]:
    """Return the problems of the pack, of its parity file, and of each of the job's entries."""
    try:
        state = parity.inspect_pack(job.path)
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        kind = "missing" if is_missing else "unreadable"
        detail = f"the pack {job.name} is gone" if is_missing else describe_error(error)
        return [Problem(id=entry.id, kind=kind, detail=detail, location=job.name) for entry in job.entries]
    problems = []
    if state in _PROBLEMS_BY_STATE:
        kind, description = _PROBLEMS_BY_STATE[state]
        problems.append(
            Problem(id=None, kind=kind, detail=f"{to_display_path(job.path)} {description}", location=job.name)
        )
    for entry in job.entries if state != "repairable" else ():
        assert entry.packed
        try:
            if entry.has_conflicting_fields(
                reader.read_metadata(job.packs_directory, entry.packed, verify_parts=True).entry
            ):
                detail = "its entry differs from the metadata in its pack"
                problems.append(Problem(id=entry.id, kind="manifest", detail=detail, location=job.name))
        except (OSError, UnreadableSessionError) as error:
            problems.append(Problem(id=entry.id, kind="corrupt", detail=describe_error(error), location=job.name))
    return problems


class PackRepairResult(msgspec.Struct):
    """The outcome of `repair_pack`. `is_complete` is set if every member could be read."""

    repair_notices: list[Notice] = []
    # The entries of the readable members, with their locations.
    entries: list[Entry] = []
    is_complete: bool = False


def repair_pack(job: PackCheckJob) -> PackRepairResult:
    """Repair the pack from its parity, read its members, and rewrite invalid parity if all are readable."""
    result = PackRepairResult()
    try:
        if (state := parity.inspect_pack(job.path, repair=True)) == "repairable":
            result.repair_notices.append(notices.REPAIRED(name=job.name))
        tar_stream.clear_pack_cache()
        result.entries.extend(metadata.entry for metadata in reader.read_members(job.packs_directory, job.name))
        result.is_complete = True
        # Parity for a pack that is damaged would only preserve the damage.
        if state != "valid" and parity.inspect_pack(job.path) != "valid":
            parity.write_parity(job.path)
            result.repair_notices.append(notices.NEW_PARITY(name=job.name))
    except UnreadableSessionError as error:
        log_suppressed(error)  # `verify` reports the affected sessions.
    except OSError as error:
        result.repair_notices.append(archive_notices.NOT_ADOPTED(name=f"packs/{job.name}", cause=describe_error(error)))
    return result
