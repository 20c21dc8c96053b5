"""Defines the errors that reach the user as one message and an exit code."""

import os
import sys

from pipeline.util.errors import ColdstoreError as ColdstoreError
from pipeline.util.system_causes import get_system_cause


class InvalidInputError(ColdstoreError):
    """The arguments, the policy, a batch or a state file is invalid. No session has moved."""

    exit_code = 2


class LockTimeoutError(ColdstoreError):
    """Another run holds the lock on the cold root."""

    exit_code = 3


class NotFoundError(ColdstoreError):
    """No session matches the requested name."""


def describe_error(error: Exception) -> str:
    """Return the message of `error` for a user, with an OSError's path and without its error number."""
    from pipeline.util.paths import to_display_path

    if isinstance(error, OSError) and error.strerror:
        text = to_display_path(f"{error.strerror}: {error.filename}" if error.filename else error.strerror)
        if get_system_cause(error) == "macos-privacy":
            text += f" (macOS may be denying access: give {os.path.realpath(sys.executable)} Full Disk Access)"
        return text
    return to_display_path(str(error))


def describe_extra_installation(extra: str) -> str:
    """Return the instruction for adding the optional dependencies `extra` to this installation.

    `pip install` would not reach the environment that uv or pipx manages.
    """
    return (
        f'Install coldstore again with "{extra}" in the brackets: in a clone, run '
        '`uv tool install ".[ui,notify,mcp]"`, or `pipx install --force` or `pip install` with that argument.'
    )
