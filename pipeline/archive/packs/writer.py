"""Writes and verifies the packs of one job. It does not modify the catalog, so it can run in a worker process."""

from collections.abc import Iterator
from contextlib import closing

import msgspec

from pipeline.archive import integrity
from pipeline.archive.catalog.model import Entry, Pack, PackLocation
from pipeline.archive.packs import pack_files, parity, reader, tar_stream
from pipeline.archive.packs.member import MemberWriter
from pipeline.archive.packs.transcoding import Transcoder
from pipeline.dsh.log import UnreadableSessionError
from pipeline.notices.errors import describe_error
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.system_causes import SystemCause, get_system_cause

# Jobs are sized by their compressed logs, so a job can exceed this tar size and then writes several packs.
_MAX_TAR_BYTES = 44 << 20


class PlainSession(msgspec.Struct):
    """A cold session directory to be packed, with the path of its cache document."""

    directory: str
    document: str | None
    entry: Entry


class PackWriteJob(msgspec.Struct):
    """The sessions to write to new packs in the directory `packs_directory`, whose names start with `name`."""

    packs_directory: str
    name: str = msgspec.field(default_factory=pack_files.generate_name_prefix)
    plain_sessions: list[PlainSession] = []
    # The members to copy from other packs, with one list for each pack.
    retained_members: list[list[Entry]] = []
    # The estimated maximum size of the new packs in bytes.
    size: int = 0
    # If set, the members in `kept` are transcoded, with temporary files here.
    staging_directory: str | None = None
    # The value of `Pack.frames_checked` for the new packs.
    frames_checked: bool = True


class PackWriteResult(msgspec.Struct):
    """The outcome of `write_packs`, which the caller commits."""

    packs: dict[str, Pack] = {}
    # The entries of the members, with their new locations.
    entries: list[Entry] = []
    # The old locations of the members that were copied from other packs.
    vacated_locations: list[PackLocation] = []
    # The reason for skipping each damaged session, keyed by id.
    skipped: dict[str, str] = {}
    # The cause, if the entire job failed.
    error: str | None = None
    system_cause: SystemCause | None = None


def write_packs(job: PackWriteJob) -> PackWriteResult:
    """Write, read back and add parity to the packs of `job`. A failure is returned in `error`."""
    try:
        with closing(_PackSequenceWriter(job)) as output:
            _add_plain_sessions(job, output)
            _copy_packed_sessions(job, output)
            output.finish_pack()
    except (OSError, UnreadableSessionError, ValueError) as error:
        return PackWriteResult(error=describe_error(error), system_cause=get_system_cause(error))
    finally:
        tar_stream.clear_pack_cache()
    return output.result


class _PackSequenceWriter:
    """Writes the consecutive packs of one job, and accumulates the result."""

    def __init__(self, job: PackWriteJob) -> None:
        self._job, self.result = job, PackWriteResult()
        self._writer: tar_stream.TarWriter | None = None
        self._member_keys: set[str] = set()
        self.name = ""

    def get_writer(self, key: str) -> tar_stream.TarWriter:
        """Return the writer for the member `key`, starting a new pack if the current one is full or has that key.

        Two members with one key would overwrite each other when extracted with `tar`.
        """
        if self._writer and (self._writer.position >= _MAX_TAR_BYTES or key.lower() in self._member_keys):
            self.finish_pack()
        if not self._writer:
            self.name = f"{self._job.name}-{len(self.result.packs) + 1}"
            self._writer = tar_stream.TarWriter(pack_files.get_pack_path(self._job.packs_directory, self.name))
            self._member_keys = set()
        self._member_keys.add(key.lower())
        return self._writer

    def finish_pack(self) -> None:
        """Sync the current pack, verify it by reading it back, and write its parity."""
        if not self._writer:
            return
        self._writer.finish_archive()
        members = self.result.entries[-len(self._member_keys) :]
        self.result.packs[self.name] = Pack(
            pack_files.index_ids_by_offset(members), self._writer.position, frames_checked=self._job.frames_checked
        )
        self.close()
        expected_locations = [entry.packed for entry in members]
        if [
            metadata.entry.packed for metadata in reader.read_members(self._job.packs_directory, self.name)
        ] != expected_locations:
            raise tar_stream.CorruptPackError
        tar_stream.clear_pack_cache()
        parity.write_parity(pack_files.get_pack_path(self._job.packs_directory, self.name))

    def close(self) -> None:
        """Close the current pack's file, finished or not."""
        writer, self._writer = self._writer, None
        if writer:
            writer.close()


def _add_plain_sessions(job: PackWriteJob, output: _PackSequenceWriter) -> None:
    member_writer = MemberWriter()
    for session in job.plain_sessions:
        if problem := integrity.verify_directory((session.directory, session.entry), parse_log=True):
            output.result.skipped[session.entry.id] = problem.detail
        else:
            writer = output.get_writer(session.entry.key)
            output.result.entries.append(
                member_writer.add_session(writer, output.name, session.directory, session.document, session.entry)
            )


def _copy_packed_sessions(job: PackWriteJob, output: _PackSequenceWriter) -> None:
    """Copy the members of other packs.

    A pack with a damaged member is skipped entirely, so that a backup can repair it.
    """
    transcoder = Transcoder(job.packs_directory, job.staging_directory) if job.staging_directory else None
    for entries in job.retained_members:
        members = [(entry, entry.packed) for entry in entries if entry.packed]
        if unreadable := dict(_find_unreadable_members(job.packs_directory, members)):
            output.result.skipped |= unreadable
            continue
        for entry, location in members:
            metadata = reader.read_metadata(job.packs_directory, location)
            writer = output.get_writer(metadata.entry.key)
            offset = writer.position
            if transcoder:
                transcoder.transcode_member(location, metadata, writer)
            else:
                with reader.open_member(job.packs_directory, location) as cursor:
                    writer.write_chunks(cursor.read_chunks(location.length))
            new_location = PackLocation(output.name, offset, writer.position - offset)
            output.result.vacated_locations.append(location)
            output.result.entries.append(msgspec.structs.replace(entry, packed=new_location))


def _find_unreadable_members(
    packs_directory: str, members: list[tuple[Entry, PackLocation]]
) -> Iterator[tuple[str, str]]:
    """Yield the id and the error of each unreadable member, after trying to repair the pack from its parity."""
    with suppress_and_log(OSError):
        if reader.has_valid_checksum(packs_directory, members[0][1]):
            return
        parity.inspect_pack(pack_files.get_pack_path(packs_directory, members[0][1].pack), repair=True)
        tar_stream.clear_pack_cache()
    for entry, location in members:
        try:
            reader.read_metadata(packs_directory, location)
        except (OSError, UnreadableSessionError) as error:
            yield entry.id, describe_error(error)
