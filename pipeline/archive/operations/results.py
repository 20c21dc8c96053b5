"""Defines the per-session results of a restore, delete, pack or unpack."""

from typing import Literal

from pipeline.archive.catalog.model import Entry
from pipeline.documents import Document
from pipeline.notices import Notice, sessions as notices
from pipeline.notices.errors import describe_error
from pipeline.util import formatting
from pipeline.util.credentials import mask_credentials
from pipeline.util.paths import to_display_path
from pipeline.util.system_causes import get_system_cause

Success = Literal["restored", "would-restore", "deleted", "packed", "unpacked"]


class SessionResult(Document, kw_only=True):
    """The outcome of an operation for one session."""

    id: str
    title: str | None = None
    parent: str | None = None
    outcome: Success | Literal["failed"]
    path: str | None = None
    # The cause of a failure, as English text and as a notice.
    detail: str | None = None
    notice: Notice | None = None


class OperationReport(Document):
    """The per-session results of an operation, and its notices."""

    sessions: list[SessionResult]
    notices: list[Notice] = []

    @property
    def failures(self) -> list[SessionResult]:
        """Return the results whose outcome is "failed"."""
        return [result for result in self.sessions if result.outcome == "failed"]


def build_result(entry: Entry, outcome: Success, path: str | None) -> SessionResult:
    """Return the successful result for `entry`, with credentials masked in its title and `path`."""
    return SessionResult(
        id=entry.id,
        title=mask_credentials(entry.title or "") or None,
        parent=entry.parent,
        outcome=outcome,
        path=path and mask_credentials(formatting.replace_surrogates(to_display_path(path))),
    )


def build_failure(session_id: str, cause: Notice, title: str | None = None) -> SessionResult:
    """Return the failed result for `session_id`, with credentials masked in `title`."""
    return SessionResult(
        id=session_id, title=mask_credentials(title or "") or None, outcome="failed", detail=str(cause), notice=cause
    )


def build_move_error_notice(error: Exception) -> Notice:
    """Return the notice for a move that raised `error`, with credentials masked."""
    return notices.NOT_MOVED(cause=mask_credentials(describe_error(error)), system_cause=get_system_cause(error))
