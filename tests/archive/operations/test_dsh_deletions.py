"""A deletion in DSH reaches the cold tier through the plugin's queue."""

import json
import uuid

import pytest

from pipeline.api import moves
from pipeline.archive.ownership import open_store
from pipeline.archive.transaction.lock import hold_run_lock
from pipeline.dsh import plugin_installation
from pipeline.policy.layers import GlobalOptions
from pipeline.util import clock
from tests.support.batches import advance_clock
from tests.support.plugin_requests import send_request


def enqueue_deletion(home, session_id, *, created_at=None, deleted_at=None):
    """Write a queue file as `deletions.js` does, and return its path."""
    directory = plugin_installation.get_deletion_queue_directory(home.path)
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"{uuid.uuid4()}.json"
    sessions = [{"id": session_id, "createdAt": created_at}]
    path.write_text(json.dumps({"deletedAt": deleted_at or clock.now_ms(), "sessions": sessions}))
    return path


def apply_deletions(home):
    return moves.apply_deletions(open_store(GlobalOptions(str(home.path))))


def get_trashed_ids(home):
    return {row["id"] for row in home.run_json("trash", "list")["sessions"]}


@pytest.fixture(autouse=True)
def freeze_subagents(home):
    home.set_policy(keepSubagents=False)


@pytest.fixture
def family(home):
    """The ids of a cold session, its subagent, and the subagent of that subagent."""
    parent = home.add_session()
    child = home.add_session(parent=parent)
    session_ids = [parent, child, home.add_session(parent=child)]
    assert home.run_sweep() == set(session_ids)
    return session_ids


def test_request_moves_only_the_deleted_sessions_packed_family_to_the_trash(home, family):
    home.add_session(id=f"{family[0]}0")
    home.set_policy(keepNamed=False)
    home.run_sweep()
    home.run("pack", "--all")
    enqueue_deletion(home, family[0])
    send_request(home, type="deletions")
    assert get_trashed_ids(home) == set(family)


def test_applied_deletion_leaves_the_queue(home, family):
    path = enqueue_deletion(home, family[0])
    apply_deletions(home)
    assert not path.exists()


def test_cold_subagent_of_a_parent_that_was_live_moves_to_the_trash(home):
    subagent = home.add_session(parent="session-deleted")
    home.run_sweep()
    enqueue_deletion(home, "session-deleted", created_at=1)
    apply_deletions(home)
    assert get_trashed_ids(home) == {subagent}


@pytest.mark.parametrize(("origin", "is_trashed"), [("side", True), ("rewind", False)])
def test_side_conversation_follows_its_deleted_source_and_a_rewind_does_not(home, origin, is_trashed):
    session_id = home.add_session(parentSession="session-deleted", origin=origin)
    assert home.run_sweep() == {session_id}
    enqueue_deletion(home, "session-deleted")
    apply_deletions(home)
    assert get_trashed_ids(home) == ({session_id} if is_trashed else set())


def test_deletion_made_while_the_run_lock_is_held_is_applied_by_the_next_sweep(home, family, monkeypatch):
    monkeypatch.setattr(moves, "LOCK_TIMEOUT_SECONDS", 0)
    enqueue_deletion(home, family[0])
    with hold_run_lock(open_store(GlobalOptions(str(home.path)))):
        apply_deletions(home)
    assert get_trashed_ids(home) == set()
    home.run_sweep()
    assert get_trashed_ids(home) == set(family)


def test_dry_run_sweep_applies_no_deletion(home, family):
    enqueue_deletion(home, family[0])
    home.run("sweep", "--dry-run")
    assert get_trashed_ids(home) == set()


@pytest.mark.parametrize("starred_index", [0, 2])
def test_star_keeps_the_whole_family_cold_and_is_reported(home, family, starred_index):
    home.run("star", family[starred_index])
    enqueue_deletion(home, family[0])
    notices = apply_deletions(home)
    assert get_trashed_ids(home) == set()
    assert f"{family[starred_index]} is starred" in str(notices[0])


def test_removing_a_star_does_not_apply_the_refused_deletion(home, family):
    home.run("star", family[0])
    enqueue_deletion(home, family[0])
    apply_deletions(home)
    home.run("unstar", family[0])
    home.run_sweep()
    assert get_trashed_ids(home) == set()


@pytest.mark.parametrize(("offset_ms", "is_trashed"), [(0, True), (1, False)])
def test_creation_time_tells_a_cold_copy_from_another_session_with_its_id(home, offset_ms, is_trashed):
    parent = home.add_session()
    child = home.add_session(parent=parent)
    home.run_sweep()
    entry = next(
        entry for entry in open_store(GlobalOptions(str(home.path))).catalog.get_entries().values() if not entry.parent
    )
    enqueue_deletion(home, parent, created_at=entry.created_at + offset_ms)
    apply_deletions(home)
    assert get_trashed_ids(home) == ({parent, child} if is_trashed else set())


def test_session_frozen_after_the_deletion_stays_cold(home, family):
    enqueue_deletion(home, family[0], deleted_at=clock.now_ms() - clock.DAY_MS)
    apply_deletions(home)
    assert get_trashed_ids(home) == set()


def test_session_restored_after_the_deletion_stays_live(home, family):
    enqueue_deletion(home, family[0])
    home.run("restore", family[0])
    apply_deletions(home)
    assert home.get_live_ids() == set(family)


def test_family_that_left_the_trash_is_not_deleted_again_by_a_remaining_queue_file(home, family):
    path = enqueue_deletion(home, family[0])
    content = path.read_bytes()
    apply_deletions(home)
    path.write_bytes(content)  # A kill after the commit leaves the file.
    with advance_clock(1000):
        home.run("trash", "restore", family[0])
    apply_deletions(home)
    assert home.get_cold_ids() == set(family)


def test_session_whose_id_is_the_key_of_the_deleted_one_stays_cold(home):
    home.set_policy(keepNamed=False)
    # Keys are unique ignoring case, so the second session gets the key "report-2".
    for index, session_id in enumerate(["Report", "report", "report-2"]):
        home.add_session(id=session_id, cwd=f"/work/{index}")
        home.run_sweep()
    enqueue_deletion(home, "report")
    apply_deletions(home)
    assert get_trashed_ids(home) == {"report"}


def test_damaged_queue_file_is_reported_and_does_not_block_the_others(home, family):
    enqueue_deletion(home, family[0]).with_name("0.json").write_bytes(b"\xff")
    notices = apply_deletions(home)
    assert [notice.code for notice in notices] == ["plugin-deletion-unreadable"]
    assert get_trashed_ids(home) == set(family)
