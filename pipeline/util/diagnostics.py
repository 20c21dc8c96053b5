"""Logs the errors that the code handles without reporting them, so that `--debug` shows their causes."""

import logging
import traceback
from types import TracebackType

logger = logging.getLogger(__name__)


def log_suppressed(error: BaseException) -> None:
    """Log the type of `error` and the line that caught it, with the cause and path of an OSError.

    Other messages are omitted, because they may quote a session's text.
    """
    if not logger.isEnabledFor(logging.DEBUG):
        return
    frame, line_number = next(traceback.walk_tb(error.__traceback__))
    detail = f": {error.strerror}: {error.filename}" if isinstance(error, OSError) and error.strerror else ""
    logger.debug("%s:%d suppressed %s%s", frame.f_globals["__name__"], line_number, type(error).__name__, detail)


class suppress_and_log:
    """Like `contextlib.suppress`, but passes each suppressed error to `log_suppressed`."""

    def __init__(self, *error_types: type[BaseException]) -> None:
        self._error_types = error_types

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        if not isinstance(error, self._error_types):
            return False
        log_suppressed(error)
        return True
