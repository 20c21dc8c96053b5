"""Reports the progress of long operations to a callback that the front end may install."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

# The callback receives a label, the number of completed steps and the total number of steps.
reporter: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("reporter", default=None)


def track_progress(items: Iterable[T], label: str, total: int) -> Iterator[T]:
    """Yield `items`, and report to the installed `reporter` how many of `total` are complete."""
    report = reporter.get()
    if report is None:
        yield from items
        return
    try:
        for completed_count, item in enumerate(items):
            report(label, completed_count, total)
            yield item
    finally:
        report(label, total, total)
