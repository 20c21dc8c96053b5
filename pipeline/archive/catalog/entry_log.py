"""The entry log, `records.jsonl`: a second copy of the catalog, with one checksummed event on each line.

It omits packed cold entries, whose second copy is the metadata in their pack. It is written after the manifest, so it
contains only committed changes, and a manifest with a lower generation than the log is stale.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from pipeline.archive.catalog.model import Entry, Manifest, Pack, TrashRecord
from pipeline.documents import Document
from pipeline.util import mount_guard
from pipeline.util.checksum import append_checksum, verify_checksum
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import open_for_read, open_private, sync_file, write_atomically

V = TypeVar("V")

FILE_NAME = "records.jsonl"
_MAX_COMMIT_LINE_BYTES = 128
# The log is compacted once it exceeds this size plus twice the size of the manifest.
_COMPACTION_MARGIN_BYTES = 4096


class _Event(Document, tag_field="event"):
    pass


class _EntryChanged(_Event, tag="entry"):
    """A plain cold entry was stored, or left the plain entries if `entry` is None."""

    key: str
    entry: Entry | None


class _TrashChanged(_Event, tag="trash"):
    """A session was deleted, or left the trash if `item` is None."""

    name: str
    item: TrashRecord | None


class _PackChanged(_Event, tag="pack"):
    """A pack was added to the index, or removed if `pack` is None."""

    name: str
    pack: Pack | None


class _MembersReleased(_Event, tag="dead"):
    """The dead members of a pack are now those at `offsets`."""

    name: str
    offsets: set[int]


class _DestructionChanged(_Event, tag="destroyed"):
    """A session was destroyed at time `at`, or stored again if `at` is None."""

    id_hash: str
    at: int | None


class _Committed(_Event, tag="commit"):
    """The preceding events produce the manifest of `generation`."""

    generation: int


_AnyEvent = _EntryChanged | _TrashChanged | _PackChanged | _MembersReleased | _DestructionChanged | _Committed
_decode_event = msgspec.json.Decoder(_AnyEvent).decode


class ReplayResult(NamedTuple):
    """The state that the log describes. The generation is 0 for a log that is absent or in format 2."""

    manifest: Manifest
    damaged_line_numbers: list[int]


def replay_log(root: Path, base: Manifest | None = None) -> ReplayResult:
    """Apply each valid line to a copy of `base`, or to an empty manifest. An unterminated last line is not damage."""
    manifest, damaged_line_numbers = base.copy() if base else Manifest(entries={}), []
    unverified_lines, has_checksums = [], False
    with suppress(FileNotFoundError), open_for_read(root / FILE_NAME) as file:
        for line_number, line in enumerate(file, 1):
            try:
                if verify_checksum(line):
                    has_checksums = True
                    _apply_event(manifest, _decode_event(line))
                elif line.strip():
                    unverified_lines.append((line_number, line))
            except ValueError:
                has_checksums = True
                damaged_line_numbers.append(line_number)
    for line_number, line in unverified_lines:
        if not has_checksums:
            # Format 2 has one bare entry on each line, and torn lines anywhere.
            with suppress_and_log(ValueError):
                entry = msgspec.json.decode(line, type=Entry)
                manifest.entries[entry.key] = entry
        elif line.endswith(b"\n"):
            damaged_line_numbers.append(line_number)
    return ReplayResult(manifest, sorted(damaged_line_numbers))


def _apply_event(manifest: Manifest, event: _AnyEvent) -> None:
    match event:
        case _EntryChanged(key, entry):
            _set_or_remove(manifest.entries, key, entry)
        case _TrashChanged(name, item):
            _set_or_remove(manifest.trash, name, item)
        case _PackChanged(name, pack):
            _set_or_remove(manifest.packs, name, pack)
        case _MembersReleased(name, offsets) if name in manifest.packs:
            manifest.packs[name].dead = offsets
        case _DestructionChanged(id_hash, at):
            _set_or_remove(manifest.destroyed, id_hash, at)
        case _Committed(generation):
            manifest.generation = generation


def _set_or_remove(mapping: dict[str, V], key: str, value: V | None) -> None:
    if value is None:
        mapping.pop(key, None)
    else:
        mapping[key] = value


def read_generation(root: Path) -> int | None:
    """Return the generation of the last logged commit, or None if there is none."""
    if (generation := _read_final_generation(root)) is not None:
        return generation
    generation = None
    with suppress(FileNotFoundError), open_for_read(root / FILE_NAME) as file:
        for line in file:
            generation = _parse_commit_line(line) or generation
    return generation


def ends_at_generation(root: Path, generation: int) -> bool:
    """Return whether the last line is the complete commit of `generation`, so that events can be appended."""
    return _read_final_generation(root) == generation


def _read_final_generation(root: Path) -> int | None:
    with suppress(FileNotFoundError), open_for_read(root / FILE_NAME) as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _MAX_COMMIT_LINE_BYTES, 0))
        if (tail := file.read()).endswith(b"\n"):
            return _parse_commit_line(tail.splitlines()[-1])
    return None


def _parse_commit_line(line: bytes) -> int | None:
    with suppress_and_log(ValueError):
        if len(line) <= _MAX_COMMIT_LINE_BYTES and verify_checksum(line):
            return msgspec.json.decode(line, type=_Committed).generation
    return None


def record_commit(root: Path, previous: Manifest, committed: Manifest) -> None:
    """Append the difference between two consecutive manifests, or rewrite the log if that is due."""
    path, events = root / FILE_NAME, list(_list_changes(previous, committed))
    has_new_packs = bool(committed.packs.keys() - previous.packs.keys())
    max_size = 2 * (root / "manifest.json").stat().st_size + _COMPACTION_MARGIN_BYTES
    # Packing makes the lines of plain entries obsolete, and they are most of the log.
    if has_new_packs or not ends_at_generation(root, previous.generation) or path.stat().st_size > max_size:
        rewrite_log(root, committed)
        return
    mount_guard.require_root(root)
    with open(path, "ab", opener=open_private) as file:
        file.writelines(_encode_lines(events, committed.generation))
        file.flush()
        sync_file(file.fileno())


def rewrite_log(root: Path, manifest: Manifest) -> None:
    """Replace the log with the shortest one that describes `manifest`."""
    events = _list_changes(Manifest(entries={}), manifest)
    write_atomically(root / FILE_NAME, _encode_lines(events, manifest.generation))


def _encode_lines(events: Iterable[_AnyEvent], generation: int) -> Iterator[bytes]:
    for event in chain(events, [_Committed(generation)]):
        # `Entry.files` is raw JSON, and has line breaks if an older manifest was reformatted.
        yield append_checksum(msgspec.json.encode(event).replace(b"\n", b"").replace(b"\r", b"")) + b"\n"


def _list_changes(old: Manifest, new: Manifest) -> Iterator[_AnyEvent]:
    for key, entry in _diff_mappings(_select_plain_entries(old), _select_plain_entries(new)):
        yield _EntryChanged(key, entry)
    for name, item in _diff_mappings(old.trash, new.trash):
        yield _TrashChanged(name, item)
    for name, pack in _diff_mappings(old.packs, new.packs):
        if pack and name in old.packs and msgspec.structs.replace(old.packs[name], dead=pack.dead) == pack:
            yield _MembersReleased(name, pack.dead)
        else:
            yield _PackChanged(name, pack)
    for id_hash, timestamp in _diff_mappings(old.destroyed, new.destroyed):
        yield _DestructionChanged(id_hash, timestamp)


def _select_plain_entries(manifest: Manifest) -> dict[str, Entry]:
    return {key: entry for key, entry in manifest.entries.items() if not entry.packed}


def _diff_mappings(old: dict[str, V], new: dict[str, V]) -> Iterator[tuple[str, V | None]]:
    yield from ((key, None) for key in old if key not in new)
    yield from ((key, value) for key, value in new.items() if old.get(key) is not value and old.get(key) != value)
