"""`commit FILE` applies a redacted plan in the home that made it."""

import json
import shutil
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests import ROOT
from tests.support.expiry import add_cold_family, get_trash_ids
from tests.support.home import Home, edit_json, run_coldstore


@pytest.fixture
def approved_id(home):
    """Write plan.json, which freezes one session and keeps another by a rule. Return the id of the first."""
    home.set_policy(indexCold=False, rules=[{"cwd": "/kept/**", "keep": True}])
    home.add_session(cwd="/kept/a")
    session_id = home.add_session()
    home.run("plan", "--redact", "--out", "plan.json")
    return session_id


def test_installed_command_moves_only_the_approved_sessions(home):
    approved_id = home.add_session()
    assert "commit" in home.run_installed("plan", "--redact", "--out", "plan.json").out
    home.add_session()
    home.run("sweep", "--dry-run")
    assert "differs" not in home.run_installed("commit", "plan.json").out
    assert home.get_cold_ids() == {approved_id}


def test_committed_plan_is_a_batch_that_can_be_audited_and_undone(home, approved_id):
    home.run("commit", "plan.json")
    home.run("audit", "last", "--max-sessions", 1)
    assert [row["id"] for row in home.run_json("undo", "last")["sessions"]] == [approved_id]


def append_event(home, session_id):
    home.write_log(home.build_log("another prompt", id=session_id, days=20))


@pytest.mark.parametrize(
    ("reason", "change"),
    [
        ("starred", lambda home, session_id: home.run("star", session_id)),
        ("changed", append_event),
        ("missing", lambda home, session_id: shutil.rmtree(home.get_directory(session_id))),
    ],
)
def test_session_that_no_longer_qualifies_is_skipped(home, approved_id, reason, change):
    change(home, approved_id)
    rows = home.run_json("commit", "plan.json")["sessions"]
    assert [(row["outcome"], row["reason"]) for row in rows if row["outcome"]] == [("skipped", reason)]


@pytest.mark.parametrize("keys", [{"retainDays": 3}, {"rules": [{"cwd": "/other/**", "keep": True}]}])
def test_commit_names_the_keys_that_differ_from_the_reviewed_policy(home, approved_id, keys):
    home.set_policy(**keys)
    assert f"differs from the reviewed one in {next(iter(keys))}." in home.run("commit", "plan.json").out
    assert home.get_cold_ids() == {approved_id}


def test_another_home_with_the_same_sessions_cannot_commit_the_plan(home, approved_id, tmp_path):
    other_home = Home(tmp_path / "other")
    shutil.copytree(home.live, other_home.live)
    other_home.run("plan", "--redact", "--out", "other.json")
    assert "another home" in other_home.run("commit", "plan.json", code=2).err


def test_edit_that_passes_the_audit_is_refused(home, approved_id):
    edit_json("plan.json", lambda batch: [facts.update(bytes=1) for facts in batch["scan"]["sessions"]])
    run_coldstore("audit", "plan.json")
    assert "has been edited" in home.run("commit", "plan.json", code=2).err


def test_reformatted_plan_is_accepted(home, approved_id):
    plan = json.loads(Path("plan.json").read_text())
    plan["policy"]["retainDays"] = 7
    Path("plan.json").write_text(json.dumps(plan, indent=1, sort_keys=True), "utf-8-sig", newline="\r\n")
    assert home.run_json("commit", "plan.json")["totals"]["frozen"] == 1


def test_plan_for_another_time_is_refused(home, approved_id):
    home.run("plan", "--now", "+1d", "--redact", "--out", "plan.json")
    assert "--now" in home.run("commit", "plan.json", code=2).err


def test_two_plans_share_no_alias(home, approved_id):
    home.run("plan", "--redact", "--out", "other.json")
    first, second = (
        {facts["id"] for facts in json.loads(Path(name).read_text())["scan"]["sessions"]}
        for name in ("plan.json", "other.json")
    )
    assert first.isdisjoint(second)


def test_plan_with_expiry_names_no_session_and_is_applied(home):
    home.set_policy(rules=[{"cwd": "/secret/**", "deleteAfterDays": 365}], emptyTrashAfterDays=0)
    family = add_cold_family(home, cwd="/secret/a", title="secret")
    home.set_policy(deleteAfterDays=365)
    trashed_id = home.add_session(title="secret")
    home.run("delete", trashed_id, "--yes")
    text = home.run("plan", "--redact", "--out", "plan.json").out + Path("plan.json").read_text()
    assert [word for word in ("secret", trashed_id, *family) if word in text] == []
    home.run("commit", "plan.json")
    assert get_trash_ids(home) == set(family)


def test_example_workflows_apply_step_runs(home):
    step = YAML().load(ROOT / "examples" / "audit-workflow.yml")["jobs"]["apply"]["steps"][-1]["run"]
    Path("policy.yaml").write_text("retainDays: 10")
    session_id = home.add_session()
    home.run("plan", "--policy", "policy.yaml", "--redact", "--out", "plan.json")
    home.run(*step.split()[1:])
    assert home.get_cold_ids() == {session_id}
