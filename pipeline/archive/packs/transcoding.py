"""Rewrites the pack members of format 2, which split no stream rows and stored some reproducible frames compressed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from pipeline.archive import staging
from pipeline.archive.catalog.model import FORMAT_VERSION, PackLocation
from pipeline.archive.packs import reader, stream_rows, tar_stream
from pipeline.archive.packs.member import (
    FilePart,
    MemberMetadata,
    MemberWriter,
    PackedFile,
    add_content,
    add_metadata,
    build_part_name,
    read_content,
)
from pipeline.dsh import names
from pipeline.dsh.log import UnreadableSessionError
from pipeline.util.diagnostics import log_suppressed
from pipeline.util.filesystem import open_private


class Transcoder:
    """Reads members of the packs in `packs_directory`. Every method raises UnreadableSessionError or OSError.

    Splitting frames needs a seekable file, so each compressed part is first copied into `staging_directory`.
    """

    def __init__(self, packs_directory: str, staging_directory: str) -> None:
        self._packs_directory, self._staging_directory = packs_directory, staging_directory
        self._member_writer = MemberWriter()

    def can_shrink(self, location: PackLocation) -> bool:
        """Return whether transcoding would decompress a frame or split a stream row of the member at `location`."""
        metadata = reader.read_metadata(self._packs_directory, location)
        with reader.open_member(self._packs_directory, location) as cursor:
            for file in metadata.files:
                for part in file.parts:
                    cursor.open_next_file()
                    if self._can_shrink_part(file, part, cursor):
                        return True
        return False

    def _can_shrink_part(self, file: PackedFile, part: FilePart, cursor: tar_stream.TarReader) -> bool:
        if _holds_compressed_frames(file, part):
            with self._stage_part(cursor) as path:
                return self._member_writer.has_reproducible_frame(path)
        content = read_content(cursor, part) if part.frames else b""
        return not part.layout_sha256 and stream_rows.split_rows(content) is not None

    def transcode_member(self, location: PackLocation, metadata: MemberMetadata, writer: tar_stream.TarWriter) -> None:
        """Write the member at `location` to `writer`. Only the parts change; the files that they yield do not."""
        with reader.open_member(self._packs_directory, location) as cursor:
            files = [replace(file, parts=self._transcode_file(file, cursor, writer)) for file in metadata.files]
            if metadata.document:
                self._transcode_file(metadata.document, cursor, writer)
        add_metadata(writer, replace(metadata, version=FORMAT_VERSION, files=files))

    def _transcode_file(
        self, file: PackedFile, cursor: tar_stream.TarReader, writer: tar_stream.TarWriter
    ) -> list[FilePart]:
        parts: list[FilePart] = []
        for part in file.parts:
            if (name := cursor.open_next_file()) is None:
                raise tar_stream.CorruptPackError
            stem, number, mtime_ns = name.rpartition("/")[0], len(parts) + 1, file.record.mtime_ns
            if _holds_compressed_frames(file, part):
                with self._stage_part(cursor) as path:
                    parts += self._member_writer.add_frames(writer, path, stem, mtime_ns, number)
            elif part.frames:
                # A compressed part can become several, which renumbers the decompressed parts after it.
                content = read_content(cursor, part)
                digest, layout_digest = add_content(writer, build_part_name(stem, number), content, mtime_ns)
                parts.append(replace(part, sha256=digest, layout_sha256=layout_digest))
            else:
                writer.add_file(name, cursor.remaining_bytes, iter(cursor.read, b""), mtime_ns)
                parts.append(part)
        return parts

    @contextmanager
    def _stage_part(self, cursor: tar_stream.TarReader) -> Iterator[str]:
        """Yield the path of a temporary copy of the current file of `cursor`."""
        with staging.create_scratch_directory(self._staging_directory) as directory:
            with open(path := os.path.join(directory, "part"), "xb", opener=open_private) as file:
                file.writelines(iter(cursor.read, b""))
            yield path


def examine_pack(packs_directory: str, staging_directory: str, locations: list[PackLocation]) -> bool | None:
    """Return whether any member at `locations` can shrink, or None if one is unreadable, which `verify` reports."""
    try:
        return any(map(Transcoder(packs_directory, staging_directory).can_shrink, locations))
    except (OSError, UnreadableSessionError) as error:
        log_suppressed(error)
        return None
    finally:
        tar_stream.clear_pack_cache()


def _holds_compressed_frames(file: PackedFile, part: FilePart) -> bool:
    return not part.frames and names.is_compressed(file.name) and bool(names.filter_log_names([file.name]))
