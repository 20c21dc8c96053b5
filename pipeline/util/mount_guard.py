"""Refuses writes below a registered root after its disk is unmounted, so that none goes to the empty mount point."""

import errno
import os
from pathlib import Path

from pipeline.util.paths import resolve_path, to_display_path

_root_identities: dict[str, tuple[int, int]] = {}


class RootUnavailableError(OSError):
    """A registered root is missing, or is no longer the directory that was registered."""

    def __init__(self, root: str) -> None:
        super().__init__(errno.ENODEV, "The cold root went away during this run, so its disk may be unmounted", root)


def register_root(root: Path) -> None:
    """Record the device and inode of `root` for `require_root`, or unregister `root` if it does not exist."""
    identity = _read_identity(str(root))
    for root_path in {to_display_path(root), resolve_path(root)}:
        if identity:
            _root_identities[root_path] = identity
        else:
            _root_identities.pop(root_path, None)


def require_root(path: str | Path) -> None:
    """Raise RootUnavailableError if `path` is in a registered root whose device or inode has changed."""
    path_prefix = to_display_path(path) + os.sep
    for root, identity in list(_root_identities.items()):
        if path_prefix.startswith(root.rstrip(os.sep) + os.sep) and _read_identity(root) != identity:
            raise RootUnavailableError(root)


def _read_identity(root: str) -> tuple[int, int] | None:
    try:
        status = os.stat(root)
    except OSError:
        return None
    return status.st_dev, status.st_ino
