"""Detects whether a path is on a network file system."""

import sys
from pathlib import PurePosixPath, PureWindowsPath

from pipeline.util.paths import AnyPath, resolve_path

# Linux has no flag for it. A FUSE file system (sshfs, rclone) counts, unless it is `fuseblk` on a local device.
_LINUX_NETWORK_TYPES = frozenset(
    {"nfs", "nfs4", "cifs", "smb3", "afs", "ceph", "coda", "lustre", "gpfs", "beegfs", "gfs2", "ocfs2", "fuse"}
    # The host's directories in a virtual machine or in WSL.
    | {"9p", "drvfs", "virtiofs", "vboxsf", "prl_fs"}
)


def is_on_network_disk(path: AnyPath) -> bool:
    """Return whether `path`, with its links resolved, is on a network file system."""
    resolved_path = resolve_path(path)
    if sys.platform == "win32":
        from pipeline.util import win32

        drive = PureWindowsPath(resolved_path).drive
        return drive.startswith("\\\\") or win32.is_remote_drive(drive)
    return _is_on_network_mount(PurePosixPath(resolved_path))


def _is_on_network_mount(path: PurePosixPath) -> bool:
    import psutil

    try:
        mounts = {PurePosixPath(mount.mountpoint): mount for mount in psutil.disk_partitions(all=True)}
    except OSError:  # a sandbox without /proc
        return False
    if (mount := next((mounts[parent] for parent in (path, *path.parents) if parent in mounts), None)) is None:
        return False
    if sys.platform == "darwin":
        return "local" not in mount.opts.split(",")
    return mount.fstype.partition(".")[0] in _LINUX_NETWORK_TYPES
