"""Simulates two restrictions of Windows that Wine does not enforce."""

import builtins
import errno
import io
import os
from contextlib import contextmanager, suppress

import pytest

from pipeline.dsh.names import LOCK_FILE

MAX_PATH = 260


@contextmanager
def enforce_max_path():
    """Raise FileNotFoundError for any path of `MAX_PATH` or more characters that lacks the extended prefix."""
    from pipeline.util import win32

    def limit_path_length(function):
        def call_with_limit(*arguments, **options):
            for path in (os.fspath(argument) for argument in arguments[:2] if isinstance(argument, str | os.PathLike)):
                if len(path) >= MAX_PATH and not path.startswith("\\\\?\\"):
                    raise FileNotFoundError(errno.ENOENT, "The system cannot find the path specified", path)
            return function(*arguments, **options)

        return call_with_limit

    os_functions = "chmod listdir lstat mkdir open remove rename replace rmdir scandir stat unlink utime"
    win32_functions = "flush_directory make_private_directory move_file open_shared"
    with pytest.MonkeyPatch.context() as patch:
        for module, names in ((os, os_functions), (win32, win32_functions), (io, "open"), (builtins, "open")):
            for name in names.split():
                patch.setattr(module, name, limit_path_length(getattr(module, name)))
        yield


@contextmanager
def record_open_files_at_rename():
    """Yield a list of the files that this process had open in a directory while renaming it. Linux only."""
    open_paths = []
    rename = os.rename

    def record_and_rename(source, target):
        for descriptor in os.listdir("/proc/self/fd"):
            with suppress(FileNotFoundError):
                path = os.readlink(f"/proc/self/fd/{descriptor}")
                # Windows has no lock file.
                if path.startswith(f"{source}/") and not path.removesuffix(" (deleted)").endswith(LOCK_FILE):
                    open_paths.append(path)
        rename(source, target)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "rename", record_and_rename)
        yield open_paths
