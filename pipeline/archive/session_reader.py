"""Reads a cold session, hiding from callers whether it is a directory or a pack member."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from pipeline.archive.catalog.catalog import Catalog
from pipeline.archive.catalog.model import PackLocation
from pipeline.dsh import frames
from pipeline.dsh.log import LogReader
from pipeline.dsh.session import ReadableSession, SessionDirectory
from pipeline.util.paths import to_extended_path

T = TypeVar("T")


class StoredSession(msgspec.Struct, gc=False, array_like=True):
    """A cold session that implements `ReadableSession`, and stays readable when it is packed or unpacked."""

    root: str
    key: str
    size: int
    packed: PackLocation | None

    @property
    def group(self) -> tuple[str, int] | None:
        """Return the pack name and offset by which reads are ordered, or None for a plain session."""
        return self.packed.group if self.packed else None

    def open_log(self, *, exact: bool = False) -> LogReader:
        """Return a reader of the newest log. See `ReadableSession.open_log` for `exact`."""
        return self._call_with_retry(lambda session: session.open_log(exact=exact))

    def get_stamp_and_size(self) -> tuple[str, int]:
        """Return a token that changes with the stored log, and the size in bytes."""
        return self._call_with_retry(lambda session: session.get_stamp_and_size())

    def find_framing_fault(self) -> frames.FramingFault | None:
        """Return the fault in the log's zstd framing, or None."""
        return self._call_with_retry(lambda session: session.find_framing_fault())

    def is_readable_by_others(self) -> bool:
        """Return whether the file mode lets other users read the session."""
        return self._call_with_retry(lambda session: session.is_readable_by_others())

    def _call_with_retry(self, action: Callable[[ReadableSession], T]) -> T:
        """Return the result of `action`, retrying at the session's new location if it has moved.

        Readers take no lock, so the session may have been packed, repacked or unpacked since it was listed.
        """
        while True:
            try:
                return action(self._resolve_session())
            except FileNotFoundError:
                entry = Catalog(Path(self.root)).get_entries().get(self.key)
                if entry is None or entry.packed == self.packed:
                    raise
                self.packed = entry.packed

    def _resolve_session(self) -> ReadableSession:
        if self.packed is None:
            return SessionDirectory(
                to_extended_path(os.path.join(self.root, "sessions", self.key)), self.size, is_final=True
            )
        from pipeline.archive.packs.reader import PackedSession

        return PackedSession(to_extended_path(os.path.join(self.root, "packs")), self.packed, self.size)
