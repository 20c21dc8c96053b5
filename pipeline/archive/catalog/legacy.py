"""Reads the files in which formats 1 and 2 stored the trash and the pack index."""

from pathlib import Path

from pipeline.archive.catalog import entry_log
from pipeline.archive.catalog.checksum import read_record
from pipeline.archive.catalog.model import Manifest, Pack, TrashRecord, VersionedRecord
from pipeline.util.filesystem import list_names, remove_file, sync_directory

LAST_VERSION = 2
TRASH_FILE, PACK_INDEX_FILE = "trash.json", "packs/packs.json"


class _TrashFile(VersionedRecord, kw_only=True):
    items: dict[str, TrashRecord]


class _PackIndexFile(VersionedRecord, kw_only=True):
    packs: dict[str, Pack]


def list_paths(root: Path) -> list[Path]:
    """Return the paths of the files that format 3 merges into the manifest."""
    return [root / TRASH_FILE, root / PACK_INDEX_FILE]


def read_trash(root: Path) -> dict[str, TrashRecord]:
    """Return the items of `trash.json`, keyed by name in the trash."""
    content = read_record(root / TRASH_FILE, _TrashFile)
    return content.items if content else {}


def read_pack_index(root: Path) -> dict[str, Pack]:
    """Return the records of `packs.json`, keyed by pack name."""
    content = read_record(root / PACK_INDEX_FILE, _PackIndexFile)
    return content.packs if content else {}


def has_files(root: Path) -> bool:
    """Return whether `trash.json` or `packs.json` exists."""
    return any(path.exists() for path in list_paths(root))


def remove_files(root: Path) -> None:
    """Remove `trash.json` and `packs.json`. The manifest must already be in format 3."""
    for path in list_paths(root):
        if path.exists():
            remove_file(path)
            sync_directory(path.parent)


def is_consistent(root: Path, manifest: Manifest) -> bool:
    """Return whether the files that were merged into `manifest` agree with each other and with the entry log.

    They have no checksums and were committed separately, so a migration must not certify them unchecked.
    """
    logged_entries = entry_log.replay_log(root).manifest.entries
    for key in logged_entries.keys() & list_names(root / "sessions"):
        if key not in manifest.entries or manifest.entries[key].has_conflicting_fields(logged_entries[key]):
            return False
    return not manifest.find_inconsistent_members()
