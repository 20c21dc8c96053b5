"""Defines the base of the errors that reach the user. It is in the lowest layer, so that every module can raise it."""

from typing import Any


class ColdstoreError(Exception):
    """A failure that the user gets as one message and an exit code.

    `message` is a `pipeline.notices.Notice`, which is kept as `notice` for translation, or an English string if only
    the command line can show the error.
    """

    exit_code = 1

    def __init__(self, message: object) -> None:
        super().__init__(message)
        self.notice: Any = None if isinstance(message, str) else message
