"""`emptyTrashAfterDays` destroys only what has really been in the trash for that long."""

import json
import random
from pathlib import Path

import pytest

from pipeline.util.clock import DAY_MS
from stages import notify
from tests.support.batches import advance_clock
from tests.support.expiry import add_cold_family, get_trash_ids, sweep_on_day
from tests.support.home import edit_json, run_coldstore
from tests.support.packs import find_files_containing


@pytest.fixture
def family(home):
    """Return the ids of a parent and a subagent that were deleted today, with a period of 30 days."""
    home.set_policy(indexCold=False, emptyTrashAfterDays=30)
    ids = add_cold_family(home, title="xylograph")
    home.run("delete", ids[0], "--yes")
    return set(ids)


def count_destroyed(home, *days):
    """Sweep on each of `days`, and return the number of items that each sweep destroyed."""
    return [sweep_on_day(home, day)["totals"]["destroyed"] for day in days]


def test_items_are_destroyed_when_their_period_ends(home, family):
    assert count_destroyed(home, 29, 31) == [0, 2]


def test_destruction_leaves_no_title_or_id_and_an_auditable_batch(home, family):
    sweep_on_day(home, 31)
    assert [path for text in ("xylograph", *family) for path in find_files_containing(text, home.cold)] == []
    home.run("audit", "last")


def test_destroyed_bytes_count_as_freed(home):
    home.set_policy(indexCold=False, emptyTrashAfterDays=0)
    home.run("delete", home.add_session(random.Random(0).randbytes(100_000).hex()), "--yes")
    assert home.run_json("sweep")["totals"]["freed"] > 90_000


def test_dry_run_lists_the_items_and_destroys_nothing(home, family):
    with advance_clock(31 * DAY_MS):
        assert "Would permanently destroy 2 items" in home.run("sweep", "--dry-run").out
    assert get_trash_ids(home) == family


def test_clock_that_jumps_ahead_and_stays_destroys_only_after_the_full_period(home, family):
    assert count_destroyed(home, 2000, 2001, 2029, 2031) == [0, 0, 0, 2]


def test_clock_that_jumps_ahead_and_returns_destroys_only_after_the_full_period(home, family):
    assert count_destroyed(home, 2000, 2001, 2, 29, 33) == [0, 0, 0, 0, 2]


def test_dry_run_does_not_hide_a_jump_from_the_next_sweep(home, family):
    with advance_clock(2000 * DAY_MS):
        home.run("sweep", "--dry-run")
    assert count_destroyed(home, 2000) == [0]


def test_item_deleted_under_a_clock_in_the_past_gets_its_full_period(home):
    home.set_policy(emptyTrashAfterDays=30)
    parent, _ = add_cold_family(home)
    home.run("sweep")
    with advance_clock(-2000 * DAY_MS):
        home.run("delete", parent, "--yes")
    assert count_destroyed(home, 0, 29, 31) == [0, 0, 2]


def test_damaged_clock_record_stops_the_sweep(home, family):
    (home.cold / "expiry-clock.json").write_text("{")
    assert "system clock" in home.run("sweep", code=2).err


def test_quarantined_item_is_never_destroyed(home, family):
    edit_json(home.cold / "manifest.json", lambda data: [item.update(setAside=True) for item in data["trash"].values()])
    assert count_destroyed(home, 31) == [0]


@pytest.mark.parametrize(
    "protect",
    [
        lambda home, session_id: home.write_registry(pinned=[session_id]),
        lambda home, session_id: home.set_policy(emptyTrashAfterDays=None),
        lambda home, session_id: home.run("trash", "restore", session_id),
    ],
    ids=["pinned", "key removed", "restored"],
)
def test_commit_checks_each_item_again(home, family, protect):
    with advance_clock(31 * DAY_MS):
        assert home.run_json("plan")["totals"]["destroy"] == 2
        protect(home, min(family))
        home.run("commit", "last")
    assert get_trash_ids(home) | home.get_cold_ids() == family


def test_commit_destroys_only_the_reviewed_items(home, family):
    home.set_policy(emptyTrashAfterDays=0)
    later_id = home.add_session(days=0)
    home.run("plan")
    home.run("delete", later_id, "--yes")
    home.run("commit", "last")
    assert get_trash_ids(home) == {later_id}


def test_resume_in_a_dry_run_destroys_nothing(home, family):
    home.set_policy(emptyTrashAfterDays=0)
    for stage in ("scan", "classify", "plan", "move", "manifest"):
        home.run("run", stage)
    home.set_policy(dryRun=True)
    home.run("resume")
    assert get_trash_ids(home) == family


def test_audit_counts_destructions_against_its_limit(home, family):
    home.set_policy(emptyTrashAfterDays=0)
    home.run("plan", "--redact", "--out", "plan.json")
    assert "permanently destroys 2 items" in run_coldstore("audit", "plan.json", "--max-sessions", 1, code=1).out


def test_notification_counts_deleted_and_destroyed_sessions(home, family, monkeypatch):
    messages, send = [], notify.send_notification
    monkeypatch.setattr(notify, "send_notification", lambda policy, text: messages.append(text) or send(policy, text))
    add_cold_family(home)
    home.set_policy(deleteAfterDays=365, emptyTrashAfterDays=0)
    home.run("sweep")
    assert "Moved 2 cold sessions to the trash. Destroyed 2 items in the trash." in messages[-1]


def measure_file_sizes(root):
    """Return the total size in bytes of each top-level file or directory in `root`, keyed by name."""
    return {
        path.name: sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
        for path in root.iterdir()
    }


@pytest.mark.slow
def test_year_of_daily_sweeps_leaves_a_bounded_cold_root_and_every_starred_session(home):
    home.set_policy(retainDays=1, packAfterDays=5, deleteAfterDays=10, emptyTrashAfterDays=5, keepBatches=5)
    home.set_policy(keepSubagents=False, keepStarred=False)
    starred_logs, daily_sizes = {}, []
    for day in range(365):
        with advance_clock(day * DAY_MS):
            parent = home.add_session(days=0)
            home.add_session(parent=parent, days=0)
            if day in (0, 20, 40):
                home.run("star", parent)
                starred_logs[parent] = home.get_log_file(parent).read_bytes()
            home.run("sweep")
        daily_sizes.append(measure_file_sizes(home.cold))
    # The usage history gains a row each day, up to a limit of its own.
    names = daily_sizes[-1].keys() - {"usage-history.json"}
    # Packs are merged in a cycle, so the peak of the last quarter is compared with the peak of the second.
    second_peaks, last_peaks = (
        {name: max(sizes.get(name, 0) for sizes in quarter) for name in names}
        for quarter in (daily_sizes[90:180], daily_sizes[-90:])
    )
    for name in ("manifest.json", "records.jsonl"):
        assert last_peaks[name] <= 1.05 * second_peaks[name], name
    assert sum(last_peaks.values()) <= 1.1 * sum(second_peaks.values())
    assert len(json.loads(Path(home.cold, "manifest.json").read_bytes())["destroyed"]) <= 2 * 31
    home.run("restore", *starred_logs)
    assert {session_id: home.get_log_file(session_id).read_bytes() for session_id in starred_logs} == starred_logs
