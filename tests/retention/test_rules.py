"""Keep rules, families and budgets decide which sessions are frozen."""

import json
import os

import pytest

from pipeline.util import clock
from tests.support.event_logs import GOAL, OPEN_TODO, write_read_marks
from tests.support.home import NO_RETENTION, corrupt_byte


def write_reminder(home, session_id, **task):
    (home.path / "storages" / "schedule.json").write_text(
        json.dumps({"tables": {"tasks": {"t": {"sessionId": session_id, **task}}}})
    )


def test_idle_session_moves_and_one_prompted_yesterday_is_too_new(home):
    idle_id, recent_id = home.add_session(days=30), home.add_session(days=1)
    rows = {row["id"]: row for row in home.run_json("plan")["sessions"]}
    assert rows[idle_id]["action"] == "freeze"
    assert rows[idle_id]["bytes"] == home.get_log_file(idle_id).stat().st_size
    assert rows[recent_id]["action"] == "keep"
    assert rows[recent_id]["reason"] == "too-new"


def test_each_exemption_has_its_own_reason_and_its_switch_releases_it(home):
    write_read_marks(home, 40)
    kept = {
        ("pinned", "keepPinned"): home.add_session(),
        ("starred", "keepStarred"): home.add_session(),
        ("unread", "keepUnread"): home.add_session(web=False),
        ("goal", "keepGoals"): home.write_log(home.build_log().add_event("goal/change", **GOAL)),
        ("todo", "keepTodos"): home.write_log(home.build_log().add_event("todo/write", **OPEN_TODO)),
        ("scheduled", "keepScheduled"): home.add_session(),
        ("subagent", "keepSubagents"): home.add_session(parent="session-0"),
        ("named", "keepNamed"): home.add_session(id="nightly report"),
    }
    home.write_registry(pinned=[kept["pinned", "keepPinned"]])
    home.run("star", kept["starred", "keepStarred"])
    write_reminder(home, kept["scheduled", "keepScheduled"])
    assert home.get_reasons() == {session_id: reason for (reason, _), session_id in kept.items()}
    for (_, switch), session_id in kept.items():
        assert home.run_json("freeze", session_id)["totals"]["frozen"] == 0
        assert f"{switch}: false" in home.run("sweep").out
        home.set_policy(**{switch: False})
        assert home.run_sweep() == {session_id}


def test_session_that_dsh_holds_is_live(home):
    session_id = home.add_session()
    with home.open_in_dsh(session_id):
        assert home.run_json("freeze", session_id)["sessions"][0]["reason"] == "live"
    assert home.run_sweep() == {session_id}


def test_running_dsh_that_takes_no_locks_makes_every_session_live(home):
    newest, other = home.add_session(days=20, generation=0), home.add_session(days=30)
    with home.run_fake_dsh():
        assert home.get_reasons() == {newest: "live", other: "live"}
        home.add_session(days=10)
        assert set(home.get_reasons().values()) == {None}


def test_finished_todos_goals_and_reminders_keep_no_session(home):
    home.write_log(home.build_log().add_event("todo/write", **OPEN_TODO).add_prompt("a later turn clears the list"))
    home.write_log(home.build_log().add_event("goal/change", **GOAL).add_event("goal/change", operation="clear"))
    home.write_log(home.build_log().add_event("goal/change", goal={"phase": "complete"}))
    write_reminder(home, home.add_session(), status="inactive")
    assert list(home.get_reasons().values()) == [None] * 4


def test_unread_excludes_reopened_marked_and_older_sessions(home):
    write_read_marks(home, 40)
    unread = home.add_session(web=False)
    marked = home.add_session(web=False, cwd="/work/other/deep")
    older = home.add_session(web=False, days=50)
    reopened = home.write_log(home.build_log(web=False).add_event("session/end-seed"))
    fork = home.write_log(
        home.build_log(web=False).add_event("session/end-seed").add_event("session/end-seed", inherited=True)
    )
    old_fork = home.write_log(home.build_log(web=False, generation=0, seedLength=3).add_event("session/end-seed"))
    home.run("mark-read", "--project", "/work/other")
    assert home.get_reasons() == {
        unread: "unread",
        fork: "unread",
        old_fork: "unread",
        marked: None,
        older: None,
        reopened: None,
    }
    home.run("mark-read", "--all")
    assert set(home.get_reasons().values()) == {None}


def test_first_real_sweep_starts_unread_tracking(home):
    home.add_session(web=False)
    home.run("sweep", "--dry-run")
    assert not (home.cold / "read.json").exists()
    assert len(home.run_sweep()) == 1
    assert json.loads((home.cold / "read.json").read_text())["installedAt"] == pytest.approx(clock.now_ms(), abs=60_000)


def test_any_recent_event_holds_a_session_for_min_idle_only(home):
    just_now, earlier = home.build_log(), home.build_log()
    just_now.time, earlier.time = clock.now_ms() - clock.MINUTE_MS, clock.now_ms() - 2 * clock.HOUR_MS
    for log in (just_now, earlier):
        home.write_log(log.add_event("some-plugin/event"))
    assert home.get_reasons() == {just_now.id: "too-new", earlier.id: None}


def test_fresh_fork_is_too_new_despite_its_old_prompt(home):
    fork = home.build_log(days=1, parentSession="session-1")
    fork.time -= 90 * clock.DAY_MS
    home.write_log(fork.add_prompt("inherited"))
    assert home.get_reasons() == {fork.id: "too-new"}


def test_restored_session_stays_for_the_retention_window(home):
    session_id = home.add_session()
    home.run_sweep()
    home.run("restore", session_id)
    assert home.get_reasons() == {session_id: "restored"}
    assert home.run_json("plan", "--now", "+8d")["sessions"][0]["action"] == "freeze"


def test_id_in_both_tiers_stays(home):
    session_id = home.add_session()
    home.run_sweep()
    home.add_session(id=session_id)
    assert home.get_reasons() == {session_id: "already-cold"}


def test_parent_moves_alone_unless_a_subagent_at_any_depth_is_in_use(home):
    parent = home.add_session()
    child = home.add_session(parent=parent)
    grandchild = home.add_session(parent=child)
    with home.open_in_dsh(grandchild):
        assert home.get_reasons() == {parent: "family", child: "subagent", grandchild: "live"}
    assert home.run_sweep() == {parent}


@pytest.mark.parametrize("reason", ["pinned", "too-new", "unreadable"])
def test_one_kept_member_keeps_the_whole_family(home, reason):
    home.set_policy(keepSubagents=False)
    parent = home.add_session()
    sibling = home.add_session(parent=parent)
    child = home.add_session(parent=parent, days=1 if reason == "too-new" else 30)
    home.write_registry(pinned=[child] if reason == "pinned" else [])
    if reason == "unreadable":
        corrupt_byte(home.get_log_file(child))
    assert home.get_reasons() == {parent: "family", sibling: "family", child: reason}


def test_family_moves_and_returns_as_one_despite_a_subagents_todo(home):
    home.set_policy(keepSubagents=False)
    parent = home.add_session()
    child = home.write_log(home.build_log(parent=parent).add_event("todo/write", **OPEN_TODO))
    grandchild, fork = home.add_session(parent=child), home.add_session(parentSession=parent)
    assert home.run_sweep() == {parent, child, grandchild, fork}
    assert [row["id"] for row in home.run_json("restore", child)["sessions"]] == [grandchild, child, parent]
    assert home.get_cold_ids() == {fork}


def test_sweep_terminates_on_a_cycle_of_parents(home):
    home.set_policy(keepSubagents=False, keepNamed=False)
    home.add_session(id="a", parent="b")
    home.add_session(id="b", parent="a")
    home.add_session(id="c", parent="c")
    assert home.run_sweep() == {"a", "b", "c"}


def test_first_matching_rule_decides_and_the_plan_names_it(home):
    home.set_policy(
        rules=[
            {"cwd": "~/thesis/**", "keep": True},
            {"archived": True, "retainDays": 0},
            {"cwd": "C:\\work\\*", "retainDays": 60},
        ]
    )
    thesis = home.add_session(cwd=os.path.expanduser("~/thesis"))
    archived = home.add_session(days=1)
    windows = home.add_session(cwd="C:\\work\\app")
    plain = home.add_session(cwd=os.path.expanduser("~/thesis2"))
    home.write_registry(archived=[archived, thesis])
    assert {row["id"]: (row["reason"], row["decidedBy"]) for row in home.run_json("sweep")["sessions"]} == {
        thesis: ("rule", "rule 1"),
        archived: (None, "rule 2"),
        windows: ("too-new", "rule 3"),
        plain: (None, "retainDays"),
    }


def test_budget_takes_the_oldest_and_does_not_count_sessions_kept_for_other_reasons(home):
    home.set_policy(maxLiveSessions=2)
    ids_by_age = [home.add_session(days=days) for days in (6, 5, 4, 0)]
    home.write_registry(pinned=[home.add_session(days=6.5)])
    report = home.run_json("sweep")
    assert [(row["id"], row["decidedBy"]) for row in report["sessions"] if row["outcome"] == "frozen"] == [
        (session_id, "maxLiveSessions") for session_id in ids_by_age[:2]
    ]
    assert report["totals"]["outsideBudget"] == 1


def test_budget_never_takes_a_restored_or_active_session(home):
    restored = home.add_session()
    home.run_sweep()
    home.run("restore", restored)
    active, idle_id = home.add_session(days=0), home.add_session(days=1)
    home.set_policy(maxLiveBytes="1 B")
    assert home.run_sweep() == {idle_id}
    assert home.get_reasons() == {restored: "restored", active: "too-new"}


def test_budget_move_is_skipped_once_the_budget_is_gone(home):
    home.set_policy(maxLiveSessions=0)
    home.add_session(days=1)
    batch = home.run_json("plan")["batch"]
    home.set_policy(maxLiveSessions=None)
    assert [(row["outcome"], row["reason"]) for row in home.run_json("commit", batch)["sessions"]] == [
        ("skipped", "too-new")
    ]


def test_star_in_the_plugins_form_counts(home):
    home.set_policy(keepNamed=False, **NO_RETENTION)
    session_id = home.add_session(id="job:报告")
    (home.cold / "stars.json").write_text('{"version": 1, "ids": ["session-job~003A~62A5~544A"]}')
    assert home.get_reasons() == {session_id: "starred"}
    home.run("unstar", session_id)
    assert home.get_reasons() == {session_id: None}


def test_unstarring_an_id_keeps_the_star_of_the_same_id_with_a_prefix(home):
    home.add_session(id="1")
    home.add_session(id="session-1")
    home.run("star", "1", "session-1")
    home.run("unstar", "1")
    assert home.get_reasons()["session-1"] == "starred"
