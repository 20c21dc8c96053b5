"""Defines the base class of the DSH plugin's requests, and holds the state of one request."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pipeline.archive.ownership import open_store
from pipeline.archive.store import Store
from pipeline.documents import Document
from pipeline.notices import Language, Notice, plugin as notices
from pipeline.policy.layers import GlobalOptions
from pipeline.util import formatting
from pipeline.util.credentials import mask_credentials

TOOL_PREFIX = "coldstore_"


@dataclass
class PluginContext:
    """The options of one request, and the notices and moves that its reply accumulates."""

    options: GlobalOptions
    language: Language
    # DSH's start time, in milliseconds since the epoch.
    started_at: int
    # The reply carries these in addition to its data.
    notices: list[Notice] = field(default_factory=list)
    moves: list[Any] = field(default_factory=list)
    titles: dict[str, str] = field(default_factory=dict)

    @cached_property
    def store(self) -> Store:
        """Open the store on first use."""
        return open_store(self.options)

    def format_notice(self, notice: Notice) -> str:
        """Return the text of `notice` in the request's language, with known titles instead of session ids."""
        return notice.format_text(self.language, lambda session_id: self.titles.get(session_id, session_id))

    def record_title(self, session_id: str, title: str | None) -> None:
        """Use `title`, if there is one, in place of `session_id` in later notices."""
        if title:
            self.titles[session_id] = f"“{formatting.to_single_line(title)}”"

    def add_search_notices(self, search_notices: Iterable[Notice]) -> None:
        """Add `search_notices` to the reply, except those with an action that only the page and commands offer."""
        self.notices += [notice for notice in search_notices if not notice.action]

    def restore_sessions(self, names: Iterable[str], *, continued: str | None = None) -> tuple[list[str], list[str]]:
        """Restore the sessions in `names`, and return the restored ids and the failure messages."""
        from pipeline.api.restore import restore_sessions

        report = restore_sessions(self.store, list(names)).data
        for session in report.sessions:
            self.record_title(session.id, session.title)
        self.report_restored_sessions(continued)
        trash_messages = self.describe_trashed_sessions([session.id for session in report.failures])
        failures = [
            self.format_notice(notices.NOT_RESTORED(id=session.id, cause=session.notice)) for session in report.failures
        ]
        return [session.id for session in report.sessions if session.outcome == "restored"], failures + trash_messages

    def describe_trashed_sessions(self, ids: Collection[str]) -> list[str]:
        """Return a message for each of `ids` that is in the trash and in neither tier."""
        from pipeline.archive.operations.trash import list_trash_items
        from pipeline.archive.session_lookup import list_existing_ids

        items = {item.id: item for item in list_trash_items(self.store) if item.entry and item.id in ids} if ids else {}
        trashed_ids = sorted(items.keys() - list_existing_ids(self.store)) if items else []
        for session_id in trashed_ids:
            entry = items[session_id].entry
            self.record_title(session_id, mask_credentials(entry.title) if entry and entry.title else None)
        return [self.format_notice(notices.IN_TRASH(id=session_id, name=session_id)) for session_id in trashed_ids]

    def report_restored_sessions(self, continued: str | None = None) -> None:
        """Add the sessions restored since DSH started to `moves`. `continued` is the id of the session to be opened."""
        from pipeline.api.moves import list_restored_sessions

        self.moves += list_restored_sessions(self.store, self.started_at, continued_id=continued)

    def filter_cold_only_ids(self, ids: Iterable[str]) -> list[str]:
        """Return the sorted `ids` that are in the cold tier and not in the live tier."""
        cold_ids = self.store.catalog.get_ids().intersection(ids)
        return sorted(cold_ids - {session.id for session in self.store.home.list_sessions()}) if cold_ids else []


class PluginRequest(Document, tag=str.lower):
    """The base class of all requests. The JSON field `type` selects the subclass."""

    def handle_request(self, context: PluginContext) -> object:
        """Execute the request and return the data of its reply."""
        raise NotImplementedError
