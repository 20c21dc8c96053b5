"""Writes one session as a pack member: its files in parts, followed by the metadata that reconstructs them."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from io import BytesIO
from itertools import count, groupby

import msgspec

from pipeline.archive.catalog.model import Entry, FileRecord, PackLocation, VersionedRecord
from pipeline.archive.file_copy import read_file_metadata
from pipeline.archive.packs import stream_rows, tar_stream
from pipeline.documents import Document
from pipeline.dsh import frames, names
from pipeline.dsh.directory import list_files
from pipeline.util.filesystem import hash_file, open_for_read
from pipeline.util.paths import join_record_path

METADATA_NAME = "entry.json"
# The tar directory with the parts of the log that DSH would read. They come first.
LOG_STEM = "log"
# The tar directory with the layouts of split parts. Each layout follows its part.
LAYOUT_STEM = "streams"
COMPRESSED_SUFFIX = ".zstd"

# A tar needs each file's size before its bytes, so a long log is cut into parts of about this size.
_PART_BYTES = 8 << 20
_MAX_FRAME_BYTES = 40 << 20


class FilePart(Document, gc=False):
    """All or part of a session's file, stored as one tar file, or as two if its stream rows are split."""

    sha256: str
    # The decompressed size of each of its frames. None where the bytes are stored as they were.
    frames: list[int] | None = None
    # For each of its frames, whether the header states a content size. None if no header does.
    has_content_size: list[bool] | None = None
    # The digest of the tar file with the layout of its stream rows. None if they are not split.
    layout_sha256: str | None = None


class PackedFile(Document, gc=False):
    """One file of a session, with the parts that it consists of."""

    name: str
    # The digest is that of the file as DSH wrote it.
    record: FileRecord
    parts: list[FilePart]


class MemberMetadata(VersionedRecord, kw_only=True):
    """The last tar file of a member, which describes how to reconstruct the session."""

    entry: Entry
    files: list[PackedFile]
    # Deepest first, and "." last.
    directories: dict[str, FileRecord] = msgspec.field(name="folders")
    document: PackedFile | None = None
    fault: frames.FramingFault | None = None

    def list_digests(self) -> list[str]:
        """Return the digest of each part and each layout, in tar order."""
        parts = (part for file in (*self.files, *filter(None, [self.document])) for part in file.parts)
        return [digest for part in parts for digest in (part.sha256, part.layout_sha256) if digest is not None]


class ChecksummedMetadata(Document):
    """Encoded metadata with its own digest, which can be verified even if the pack's checksum fails."""

    metadata: msgspec.Raw = msgspec.field(name="recipe")
    sha256: str


class MemberWriter:
    """Writes verified sessions to a pack. It raises only OSError, whatever their files contain."""

    def __init__(self) -> None:
        self._recompressor = frames.Recompressor()
        self._buffer = tar_stream.allocate_buffer(_MAX_FRAME_BYTES)

    def add_session(
        self, writer: tar_stream.TarWriter, pack: str, directory: str, document: str | None, entry: Entry
    ) -> Entry:
        """Write the session in `directory`, and return `entry` with its pack location and a digest for every file."""
        start = writer.position
        stored_records, file_states = entry.get_file_records(), list_files(directory)
        logs = names.filter_log_names(file_states)[::-1]
        files, is_reproducible = [], True
        for name in [*logs, *sorted(file_states.keys() - set(logs))]:
            path = join_record_path(directory, name)
            record = stored_records.get(name) or read_file_metadata(path)
            if not record.sha256 and name != names.LOCK_FILE:
                record.sha256 = hash_file(path)
            stem = f"{entry.key}/" + (LOG_STEM if name == logs[0] else f"files/{name}")
            if name in logs and names.is_compressed(name):
                parts = list(self.add_frames(writer, path, stem, record.mtime_ns))
                is_reproducible &= all(part.frames for part in parts)
            else:
                stem = build_part_name(stem, 1) if name == logs[0] else stem
                parts = (
                    [_add_bytes(writer, path, range(size), stem, record.mtime_ns)]
                    if (size := file_states[name].size)
                    else []
                )
            files.append(PackedFile(name, record, parts))
        directories = {
            name: stored_records.get(name) or read_file_metadata(join_record_path(directory, name))
            for name in _list_directories(directory)
        }
        records = {file.name: file.record for file in files} | {".": directories["."]}
        if records != entry.get_file_records():
            entry = msgspec.structs.replace(entry, files=msgspec.Raw(msgspec.json.encode(records)))
        metadata = MemberMetadata(entry=entry, files=files, directories=directories)
        if names.is_compressed(logs[0]):
            path = join_record_path(directory, logs[0])
            metadata.fault = frames.find_header_fault(path) if is_reproducible else frames.find_framing_fault(path)
        if document and os.path.isfile(document):
            record, name = read_file_metadata(document), f"{entry.key}/projcache.json"
            part = _add_bytes(writer, document, range(os.path.getsize(document)), name, record.mtime_ns)
            metadata.document = PackedFile("projcache.json", record, [part])
        add_metadata(writer, metadata)
        return msgspec.structs.replace(entry, packed=PackLocation(pack, start, writer.position - start))

    def add_frames(
        self, writer: tar_stream.TarWriter, path: str, stem: str, mtime_ns: int, first_number: int = 1
    ) -> Iterator[FilePart]:
        """Write the zstd frames at `path` as tar files under `stem`, numbered from `first_number`. Yield each part."""
        numbers = count(first_number)
        for kind, run in groupby(self._recompressor.split_frames(path, self._buffer), key=type):
            if kind is range:
                spans = [span for span in run if isinstance(span, range)]
                name = build_part_name(stem, next(numbers)) + COMPRESSED_SUFFIX
                yield _add_bytes(writer, path, range(spans[0].start, spans[-1].stop), name, mtime_ns)
                continue
            for content, sizes, flags in _join_frames(frame for frame in run if isinstance(frame, frames.DecodedFrame)):
                digest, layout_digest = add_content(writer, build_part_name(stem, next(numbers)), content, mtime_ns)
                yield FilePart(digest, sizes, flags if any(flags) else None, layout_digest)

    def has_reproducible_frame(self, path: str) -> bool:
        """Return whether `add_frames` would store any frame of the file at `path` decompressed."""
        with closing(self._recompressor.split_frames(path, self._buffer)) as split_frames:
            return any(isinstance(frame, frames.DecodedFrame) for frame in split_frames)


def build_part_name(stem: str, number: int) -> str:
    """Return the name in the tar of the decompressed part `number` of the log that is stored under `stem`."""
    return f"{stem}/{number:06}.jsonl"


def add_content(writer: tar_stream.TarWriter, name: str, content: bytes, mtime_ns: int) -> tuple[str, str | None]:
    """Write the decompressed frames `content` as the part `name`, with their stream rows split if they have any.

    Return the digests of the part and of its layout.
    """
    text, layout = stream_rows.split_rows(content) or (content, None)
    writer.add_file(name, len(text), [text], mtime_ns)
    if layout:
        key, _, path = name.removesuffix(".jsonl").partition("/")
        writer.add_file(f"{key}/{LAYOUT_STEM}/{path}.layout", len(layout), [layout], mtime_ns)
    return hashlib.sha256(text).hexdigest(), hashlib.sha256(layout).hexdigest() if layout else None


def read_content(cursor: tar_stream.TarReader, part: FilePart) -> bytes:
    """Return the decompressed frames of `part`, the current file of `cursor`, with their stream rows joined."""
    size = sum(part.frames or ())
    content = cursor.read(size)
    if part.layout_sha256:
        cursor.open_next_file()
        try:
            content = stream_rows.join_rows(content, cursor.read(size))
        except ValueError:
            raise tar_stream.CorruptPackError from None
    if len(content) != size:
        raise tar_stream.CorruptPackError
    return content


def add_metadata(writer: tar_stream.TarWriter, metadata: MemberMetadata) -> None:
    """Write `metadata` with its checksum as the last tar file of a member."""
    encoded = msgspec.json.encode(metadata)
    checksummed = msgspec.json.encode(ChecksummedMetadata(msgspec.Raw(encoded), hashlib.sha256(encoded).hexdigest()))
    writer.add_file(
        f"{metadata.entry.key}/{METADATA_NAME}", len(checksummed), [checksummed], metadata.entry.frozen_at * 10**6
    )


def _join_frames(decoded_frames: Iterable[frames.DecodedFrame]) -> Iterator[tuple[bytes, list[int], list[bool]]]:
    """Yield the content of each part, with the size and the `has_content_size` flag of each of its frames."""
    joined, sizes, flags = BytesIO(), [], []
    for content, has_content_size in decoded_frames:
        joined.write(content)
        sizes.append(len(content))
        flags.append(has_content_size)
        if joined.tell() >= _PART_BYTES:
            yield joined.getvalue(), sizes, flags
            joined, sizes, flags = BytesIO(), [], []
    if sizes:
        yield joined.getvalue(), sizes, flags


def _add_bytes(writer: tar_stream.TarWriter, path: str, span: range, name: str, mtime_ns: int) -> FilePart:
    digest = hashlib.sha256()

    def read_chunks() -> Iterator[bytes]:
        with open_for_read(path) as file:
            file.seek(span.start)
            for start in span[:: 1 << 20]:
                digest.update(chunk := file.read(min(1 << 20, span.stop - start)))
                yield chunk

    writer.add_file(name, len(span), read_chunks(), mtime_ns)
    return FilePart(digest.hexdigest())


def _list_directories(directory: str) -> list[str]:
    return [
        os.path.relpath(parent, directory).replace(os.sep, "/") for parent, _, _ in os.walk(directory, topdown=False)
    ]
