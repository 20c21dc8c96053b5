"""Formats the text of notifications, which never names a path or a session."""

from platform import node

from pipeline.util import formatting
from pipeline.util.system_causes import SystemCause

_SYSTEM_CAUSE_TEXTS: dict[SystemCause, str] = {
    "disk-full": "a disk is full",
    "access-denied": "access to a file was denied",
    "macos-privacy": "macOS denied access to a file, probably because Python lacks Full Disk Access",
    "io-error": "a disk reported an error",
}


def format_sweep_summary(frozen_count: int, size: int, cleared_count: int) -> str:
    """Return a summary of the frozen sessions, their `size` in bytes and the cleared cache documents."""
    description = (
        f"{formatting.format_count(frozen_count, 'session')} ({formatting.format_size(size)})"
        if frozen_count
        else "no sessions"
    )
    text = f"Froze {description} on {node()}."
    return (
        f"{text} Cleared {formatting.format_count(cleared_count, 'leftover cache document')}."
        if cleared_count
        else text
    )


def describe_cause(system_cause: SystemCause | None, default_text: str) -> str:
    """Return the text for `system_cause`, or `default_text` if it is None."""
    return _SYSTEM_CAUSE_TEXTS[system_cause] if system_cause else default_text


def format_failure_message(cause: str) -> str:
    """Return the notification for a sweep that ended early because of `cause`."""
    return f"The sweep on {node()} failed: {cause}. See `coldstore status`."


def format_recovery_message() -> str:
    """Return the notification for the first sweep that succeeds after a notified failure."""
    return f"Sweeps on {node()} work again."
