"""Tests single steps, and the commands that plan, commit, resume, replay and undo a batch."""

import json
import shutil
from pathlib import Path

import pytest

from pipeline.batch.model import STAGE_ORDER
from pipeline.util import clock
from tests.support.batches import get_batch_states
from tests.support.home import Home, edit_json, snapshot_files


def get_outcomes(report):
    return {row["id"]: (row["outcome"], row["reason"]) for row in report["sessions"] if row["action"] == "freeze"}


def test_seven_stages_each_run_twice_end_like_one_sweep(home, tmp_path):
    home.set_policy(keepSubagents=False)
    home.add_session("kestrel", parent=home.add_session("kestrel"))
    home.add_session(days=1)
    swept_home = Home(shutil.copytree(home.path, tmp_path / "twin"))
    swept_home.set_policy(keepSubagents=False)
    swept_home.run_installed("sweep")
    for stage in STAGE_ORDER:
        home.run_installed("run", stage)
        home.run_installed("run", stage)

    def snapshot_state(target_home):
        files = {
            str(Path(path).relative_to(target_home.path)): value
            for path, value in snapshot_files(target_home.path).items()
        }
        moved = {path: value for path, value in files.items() if "sessions/" in path or "projcache/" in path}
        manifest = json.loads((target_home.cold / "manifest.json").read_text())["entries"]
        entries = {key: {**entry, "frozenAt": 0, "batch": 0} for key, entry in manifest.items()}
        return moved, entries, target_home.search_ids("kestrel"), list(get_batch_states(target_home).values())

    assert snapshot_state(home) == snapshot_state(swept_home)
    assert len(home.get_cold_ids()) == 2


@pytest.fixture
def indexed_batch_path(home):
    """Run the stages through `index` on a session that is due for packing, and return the batch's path."""
    home.set_policy(packAfterDays=0)
    home.add_session()
    for stage in STAGE_ORDER[:-1]:
        report = home.run_json("run", stage)
    return Path(report["path"])


def test_run_maintenance_packs_and_does_not_notify(home, indexed_batch_path):
    assert "Ran maintenance" in home.run_installed("run", "maintenance").out
    batch = json.loads(indexed_batch_path.read_text("utf-8"))
    assert batch["upkeep"]["packed"] == 1
    assert batch["notify"] is None


@pytest.mark.parametrize("command", ["run notify", "resume"])
def test_due_maintenance_runs_before_notify_and_is_reported(home, indexed_batch_path, command):
    assert "Ran maintenance" in home.run(*command.split()).out
    assert json.loads(indexed_batch_path.read_text("utf-8"))["upkeep"]["packed"] == 1
    assert list(get_batch_states(home).values()) == ["done"]


@pytest.mark.parametrize("command", ["run maintenance", "run notify", "resume"])
def test_completed_maintenance_is_not_repeated(home, indexed_batch_path, command):
    home.run("run", "maintenance")
    assert "Ran maintenance" not in home.run(*command.split()).out
    assert json.loads(indexed_batch_path.read_text("utf-8"))["upkeep"]["packed"] == 1


def test_run_index_names_maintenance_as_due(home):
    outputs = [home.run("run", stage).out for stage in STAGE_ORDER[:-1]]
    assert "coldstore run maintenance" in outputs[-1]


def test_maintenance_is_refused_before_the_earlier_stages(home):
    home.run("run", "scan")
    assert "run classify" in home.run("run", "maintenance", code=2).err


def test_sweep_logs_each_step_in_order(home, caplog):
    with caplog.at_level("DEBUG", logger="pipeline.runner.executor"):
        home.run_sweep()
    steps = [record.args[-1] for record in caplog.records if record.name == "pipeline.runner.executor"]
    assert steps == ["scan", "classify", "plan", "move", "manifest", "index", "maintenance", "notify"]


def test_stage_out_of_order_and_move_in_dry_run_or_on_a_plan_move_nothing(home):
    home.add_session()
    home.run("run", "scan")
    assert "run classify" in home.run("run", "move", code=2).err
    home.run("run", "classify")
    home.run("run", "plan")
    for stage in STAGE_ORDER[3:]:
        assert "Dry run" in home.run("run", stage, "--dry-run").out
    home.run("plan")
    assert "commit" in home.run("run", "move", code=2).err
    assert not home.get_cold_ids()


def test_commit_moves_only_reviewed_sessions_that_still_qualify(home):
    home.set_policy(minIdleMs=0)
    moves, starred, pinned, held, opened, prompted, removed = (home.add_session() for _ in range(7))
    not_yet_idle = home.add_session(days=6)
    batch = home.run_installed("plan", "--json").json["batch"]
    assert not home.get_cold_ids()
    assert get_batch_states(home) == {batch: "pending"}
    home.run_installed("star", starred)
    home.write_registry(pinned=[pinned])
    home.write_log(home.build_log(id=opened).add_event("session/end-seed"))
    home.add_session(id=prompted, days=0)
    shutil.rmtree(home.get_directory(removed))
    home.set_policy(retainDays=5)
    with home.open_in_dsh(held):
        report = home.run_installed("commit", batch, "--json").json
    reasons = {
        starred: "starred",
        pinned: "pinned",
        held: "live",
        opened: "changed",
        prompted: "too-new",
        removed: "missing",
    }
    assert get_outcomes(report) == {moves: ("frozen", None)} | {
        key: ("skipped", reason) for key, reason in reasons.items()
    }
    assert home.get_cold_ids() == {moves}
    assert not_yet_idle in home.get_live_ids()
    assert "not pending" in home.run("commit", batch, code=2).err


def test_subagent_that_nobody_reviewed_holds_its_family(home):
    home.set_policy(keepSubagents=False)
    parent = home.add_session()
    home.run("plan")
    home.add_session(parent=parent)
    assert get_outcomes(home.run_json("commit", "last")) == {parent: ("skipped", "family")}


def test_superseded_discarded_and_simulated_batches_are_refused(home):
    home.add_session()
    first, second = home.run_json("plan")["batch"], home.run_json("plan")["batch"]
    assert f"{second} is" in home.run_installed("commit", first, code=2).err
    simulated = home.run_json("plan", "--now", "+1d", "--out", "later.json")["batch"]
    home.run("commit", simulated, code=2)
    assert "never executed" in home.run("replay", "later.json", "--execute", code=2).err
    home.run("discard")
    home.run("commit", second, code=2)
    assert get_batch_states(home)[second] == "discarded"
    assert not home.get_cold_ids()


@pytest.mark.parametrize("line", ["commit last", "replay last --execute", "freeze session"])
def test_in_dry_run_nothing_enters_the_cold_tier_by_any_route(home, line):
    home.set_policy(dryRun=True)
    home.add_session()
    home.run("plan")
    assert "dry run" in home.run(*line.split(), code=2).err
    assert not home.get_cold_ids()


def test_only_a_sweep_that_moves_something_retires_the_pending_batch(home):
    home.add_session()
    batch = home.run_json("plan")["batch"]
    home.run("sweep", "--dry-run")
    home.run("sweep", "--retain-days", 99)
    assert get_batch_states(home)[batch] == "pending"
    home.run_sweep()
    assert get_batch_states(home).get(batch) != "pending"
    home.run("commit", batch, code=2)


def test_freeze_takes_the_named_session_only_and_no_other_id(home):
    named, other = home.add_session(), home.add_session()
    assert "No live session" in home.run("freeze", "../coldstore", code=1).err
    assert get_outcomes(home.run_json("freeze", named[8:16])) == {named: ("frozen", None)}
    assert home.get_live_ids() == {other}


@pytest.mark.parametrize("through", STAGE_ORDER[:-1])
def test_resume_finishes_a_batch_that_stopped_after_any_stage(home, through):
    session = home.add_session("kestrel")
    for stage in STAGE_ORDER[: STAGE_ORDER.index(through) + 1]:
        batch = home.run_json("run", stage)["batch"]
    assert get_batch_states(home) == {batch: "unfinished"}
    assert get_outcomes(home.run_json("resume")) == {session: ("frozen", None)}
    assert get_batch_states(home) == {batch: "done"}
    assert home.search_ids("kestrel") == [session]
    assert home.run_json("resume")["batch"] is None


def test_edited_batch_is_refused_and_cannot_name_a_path(home, tmp_path):
    home.write_registry(pinned=[pinned := home.add_session()])
    (tmp_path / "victim").mkdir()
    path = home.run_json("plan")["path"]
    edit_json(path, lambda batch: batch["plan"]["moves"].append({"ids": [pinned], "cause": "retainDays"}))
    assert "edited" in home.run("commit", "last", code=2).err

    def forge_paths(batch):
        batch["scan"]["sessions"][0] = {"id": "../../../victim", "bytes": 1}
        batch["scan"]["leftovers"] = [{"id": "../../workspace", "modifiedAt": 0}]
        batch["classify"]["decisions"] = [{"id": "../../../victim", "action": "freeze", "reason": None}]
        batch["plan"] |= {
            "moves": [{"ids": ["../../../victim"], "cause": "retainDays"}],
            "leftovers": ["../../workspace"],
        }

    edit_json(path, forge_paths)
    assert get_outcomes(home.run_json("commit", "last")) == {"../../../victim": ("skipped", "missing")}
    assert (tmp_path / "victim").is_dir()
    assert home.get_reasons() == {pinned: "pinned"}


def test_replay_shows_what_another_clock_or_policy_would_change(home, tmp_path):
    old, young = home.add_session(days=30), home.add_session(days=3)
    home.run_sweep()
    assert home.run_json("replay", "last")["changes"] == []
    later = home.run_json("replay", "last", "--now", clock.now_ms() + 5 * clock.DAY_MS)["changes"]
    assert [(change["id"], change["before"], change["after"]) for change in later] == [
        (young, "keep (too-new)", "freeze")
    ]
    (tmp_path / "patient.yaml").write_text("retainDays: 90")
    assert [change["id"] for change in home.run_json("replay", "last", "--policy", "patient.yaml")["changes"]] == [old]


def test_undo_restores_one_batch_and_execute_applies_it_again_under_the_recheck(home):
    earlier = home.add_session()
    home.run_sweep()
    session = home.add_session()
    batch = home.run_json("sweep")["batch"]
    home.run("sweep")
    home.run("undo", "last")
    assert home.get_live_ids() == {session}
    assert home.get_cold_ids() == {earlier}
    assert get_outcomes(home.run_json("replay", batch, "--execute")) == {session: ("skipped", "restored")}
    home.set_policy(retainDays=0, minIdleMs=0)
    assert get_outcomes(home.run_json("replay", batch, "--execute")) == {session: ("frozen", None)}


def test_old_batches_are_pruned_and_can_still_be_undone(home):
    home.set_policy(keepBatches=2)
    moving = [home.add_session() and home.run_json("sweep")["batch"] for _ in range(4)]
    pending = home.run_json("plan")["batch"]
    latest = [home.run_json("sweep")["batch"] for _ in range(2)][-1]
    assert list(get_batch_states(home)) == [latest, pending, moving[3], moving[2]]
    assert len(home.run_json("undo", moving[0])["sessions"]) == 1


def test_last_is_the_same_batch_to_audit_and_to_commit(home):
    home.add_session()
    pending = home.run_json("plan")["batch"]
    home.run("sweep", "--dry-run", "--retain-days", 99)
    assert home.run_json("audit", "last")["moves"] == 0
    assert f"{pending} is" in home.run("commit", "last", code=2).err
    assert home.run_json("commit", pending)["totals"]["frozen"] == 1


def test_replay_of_an_edited_batch_says_so(home):
    session = home.add_session()
    edit_json(home.run_json("plan")["path"], lambda batch: batch["classify"]["decisions"][0].update(reason="pinned"))
    assert f"edited. {session}" in home.run("replay", "last", code=1).err


def test_commit_under_another_policy_says_so_and_can_be_applied_again(home):
    session = home.add_session(days=3)
    home.run("plan", "--retain-days", 1)
    assert "differs from the plan's in retainDays" in home.run("commit", "last").out
    assert get_outcomes(home.run_json("replay", "last", "--execute", "--retain-days", 1)) == {session: ("frozen", None)}


def test_freeze_previews_when_asked_to(home):
    assert "Would freeze 1" in home.run("freeze", home.add_session(), "--dry-run").out
    assert not home.get_cold_ids()


def test_out_never_overwrites_the_policy(home, tmp_path):
    (tmp_path / "mine.yaml").write_text("retainDays: 3")
    home.run("plan", "--policy", "mine.yaml", "--out", "mine.yaml", code=2)
    assert (tmp_path / "mine.yaml").read_text() == "retainDays: 3"


def test_commit_that_a_broken_state_file_stops_leaves_the_plan_pending(home):
    home.add_session()
    batch = home.run_json("plan")["batch"]
    (home.cold / "stars.json").write_text("{")
    home.run("commit", batch, code=2)
    (home.cold / "stars.json").unlink()
    assert home.run_json("commit", batch)["totals"]["frozen"] == 1


@pytest.mark.parametrize(
    ("options", "reason"), [("--force --retain-days 0", None), ("--force", "too-new"), ("--retain-days 0", "too-new")]
)
def test_force_with_no_retention_releases_a_session_that_was_just_used(home, options, reason):
    session_id = home.add_session(days=0)
    (row,) = home.run_json("freeze", session_id, *options.split(), code=None)["sessions"]
    assert (row["reason"], home.get_cold_ids()) == (reason, set() if reason else {session_id})
