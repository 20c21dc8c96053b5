"""Detects DSH's SQLite back end, under which the logs in the live root are stale.

DSH imports a log when it first reads it and never updates the log again. The database is the only reliable sign,
because a back end that `--patch` selects leaves no other. This module never opens it.
"""

import hashlib
import os
from pathlib import Path

from pipeline.notices import Notice, dsh as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.util import paths

_DIRECTORY_NAME = ".segments"


class SqliteBackendError(InvalidInputError):
    """The operation needs the live sessions, which are in DSH's SQLite database."""


def detect_backend(live_root: Path) -> Notice | None:
    """Return the notice to give the user if `live_root` has a session database, and None otherwise."""
    database_path = live_root / _DIRECTORY_NAME / "sessions.sqlite"
    return (
        notices.SQLITE_BACKEND(path=database_path) if os.path.lexists(paths.to_extended_path(database_path)) else None
    )


def list_notices(live_root: Path) -> list[Notice]:
    """Return the notices that a result must carry because it omits the live sessions of `live_root`."""
    return [notice] if (notice := detect_backend(live_root)) else []


def require_log_backend(live_root: Path) -> None:
    """Raise SqliteBackendError if `live_root` has a session database."""
    if notice := detect_backend(live_root):
        raise SqliteBackendError(notice)


def has_session(live_root: Path, session_id: str) -> bool:
    """Return whether DSH has written the marker file that routes `session_id` to the database."""
    digest = hashlib.sha256(session_id.encode(errors="replace")).hexdigest()
    return os.path.exists(paths.to_extended_path(live_root / _DIRECTORY_NAME / f"{digest}.json"))
