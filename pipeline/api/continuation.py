"""Decides which session DSH opens when the user continues a cold one, and whether its directory still exists."""

import os
from typing import NamedTuple

from pipeline.api.read import open_transcript
from pipeline.archive.store import Store
from pipeline.dsh.log import UnreadableSessionError
from pipeline.dsh.session import SessionDirectory
from pipeline.notices import plugin as notices
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.errors import ColdstoreError


class Continuation(NamedTuple):
    """The session to open in place of a requested one."""

    root_id: str
    # False if the requested session is live already.
    needs_restore: bool
    # The directory of the root session if it no longer exists, in which case DSH fails every turn.
    missing_directory: str | None


def plan_continuation(store: Store, session_id: str) -> Continuation:
    """Return the continuation of `session_id`, which opens its family's root because a subagent accepts no prompts.

    Raise ColdstoreError for a subagent whose parent is in neither tier.
    """
    entries = {entry.id: entry for entry in store.catalog.get_entries().values()}
    live_paths = {directory.id: directory.path for directory in store.home.list_sessions()}
    root_id, visited_ids = session_id, set[str]()
    while root_id not in visited_ids:
        visited_ids.add(root_id)
        entry = entries.get(root_id)
        parent_id, is_side = (entry.parent, entry.side) if entry else _read_live_parent(live_paths.get(root_id))
        if parent_id and (parent_id in entries or parent_id in live_paths):
            root_id = parent_id
        elif parent_id and not is_side:
            raise ColdstoreError(notices.PARENT_MISSING())
    return Continuation(
        root_id,
        needs_restore=session_id in entries or session_id not in live_paths,
        missing_directory=_find_missing_directory(store, root_id, "cold" if root_id in entries else "live"),
    )


def _read_live_parent(path: str | None) -> tuple[str | None, bool]:
    """Return the parent id of the live session at `path`, and whether that session is a side conversation."""
    with suppress_and_log(UnreadableSessionError, OSError):
        if path:
            header = SessionDirectory(path).open_log().header
            return header.parent, header.origin == "side"
    return None, False


def _find_missing_directory(store: Store, session_id: str, tier: str) -> str | None:
    # The restore reports a session that is absent or unreadable.
    with suppress_and_log(ColdstoreError, UnreadableSessionError, OSError):
        transcript = open_transcript(store, session_id, tier)
        if transcript.cwd and not os.path.isdir(transcript.cwd):
            # DSH falls back to the directory in which the session started.
            initial_directory = transcript.session.open_log().header.cwd
            return None if initial_directory and os.path.isdir(initial_directory) else transcript.cwd
    return None
