"""Creates small file systems and fills them. Tests that use this module must be marked `isolated`."""

import shutil
import subprocess
from contextlib import suppress


def mount_tmpfs(path, size="8m"):
    """Mount a tmpfs of `size` at `path`, and return `path`."""
    path.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", path], check=True)
    return path


def fill_disk(mount_point):
    """Write to the file `filler` in `mount_point` until no space is free."""
    with suppress(OSError), open(mount_point / "filler", "ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))
    assert shutil.disk_usage(mount_point).free == 0
