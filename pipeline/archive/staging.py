"""Stages directories while they are written or removed, so that a partial one is never mistaken for a session."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import make_directory, remove_file, remove_tree, rename_path, sync_directory, sync_file
from pipeline.util.parallel import get_io_thread_count, map_in_threads

STAGING_NAME_PATTERN = re.compile(r"[0-9a-f]{16}(?P<disposable>\.spent)?")
_REMOVAL_BATCH_SIZE = 20


def create_staging_path(staging: str, *, disposable: bool = False) -> str:
    """Return an unused path in `staging`.

    `disposable` marks content that is safe elsewhere or is to be destroyed. Cleanup inspects all other content before
    removing it.
    """
    return os.path.join(staging, os.urandom(8).hex() + (".spent" if disposable else ""))


def move_to_staging(directory: str, staging: str, *, disposable: bool = False) -> str:
    """Rename `directory` into `staging`, and return its new path."""
    make_directory(staging)
    rename_path(directory, staged_path := create_staging_path(staging, disposable=disposable))
    return staged_path


def discard_directory(directory: str, staging: str, *, disposable: bool = False) -> None:
    """Remove a redundant copy by way of `staging`. What cannot be removed now is left for a later run."""
    staged_path = move_to_staging(directory, staging, disposable=disposable)
    sync_directory(os.path.dirname(directory))
    with suppress_and_log(OSError):
        remove_tree(staged_path)


def remove_large_tree(directory: str) -> None:
    """Remove a directory with many sessions in threads, since most of the time is spent waiting for the disk."""

    def remove_batch(names: list[str]) -> None:
        for path in (os.path.join(directory, name) for name in names):
            (remove_tree if os.path.isdir(path) else remove_file)(path)

    names = os.listdir(directory)
    batches = [names[start : start + _REMOVAL_BATCH_SIZE] for start in range(0, len(names), _REMOVAL_BATCH_SIZE)]
    list(map_in_threads(remove_batch, batches, get_io_thread_count(len(batches))))
    remove_tree(directory)


@contextmanager
def create_scratch_directory(staging: str) -> Iterator[str]:
    """Yield a directory for disposable copies. It is removed on exit, or else by a later run."""
    make_directory(directory := create_staging_path(staging, disposable=True))
    try:
        yield directory
    finally:
        with suppress_and_log(OSError):
            remove_tree(directory)


def sync_tree(directory: str) -> None:
    """Sync every file and directory below `directory`, which another program has written."""
    # Windows syncs only files that are open for writing, which a read-only attachment cannot be.
    ignored_errors = [PermissionError] if sys.platform == "win32" else []
    for parent, _, files in os.walk(directory):
        for name in files:
            with suppress_and_log(*ignored_errors):
                descriptor = os.open(os.path.join(parent, name), os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
                try:
                    sync_file(descriptor)
                finally:
                    os.close(descriptor)
        sync_directory(parent)
