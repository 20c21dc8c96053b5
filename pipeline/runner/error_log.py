"""Logs the stderr output of scheduled runs, which Task Scheduler and launchd discard."""

import io
import sys
import time
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

from pipeline.archive.store import Store
from pipeline.notices.errors import ColdstoreError, describe_error
from pipeline.policy.layers import GlobalOptions, Settings
from pipeline.policy.model import Policy
from pipeline.runner.sweep_history import is_home_writable
from pipeline.util import filesystem, formatting
from pipeline.util.credentials import mask_credentials
from pipeline.util.diagnostics import suppress_and_log

_MAX_LOG_BYTES = 64 << 10


def _create_default_store(home: Path) -> Store:
    return Store(Settings(GlobalOptions(str(home)), Policy(), {}))


def get_error_log_path(home: Path) -> Path:
    """Return the log's path.

    It is in `home`, so it is reachable when the policy is invalid or the cold root is unmounted.
    """
    return _create_default_store(home).state_directory / "errors.log"


@contextmanager
def record_stderr(home: Path, *, quiet: bool) -> Iterator[None]:
    """Log the block's stderr output and any exception that ends it, and pass both on to the caller.

    With `quiet`, the same text is passed on only once a day, because cron mails it. The exit code stays the same.
    """
    captured, failure = io.StringIO(), None
    try:
        with redirect_stderr(captured):
            yield
    except Exception as error:
        failure = error
    finally:
        text = (captured.getvalue() + _describe_failure(failure)).strip()
        if text:
            _append_to_log(home, text)
        is_repeated = bool(quiet and text) and _is_repeated(home, text)
        if sys.stderr and not is_repeated:
            sys.stderr.write(captured.getvalue())
    if failure and is_repeated:
        raise SystemExit(failure.exit_code if isinstance(failure, ColdstoreError) else 1)
    if failure:
        raise failure


def _describe_failure(error: Exception | None) -> str:
    if error is None:
        return ""
    is_expected = isinstance(error, ColdstoreError | OSError)
    return describe_error(error) if is_expected else "".join(traceback.format_exception(error))


def _is_repeated(home: Path, text: str) -> bool:
    from pipeline.notifications import failures

    store = _create_default_store(home)
    return is_home_writable(store) and not failures.record_output(store, text)


def remove_session_lines(home: Path, session_ids: Collection[str]) -> None:
    """Remove the lines that contain any of `session_ids` from the log of `home`, and keep all other errors."""
    if not (path := get_error_log_path(home)).exists():
        return
    content = filesystem.read_bytes(path)
    if logged_ids := [encoded for encoded in map(str.encode, session_ids) if encoded in content]:
        lines = content.splitlines(keepends=True)
        if kept_lines := [line for line in lines if not any(encoded in line for encoded in logged_ids)]:
            filesystem.write_atomically(path, kept_lines)
        else:
            filesystem.remove_file(path)


def _append_to_log(home: Path, text: str) -> None:
    path, now = get_error_log_path(home), time.strftime("%Y-%m-%d %H:%M:%S")
    lines = "".join(
        f"{now}  {line}\n" for line in mask_credentials(formatting.strip_control_characters(text)).splitlines()
    ).encode()
    with suppress_and_log(OSError):
        content = (filesystem.read_bytes(path) if path.exists() else b"") + lines
        if len(content) > _MAX_LOG_BYTES:
            content = content[-_MAX_LOG_BYTES:].partition(b"\n")[2]
        if is_home_writable(_create_default_store(home)):
            filesystem.write_atomically(path, content, durable=False)
