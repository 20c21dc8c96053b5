"""Opens the source of an import: a bundle, DSH's own export, a cold root or a DSH home. It is only read."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from pipeline.archive import attachments
from pipeline.archive.check import warnings
from pipeline.archive.exchange import home_source
from pipeline.archive.exchange.bundle import MANIFEST_NAME, Bundle
from pipeline.archive.exchange.session_source import SessionSource, open_shared_bundle
from pipeline.archive.store import Store
from pipeline.dsh import names
from pipeline.dsh.attachments import Attachment
from pipeline.dsh.home import DshHome
from pipeline.notices import Notice, exchange as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import list_names, open_for_read
from pipeline.util.paths import is_same_path, to_extended_path


@dataclass
class ImportSource:
    """The sessions and attachments that an import can copy."""

    sessions: list[SessionSource]
    # Returns a reader for an attachment, or None if the source lacks it.
    open_attachment: Callable[[Attachment], AbstractContextManager[IO[bytes]] | None]
    # The reasons why `sessions` omits sessions of the source.
    notices: list[Notice] = field(default_factory=list)


@contextmanager
def open_import_source(store: Store, path: Path) -> Iterator[ImportSource]:
    """Yield the source at `path`. An invalid source raises InvalidInputError before anything is written."""
    if path.is_file():
        with open_shared_bundle(to_extended_path(path)) as bundle:
            bundle.validate_layout()
            yield _read_zip_source(store, bundle)
    elif (path / MANIFEST_NAME).is_file():
        yield _read_cold_root_source(store.with_root(path))
    elif path.is_dir():
        yield _read_home_source(store, path)
    else:
        raise InvalidInputError((notices.NOT_A_SOURCE if path.exists() else notices.NO_SOURCE)(path=path))


def _read_zip_source(store: Store, bundle: Bundle) -> ImportSource:
    def create_source(name: str, members: dict[str, str]) -> SessionSource:
        size = sum(bundle.sizes[member] for member in members.values())
        return SessionSource(name=name, size=size, source=bundle.path, members=members)

    def open_attachment(attachment: Attachment) -> AbstractContextManager[IO[bytes]] | None:
        member = attachment_members.get(attachment.digest)
        return bundle.open(member) if member else None

    if MANIFEST_NAME in bundle.sizes:
        sources = []
        for entry, members in bundle.list_sessions():
            document = name if (name := f"projcache/{entry.key}.json") in bundle.sizes else None
            sources.append(replace(create_source(entry.id, members), entry=entry, document=document))
    elif exported_logs := bundle.list_exported_logs():
        to_compress = _has_compressed_logs(store.home)
        sources = [replace(create_source(min(log.values()), log), to_compress=to_compress) for log in exported_logs]
    else:
        raise InvalidInputError(notices.NOT_A_SOURCE(path=bundle.path))
    attachment_members = bundle.list_attachments()
    return ImportSource(sources, open_attachment)


def _has_compressed_logs(home: DshHome) -> bool:
    """Return whether the live root uses compressed logs. DSH cannot list a root that mixes both kinds."""
    for directory in home.list_sessions():
        with suppress_and_log(OSError, IndexError):
            return names.is_compressed(names.filter_log_names(list_names(directory.path))[-1])
    return True


def _open_home_attachment(home: DshHome, attachment: Attachment) -> IO[bytes] | None:
    path = attachments.find_in_home(home, attachment)
    return open_for_read(path) if path else None


def _read_cold_root_source(source_store: Store) -> ImportSource:
    def open_attachment(attachment: Attachment) -> IO[bytes] | None:
        """Open the stored attachment. A cold root from an older release has none, so its home is searched too."""
        path = attachments.get_attachment_path(source_store, attachment.digest)
        home = DshHome(source_store.root.parent)
        return open_for_read(path) if os.path.isfile(path) else _open_home_attachment(home, attachment)

    sources = [SessionSource.from_entry(source_store, entry) for entry in source_store.catalog.get_entries().values()]
    omissions = (
        [notices.SOURCE_UNLISTED(path=source_store.root)] if warnings.list_unlisted_warnings(source_store) else []
    )
    return ImportSource(sources, open_attachment, omissions)


def _read_home_source(store: Store, path: Path) -> ImportSource:
    """Return the live sessions of the home or live root at `path`, and those of the home's default cold root."""
    is_live_root = home_source.is_live_root(path)
    home = DshHome(path.parent, path) if is_live_root else DshHome(path)
    roots, omissions = home_source.find_live_roots(home)
    cold_root = home.path / "coldstore"
    has_cold_root = not is_live_root and (cold_root / MANIFEST_NAME).is_file()
    if not (roots or omissions or has_cold_root):
        raise InvalidInputError(notices.NOT_A_SOURCE(path=path))
    source = (
        _read_cold_root_source(store.with_root(cold_root))
        if has_cold_root
        else ImportSource([], partial(_open_home_attachment, home))
    )
    if not (is_live_root or is_same_path(home.path, store.home.path)):
        omissions += home_source.list_other_cold_roots(store, home)
    to_compress = _has_compressed_logs(store.home)
    live_sessions = [
        session
        for root in roots
        if not is_same_path(root, store.home.live_root)
        for session in home_source.list_live_sources(home, root, to_compress=to_compress)
    ]
    return ImportSource(live_sessions + source.sessions, source.open_attachment, omissions + source.notices)
