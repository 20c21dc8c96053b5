"""Classifies the errors of the operating system and of SQLite, so that a cause can be stored without its message."""

import errno
import sys
from typing import Literal

SystemCause = Literal["disk-full", "access-denied", "macos-privacy", "io-error"]

_CAUSES_BY_ERRNO: dict[int | None, SystemCause] = {
    errno.ENOSPC: "disk-full",
    errno.EDQUOT: "disk-full",
    errno.EACCES: "access-denied",
    errno.EPERM: "access-denied",
    errno.EROFS: "access-denied",
    errno.EIO: "io-error",
}
# SQLite's primary result codes PERM, READONLY, IOERR and FULL. Importing sqlite3 would slow every start.
_CAUSES_BY_SQLITE_CODE: dict[int, SystemCause] = {
    3: "access-denied",
    8: "access-denied",
    10: "io-error",
    13: "disk-full",
}
# Python maps sharing and lock violations to EACCES, although no permission is missing.
_WINDOWS_LOCK_ERRORS = (32, 33)


def get_system_cause(error: BaseException | None) -> SystemCause | None:
    """Return the cause of `error`, or of the error that was being handled when it was raised, or None if unknown."""
    if error is None or getattr(error, "winerror", None) in _WINDOWS_LOCK_ERRORS:
        return None
    if isinstance(error, OSError):
        # macOS reports a denial by its privacy controls as EPERM, and one by file permissions as EACCES.
        is_privacy_denial = sys.platform == "darwin" and error.errno == errno.EPERM
        return "macos-privacy" if is_privacy_denial else _CAUSES_BY_ERRNO.get(error.errno)
    sqlite_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return _CAUSES_BY_SQLITE_CODE.get(sqlite_code) or get_system_cause(error.__context__)
