"""Tracks running requests, so that a page can show their progress even if it was loaded after they began."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec

from pipeline.util import progress


class RequestCancelled(BaseException):
    """The client has disconnected. Like KeyboardInterrupt, this is not caught by handlers of Exception."""


class Task(msgspec.Struct, eq=False):
    """The progress of one request. `changes` is true for a route of the kind `change`."""

    changes: bool
    # The id of the batch that the request commits or resumes.
    batch: str | None = None
    label: str = ""
    done: int = 0
    total: int = 0


class TaskRegistry:
    """The running tasks of all server threads."""

    def __init__(self) -> None:
        self._tasks: list[Task] = []
        # The reply to the last change.
        self.last_reply: object = None

    @contextmanager
    def track_task(self, task: Task, is_abandoned: Callable[[], bool]) -> Iterator[None]:
        """Register `task` and record its progress.

        Once `is_abandoned` returns true, the next progress report raises RequestCancelled.
        """

        def report_progress(label: str, completed: int, total: int) -> None:
            task.label, task.done, task.total = label, completed, total
            if completed < total and is_abandoned():
                raise RequestCancelled

        self._tasks.append(task)
        token = progress.reporter.set(report_progress)
        try:
            yield
        finally:
            progress.reporter.reset(token)
            self._tasks.remove(task)

    def get_running_batch(self) -> str | None:
        """Return the id of the batch that is being committed or resumed, or None."""
        return next((task.batch for task in self._tasks[:] if task.batch), None)

    def get_state(self) -> dict[str, object]:
        """Return the running change, the newest task with progress and, if no change is running, the last change's
        reply.
        """
        progressing_task = next((task for task in self._tasks[::-1] if task.done < task.total), None)
        change_task = next((task for task in self._tasks[:] if task.changes), None)
        return {"change": change_task, "reading": progressing_task, "outcome": None if change_task else self.last_reply}
