"""Expiry of recovered sessions, and the records of destruction in a cold root that has a backup."""

import json

import pytest

from pipeline.util.clock import DAY_MS
from tests.support.backups import create_repository, recover_into_new_home, with_restic
from tests.support.batches import advance_clock
from tests.support.expiry import get_trash_ids

pytestmark = [with_restic, pytest.mark.slow]


def count_destruction_records(home):
    return len(json.loads((home.cold / "manifest.json").read_bytes())["destroyed"])


def test_recovered_sessions_and_trash_items_start_a_new_period(home, tmp_path):
    repository = create_repository(home, tmp_path)
    cold_id, trashed_id = home.add_session(days=400), home.add_session(days=400)
    with advance_clock(-100 * DAY_MS):
        home.run("delete", trashed_id, "--yes")
    home.set_policy(packAfterDays=0)
    home.run_sweep()
    new_home, _ = recover_into_new_home(repository, tmp_path / "new")
    # Without an earlier batch, the 100 days since the deletion would be a gap in the clock.
    new_home.run("sweep", "--dry-run")
    new_home.set_policy(deleteAfterDays=365, emptyTrashAfterDays=30)
    new_home.run_sweep()
    assert (new_home.get_cold_ids(), get_trash_ids(new_home)) == ({cold_id}, {trashed_id})


def test_old_record_of_destruction_stays_until_the_snapshots_are_forgotten(home, tmp_path):
    create_repository(home, tmp_path)
    session_ids = [home.add_session() for _ in range(3)]
    home.run_sweep()
    for session_id, day in zip(session_ids, (0, 40), strict=False):
        with advance_clock(day * DAY_MS):
            home.run("delete", session_id, "--yes")
            home.run("trash", "empty", "--yes")
    assert count_destruction_records(home) == 2
    with advance_clock(40 * DAY_MS):
        home.run("backup", "forget", "--yes")
    assert count_destruction_records(home) == 1
