"""Lists the sessions that recently left or entered the live root, so that a running DSH can update its state."""

from pathlib import Path

import msgspec

from pipeline.api.restore import LOCK_TIMEOUT_SECONDS
from pipeline.archive.operations import trash
from pipeline.archive.operations.dsh_deletions import apply_queued_deletions
from pipeline.archive.store import Store
from pipeline.archive.transaction.lock import open_for_write
from pipeline.documents import Document
from pipeline.dsh.home import LiveDirectory
from pipeline.dsh.log import UnreadableSessionError
from pipeline.dsh.session import SessionDirectory
from pipeline.dsh.workspaces import WorkspaceReference, read_workspace_file
from pipeline.live import marks
from pipeline.notices import Notice
from pipeline.notices.errors import InvalidInputError, LockTimeoutError
from pipeline.util import clock
from pipeline.util.diagnostics import suppress_and_log

# A move has the start time of its run, and that run may have been in progress when DSH started.
_MAX_RUN_DURATION_MS = 10 * 60_000


class SessionMove(Document):
    """One move of a session out of the live root, or into it if `live` is true."""

    id: str
    # Differs between two moves of one session.
    timestamp: int = msgspec.field(name="stamp")
    live: bool = False
    # The path of the workspace that it belongs in, and whether to make that if DSH has none.
    workspace: str | None = None
    create_workspace: bool = msgspec.field(name="makeWorkspace", default=False)
    # The id of that workspace, if it exists. It takes precedence, because two workspaces can share a path.
    workspace_id: str | None = None
    document: str | None = None


def list_watched_paths(store: Store) -> list[Path]:
    """Return the files of which at least one changes its modification time with every move."""
    return [
        store.catalog.manifest_path,
        store.catalog.journal_path,
        store.state_directory / "restored.json",
        store.settings.options.policy_path,
    ]


def list_removed_sessions(store: Store, since: int) -> list[SessionMove]:
    """Return the sessions that were frozen or deleted since the time `since`, and are not live again."""
    removals = [(item.id, item.deleted_at) for item in trash.list_trash_items(store) if item.origin != "cache"]
    removals += [(entry.id, entry.frozen_at) for entry in store.catalog.get_entries().values()]
    move_times = {
        session_id: timestamp for session_id, timestamp in removals if timestamp >= since - _MAX_RUN_DURATION_MS
    }
    live_ids = {session.id for session in store.home.list_sessions()} if move_times else set()
    return [
        SessionMove(session_id, timestamp) for session_id, timestamp in move_times.items() if session_id not in live_ids
    ]


def list_restored_sessions(store: Store, since: int, *, continued_id: str | None = None) -> list[SessionMove]:
    """Return the sessions restored since the time `since`, each with its former workspace or that of its directory.

    A script's sessions had no workspace, and restoring hundreds must not fill the sidebar with new ones. A workspace is
    therefore created only for a session that was just restored to it, or for `continued_id`, the id of the session that
    the user is about to continue.
    """
    restored = marks.load_restore_marks(store)
    pending_workspaces = restored.pending_workspaces
    move_times = {
        session_id: timestamp
        for session_id, timestamp in restored.restored_at.items()
        if timestamp >= since - _MAX_RUN_DURATION_MS or session_id in pending_workspaces
    }
    move_times |= {continued_id: clock.now_ms()} if continued_id else {}
    if not move_times:
        return []
    try:
        workspace_file = read_workspace_file(store.home)
    except InvalidInputError:
        workspace_file = None
    moves = []
    for session in (session for session in store.home.list_sessions() if session.id in move_times):
        reference = pending_workspaces.get(session.id) or WorkspaceReference(_read_session_cwd(session))
        move = SessionMove(
            session.id,
            move_times[session.id],
            live=True,
            workspace=reference.path,
            create_workspace=session.id == continued_id
            or (session.id in pending_workspaces and move_times[session.id] >= since),
            workspace_id=reference.id,
            document=store.home.get_cache_document(session.id),
        )
        if workspace_file and (reference.path or reference.id):
            move.workspace_id = workspace_file.resolve_workspace_id(reference, session.path)
        moves.append(move)
    return moves


def _read_session_cwd(session: LiveDirectory) -> str | None:
    """Return the session's directory, or None if it is unreadable or a subagent, which is in no workspace."""
    with suppress_and_log(UnreadableSessionError, OSError):
        header = SessionDirectory(session.path).open_log().header
        return None if header.subagent_of else header.cwd
    return None


def apply_deletions(store: Store) -> list[Notice]:
    """Return a notice for each session that stays cold. While another run holds the lock, the queue is not changed."""
    try:
        with open_for_write(store, timeout_seconds=LOCK_TIMEOUT_SECONDS):
            return apply_queued_deletions(store)
    except LockTimeoutError:
        return []
