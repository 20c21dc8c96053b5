"""Runs a function over many items in worker processes or threads, if the work outweighs the start-up cost."""

import logging
import os
import signal
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from operator import itemgetter
from typing import Any, Protocol, TypeVar

from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.errors import ColdstoreError
from pipeline.util.progress import track_progress

logger = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

# Cost is measured in bytes of stored log. Opening a session costs about as much as reading this many.
_COST_PER_ITEM = 16 << 10
_CHUNK_COST = 1 << 20
_COST_PER_WORKER = 4 << 20
_IO_THREAD_COUNT = 16
_MAX_FORK_RESIDENT_BYTES = 140 << 20


class SizedSession(Protocol):
    """The attributes of a session that determine which worker reads it."""

    @property
    def size(self) -> int:
        """Return the size of the session in bytes."""

    @property
    def group(self) -> tuple[str, int] | None:
        """Return the key of the storage that the session shares with others and its order there, or None."""


def map_in_processes(
    function: Callable[[T], R], items: Sequence[T], get_size: Callable[[T], int], label: str
) -> Generator[tuple[T, R]]:
    """Yield each item with its result from `function`, in no fixed order.

    `get_size` returns an item's size in bytes, and `label` names the progress report. Closing the generator terminates
    the workers. Raise ColdstoreError if a worker is killed.
    """
    return _map_units(function, [(get_size(item) + _COST_PER_ITEM, [item]) for item in items], label)


def map_sessions_in_processes(
    function: Callable[[T], R], items: Sequence[T], get_session: Callable[[T], SizedSession], label: str
) -> Generator[tuple[T, R]]:
    """Map like `map_in_processes`, but send sessions that are stored together to one worker, in order."""
    units, groups = [], defaultdict(list)
    for item in items:
        session = get_session(item)
        if group := session.group:
            groups[group[0]].append((group[1], session.size + _COST_PER_ITEM, item))
        else:
            units.append((session.size + _COST_PER_ITEM, [item]))
    for members in groups.values():
        members.sort(key=itemgetter(0))
        units.append((sum(cost for _, cost, _ in members), [item for *_, item in members]))
    return _map_units(function, units, label)


def map_in_threads(function: Callable[[T], R], items: Iterable[T], thread_count: int) -> Generator[R]:
    """Yield the results of `function` in the order of `items`. Use it for work that releases the GIL.

    `items` is consumed in the calling thread, at most `thread_count` items ahead of the results. If `thread_count` is
    0, `function` runs in the calling thread too.
    """
    if not thread_count:
        yield from map(function, items)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    pool = ThreadPoolExecutor(thread_count)
    futures = deque[Future[R]]()
    try:
        for item in items:
            futures.append(pool.submit(function, item))
            if len(futures) > thread_count:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def get_io_thread_count(task_count: int) -> int:
    """Return the number of threads for `task_count` tasks that sync files, or 0 if there are few tasks.

    Threads help because a file system commits concurrent syncs together.
    """
    return _IO_THREAD_COUNT if task_count > _IO_THREAD_COUNT else 0


def _map_units(function: Callable[[T], R], units: list[tuple[int, list[T]]], label: str) -> Generator[tuple[T, R]]:
    """Map `function` over `units`, each of which is a cost and the items that must go to the same worker."""
    chunks: list[list[T]] = []
    chunk_cost = _CHUNK_COST
    # The largest units go first, so that one large log does not delay the end while the other workers are idle.
    for cost, unit in sorted(units, key=itemgetter(0), reverse=True):
        if chunk_cost >= _CHUNK_COST:
            chunks.append([])
            chunk_cost = 0
        chunks[-1] += unit
        chunk_cost += cost
    items = [item for chunk in chunks for item in chunk]
    worker_count = min(get_core_count(), len(chunks), sum(cost for cost, _ in units) // _COST_PER_WORKER)
    logger.debug("%s: %d items in %d processes", label, len(items), max(worker_count, 1))
    results = (
        _map_chunks_in_workers(function, chunks, worker_count)
        if worker_count > 1
        else ((item, function(item)) for item in items)
    )
    with closing(results):
        yield from track_progress(results, label, len(items))


def get_core_count() -> int:
    """Return the number of CPU cores that worker processes may use."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return min(os.cpu_count() or 1, 60)  # Windows cannot wait on more handles


def _can_fork() -> bool:
    """Return whether to fork. That starts fastest, but the child eventually copies much of the parent's memory."""
    if sys.platform == "linux" and threading.active_count() == 1:
        with suppress_and_log(OSError), open("/proc/self/statm", "rb") as statm_file:
            return int(statm_file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") < _MAX_FORK_RESIDENT_BYTES
    return False


def _map_chunks_in_workers(
    function: Callable[[T], R], chunks: list[list[T]], worker_count: int
) -> Generator[tuple[T, R]]:
    """Yield each item with its result. The standard pools cannot stop mid-task, and queue unbounded results."""
    import multiprocessing
    from multiprocessing.connection import wait

    context: Any = multiprocessing.get_context("fork" if _can_fork() else "spawn")
    pending_chunks = iter(chunks)
    chunk_by_pipe: dict[Any, list[T]] = {}
    workers = []

    def send_next_chunk(pipe: Any) -> None:
        if chunk := next(pending_chunks, None):
            pipe.send(chunk)
            chunk_by_pipe[pipe] = chunk

    try:
        for _ in range(worker_count):
            parent_pipe, worker_pipe = context.Pipe()
            worker = context.Process(target=_run_worker, args=(function, worker_pipe), daemon=True)
            with _defer_signals():
                worker.start()
                workers.append((worker, parent_pipe))
            worker_pipe.close()
        for _, pipe in workers:
            send_next_chunk(pipe)
        while chunk_by_pipe:
            ready_pipes: list[Any] = wait(list(chunk_by_pipe))
            for pipe in ready_pipes:
                chunk, results = chunk_by_pipe.pop(pipe), pipe.recv()
                if isinstance(results, Exception):
                    raise results
                send_next_chunk(pipe)
                yield from zip(chunk, results, strict=True)
    except (EOFError, ConnectionError):
        raise ColdstoreError(
            "A worker process was killed, perhaps for lack of memory. Run the command again."
        ) from None
    finally:
        for worker, pipe in workers:
            worker.kill()
            worker.join()
            pipe.close()


@contextmanager
def _defer_signals() -> Iterator[None]:
    """Block SIGINT and SIGTERM, because Python discards an exception that is raised in a fork hook."""
    if sys.platform == "win32":
        yield
    else:
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _run_worker(function: Callable[[T], R], pipe: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    while True:
        chunk = pipe.recv()
        try:
            pipe.send([function(item) for item in chunk])
        except Exception as error:
            pipe.send(error)


def _exit_with_parent() -> None:
    """Exit when the parent process does. A forked worker shares the run lock, so it must not outlive it."""
    import multiprocessing

    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
