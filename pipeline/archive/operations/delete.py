"""Moves sessions, live or cold, to the trash."""

import logging
import os
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

import msgspec

from pipeline.archive import disk_space
from pipeline.archive.catalog.model import Entry, Move
from pipeline.archive.operations.freeze import MovePreparer, PreparedMove, move_from_live_tier
from pipeline.archive.operations.results import (
    OperationReport,
    SessionResult,
    build_failure,
    build_move_error_notice,
    build_result,
)
from pipeline.archive.session_lookup import create_session_resolver, find_in_single_tier
from pipeline.archive.store import Store
from pipeline.archive.transaction import journal, recovery, transfer
from pipeline.dsh import sqlite_backend
from pipeline.dsh.session_tree import collect_descendants, group_families, index_children
from pipeline.dsh.workspaces import read_workspace_file
from pipeline.live import marks
from pipeline.live.scanner import LiveSession, scan_live_tier
from pipeline.notices import Notice, sessions as notices
from pipeline.notices.errors import InvalidInputError, NotFoundError
from pipeline.util import credentials
from pipeline.util.filesystem import make_directory
from pipeline.util.paths import compile_project_matcher
from pipeline.util.progress import track_progress

logger = logging.getLogger(__name__)


class DeleteRequest(NamedTuple):
    """The sessions to delete: those in `names` and those in `project`, optionally limited to one `tier`."""

    names: Sequence[str]
    project: str | None = None
    tier: str | None = None
    # Further cold sessions, by key. As a name, a key would select another session that has it as its id.
    cold_keys: Sequence[str] = ()


class DeleteCandidate(msgspec.Struct):
    """A live or cold session that can be selected for deletion. A `skip_reason` forbids deleting it."""

    id: str
    parent: str | None
    title: str | None
    cwd: str | None
    size: int
    key: str
    source: LiveSession | Entry
    skip_reason: Notice | None

    @property
    def tier(self) -> Literal["live", "cold"]:
        """Return the tier that holds the session."""
        return "cold" if isinstance(self.source, Entry) else "live"


def _select_families(store: Store, request: DeleteRequest) -> list[list[DeleteCandidate]]:
    """Return each requested session with its subagents from both tiers, parents first."""
    names, project, tier, cold_keys = request
    sessions = _list_candidates(store)
    resolver = create_session_resolver(store, tier)
    named_keys = {(match.tier, match.key) for match in (find_in_single_tier(resolver, name) for name in names)}
    named_keys.update(("cold", key) for key in cold_keys)
    is_in_project = compile_project_matcher(project) if project else lambda _: False
    root_indexes = [
        index
        for index, session in enumerate(sessions)
        if (session.tier, session.key) in named_keys
        or (is_in_project(session.cwd or "") and tier in (None, session.tier))
    ]
    if not root_indexes:
        raise NotFoundError(notices.NONE_IN_PROJECT(project=project))
    # While another copy of an id remains, the subagents may belong to that copy.
    remaining_counts = Counter(session.id for session in sessions) - Counter(
        sessions[index].id for index in root_indexes
    )
    shared_ids = remaining_counts.keys() & {sessions[index].id for index in root_indexes}
    children = {parent: indexes for parent, indexes in index_children(sessions).items() if parent not in shared_ids}
    selected_indexes = collect_descendants(sessions, children, root_indexes, set())
    return group_families([sessions[index] for index in selected_indexes])


def _list_candidates(store: Store) -> list[DeleteCandidate]:
    pinned, stars = read_workspace_file(store.home).marks.pinned_session_ids, marks.load_stars(store)

    def get_mark_notice(session_id: str) -> Notice | None:
        if session_id in pinned:
            return notices.IS_PINNED(id=session_id)
        return notices.IS_STARRED(id=session_id) if session_id in stars else None

    candidates = []
    for live in scan_live_tier(store, store.catalog.get_ids(), update_cache=False).sessions:
        facts = live.facts
        unsafe_notice = notices.UNSAFE_TO_MOVE(id=facts.id, cause=facts.unreadable) if live.snapshot.retry else None
        skip_reason = notices.IS_OPEN(id=facts.id) if facts.live else get_mark_notice(facts.id) or unsafe_notice
        candidates.append(
            DeleteCandidate(
                facts.id, facts.parent, facts.title, facts.cwd, facts.size, live.directory.key, live, skip_reason
            )
        )
    entries = store.catalog.get_entries().values()
    return candidates + [build_cold_candidate(entry, get_mark_notice(entry.id)) for entry in entries]


def build_cold_candidate(entry: Entry, skip_reason: Notice | None = None) -> DeleteCandidate:
    """Return the candidate for the cold session of `entry`."""
    title = credentials.mask_credentials(entry.title or "")
    return DeleteCandidate(entry.id, entry.parent, title, entry.cwd, entry.size, entry.key, entry, skip_reason)


def _partition_families(
    store: Store, request: DeleteRequest
) -> tuple[list[list[DeleteCandidate]], list[SessionResult]]:
    """Return the requested families that can be deleted, and a failure for each member of the other families."""
    deletable, failures = [], []
    for family in _select_families(store, request):
        if skip_reason := next((member.skip_reason for member in family if member.skip_reason), None):
            failures += [build_failure(member.id, skip_reason, member.title) for member in family]
        else:
            deletable.append(family)
    return deletable, failures


def preview_deletion(store: Store, request: DeleteRequest) -> tuple[list[DeleteCandidate], list[SessionResult]]:
    """Return the sessions that `move_to_trash` would move, and the failures that it would report.

    It takes no lock, so that an unanswered confirmation prompt does not block a sweep.
    """
    families, failures = _partition_families(store, request)
    return [member for family in families for member in family], failures


def move_to_trash(store: Store, request: DeleteRequest, confirmed: Collection[str] | None) -> OperationReport:
    """Move the requested sessions and their subagents to the trash. The caller holds the run lock.

    `confirmed` holds the ids that the user confirmed, or is None without a prompt. If any other id would be deleted,
    InvalidInputError is raised and nothing moves.
    """
    families, failures = _partition_families(store, request)
    if confirmed is not None and not {member.id for family in families for member in family}.issubset(confirmed):
        raise InvalidInputError(notices.NOT_AS_CONFIRMED())
    logger.debug("moving %d families to the trash, %d sessions refused", len(families), len(failures))
    results = delete_families(store, families) + failures
    return OperationReport(results, sqlite_backend.list_notices(store.home.live_root))


def delete_families(store: Store, families: list[list[DeleteCandidate]]) -> list[SessionResult]:
    """Move `families` to the trash in one transaction, without checking their marks. The caller holds the run lock."""
    preparer = MovePreparer(store, "trash")
    failures, prepared = [], []
    for family in families:
        sources = [member.source for member in family]
        try:
            live = [preparer.prepare_move(source) for source in sources if isinstance(source, LiveSession)]
            cold = [
                preparer.move_factory.create_move(source, "cold", "trash")
                for source in sources
                if isinstance(source, Entry)
            ]
            for move in cold:
                store.get_move_directory(move, "cold")  # This raises for an unsafe name.
            prepared.append((live, cold))
        except OSError as error:
            failures += [build_failure(member.id, build_move_error_notice(error), member.title) for member in family]
    if prepared:
        disk_space.free_space_for_records(store, sum(item.move.entry.size for live, _ in prepared for item in live))
    journal.write_move_intent(store, [move for live, cold in prepared for move in _list_moves(live, cold)])
    attempts: list[tuple[Move, Notice | None]] = []
    for live, cold in track_progress(prepared, "Deleting", len(prepared)):
        cause = _delete_family(store, live, cold)
        attempts += [(move, cause) for move in _list_moves(live, cold)]
    final_tiers = recovery.commit_journal(store)
    results = [
        build_result(move.entry, "deleted", None if move.entry.packed else store.get_move_directory(move, "trash"))
        if final_tiers[move.trash_name] == "trash"
        else build_failure(move.entry.id, cause or notices.JUST_CHANGED(id=move.entry.id), move.entry.title)
        for move, cause in attempts
    ]
    return results + failures


def _list_moves(live: list[PreparedMove], cold: list[Move]) -> list[Move]:
    return [prepared_move.move for prepared_move in live] + cold


def _delete_family(store: Store, live: list[PreparedMove], cold: list[Move]) -> Notice | None:
    """Move one family to the trash. Return the cause of a failure, or None on success."""
    for outcome in move_from_live_tier(store, live):
        if outcome.outcome != "frozen" and outcome.reason != "family":
            return notices.NOT_MOVED(cause=outcome.detail) if outcome.detail else notices.JUST_CHANGED(id=outcome.id)
    try:
        for move in cold:
            if move.entry.packed or os.path.lexists(store.get_move_directory(move, "cold")):
                transfer.execute_move(store, move, "cold", "trash")
            else:
                # The directory is lost. An empty one in the trash lets the commit remove its cold entry.
                make_directory(store.get_move_directory(move, "trash"))
    except OSError as error:
        return build_move_error_notice(error)
    return None
