"""Loads and writes `manifest.json`, and keeps the previous version of it."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from pipeline.archive.catalog import legacy
from pipeline.archive.catalog.checksum import read_record, write_record
from pipeline.archive.catalog.model import FORMAT_VERSION, Manifest
from pipeline.util import mount_guard
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import get_file_version, open_for_read, read_bytes, write_atomically
from pipeline.util.paths import resolve_path, to_extended_path

FILE_NAME = "manifest.json"
PREVIOUS_FILE_NAME = "manifest.previous.json"

_HEADER = re.compile(rb'\{"version":%d,"generation":(\d+),"quarantinedCount":(\d+),' % FORMAT_VERSION)
_MAX_HEADER_BYTES = 128


class Header(NamedTuple):
    """The first members of the manifest. They are not verified against the checksum."""

    generation: int
    quarantined_count: int


class _CachedManifest(NamedTuple):
    # The `get_file_version` of each file from which the manifest was loaded.
    file_versions: dict[Path, str]
    manifest: Manifest

    def is_current(self) -> bool:
        """Return whether no file has changed since the manifest was loaded."""
        return all(get_file_version(path) == version for path, version in self.file_versions.items())


# The manifest of the most recently used root. A page that stays open requests it many times.
_cache_by_root: dict[Path, _CachedManifest] = {}


def clear_manifest_cache() -> None:
    """Make the next load read the file. Corruption on disk changes no timestamp, so the cache cannot notice it."""
    _cache_by_root.clear()


def _update_cache(root: Path, cached: _CachedManifest) -> None:
    clear_manifest_cache()
    if any(cached.file_versions.values()):
        _cache_by_root[root] = cached


def read_header(root: Path) -> Header | None:
    """Return the header without loading the manifest, or None if it is absent, damaged or in another format."""
    with suppress_and_log(OSError), open_for_read(root / FILE_NAME, buffering=0) as file:
        if match := _HEADER.match(file.read(_MAX_HEADER_BYTES)):
            return Header(int(match[1]), int(match[2]))
    return None


def read_manifest_file(path: Path) -> Manifest | None:
    """Return the content of the manifest file at `path` alone, or None if it is absent."""
    manifest = read_record(path, Manifest)
    if manifest:
        for key, entry in manifest.entries.items():
            entry.key = key
        for entry in manifest.list_stored_entries():
            # Without the copy, the file's whole text would stay in memory.
            entry.files = entry.files.copy()
    return manifest


def load_manifest(root: Path) -> Manifest:
    """Return the catalog of `root` in any format. It is empty if there is no manifest."""
    if (cached := _cache_by_root.get(root)) and cached.is_current():
        return cached.manifest
    while True:
        file_versions = {root / FILE_NAME: get_file_version(root / FILE_NAME)}
        manifest = read_manifest_file(root / FILE_NAME) or Manifest(version=legacy.LAST_VERSION, entries={})
        if manifest.version > legacy.LAST_VERSION:
            _update_cache(root, _CachedManifest(file_versions, manifest))
            return manifest
        file_versions |= {path: get_file_version(path) for path in legacy.list_paths(root)}
        manifest.trash, manifest.packs = legacy.read_trash(root), legacy.read_pack_index(root)
        # A concurrent migration may have removed those files after the manifest was read.
        if (loaded := _CachedManifest(file_versions, manifest)).is_current():
            _update_cache(root, loaded)
            return manifest


def write_manifest(root: Path, manifest: Manifest) -> None:
    """Replace the manifest of `root` by one atomic rename. `manifest` must not be modified afterwards."""
    manifest.version = FORMAT_VERSION
    manifest.quarantined_count = sum(item.quarantined for item in manifest.trash.values())
    write_record(root / FILE_NAME, manifest)
    _update_cache(root, _CachedManifest({root / FILE_NAME: get_file_version(root / FILE_NAME)}, manifest))


def keep_as_previous(root: Path) -> None:
    """Keep the current manifest under PREVIOUS_FILE_NAME, which must not exist. A full disk does not raise."""
    mount_guard.require_root(root)
    try:
        os.link(to_extended_path(resolve_path(root / FILE_NAME)), to_extended_path(root / PREVIOUS_FILE_NAME))
    except OSError:
        with suppress_and_log(OSError):
            write_atomically(root / PREVIOUS_FILE_NAME, read_bytes(root / FILE_NAME))
