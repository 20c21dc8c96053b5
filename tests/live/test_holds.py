"""References and keep rules hold a session live, and `maxHoldDays` and `--force` limit them."""

import json
import uuid

import pytest

from pipeline.util import clock
from tests.support.dsh_storage import write_home_file
from tests.support.event_logs import GOAL, OPEN_TODO, write_read_marks


def get_outcomes(report):
    return {row["id"]: row["reason"] or row["outcome"] for row in report["sessions"]}


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("dsh-bridge/config.json", '{"feishu": {"activeSessionId": "ID"}}'),
        ("storages/pins.json", '\ufeff{"tables": {"chat:ID": true, // half written'),
        ("profiles/web/bridge/Chats.YML", "chats:\r\n  - ID  # mine\r\n"),
    ],
)
def test_session_that_a_plugins_file_names_stays_and_the_plan_names_the_file(home, name, template):
    referenced_id, other_id = home.add_session(), home.add_session()
    write_home_file(home, name, template.replace("ID", referenced_id))
    rows = {row["id"]: row for row in home.run_json("plan")["sessions"]}
    assert rows[referenced_id]["reason"] == "referenced"
    assert rows[referenced_id]["detail"].replace("\\", "/") == name
    assert name.rpartition("/")[2] in home.run("plan").out
    home.run("plan", "--redact", "--out", "plan.json")
    home.run("audit", "plan.json")
    assert name.rpartition("/")[2] not in home.run("replay", "plan.json", "--json").out
    assert home.run_sweep() == {other_id}
    home.set_policy(keepReferenced=False)
    assert home.run_sweep() == {referenced_id}


def test_chosen_id_is_referenced_only_as_a_whole_value(home):
    home.set_policy(keepNamed=False)
    escaped = home.add_session(id="job:报告")
    scalar = home.add_session(id="nightly report")
    part = home.add_session(id="night")
    write_home_file(home, "bot/a.json", json.dumps({"chat": escaped, "note": "good night"}))
    write_home_file(home, "bot/b.yaml", "session: nightly report\n")
    assert home.get_reasons() == {escaped: "referenced", scalar: "referenced", part: None}


def test_inventory_file_keeps_no_session_even_once_most_are_cold(home):
    old_ids, recent_id = [home.add_session() for _ in range(20)], home.add_session(days=3)
    write_home_file(home, "costs/ledger.json", json.dumps([*old_ids, recent_id]))
    assert home.run_sweep() == set(old_ids)
    assert home.run_sweep("--retain-days", 1) == {recent_id}


def test_files_of_dsh_and_coldstore_are_not_references(home):
    session_id = home.add_session()
    home.write_registry(archived=[session_id], workspaces={"/work/app": [session_id]})
    for name in (
        "storages/message_feedback.json",
        "storages/session_projcache.json",
        "profiles/node_modules/a/b.json",
        "coldstore-plugin/settings.json",
    ):
        write_home_file(home, name, json.dumps([session_id]))
    home.run("plan", "--out", home.path / "plan.json")
    write_home_file(home, "report.json", home.run("plan", "--json").out)
    assert home.run_sweep() == {session_id}


def test_session_referenced_after_the_plan_is_skipped_at_commit(home):
    session_id = home.add_session()
    home.run("plan")
    write_home_file(home, "bot/state.json", json.dumps(session_id))
    assert get_outcomes(home.run_json("commit", "last")) == {session_id: "referenced"}


def test_bare_uuid_that_is_not_random_was_chosen_by_a_caller(home):
    home.set_policy(keepSubagents=False)
    hashed = home.add_session(id="3b1f09ce-77aa-d210-1c44-5e0d9a6b7c21")
    random = home.add_session(id=str(uuid.UUID(int=7, version=4)))
    subagent = home.add_session(id=str(uuid.UUID(int=7, version=5)), parent=random)
    assert home.get_reasons() == {hashed: "named", random: None, subagent: None}


def test_user_command_counts_as_activity(home):
    write_read_marks(home, 40)
    typed, injected = home.build_log(web=False), home.build_log()
    for log, kind in ((typed, "user"), (injected, "plugin")):
        log.time = clock.now_ms() - 3 * clock.HOUR_MS
        home.write_log(log.add_event("command/run", name="goal", args=" port it", source={"kind": kind}))
    assert home.get_reasons() == {typed.id: "too-new", injected.id: None}
    home.run("plan", "--redact", "--out", "plan.json")
    home.run("audit", "plan.json")


def test_max_hold_days_ends_unread_goal_and_todo_and_nothing_else(home):
    write_read_marks(home, 400)

    def add_held_sessions(days):
        goal = home.build_log(days=days).add_event("goal/change", **GOAL)
        todo = home.build_log(days=days).add_event("todo/write", **OPEN_TODO)
        return {
            home.add_session(days=days, web=False): "unread",
            home.write_log(goal): "goal",
            home.write_log(todo): "todo",
        }

    expired, recent, pinned = add_held_sessions(100), add_held_sessions(80), home.add_session(days=100)
    home.write_registry(pinned=[pinned])
    assert home.get_reasons() == expired | recent | {pinned: "pinned"}
    home.set_policy(maxHoldDays=90)
    home.run("plan", "--redact", "--out", "plan.json")
    home.run("audit", "plan.json")
    assert home.run_sweep() == expired.keys()


def test_force_overrides_the_switches_for_the_named_sessions_only(home):
    home.set_policy(rules=[{"cwd": "/thesis", "keep": True}])
    todo = home.write_log(home.build_log().add_event("todo/write", **OPEN_TODO))
    subagent = home.add_session(parent="session-0")
    pinned = home.add_session(id="a")
    unnamed = home.add_session()
    ruled_id = home.add_session(cwd="/thesis")
    recent_id = home.add_session(days=1)
    open_id = home.add_session()
    home.write_registry(pinned=[pinned, unnamed])
    with home.open_in_dsh(open_id):
        report = home.run_json("freeze", "--force", todo, subagent, pinned, ruled_id, recent_id, open_id)
    assert get_outcomes(report) == dict.fromkeys((todo, subagent, pinned), "frozen") | {
        ruled_id: "rule",
        recent_id: "too-new",
        open_id: "live",
    }
    home.run("audit", "last")


def test_force_does_not_reach_a_pinned_subagent_that_nobody_named(home):
    home.set_policy(keepSubagents=False)
    parent = home.add_session()
    home.write_registry(pinned=[parent, home.add_session(parent=parent)])
    assert get_outcomes(home.run_json("freeze", "--force", parent)) == {parent: "family"}


@pytest.mark.parametrize("key", ["maxLiveSessions", "maxLiveBytes"])
def test_commit_freezes_only_what_todays_budget_needs(home, key):
    oldest_id, *other_ids = (home.add_session(days=days) for days in (5, 4, 3))
    home.set_policy(**{key: 0})
    home.run("plan")
    home.set_policy(
        **{
            key: 2
            if key == "maxLiveSessions"
            else sum(home.get_log_file(other_id).stat().st_size for other_id in other_ids)
        }
    )
    assert get_outcomes(home.run_json("commit", "last")) == {oldest_id: "frozen"} | dict.fromkeys(other_ids, "too-new")


def test_budget_that_cannot_be_met_is_reported(home):
    home.set_policy(maxLiveSessions=0)
    home.write_registry(pinned=[home.add_session()])
    assert [notice["code"] for notice in home.run_json("plan")["notices"]] == ["over-session-budget"]


def test_schedule_is_refused_while_a_variable_changes_the_policy(home, monkeypatch):
    from pipeline.schedule import schedulers

    installed = []
    monkeypatch.setattr(schedulers, "install_job", lambda *arguments: installed.append(arguments))
    monkeypatch.setenv("COLDSTORE_RETAIN_DAYS", "90")
    assert "COLDSTORE_RETAIN_DAYS" in home.run("schedule", "install", code=2).err
    assert not installed
    home.set_policy(retainDays=90)
    assert "COLDSTORE" not in home.run("schedule", "install").out
    assert installed


def test_keep_rule_still_matches_a_directory_that_is_masked(home):
    cwd = "/work/sk-" + "0a" * 16
    home.set_policy(rules=[{"cwd": "/work/sk-*", "keep": True}])
    session_id = home.add_session(cwd=cwd)
    assert home.get_reasons() == {session_id: "rule"}
    home.run("audit", "last")
