"""`deleteAfterDays` and `delete --older-than` move whole idle cold families to the trash."""

import json
from pathlib import Path

import pytest

from pipeline.util.clock import DAY_MS
from tests.support.batches import advance_clock
from tests.support.expiry import add_cold_family, get_trash_ids, sweep_on_day
from tests.support.home import Home, edit_json, run_coldstore


@pytest.fixture
def family(home):
    """Return the ids of a cold parent and subagent that have expired under the home's policy."""
    home.set_policy(indexCold=False, deleteAfterDays=365)
    return add_cold_family(home)


def test_installed_command_deletes_and_then_destroys_an_old_family(home, family):
    home.set_policy(emptyTrashAfterDays=0)
    assert "Would move 2 cold sessions" in home.run_installed("sweep", "--dry-run").out
    assert "Moved 2 cold sessions" in home.run_installed("sweep").out
    assert get_trash_ids(home) == set(family)
    assert "Destroyed 2 of 2 planned items" in home.run_installed("sweep").out
    assert get_trash_ids(home) | home.get_cold_ids() == set()


def test_sweep_without_the_keys_records_no_expiry_facts(home):
    add_cold_family(home)
    assert "expiry" not in json.loads(Path(home.run_json("sweep")["path"]).read_bytes())["scan"]
    assert not (home.cold / "expiry-clock.json").exists()


@pytest.mark.parametrize("ages", [{"days": 100}, {"child_days": 100}], ids=["parent", "subagent"])
def test_newest_member_keeps_the_family(home, ages):
    home.set_policy(deleteAfterDays=365)
    add_cold_family(home, **ages)
    assert home.run_json("sweep")["deletions"] == []


PROTECTIONS = {
    "starred": lambda home, parent, child: (home.run("star", child), home.set_policy(keepStarred=False)),
    "pinned": lambda home, parent, child: (home.write_registry(pinned=[parent]), home.set_policy(keepPinned=False)),
    "live": lambda home, parent, child: home.add_session(parent=child, days=0),
    "rule": lambda home, parent, child: home.set_policy(rules=[{"cwd": "/work/**", "keep": True}]),
    "referenced": lambda home, parent, child: (home.path / "bridge.json").write_text(json.dumps([parent])),
}


@pytest.mark.parametrize("reason", PROTECTIONS)
def test_protection_added_after_planning_holds_at_commit_and_in_later_plans(home, family, reason):
    home.run("plan")
    PROTECTIONS[reason](home, *family)
    assert [row["reason"] for row in home.run_json("commit", "last")["deletions"]] == [reason, reason]
    assert "Not deleted despite the age: 2 cold sessions" in home.run("sweep").out
    assert home.get_cold_ids() == set(family)


def test_subagent_of_a_live_parent_stays(home, family):
    parent = home.add_session(days=400)
    child = home.add_session(parent=parent, days=400)
    home.set_policy(keepSubagents=False)
    home.run("freeze", parent)
    home.add_session(id=parent, days=0)
    home.run("sweep")
    assert home.get_cold_ids() == {parent, child}


def test_commit_deletes_nothing_once_the_key_is_removed(home, family):
    home.run("plan")
    home.set_policy(deleteAfterDays=None)
    assert "deleteAfterDays" in home.run("commit", "last").out
    assert home.get_cold_ids() == set(family)


@pytest.mark.parametrize(
    ("policy_days", "rule", "deleted_count"),
    [
        (None, {"deleteAfterDays": 30}, 1),
        (365, {"deleteAfterDays": 500}, 0),
        (365, {"deleteAfterDays": None}, 0),
        (365, {"retainDays": 1}, 1),
    ],
)
def test_rule_replaces_the_period_only_if_it_has_the_key(home, policy_days, rule, deleted_count):
    home.set_policy(deleteAfterDays=policy_days, rules=[{"cwd": "/work/**", **rule}])
    home.run("freeze", home.add_session(days=400))
    assert home.run_json("sweep")["totals"]["deleted"] == deleted_count
    home.run("audit", "last")


@pytest.mark.parametrize("protection", [{"keep": True}, {"deleteAfterDays": None}])
@pytest.mark.parametrize(("effect", "deleted_count"), [({"retainDays": 0}, 0), ({"deleteAfterDays": 1}, 2)])
def test_earlier_rule_overrides_a_protecting_rule_only_with_its_own_period(
    home, family, effect, protection, deleted_count
):
    home.set_policy(rules=[{"cwd": "/work/**", **effect}, {"cwd": "/work/app", **protection}])
    home.run("plan", "--redact", "--out", "plan.json")
    assert run_coldstore("audit", "plan.json", "--json").json["deletions"] == deleted_count


def test_rule_cannot_both_keep_and_delete(home):
    home.set_policy(rules=[{"cwd": "/work/**", "keep": True, "deleteAfterDays": 1}])
    assert "cannot have both" in home.run("sweep", code=2).err


@pytest.mark.parametrize("pack_after_days", [None, 0], ids=["plain", "packed"])
def test_undo_restores_the_family_and_restarts_its_period(home, family, pack_after_days):
    home.set_policy(deleteAfterDays=None, packAfterDays=pack_after_days)
    home.run("sweep")
    home.set_policy(deleteAfterDays=30)
    home.run("sweep")
    home.run("undo", "last")
    assert home.get_cold_ids() == set(family)
    assert sweep_on_day(home, 29)["totals"]["deleted"] == 0
    assert sweep_on_day(home, 31)["totals"]["deleted"] == 2


def test_restored_session_keeps_its_new_period_after_it_is_frozen_again(home, family):
    home.run("restore", family[0])
    assert sweep_on_day(home, 8)["totals"]["frozen"] == 2
    assert sweep_on_day(home, 9)["deletions"] == []


def test_imported_session_starts_a_new_period(home, family, tmp_path):
    home.run("export", "--all", "--out", "sessions.zip")
    target = Home(tmp_path / "target")
    target.set_policy(deleteAfterDays=365)
    target.run("import", "sessions.zip")
    target.run("sweep")
    assert target.get_cold_ids() == set(family)


def test_entries_of_the_legacy_plugin_are_grouped_by_the_parent_in_their_logs(home, family):
    def remove_added_fields(manifest):
        for entry in manifest["entries"].values():
            for key in ("sessionId", "parent", "factsVersion", "createdAt"):
                del entry[key]

    home.run("star", family[0])
    edit_json(home.cold / "manifest.json", remove_added_fields)
    assert home.run_json("sweep", "--dry-run")["deletions"] == []
    home.run("unstar", family[0])
    assert home.run_json("sweep")["totals"]["deleted"] == 2


def test_session_with_an_unreadable_log_and_outdated_facts_stays(home, family):
    edit_json(home.cold / "manifest.json", lambda manifest: manifest["entries"][family[0]].update(factsVersion=0))
    home.get_log_file(family[0], "cold").write_bytes(b"damaged")
    assert home.run_json("sweep", "--dry-run")["deletions"] == []


def test_audit_counts_deletions_against_its_limits(home, family):
    home.run("plan", "--redact", "--out", "plan.json")
    assert "2 cold sessions" in run_coldstore("audit", "plan.json", "--max-sessions", 2).out
    run_coldstore("audit", "plan.json", "--max-sessions", 1, code=1)
    run_coldstore("audit", "plan.json", "--max-bytes", 10, code=1)


def test_audit_fails_a_deletion_that_the_given_policy_does_not_allow(home, family):
    home.run("plan", "--redact", "--out", "plan.json")
    Path("policy.yaml").write_text("deleteAfterDays: 500")
    assert "does not allow moving it" in run_coldstore("audit", "plan.json", "--policy", "policy.yaml", code=1).out


def test_audit_fails_a_deletion_that_does_not_follow_from_the_facts(home, family):
    home.run("plan", "--out", "plan.json")
    edit_json("plan.json", lambda batch: batch["scan"]["expiry"]["cold"][0].update(starred=True))
    assert "moving it to the trash is in the plan" in run_coldstore("audit", "plan.json", code=1).out


def test_replay_shows_the_deletions_of_a_later_time(home, family):
    home.set_policy(deleteAfterDays=410)
    home.run("sweep")
    assert [change["after"] for change in home.run_json("replay", "last", "--now", "+20d")["changes"]] == ["delete"] * 2


def test_replay_says_when_the_batch_lacks_the_facts_for_a_key(home):
    home.run("sweep")
    Path("policy.yaml").write_text("deleteAfterDays: 1")
    assert "without deleteAfterDays" in home.run("replay", "last", "--policy", "policy.yaml").err


def test_older_batch_keeps_only_the_cold_sessions_that_it_deleted(home, family):
    for _ in range(25):
        home.add_session()
    home.set_policy(deleteAfterDays=None)
    home.run("sweep")
    home.set_policy(deleteAfterDays=365)
    path = Path(home.run_json("sweep")["path"])
    home.run("sweep")
    assert {facts["id"] for facts in json.loads(path.read_bytes())["scan"]["expiry"]["cold"]} == set(family)
    run_coldstore("audit", path)


def test_delete_older_than_takes_only_whole_unprotected_families(home, family):
    home.set_policy(deleteAfterDays=None)
    add_cold_family(home, child_days=100)
    home.run("star", add_cold_family(home)[1])
    home.add_session(days=400)
    result = home.run_installed("delete", "--older-than", "1y", "--yes")
    assert get_trash_ids(home) == set(family)
    assert "is starred" in result.out + result.err


def test_delete_older_than_is_limited_by_project(home, family):
    other_family = add_cold_family(home, cwd="/work/other")
    home.run("delete", "--older-than", "1y", "--project", "/work/other", "--yes")
    assert get_trash_ids(home) == set(other_family)


@pytest.mark.parametrize("arguments", [[], ["--yes", "--tier", "live"], ["--yes", "session-1"]])
def test_delete_older_than_needs_confirmation_and_takes_no_other_selection(home, family, arguments):
    home.run("delete", "--older-than", "1y", *arguments, code=2)
    assert home.get_cold_ids() == set(family)


def test_clock_that_jumps_ahead_and_stays_deletes_only_after_the_remaining_days(home):
    home.set_policy(indexCold=False, deleteAfterDays=50)
    add_cold_family(home, days=30, child_days=30)
    with advance_clock(2000 * DAY_MS):
        assert "does not count" in home.run("sweep").out
    assert sweep_on_day(home, 2019)["totals"]["deleted"] == 0
    assert sweep_on_day(home, 2021)["totals"]["deleted"] == 2
