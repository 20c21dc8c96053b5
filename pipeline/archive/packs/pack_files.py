"""The names and paths of pack files, and their relation to the pack index in the manifest."""

import os
import re
from collections.abc import Iterable

from pipeline.archive.catalog.model import Entry, Manifest
from pipeline.util.filesystem import list_names, remove_file, sync_directory

_PACK_FILE_PATTERN = re.compile(r"([0-9a-f]{16}-\d+)\.tar\.zst")
_PARITY_SUFFIX = ".parity"


def generate_name_prefix() -> str:
    """Return a random prefix for the names of the packs that one job writes."""
    return os.urandom(8).hex()


def get_pack_path(packs_directory: str, name: str) -> str:
    """Return the path of the pack `name`. Raise FileNotFoundError if that is not a valid pack name."""
    if not _PACK_FILE_PATTERN.fullmatch(file := f"{name}.tar.zst"):
        raise FileNotFoundError(f'its record names the pack "{name}", which cannot exist')
    return f"{packs_directory}{os.sep}{file}"


def get_parity_path(pack_path: str) -> str:
    """Return the path of the parity file for `pack_path`."""
    return pack_path + _PARITY_SUFFIX


def list_pack_names(packs_directory: str) -> list[str]:
    """Return the sorted names of the packs in `packs_directory`."""
    return sorted(file[1] for file in map(_PACK_FILE_PATTERN.fullmatch, list_names(packs_directory)) if file)


def remove_files(packs_directory: str, name: str) -> None:
    """Remove the parity file and then the pack `name`, where they exist."""
    remove_file(get_parity_path(get_pack_path(packs_directory, name)), missing_ok=True)
    remove_file(get_pack_path(packs_directory, name), missing_ok=True)


def index_ids_by_offset(entries: Iterable[Entry]) -> dict[int, str]:
    """Return the ids of the packed `entries`, keyed by offset in their pack."""
    return {entry.packed.offset: entry.id for entry in entries if entry.packed}


def find_inconsistent_packs(packs_directory: str, manifest: Manifest) -> dict[str, list[str]]:
    """Return, by pack, the ids of its inconsistent members, or its path if `manifest` does not list the pack."""
    unknown = {name: [f"packs/{name}"] for name in list_pack_names(packs_directory) if name not in manifest.packs}
    return manifest.find_inconsistent_members() | unknown


def remove_empty_packs(packs_directory: str, manifest: Manifest) -> None:
    """Remove the files of the packs that are empty in `manifest`. The next commit drops their index records."""
    names = manifest.list_empty_packs()
    for name in names:
        remove_files(packs_directory, name)
    if names and os.path.isdir(packs_directory):
        sync_directory(packs_directory)
