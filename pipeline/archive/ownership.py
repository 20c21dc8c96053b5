"""Checks that a cold root has a valid path, is mounted, and belongs to this home."""

import os
import sys
from pathlib import Path

from pipeline.archive.catalog.model import Manifest, VersionedRecord
from pipeline.archive.packs import pack_files
from pipeline.archive.store import RESERVED_NAMES, Store
from pipeline.documents import Document, read_cache, read_document, write_document
from pipeline.dsh.names import is_project_name
from pipeline.live.context import CLAIMS_FILE_NAME
from pipeline.live.marks import ReadMarks
from pipeline.notices import archive as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.policy import layers
from pipeline.policy.cache import load_settings_for_read
from pipeline.util import mount_guard
from pipeline.util.filesystem import is_within, list_names
from pipeline.util.paths import is_same_path, resolve_path


class Owner(VersionedRecord, kw_only=True):
    """The content of `owner.json`: the live root of the home that may write to the cold root."""

    live_root: str


class _SweepRecord(Document):
    """The fields that identify `last-sweep.json`, the only file left by a first sweep that fails before locking."""

    at: int
    dry_run: bool


def open_store(options: layers.GlobalOptions) -> Store:
    """Return the store that `options` select. Raise InvalidInputError if this home may not write to it."""
    return _validate_store(Store(layers.load_settings(options)))


def open_store_for_read(options: layers.GlobalOptions) -> Store:
    """Return the store for a read-only command, which may be given the cold root of another home."""
    store = Store(load_settings_for_read(options))
    return Store(store.settings, is_foreign=True) if _belongs_to_another_home(store) else _validate_store(store)


def _belongs_to_another_home(store: Store) -> bool:
    if not store.policy.cold_root or is_within(store.root, store.home.path):
        return False
    if owner := read_cache(store.owner_path, Owner):
        return not is_same_path(owner.live_root, store.home.live_root)
    # A cold root at the default path has no owner file, and neither does a copy of one.
    is_unclaimed_override = bool(store.settings.options.cold) and str(store.root) not in store.read_claimed_roots()
    return is_unclaimed_override and store.catalog.manifest_path.exists()


def _validate_store(store: Store) -> Store:
    # A cold root that is configured explicitly can be read where DSH is not installed.
    if not (store.policy.cold_root and store.root.is_dir()):
        store.home.require_home()
    check_placement(store)
    check_owner(store)
    return store


def check_placement(store: Store) -> None:
    """Raise InvalidInputError if the cold root, the work directory and the live root overlap, or `check_user` fails."""
    check_user(store)
    live_root = store.home.live_root
    for key, path in (("coldRoot", store.root), ("workdir", store.workdir)):
        if is_within(path, live_root):
            raise InvalidInputError(notices.INSIDE_LIVE_ROOT(key=key, path=path))
    for directory in (store.sessions_directory, store.trash_directory, store.staging_directory, store.packs_directory):
        if is_within(live_root, directory):
            raise InvalidInputError(notices.OVERLAP(key="coldRoot", path=store.root, other=live_root))
        if is_within(store.workdir, directory):
            raise InvalidInputError(notices.OVERLAP(key="workdir", path=store.workdir, other=directory))


class ForeignHomeError(InvalidInputError):
    """The home belongs to another user, so nothing may be written, not even a record of the failure."""


def check_user(store: Store) -> None:
    """Raise ForeignHomeError if another user owns the home.

    A home that root owns is accepted, because file systems without owners report root for every file.
    """
    if sys.platform != "win32":
        path = next((path for path in (store.home.path, store.root) if path.is_dir()), None)
        if path and (owner := path.stat().st_uid) not in (0, os.geteuid()):
            import pwd

            name = next((user.pw_name for user in pwd.getpwall() if user.pw_uid == owner), f"#{owner}")
            raise ForeignHomeError(notices.ANOTHER_USERS(path=path, user=name))


def check_owner(store: Store, *, allow_missing_root: bool = False) -> None:
    """Raise InvalidInputError unless the cold root is mounted and belongs to this home.

    With `allow_missing_root`, the root need not exist. The mount guard checks later writes against this root.
    """
    owner = read_document(store.owner_path, Owner, "Run `coldstore init --adopt` to write it again.")
    if owner is None and str(store.root) in store.read_claimed_roots():
        raise InvalidInputError(notices.NOT_MOUNTED(path=store.owner_path))
    is_outside = not is_within(store.root, store.home.path)
    if is_outside and not (allow_missing_root or store.root.is_dir()):
        raise InvalidInputError(notices.NO_ROOT(root=store.root))
    owner_live_root = owner.live_root if owner else _find_sibling_live_root(store.root)
    if (
        is_outside
        and owner_live_root
        and store.home.path.is_dir()
        and not is_same_path(owner_live_root, store.home.live_root)
    ):
        raise InvalidInputError(
            notices.ANOTHER_HOMES(root=store.root, theirs=owner_live_root, ours=store.home.live_root)
        )
    _reject_foreign_files(store)
    mount_guard.register_root(store.root)
    # The disk may have been unmounted since the owner file was read.
    if owner and not store.owner_path.exists():
        raise InvalidInputError(notices.NOT_MOUNTED(path=store.owner_path))


def _find_sibling_live_root(root: Path) -> str | None:
    """Return the live root of the home whose default cold root is `root`, or None.

    Such a root has no owner file, and writing to it would take away that home's stars.
    """
    is_default_root = root.name == "coldstore" and any(map(is_project_name, list_names(root.parent / "sessions")))
    return str(root.parent / "sessions") if is_default_root else None


def _reject_foreign_files(store: Store) -> None:
    if store.root == store.state_directory or _has_cold_root_files(store.root):
        return
    reserved_paths = [store.root / name for name in sorted(list_names(store.root)) if name.lower() in RESERVED_NAMES]
    if conflicting_names := ", ".join(path.name for path in reserved_paths if not path.is_dir() or list_names(path)):
        raise InvalidInputError(
            notices.FOREIGN_FILES(root=store.root, names=conflicting_names, suggested=store.root / "coldstore")
        )


def _has_cold_root_files(root: Path) -> bool:
    return bool(
        (root / "run.lock").exists()
        or pack_files.list_pack_names(str(root / "packs"))
        or read_cache(root / "owner.json", Owner)
        or read_cache(root / "read.json", ReadMarks)
        or read_cache(root / "last-sweep.json", _SweepRecord)
        or read_cache(root / "manifest.json", Manifest)
    )


def claim_root(store: Store, *, adopt: bool = False) -> None:
    """Record the ownership in both the cold root and the home. With `adopt`, replace the previous owner."""
    if adopt:
        _reject_foreign_files(store)
        mount_guard.register_root(store.root)
    if store.root == store.state_directory:
        return
    if adopt or not store.owner_path.exists():
        write_document(store.owner_path, Owner(live_root=resolve_path(store.home.live_root)), with_checksum=True)
    # The home's record distinguishes an empty mount point from a new cold root. A dry run creates no directory.
    is_claimed = str(store.root) in store.read_claimed_roots() and (store.state_directory / CLAIMS_FILE_NAME).exists()
    if not is_claimed and (store.default_root.is_dir() or not store.policy.dry_run):
        write_document(store.state_directory / CLAIMS_FILE_NAME, sorted({*store.read_claimed_roots(), str(store.root)}))
