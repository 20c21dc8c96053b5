"""Collects the warnings that accompany every result about the cold tier until their cause is resolved."""

from pipeline.archive.packs import pack_files
from pipeline.archive.store import Store
from pipeline.notices import Notice, archive as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import list_names


def collect_warnings(store: Store, *, quick: bool = False) -> list[Notice]:
    """Return the warnings about former roots, quarantined items and unlisted sessions.

    With `quick`, only a stale manifest is detected, which avoids loading it to find unlisted sessions.
    """
    warnings = [] if store.settings.options.cold else list_former_root_warnings(store)
    # The command that needs a damaged record reports it.
    with suppress_and_log(InvalidInputError):
        warnings += list_quarantine_warnings(store)
    with suppress_and_log(InvalidInputError):
        warnings += _list_stale_warnings(store) if quick else list_unlisted_warnings(store)
    return warnings


def list_unlisted_warnings(store: Store) -> list[Notice]:
    """Return a warning if sessions on disk are missing from the manifest, or if the manifest is stale."""
    session_count = len(store.catalog.list_unlisted_keys()) + len(find_unlisted_in_packs(store))
    return [notices.UNLISTED(number=session_count)] if session_count else _list_stale_warnings(store)


def _list_stale_warnings(store: Store) -> list[Notice]:
    return [notices.MANIFEST_STALE(path=store.catalog.manifest_path)] if store.catalog.is_stale() else []


def find_unlisted_in_packs(store: Store) -> list[str]:
    """Return the packs that the manifest lacks and the ids of inconsistent members. It is empty during a move."""
    if (version := store.catalog.get_version()) is None:
        return []
    inconsistent = pack_files.find_inconsistent_packs(store.packs_directory, store.catalog.read_manifest())
    names = [name for ids in inconsistent.values() for name in ids]
    return names if names and store.catalog.get_version() == version else []


def list_quarantine_warnings(store: Store) -> list[Notice]:
    """Return a warning for each quarantined item in the trash."""
    items = store.catalog.read_manifest().trash.items() if store.catalog.has_quarantined_items() else ()
    return [notices.SET_ASIDE(id=item.entry.id, name=name) for name, item in items if item.quarantined]


def list_former_root_warnings(store: Store) -> list[Notice]:
    """Return a warning for each former cold root that still has sessions, as after a change of `coldRoot`."""
    counts = {root: _count_cold_sessions(store.with_root(root)) for root in store.find_former_roots()}
    return [
        notices.LEFT_BEHIND(root=root, number=session_count) for root, session_count in counts.items() if session_count
    ]


def _count_cold_sessions(store: Store) -> int:
    """Return the number of cold sessions, or 0 if the root is unreachable."""
    with suppress_and_log(OSError, InvalidInputError):
        manifest = store.catalog.read_manifest()
        member_count = sum(len(pack.members.keys() - pack.dead) for pack in manifest.packs.values())
        unknown_pack_count = len(set(pack_files.list_pack_names(store.packs_directory)) - manifest.packs.keys())
        trashed_count = sum(bool(item.entry.packed) for item in manifest.trash.values())
        return len(list_names(store.sessions_directory)) + member_count + unknown_pack_count - trashed_count
    return 0
