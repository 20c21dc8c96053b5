"""Reads and formats timestamps. They are epoch milliseconds, as in DSH's logs, and users see them in local time."""

import time

MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS


def now_ms() -> int:
    """Return the current time in epoch milliseconds."""
    return time.time_ns() // 1_000_000


def format_local_time(timestamp_ms: int | None, pattern: str = "%Y-%m-%d") -> str:
    """Format `timestamp_ms` in local time with the `strftime` `pattern`. Return dashes if it is None or 0."""
    return time.strftime(pattern, time.localtime(timestamp_ms // 1000)) if timestamp_ms else "-" * 10


def format_local_minute(timestamp_ms: int | None) -> str:
    """Format `timestamp_ms` as a local date with hours and minutes."""
    return format_local_time(timestamp_ms, "%Y-%m-%d %H:%M")


def format_file_timestamp(timestamp_ms: int) -> str:
    """Format `timestamp_ms` in UTC, in a form that is valid in a file name and sorts chronologically."""
    return time.strftime("%Y-%m-%dT%H-%M-%S", time.gmtime(timestamp_ms // 1000)) + f"-{timestamp_ms % 1000:03}Z"


def get_last_active_time(created_at: int | None, last_prompt_at: int | None, last_command_at: int | None) -> int:
    """Return the latest of the three timestamps, or 0 if none is set.

    `created_at` counts because a new fork inherits a prompt that is older than the fork.
    """
    return max(created_at or 0, last_prompt_at or 0, last_command_at or 0)
