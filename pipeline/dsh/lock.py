"""Implements DSH's write lock on a session: `flock` on POSIX, a named semaphore on Windows."""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from pipeline.dsh.names import LOCK_FILE
from pipeline.util.diagnostics import suppress_and_log


class SessionLockedError(Exception):
    """Another process holds the session's lock."""

    def __init__(self) -> None:
        super().__init__("DSH has it open")


def get_semaphore_name(lock_path: str) -> str:
    """Return the name of the Windows semaphore that DSH derives from `lock_path`."""
    return "Local\\dsh-session-lock-" + hashlib.sha256(lock_path.lower().encode()).hexdigest()


if sys.platform == "win32":
    from pipeline.dsh.process import list_path_spellings
    from pipeline.util import paths, win32

    def _list_semaphore_names(directory: str) -> list[str]:
        """Return a semaphore name for each spelling of `directory`.

        Drive letters, junctions and `subst` give a directory several paths, and DSH locks only the one that it uses.
        """
        root, project, name = paths.to_display_path(directory).rsplit(os.sep, 2)
        lock_paths = (os.path.join(spelling, project, name, LOCK_FILE) for spelling in list_path_spellings(root))
        return sorted(set(map(get_semaphore_name, lock_paths)))

    @contextmanager
    def hold_lock(directory: str) -> Iterator[None]:
        """Hold the session's lock. Raises SessionLockedError, or FileNotFoundError if `directory` is absent."""
        os.stat(paths.to_extended_path(directory))
        with ExitStack() as stack:
            for name in _list_semaphore_names(directory):
                if not (handle := win32.acquire_semaphore(name)):
                    raise SessionLockedError
                stack.callback(win32.release_semaphore, handle)
            yield

    def is_lock_held(directory: str) -> bool:
        """Return whether a process holds the lock of the session in `directory`, without creating anything."""
        # The semaphore exists only while it is held. Acquiring it as a probe would block DSH or another scan.
        return any(map(win32.semaphore_exists, _list_semaphore_names(directory)))

    def raise_descriptor_limit() -> None:
        """Do nothing, because Windows has no low limit on handles."""

else:
    import fcntl
    import resource

    @contextmanager
    def hold_lock(directory: str) -> Iterator[None]:
        """Hold the session's lock. Raises SessionLockedError, or FileNotFoundError if `directory` is absent."""
        path = f"{directory}/{LOCK_FILE}"
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SessionLockedError from None
            # The file may have been replaced between our open and our flock.
            if not os.path.samestat(os.fstat(descriptor), os.stat(path)):
                raise SessionLockedError
            yield
        finally:
            os.close(descriptor)

    def is_lock_held(directory: str) -> bool:
        """Return whether a process holds the lock of the session in `directory`, without creating anything."""
        try:
            descriptor = os.open(f"{directory}/{LOCK_FILE}", os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError:
            return False
        try:
            # The probe is a shared lock, so that concurrent scans do not mistake each other for DSH.
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(descriptor)
        return False

    def raise_descriptor_limit() -> None:
        """Raise the descriptor limit, because a family is locked at once and may exceed the default limit."""
        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress_and_log(ValueError, OSError):
            max_descriptors = 10_240 if hard_limit == resource.RLIM_INFINITY else hard_limit
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, max_descriptors), hard_limit))
