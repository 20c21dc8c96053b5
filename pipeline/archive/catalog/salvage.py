"""Determines the latest committed state from whichever files of the catalog are still valid. It modifies nothing."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from pipeline.archive.catalog import entry_log, legacy
from pipeline.archive.catalog.checksum import NewerFormatError
from pipeline.archive.catalog.manifest import FILE_NAME, PREVIOUS_FILE_NAME, read_manifest_file
from pipeline.archive.catalog.model import FORMAT_VERSION, Entry, Manifest
from pipeline.notices.errors import InvalidInputError

T = TypeVar("T")


class SalvagedCatalog(NamedTuple):
    """The result of `salvage_catalog`. Packed cold entries may be missing from `manifest`."""

    manifest: Manifest
    # The plain entries of the entry log, unless the log is older than `manifest`.
    logged_entries: dict[str, Entry]
    damaged_paths: list[Path]
    # Whether the trash and the dead members in `manifest` are those of the last commit, by a checksummed source.
    is_authoritative: bool
    # Whether the cold entries are known but the trash is not, which only formats 1 and 2 allow.
    is_trash_lost: bool


def salvage_catalog(root: Path, loaded: Manifest | None) -> SalvagedCatalog:
    """Combine the manifest, or else the previous one, with the entry log, which outranks an older manifest.

    `loaded` is the manifest if it has just been read and is valid. Sharing its entries halves the memory.
    """
    damaged_paths: list[Path] = []

    def read_if_valid(path: Path, read: Callable[[], T]) -> T | None:
        try:
            return read()
        except NewerFormatError:
            raise
        except InvalidInputError:
            damaged_paths.append(path)
            return None

    stored: Manifest | None
    if loaded and loaded.version == FORMAT_VERSION:
        stored = loaded.copy()
    else:
        stored = read_if_valid(root / FILE_NAME, lambda: read_manifest_file(root / FILE_NAME))
    previous_path = root / PREVIOUS_FILE_NAME
    base = stored or read_if_valid(previous_path, lambda: read_manifest_file(previous_path))
    base = base or Manifest(version=legacy.LAST_VERSION, entries={})
    if base.version < FORMAT_VERSION:
        base.trash = read_if_valid(root / legacy.TRASH_FILE, lambda: legacy.read_trash(root)) or {}
        base.packs = read_if_valid(root / legacy.PACK_INDEX_FILE, lambda: legacy.read_pack_index(root)) or {}
    logged, damaged_line_numbers = entry_log.replay_log(root)
    if damaged_line_numbers:
        damaged_paths.append(root / entry_log.FILE_NAME)
    if logged.generation <= base.generation:
        is_log_current = logged.generation == base.generation and not damaged_line_numbers
        return SalvagedCatalog(
            base,
            logged.entries if is_log_current else logged.entries | base.entries,
            damaged_paths,
            is_authoritative=stored is not None and stored.version == FORMAT_VERSION,
            is_trash_lost=stored is not None and root / legacy.TRASH_FILE in damaged_paths,
        )
    # The older manifest supplies what damaged lines recorded.
    latest = entry_log.replay_log(root, base).manifest if damaged_line_numbers else logged
    _carry_over_packed_entries(base, latest)
    return SalvagedCatalog(latest, {}, damaged_paths, is_authoritative=not damaged_line_numbers, is_trash_lost=False)


def _carry_over_packed_entries(older: Manifest, latest: Manifest) -> None:
    """Give `latest` exactly those packed entries of `older` whose members are still in the cold tier."""
    latest.entries = {key: entry for key, entry in latest.entries.items() if not entry.packed}
    trashed_locations = {item.entry.packed for item in latest.trash.values()}
    for key, entry in older.entries.items():
        is_alive = entry.packed and entry.packed.pack in latest.packs and not latest.is_dead(entry.packed)
        if is_alive and entry.packed not in trashed_locations:
            latest.entries.setdefault(key, entry)
