"""Stars sessions and marks them as read, by id or id prefix."""

from collections.abc import Sequence

from pipeline.archive.session_lookup import NameResolver, create_session_resolver, list_all_sessions
from pipeline.archive.store import Store
from pipeline.archive.transaction.lock import open_for_write
from pipeline.dsh import sqlite_backend
from pipeline.legacy_plugin.files import list_id_forms
from pipeline.live import marks
from pipeline.live.scanner import scan_live_tier
from pipeline.notices import ApiResult
from pipeline.util import paths


def set_stars(store: Store, names: Sequence[str], starred: bool) -> ApiResult[list[str]]:
    """Add or remove the stars of the named sessions, and return their ids.

    A star can be removed from a session that no longer exists.
    """
    with open_for_write(store):
        sessions, stars = list_all_sessions(store), marks.load_stored_stars(store)
        resolver = NameResolver(sessions, "session", sqlite_backend.detect_backend(store.home.live_root))
        ids = [name if name in stars and not starred else resolver.find_matches(name)[0].id for name in names]
        if starred:
            marks.update_stars(store, add=ids)
        else:
            marks.update_stars(store, remove=list_id_forms(ids, {session.id for session in sessions}))
        return ApiResult(ids)


def mark_read(store: Store, names: Sequence[str], *, select_all: bool, project: str | None) -> ApiResult[list[str]]:
    """Mark the named sessions as read, along with the live ones of `project` or all of them, and return the ids."""
    with open_for_write(store):
        resolver = create_session_resolver(store)
        ids = [resolver.find_matches(name)[0].id for name in names]
        sessions = scan_live_tier(store, store.catalog.get_ids()).scan.sessions
        if project:
            in_project = paths.compile_project_matcher(project, match_name=True)
            ids += [facts.id for facts in sessions if in_project(facts.cwd or "")]
        elif select_all:
            ids += [facts.id for facts in sessions]
        marks.start_unread_tracking(store, sessions)
        marks.mark_read(store, ids)
        return ApiResult(list(dict.fromkeys(ids)))
