"""Changes the cwd of an imported session. Only the header and the `workspace-root/change` events are modified."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from io import BytesIO
from itertools import chain
from typing import BinaryIO, NamedTuple

import orjson
import zstandard

from pipeline.archive.catalog.entry_builder import require_header
from pipeline.archive.file_copy import finish_file, read_file_metadata
from pipeline.dsh import frames, names
from pipeline.dsh.directory import DirectorySnapshot, find_newest_log, list_files
from pipeline.dsh.facts import CWD_CHANGE_TYPE
from pipeline.dsh.log import LogReader, UnreadableSessionError, get_nested, parse_events, parse_json
from pipeline.notices import Notice, exchange as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.util.credentials import mask_path
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import (
    hash_file,
    open_for_read,
    open_private,
    read_bytes,
    remove_file,
    replace_file,
    sync_directory,
)
from pipeline.util.paths import WINDOWS_PATH_PATTERN, to_display_path

# A directory name may contain "=", so the first "=" that is followed by the start of a path is the separator.
_MAPPING_ARGUMENT = re.compile(rf"(.+?)=((?:{WINDOWS_PATH_PATTERN.pattern}|[/~.]).*)|([^=]+)=([^=]+)", re.DOTALL)
_MAX_LISTED_DIRECTORY_COUNT = 10


class PathMapping(NamedTuple):
    """A replacement of the directory prefix `old` by `new`."""

    old: str
    new: str

    def map_path(self, cwd: str) -> str | None:
        """Return the mapped `cwd`, or None if it is outside `old`. Windows paths ignore case and slash direction."""
        is_windows = bool(WINDOWS_PATH_PATTERN.match(to_display_path(cwd)))
        prefix_parts, parts = (_split_path(path, is_windows) for path in (self.old, cwd))
        fold_case = str.lower if is_windows else str
        if list(map(fold_case, prefix_parts)) != list(map(fold_case, parts[: len(prefix_parts)])):
            return None
        separator, suffix_parts = "\\" if WINDOWS_PATH_PATTERN.match(self.new) else "/", parts[len(prefix_parts) :]
        return separator.join([self.new.rstrip(separator), *suffix_parts]) if suffix_parts else self.new


def _split_path(path: str, is_windows: bool) -> list[str]:
    return (to_display_path(path).replace("\\", "/") if is_windows else path).rstrip("/").split("/")


def parse_mappings(arguments: Sequence[str]) -> list[PathMapping]:
    """Parse `OLD=NEW` arguments, and order them by precedence, longest OLD first."""
    mappings = []
    for text in arguments:
        if not (match := _MAPPING_ARGUMENT.fullmatch(text)):
            raise InvalidInputError(notices.BAD_MAP(text=text))
        old, new = (os.path.expanduser(path.strip()) for path in filter(None, match.groups()))
        if WINDOWS_PATH_PATTERN.match(new):
            new = to_display_path(new).replace("/", "\\").rstrip("\\")
            if new.endswith(":"):
                new += "\\"
        else:
            new = (new.rstrip("/") or "/") if new.startswith("/") and os.name == "nt" else os.path.abspath(new)
        mappings.append(PathMapping(old, new))
    return sorted(mappings, key=lambda mapping: -len(mapping.old.rstrip("/\\")))


def apply_mappings(mappings: Sequence[PathMapping], cwd: str | None) -> str | None:
    """Return `cwd` as changed by the first matching mapping, or None if none matches."""
    return next(filter(None, (mapping.map_path(cwd) for mapping in mappings)), None) if cwd else None


def collect_warnings(
    mappings: Sequence[PathMapping], source_cwds: Collection[str | None], final_cwds: Iterable[str | None]
) -> Iterator[Notice]:
    """Yield a notice for each mapping that matches none of `source_cwds`, and for missing `final_cwds`.

    `final_cwds` has one value per session, so that a notice can state the session count.
    """
    for mapping in mappings:
        if not any(mapping.map_path(cwd) for cwd in source_cwds if cwd):
            yield notices.MAP_UNUSED(old=mapping.old)
    session_counts = Counter(filter(None, final_cwds)).most_common()
    missing_cwds = [(cwd, count) for cwd, count in session_counts if not (os.path.isabs(cwd) and os.path.isdir(cwd))]
    for cwd, count in missing_cwds[:_MAX_LISTED_DIRECTORY_COUNT]:
        yield notices.NO_SUCH_CWD(cwd=mask_path(cwd), number=count)
    if len(missing_cwds) > _MAX_LISTED_DIRECTORY_COUNT:
        yield notices.MORE_CWDS(number=len(missing_cwds) - _MAX_LISTED_DIRECTORY_COUNT)


def relocate_session(
    directory: str, document: str, snapshot: DirectorySnapshot, mappings: Sequence[PathMapping]
) -> bool:
    """Apply `mappings` to the private copy in `directory` and to its cache `document`, and update `snapshot`.

    Return whether anything changed. Raise UnreadableSessionError or OSError if a log cannot be rewritten.
    """
    facts, header = snapshot.facts, require_header(snapshot)
    header_cwd = apply_mappings(mappings, header.cwd) or header.cwd
    # A damaged log cannot be decompressed to its end, so only its header is rewritten.
    changed_cwd = (None if facts.problem else apply_mappings(mappings, facts.changed_cwd)) or facts.changed_cwd
    if (header_cwd, changed_cwd) == (header.cwd, facts.changed_cwd):
        return False
    if header_cwd and header_cwd != header.cwd:
        _rewrite_headers(directory, header_cwd)
    if changed_cwd != facts.changed_cwd:
        _rewrite_cwd_changes(directory, mappings)
    sync_directory(directory)
    with suppress(FileNotFoundError):
        _rewrite_document(document, header_cwd, mappings)
    header.cwd, facts.changed_cwd, snapshot.files = header_cwd, changed_cwd, list_files(directory)
    snapshot.digests |= {log: hash_file(os.path.join(directory, log)) for log in names.filter_log_names(snapshot.files)}
    return True


def _rewrite_headers(directory: str, cwd: str) -> None:
    for name in names.filter_log_names(os.listdir(directory)):
        path = os.path.join(directory, name)
        with open_for_read(path) as reader, open(new_path := f"{path}.new", "xb", opener=open_private) as writer:
            writer.write(_replace_header_cwd(reader, cwd, names.is_compressed(name)))
            shutil.copyfileobj(reader, writer, 1 << 20)
            finish_file(writer, new_path, read_file_metadata(path))
        replace_file(new_path, path)


def _rewrite_cwd_changes(directory: str, mappings: Sequence[PathMapping]) -> None:
    """Apply `mappings` to the `workspace-root/change` events of the newest log, which is compressed again."""
    path = find_newest_log(directory)
    is_compressed, compressor = names.is_compressed(path), frames.Recompressor()
    with open_for_read(path) as reader, open(new_path := f"{path}.new", "xb", opener=open_private) as writer:
        header_line = _read_first_frame(reader) if is_compressed else reader.readline()
        if header_line.count(b"\n") != 1:
            raise UnreadableSessionError("the first frame of a log is not its header alone")
        for block in chain([header_line], _map_blocks(LogReader.from_file(path), mappings)):
            writer.write(compressor.compress_frame(block) if is_compressed else block)
        finish_file(writer, new_path, read_file_metadata(path))
    replace_file(new_path, path)


def _map_blocks(log: LogReader, mappings: Sequence[PathMapping]) -> Iterator[bytes]:
    event_type = CWD_CHANGE_TYPE.encode()
    for block in filter(None, log.iter_blocks()):
        yield b"".join([_map_line(line, mappings) if event_type in line else line for line in BytesIO(block)])


def _map_line(line: bytes, mappings: Sequence[PathMapping]) -> bytes:
    for event in parse_events([line], (CWD_CHANGE_TYPE,)):
        if isinstance(cwd := get_nested(event, "data", "cwd"), str) and (new_cwd := apply_mappings(mappings, cwd)):
            event["data"]["cwd"] = new_cwd
            return orjson.dumps(event) + b"\n"
    return line


def _replace_header_cwd(log: BinaryIO, cwd: str, is_compressed: bool) -> bytes:
    """Read the header from `log` and return it encoded with `cwd`. The file position ends just after the header."""
    try:
        line = _read_first_frame(log) if is_compressed else log.readline()
        fields = parse_json(line)
        line = orjson.dumps(fields | {"cwd": cwd}) + b"\n"
    except (ValueError, TypeError, zstandard.ZstdError):
        raise UnreadableSessionError("the first frame of a log is not its header alone") from None
    return frames.Recompressor().compress_frame(line) if is_compressed else line


def _read_first_frame(log: BinaryIO) -> bytes:
    stream, content = zstandard.ZstdDecompressor().decompressobj(), b""
    while not stream.eof and len(content) < 1 << 20 and (chunk := log.read(1 << 10)):
        content += stream.decompress(chunk)
    log.seek(-len(stream.unused_data), os.SEEK_CUR)
    return content if stream.eof else b""


def _rewrite_document(path: str, header_cwd: str | None, mappings: Sequence[PathMapping]) -> None:
    """Update the cwds in a cache document, as DSH shows its title only while it has the header's cwd.

    The document is replaced non-atomically, because DSH can recreate it.
    """
    content, record = read_bytes(path), read_file_metadata(path)
    remove_file(path)
    with suppress_and_log(ValueError, TypeError, RecursionError):
        if isinstance(identity := get_nested(document := parse_json(content), "record", "identity"), dict):
            if header_cwd:
                identity["cwd"] = header_cwd
            row = get_nested(document, "record", "rows", "workingDirectory")
            if isinstance(cached_cwd := get_nested(row, "val"), str):
                row["val"] = apply_mappings(mappings, cached_cwd) or cached_cwd
            content = orjson.dumps(document)
        with open(path, "xb", opener=open_private) as file:
            file.write(content)
            finish_file(file, path, record)
