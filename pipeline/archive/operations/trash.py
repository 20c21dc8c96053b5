"""Lists the items in the trash and restores them."""

import os
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import Literal

import msgspec

from pipeline.archive import file_copy
from pipeline.archive.catalog.entry_builder import build_entry_from_header
from pipeline.archive.catalog.model import Entry, Move
from pipeline.archive.operations.restore import restore_families
from pipeline.archive.operations.results import OperationReport, SessionResult, build_failure
from pipeline.archive.session_lookup import NameResolver
from pipeline.archive.store import Store
from pipeline.archive.transaction import journal
from pipeline.dsh import names
from pipeline.dsh.log import UnreadableSessionError
from pipeline.dsh.session_tree import group_families
from pipeline.notices import sessions as notices
from pipeline.util import clock, credentials
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import list_names, make_directory
from pipeline.util.paths import to_display_path

_TIMESTAMPED_NAME = re.compile(r"(\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d-\d{3})Z-(.+)", re.DOTALL)


class TrashItem(msgspec.Struct):
    """An item in the trash. `key` is its name there, and `origin` is "cache" for a leftover cache document."""

    key: str
    id: str
    origin: Literal["live", "cold", "cache"]
    deleted_at: int
    size: int
    # None for a cache document, and for a directory whose log cannot be read.
    entry: Entry | None = None
    quarantined: bool = False

    @property
    def parent(self) -> str | None:
        """Return the id of the parent session, if it is known."""
        return self.entry.parent if self.entry else None

    def to_public_dict(self) -> dict[str, object]:
        """Return the item as a JSON object for output, with credentials masked."""
        title, cwd = (self.entry.title, self.entry.cwd) if self.entry else (None, None)
        return {
            "name": self.key,
            "id": self.id,
            "title": credentials.mask_credentials(title or "") or None,
            "cwd": credentials.mask_credentials(cwd or "") or None,
            "parent": self.parent,
            "setAside": self.quarantined,
            "from": self.origin,
            "deletedAt": self.deleted_at,
            "bytes": self.size,
        }


def get_original_key(name: str) -> str:
    """Return the trash name `name` without its timestamp prefix."""
    match = _TIMESTAMPED_NAME.fullmatch(name)
    return match[2] if match else name


def move_cache_document_to_trash(store: Store, session_id: str) -> None:
    """Move a leftover cache document to the trash. A rename, or a copy and then an unlink, needs no journal."""
    make_directory(store.trash_directory)
    target = store.get_trash_directory(f"{clock.format_file_timestamp(clock.now_ms())}-{session_id}.json")
    file_copy.move_file(store.home.get_cache_document(session_id) or "", target)


def list_trash_items(store: Store) -> list[TrashItem]:
    """Return the items in the trash, newest first, including those that the manifest does not record."""
    records = store.catalog.get_trash_records()
    names_on_disk = set(list_names(store.trash_directory))
    items = []
    # An item whose directory is missing is still listed, so that emptying the trash removes its title too.
    for name in sorted(names_on_disk | records.keys(), reverse=True):
        path = os.path.join(store.trash_directory, name)
        if name in records:
            entry, tier, is_quarantined = msgspec.structs.astuple(records[name])
            deleted_at = _get_deletion_time(name, str(store.catalog.manifest_path))
            items.append(TrashItem(name, entry.id, tier, deleted_at, entry.size, entry, is_quarantined))
        elif os.path.isdir(path) and _TIMESTAMPED_NAME.fullmatch(name):
            items.append(_build_unrecorded_item(store, name, path))
        elif (
            name.endswith(".json")
            and _TIMESTAMPED_NAME.fullmatch(name)
            and name.removesuffix(".json") not in names_on_disk
        ):
            session_id = get_original_key(name).removesuffix(".json")
            items.append(TrashItem(name, session_id, "cache", _get_deletion_time(name, path), os.path.getsize(path)))
    return items


def _build_unrecorded_item(store: Store, name: str, path: str) -> TrashItem:
    """Return the item for a directory without a record. The legacy plugin deleted only cold sessions this way."""
    item = TrashItem(
        name, names.parse_directory_name(get_original_key(name)), "cold", _get_deletion_time(name, path), 0
    )
    with suppress_and_log(OSError, UnreadableSessionError):
        item.entry = build_entry_from_header(path, get_original_key(name))
        item.id, item.size = item.entry.id, item.entry.size
        # The legacy plugin did not move the cache document.
        item.entry.projcache_doc = os.path.exists(os.path.join(store.documents_directory, f"{item.entry.key}.json"))
    return item


def _get_deletion_time(name: str, path: str) -> int:
    if match := _TIMESTAMPED_NAME.fullmatch(name):
        with suppress_and_log(ValueError):
            return round(datetime.strptime(match[1], "%Y-%m-%dT%H-%M-%S-%f").replace(tzinfo=UTC).timestamp() * 1000)
    return os.lstat(path).st_ctime_ns // 1_000_000


def expand_trash_families(store: Store, requested_names: Sequence[str]) -> list[list[TrashItem]]:
    """Return each requested item with the relatives that were deleted at the same time, parents first."""
    items = list_trash_items(store)
    selected_keys = {item.key for item in map(NameResolver(items, "item in the trash").find_one, requested_names)}
    deletions = (list(deletion) for _, deletion in groupby(items, key=lambda item: item.deleted_at))
    families = (family for deletion in deletions for family in group_families(deletion))
    return [family for family in families if any(item.key in selected_keys for item in family)]


def restore_trash_items(store: Store, requested_names: Sequence[str], *, force: bool = False) -> OperationReport:
    """Restore the requested items and their families to their original tiers. The caller holds the run lock."""
    keys, cold_ids = journal.create_key_allocator(store), store.catalog.get_ids()
    results, family_moves = [], []
    for family in expand_trash_families(store, requested_names):
        moves = []
        for item in reversed(family):
            if item.origin == "cache":
                results.append(_restore_cache_document(store, item))
            elif item.entry is None:
                path = to_display_path(store.get_trash_directory(item.key))
                results.append(build_failure(item.id, notices.TRASHED_LOG_UNREADABLE(path=path)))
            elif item.origin == "cold" and item.id in cold_ids:
                results.append(build_failure(item.id, notices.COLD_AGAIN(), item.entry.title))
            else:
                entry = item.entry.copy_as_renewed(clock.now_ms())
                if item.origin == "cold":
                    entry = msgspec.structs.replace(
                        entry, key=keys.allocate_key(entry.key), dir_name=entry.directory_name
                    )
                    cold_ids.add(item.id)
                moves.append(Move(entry=entry, source="trash", target=item.origin, trash_name=item.key))
        family_moves.append(moves)
    report = restore_families(store, family_moves, force=force)
    report.sessions += results
    return report


def _restore_cache_document(store: Store, item: TrashItem) -> SessionResult:
    target = store.home.get_cache_document(item.id)
    if target is None or os.path.exists(target):
        return build_failure(item.id, notices.CACHED_AGAIN())
    make_directory(store.home.cache_directory)
    file_copy.move_file(store.get_trash_directory(item.key), target)
    return SessionResult(id=item.id, outcome="restored", path=to_display_path(target))
