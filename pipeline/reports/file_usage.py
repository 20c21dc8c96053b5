"""Reports the count and size of the files in a home and its cold root, by category."""

import os

import msgspec

from pipeline.archive.store import Store
from pipeline.documents import Document
from pipeline.dsh import names
from pipeline.util.diagnostics import suppress_and_log


class FileKind(Document, kw_only=True):
    """The count and size of one category of files. `rebuilt` says whether they are regenerated when deleted."""

    kind: str
    files: int = 0
    size: int = msgspec.field(name="bytes", default=0)
    rebuilt: bool
    note: str


_SESSION_DIRECTORY_NAMES = ("sessions", "projcache", "packs", "trash", "attachments", "staging")
_KINDS = {
    "configuration": (False, "settings, credentials, profiles, pins and reminders"),
    "logs": (False, "the only copy of each live session"),
    "caches": (True, "DSH rebuilds a session's entry when it is next opened"),
    "locks": (True, "empty; DSH makes them again"),
    "attachments": (False, "shared between sessions; a turn fails without them"),
    "cold tier": (False, "the only copy of each cold or trashed session"),
    "coldstore's index and caches": (True, "coldstore rebuilds them"),
    "coldstore's records": (False, "the catalog, batches, policy and marks"),
    "reserve": (True, "space that coldstore gives up when the disk is full"),
}


def group_files_by_kind(store: Store) -> list[FileKind]:
    """Return the count and size of the files in the home and the cold root, by category."""
    home = store.home
    home.require_roots()
    # The first matching prefix determines the kind.
    kinds_by_prefix = [
        (f"{store.index_path}", "coldstore's index and caches"),
        (f"{store.cache_directory}{os.sep}", "coldstore's index and caches"),
        (f"{home.live_root}{os.sep}", "logs"),
        (f"{home.storage_root / 'session_projcache'}", "caches"),
        (f"{home.path / 'attachments'}{os.sep}", "attachments"),
        (f"{store.root / 'reserve'}", "reserve"),
        *((f"{store.root / name}{os.sep}", "cold tier") for name in _SESSION_DIRECTORY_NAMES),
        *((f"{root}{os.sep}", "coldstore's records") for root in (store.root, store.workdir, store.state_directory)),
    ]
    kinds = {kind: FileKind(kind=kind, rebuilt=rebuilt, note=note) for kind, (rebuilt, note) in _KINDS.items()}
    roots = {home.path, home.live_root, home.storage_root, store.root, store.workdir}
    for root in roots:
        for directory, subdirectories, files in os.walk(root):
            # Each root is walked on its own, which also follows one that is a symlink.
            subdirectories[:] = [name for name in subdirectories if f"{directory}{os.sep}{name}" not in map(str, roots)]
            for name in files:
                path = f"{directory}{os.sep}{name}"
                kind = next((kind for prefix, kind in kinds_by_prefix if path.startswith(prefix)), "configuration")
                totals = kinds["locks" if name == names.LOCK_FILE else kind]
                with suppress_and_log(OSError):
                    totals.size += os.lstat(path).st_size
                    totals.files += 1
    return list(kinds.values())
