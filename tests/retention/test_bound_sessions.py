"""Reminders, chats, resume markers and plugin settings keep a session live, and DSH's deletion residue is ignored."""

import json

import pytest

from pipeline.util import clock
from tests.support.dsh_storage import write_storage
from tests.support.home import KEEP_NOTHING, Home, snapshot_files


def bind_to_chats(home, session_ids):
    bindings = {f"chat{index}": {"sessionId": session_id} for index, session_id in enumerate(session_ids)}
    write_storage(home, "im_sessions", 2, {"sessions": bindings})
    return "im_sessions.json"


def mark_for_resume(home, session_ids):
    write_storage(home, "session_auto_resume", 1, {"running": {session_id: {} for session_id in session_ids}})
    return "session_auto_resume.json"


def name_in_settings(home, session_ids):
    items = "".join(f"    - {session_id}\r\n" for session_id in session_ids)
    (home.path / "settings.yaml").write_bytes(f"\ufeffchat-bridge:\r\n  sessions:\r\n{items}".encode())
    return "settings.yaml"


def name_in_patch(home, session_ids):
    (home.path / "cordis.patch.yml").write_text(f"- id: chat-bridge\n  config: {{chats: {json.dumps(session_ids)}}}\n")
    return "cordis.patch.yml"


@pytest.fixture(params=[bind_to_chats, mark_for_resume, name_in_settings, name_in_patch])
def bind_sessions(request, home):
    home.set_policy(**KEEP_NOTHING, keepReferenced=False)
    return lambda *session_ids: request.param(home, session_ids)


@pytest.mark.parametrize(
    ("task", "expected_reason"),
    [
        ({"sessionId": "ID"}, "scheduled"),
        ({"sessionId": "ID", "status": "inactive"}, None),
        ({"target": {"kind": "session", "sessionId": "ID"}, "status": "active"}, "scheduled"),
        ({"target": {"kind": "session", "sessionId": "ID"}, "status": "paused"}, "scheduled"),
        ({"target": {"kind": "session", "sessionId": "ID"}, "status": "ended"}, None),
        ({"target": {"kind": "new_once", "sessionId": "ID", "create": {}}}, "scheduled"),
        ({"target": {"kind": "new"}, "pendingDelivery": {"targetSessionId": "ID"}}, "scheduled"),
        ({"target": {"kind": "new"}, "lastDelivery": {"targetSessionId": "ID"}, "involvedSessionIds": ["ID"]}, None),
        ({"target": {"kind": "session", "sessionId": "another"}, "sessionId": "ID"}, None),
    ],
)
def test_reminder_holds_only_the_session_that_it_will_deliver_to(home, task, expected_reason):
    session_id = home.add_session()
    write_storage(home, "schedule", 3, {"tasks": {"task": json.loads(json.dumps(task).replace("ID", session_id))}})
    assert home.get_reasons() == {session_id: expected_reason}


def test_schedule_with_old_and_new_rows_holds_the_sessions_of_both(home):
    idle_id, old_id, new_id = home.add_session(), home.add_session(), home.add_session()
    tasks = {
        "old": {"sessionId": old_id},
        "new": {"target": {"kind": "session", "sessionId": new_id}},
        "without-session": {"target": {"kind": "new", "create": {}}},
    }
    write_storage(home, "schedule", 2, {"tasks": tasks})
    assert home.get_reasons() == {idle_id: None, old_id: "scheduled", new_id: "scheduled"}


@pytest.mark.parametrize("name", ["v4-0.4.1", "upgraded-0.2.1-to-0.4.1"])
def test_pins_and_reminders_of_a_sample_agree_with_dsh(tmp_path, name):
    home = Home.from_sample(name, tmp_path)
    sessions = home.expected["sessions"]
    later = max(facts["createdAt"] for facts in sessions.values()) + 30 * clock.DAY_MS
    rows = home.run_installed("plan", "--now", later, "--json").json["sessions"]
    expected = {key: "scheduled" for key, facts in sessions.items() if facts["scheduleStatus"] in ("active", "paused")}
    expected |= {key: "pinned" for key, facts in sessions.items() if facts["pinned"]}
    assert {row["id"]: row["reason"] for row in rows if row["reason"] in ("pinned", "scheduled")} == expected


def test_sweep_keeps_any_number_of_bound_sessions(home, bind_sessions):
    idle_id = home.add_session()
    bind_sessions(
        *(home.add_session() for _ in range(15)), *(home.add_session(id=f"im-{index:032x}") for index in range(15))
    )
    assert home.run_sweep() == {idle_id}


def test_plan_names_the_file_that_binds_a_session(home, bind_sessions):
    file_name = bind_sessions(home.add_session())
    (row,) = home.run_json("plan")["sessions"]
    assert row["reason"] == "bound"
    assert row["detail"] == file_name


def test_session_bound_after_the_plan_is_skipped_at_commit(home, bind_sessions):
    session_id = home.add_session()
    home.run("plan")
    bind_sessions(session_id)
    (row,) = home.run_json("commit", "last")["sessions"]
    assert row["outcome"] == "skipped"
    assert row["reason"] == "bound"


def test_forced_freeze_keeps_a_bound_session(home, bind_sessions):
    session_id = home.add_session()
    bind_sessions(session_id)
    (row,) = home.run_json("freeze", session_id, "--force", code=None)["sessions"]
    assert row["reason"] == "bound"
    assert home.get_live_ids() == {session_id}


def test_redacted_plan_with_a_bound_session_passes_the_audit(home):
    bind_to_chats(home, [home.add_session()])
    home.run("plan", "--redact", "--out", "plan.json")
    assert home.run("audit", "plan.json", code=None).code == 0


def test_parent_of_a_chat_session_is_bound(home):
    parent_id = home.add_session()
    write_storage(home, "im_sessions", 2, {"sessions": {"chat": {"sessionId": "im-1", "parent": parent_id}}})
    assert home.get_reasons() == {parent_id: "bound"}


def test_receipts_and_reports_hold_nothing(home):
    session_id = home.add_session()
    write_storage(home, "im_sessions", 2, {"deliveries": {"d": {"session": session_id}}})
    write_storage(home, "session_auto_resume", 1, {"runs": {"r": {"items": [{"sessionId": session_id}]}}})
    write_storage(home, "im_receipts", 1, {"receipts": {"r": {"session": session_id}}})
    write_storage(home, "im_session_commands", 1, {"commands": {"c": {"sessionId": session_id}}})
    assert home.run_sweep() == {session_id}


def test_chosen_id_that_equals_one_of_dshs_own_settings_is_not_bound(home):
    home.set_policy(keepNamed=False)
    session_id = home.add_session(id="default")
    (home.path / "settings.yaml").write_text("agent-presets:\n  default: standard\n")
    assert home.get_reasons() == {session_id: None}


def test_settings_that_are_invalid_yaml_still_bind(home):
    session_id = home.add_session()
    (home.path / "settings.yaml").write_text(f"bridge: {{chat: {session_id}, [\n")
    assert home.get_reasons() == {session_id: "bound"}


@pytest.fixture
def residue(home):
    directory = home.get_directory(home.add_session("the deleted wombat plan"))
    return directory.rename(f"{directory}~deleting-1a2b3c4d5e6f")


def test_sweep_leaves_deletion_residue_untouched(home, residue):
    home.set_policy(**KEEP_NOTHING)
    before = snapshot_files(residue)
    assert home.run_json("sweep")["sessions"] == []
    assert snapshot_files(residue) == before


def test_deletion_residue_is_not_searched(home, residue):
    assert home.search_ids("wombat", "--live") == []


def test_doctor_does_not_report_deletion_residue(home, residue):
    assert "deleting" not in home.run("doctor").out


def test_session_whose_id_contains_the_residue_infix_is_an_ordinary_session(home):
    home.set_policy(keepNamed=False)
    session_id = home.add_session(id="job~deleting-rows")
    assert home.run_sweep() == {session_id}
