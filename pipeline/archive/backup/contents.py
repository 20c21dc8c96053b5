"""Lists the sessions in a snapshot without downloading them. The files outrank the snapshot's manifest."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from pipeline.archive import staging
from pipeline.archive.backup import home_metadata, homes
from pipeline.archive.backup.home_metadata import HomeMetadata
from pipeline.archive.backup.restic import Restic, Snapshot
from pipeline.archive.catalog import entry_log, legacy
from pipeline.archive.catalog.checksum import NewerFormatError
from pipeline.archive.catalog.entry_builder import build_entry_from_header
from pipeline.archive.catalog.model import Entry, Insertion, Pack
from pipeline.archive.operations.trash import get_original_key
from pipeline.archive.packs import checker, pack_files
from pipeline.archive.store import Store
from pipeline.documents import read_cache
from pipeline.dsh import names
from pipeline.dsh.directory import list_files
from pipeline.dsh.log import UnreadableSessionError
from pipeline.notices.errors import InvalidInputError
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import list_names
from pipeline.util.paths import join_record_path, to_display_path

_RECORD_FILES = ("manifest.json", entry_log.FILE_NAME, legacy.TRASH_FILE, legacy.PACK_INDEX_FILE, home_metadata.FILE)
_PACK_SUFFIX = ".tar.zst"


@dataclass(eq=False)
class SnapshotContents:
    """The contents of one snapshot. The entry of a live session has only its directory names and its size."""

    snapshot: Snapshot
    sessions: list[Insertion] = field(default_factory=list)
    packs: dict[str, Pack] = field(default_factory=dict)
    destroyed: dict[str, int] = field(default_factory=dict)
    metadata: HomeMetadata = field(default_factory=HomeMetadata)
    # False if damage in the repository may hide further sessions.
    is_complete: bool = True

    @property
    def is_live(self) -> bool:
        """Return whether this is a snapshot of a live root."""
        return homes.is_live(self.snapshot)


def read_contents(restic: Restic, store: Store, snapshot: Snapshot, scratch_root: str) -> SnapshotContents:
    """List `snapshot`. Records are downloaded to a temporary directory in `scratch_root`."""
    contents = SnapshotContents(snapshot)
    with staging.create_scratch_directory(scratch_root) as directory:
        file_sizes = restic.list_files(snapshot.id)
        if is_downloaded := file_sizes is None:
            # Unlike `ls`, `restore` continues after a damaged directory.
            restic.download_snapshot(snapshot.id, directory)
            contents.is_complete, file_sizes = False, _list_downloaded_files(directory)
        assert file_sizes is not None
        if contents.is_live:
            contents.sessions = _list_live_sessions(file_sizes)
            return contents
        if not is_downloaded and restic.download_snapshot(snapshot.id, directory, _RECORD_FILES) is None:
            contents.is_complete = False
        source = store.with_root(Path(to_display_path(directory)))
        contents.metadata = read_cache(source.root / home_metadata.FILE, HomeMetadata) or HomeMetadata()
        _add_catalog(contents, source)
        if paths := _list_uncatalogued_paths(contents, file_sizes):
            errors = "" if is_downloaded else restic.download_snapshot(snapshot.id, directory, paths)
            _add_uncatalogued(contents, source, paths, errors)
    return contents


def is_named_in_errors(errors: str | None, directory_name: str) -> bool:
    """Return whether `errors`, the result of `Restic.download_snapshot`, leaves a directory in doubt."""
    return errors is None or f"/{directory_name}/" in errors.replace("\\", "/").replace(":", "/")


def _list_downloaded_files(directory: str) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for name in list_names(directory):
        with suppress_and_log(OSError, UnreadableSessionError):
            sizes |= {
                path: file.size for path, file in list_files(join_record_path(directory, name), f"{name}/").items()
            }
    return sizes


def _list_live_sessions(file_sizes: Mapping[str, int]) -> list[Insertion]:
    sizes: dict[tuple[str, str], int] = defaultdict(int)
    directories_with_log = set()
    for path, size in file_sizes.items():
        if path.count("/") >= 2:
            project, name, file_name = path.split("/", 2)
            sizes[project, name] += size
            if names.parse_generation(file_name) is not None and not names.is_deletion_residue(name):
                directories_with_log.add((project, name))
    return [
        Insertion(Entry(key=name, project_dir=project, dir_name=name, size=sizes[project, name]))
        for project, name in sorted(directories_with_log)
    ]


def _add_catalog(contents: SnapshotContents, source: Store) -> None:
    """Use the entry log in place of a manifest that is damaged, and on top of one that is stale."""
    try:
        manifest = source.catalog.read_manifest()
        if source.catalog.is_stale():
            manifest = entry_log.replay_log(source.root, manifest.copy()).manifest
    except NewerFormatError:
        raise
    except InvalidInputError:
        manifest = entry_log.replay_log(source.root).manifest
    contents.packs, contents.destroyed = dict(manifest.packs), dict(manifest.destroyed)
    contents.sessions = [Insertion(entry) for entry in manifest.entries.values()]
    contents.sessions += [
        Insertion(item.entry, name, item.tier, item.quarantined) for name, item in manifest.trash.items()
    ]


def get_storage_path(session: Insertion, *, is_live: bool = False) -> str:
    """Return the path of the directory or pack that holds `session`, from the top of its snapshot."""
    entry = session.entry
    if is_live:
        return f"{entry.project_dir}/{entry.dir_name}"
    if entry.packed:
        return f"packs/{entry.packed.pack}{_PACK_SUFFIX}"
    return f"trash/{session.trash_name}" if session.trash_name else f"sessions/{entry.key}"


def _list_uncatalogued_paths(contents: SnapshotContents, file_sizes: Mapping[str, int]) -> list[str]:
    """Return the session directories that have no entry, and the packs with a member that has none."""
    catalogued_paths = {get_storage_path(session) for session in contents.sessions if not session.entry.packed}
    locations = {session.entry.packed.group for session in contents.sessions if session.entry.packed}
    paths = set()
    for path in file_sizes:
        match path.split("/"):
            case ["sessions" | "trash" as parent, name, file_name] if names.parse_generation(file_name) is not None:
                paths.add(f"{parent}/{name}")
            case ["packs", file_name] if file_name.endswith(_PACK_SUFFIX):
                pack = contents.packs.get(name := file_name.removesuffix(_PACK_SUFFIX))
                if not pack or any((name, offset) not in locations for offset in pack.members.keys() - pack.dead):
                    paths |= {path, pack_files.get_parity_path(path)}
    return sorted(paths - catalogued_paths)


def _add_uncatalogued(contents: SnapshotContents, source: Store, paths: list[str], errors: str | None) -> None:
    locations = {session.entry.packed.group for session in contents.sessions if session.entry.packed}
    for parent, _, name in (path.partition("/") for path in paths):
        if parent != "packs":
            entry = None if is_named_in_errors(errors, name) else _read_entry(source, parent, name)
            contents.sessions += [Insertion(entry, name if parent == "trash" else None)] if entry else []
            contents.is_complete &= entry is not None
        elif name.endswith(_PACK_SUFFIX):
            members = _read_members(contents, source, name.removesuffix(_PACK_SUFFIX))
            contents.sessions += [Insertion(entry) for group, entry in members if group not in locations]


def _read_entry(source: Store, parent: str, name: str) -> Entry | None:
    key = get_original_key(name) if parent == "trash" else name
    with suppress_and_log(OSError, UnreadableSessionError):
        entry = build_entry_from_header(
            join_record_path(source.trash_directory if parent == "trash" else source.sessions_directory, name), key
        )
        return msgspec.structs.replace(entry, projcache_doc=True)
    return None


def _read_members(contents: SnapshotContents, source: Store, name: str) -> Iterator[tuple[tuple[str, int], Entry]]:
    """Yield the location and entry of each readable member that is not dead."""
    result = (
        checker.repair_pack(checker.PackCheckJob(source.packs_directory, name))
        if os.path.isdir(source.packs_directory)
        else checker.PackRepairResult()
    )
    contents.is_complete &= result.is_complete
    if name not in contents.packs and result.is_complete:
        length = sum(entry.packed.length for entry in result.entries if entry.packed)
        contents.packs[name] = Pack(pack_files.index_ids_by_offset(result.entries), length)
    dead_offsets = contents.packs[name].dead if name in contents.packs else set()
    for entry in result.entries:
        if entry.packed and entry.packed.offset not in dead_offsets:
            yield entry.packed.group, entry
