"""Batches are ordered, trimmed and finished correctly, even when the clock is wrong."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from pipeline.archive import usage_history
from pipeline.batch.model import STAGE_ORDER
from pipeline.dsh import facts
from pipeline.reports import doctor
from pipeline.util import clock
from tests.support.batches import advance_clock, get_batch_states
from tests.support.home import Home, edit_json, run_coldstore
from tests.support.sample_homes import SHARED


@pytest.mark.parametrize("batches_lost", [False, True])
def test_last_names_the_newest_batch_after_the_clock_is_set_back(home, batches_lost):
    first_id = home.add_session()
    with advance_clock(clock.HOUR_MS):
        home.run_sweep()
    if batches_lost:
        shutil.rmtree(home.cold / "batches")
    second_id = home.add_session()
    home.run("plan")
    home.run("audit", "last", "--max-sessions", 1)
    home.run("commit", "last")
    home.run("undo", "last")
    assert home.get_cold_ids() == {first_id}
    assert home.get_live_ids() == {second_id}


def test_sweep_is_due_after_one_made_with_the_clock_ahead(home):
    with advance_clock(400 * clock.DAY_MS):
        home.run_sweep()
    assert home.run_json("sweep", "--if-due")["batch"]
    assert not home.run_json("sweep", "--if-due")["batch"]


@pytest.mark.parametrize("last_stage", STAGE_ORDER[:-1])
def test_next_sweep_resolves_an_unfinished_batch(home, last_stage):
    session_id = home.add_session("kestrel")
    for stage in STAGE_ORDER[: STAGE_ORDER.index(last_stage) + 1]:
        batch = home.run_json("run", stage)["batch"]
    home.run("sweep", "--dry-run")
    assert get_batch_states(home)[batch] == "unfinished"
    home.run_sweep()
    assert "unfinished" not in get_batch_states(home).values()
    assert home.run_json("status")["notes"] == []
    assert home.search_ids("kestrel") == [session_id]
    home.run("undo", "last")
    assert home.get_live_ids() == {session_id}


def test_unexpected_error_in_one_log_affects_only_that_session(home, monkeypatch):
    bad_id, good_id = home.add_session(), home.add_session()

    def inject_error(module, name, get_session_id):
        original = getattr(module, name)

        def fail_for_bad_session(*arguments):
            if get_session_id(*arguments) == bad_id:
                raise RecursionError
            return original(*arguments)

        monkeypatch.setattr(module, name, fail_for_bad_session)

    inject_error(usage_history, "count_tokens", lambda header, _: header.id)
    inject_error(doctor, "track_unknown_values", lambda log: log.header.id)
    assert home.run_json("usage")["unreadable"] == [bad_id]
    assert [(row["kind"], row["id"]) for row in home.run_json("doctor", code=1)["findings"]] == [("unreadable", bad_id)]
    inject_error(facts, "_fold_event", lambda _, header, event: header.id)
    assert home.run_sweep() == {good_id}
    assert home.get_reasons() == {bad_id: "unreadable"}
    assert "unfinished" not in get_batch_states(home).values()


@pytest.mark.parametrize("budget", [{}, {"maxLiveSessions": 50}], ids=["no budget", "budget"])
def test_older_batch_does_not_grow_with_the_sessions_that_stayed_and_still_audits(home, budget):
    home.set_policy(keepSubagents=False, **budget)
    home.add_session(parent=home.add_session())
    kept_ids = [home.add_session(days=1 + number / 100) for number in range(54)]
    home.write_registry(pinned=kept_ids[:2])
    report = home.run_json("sweep")
    original_size, audit_report = Path(report["path"]).stat().st_size, home.run_json("audit", "last")
    assert len(home.run_json("replay", "last", "--now", "+30d")["changes"]) >= 50
    home.run_sweep()
    assert Path(report["path"]).stat().st_size < original_size / 4
    assert home.run_json("audit", report["batch"]) == audit_report
    replayed = home.run_json("replay", report["batch"])
    assert replayed["changes"] == []
    assert replayed["kept"] == report["kept"]
    assert "batch-trimmed" in [notice["code"] for notice in replayed["notices"]]
    edit_json(report["path"], lambda batch: batch["scan"]["sessions"][0].update(pinned=True))
    home.run("audit", report["batch"], code=1)
    assert len(home.run_json("undo", report["batch"])["sessions"]) == report["totals"]["frozen"] == (4 if budget else 2)


def test_edited_batch_is_not_trimmed(home):
    home.add_session()
    for _ in range(30):
        home.add_session(days=1)
    report = home.run_json("sweep")

    def mark_kept_sessions_live(batch):
        live_ids = home.get_live_ids()
        for row in batch["scan"]["sessions"]:
            if row["id"] in live_ids:
                row["live"] = True

    edit_json(report["path"], mark_kept_sessions_live)
    home.run_sweep()
    assert len(home.run_json("audit", report["batch"], code=1)["problems"]) == 30


@pytest.mark.parametrize("options", [[], ["--redact"]])
def test_audit_states_the_plans_time_and_limits_fail_on_a_backdated_plan(home, options):
    home.add_session()
    home.add_session()
    home.run("plan", "--now", "2020-02-02", "--out", "plan.json", *options)
    for output_format in ("table", "markdown", "junit"):
        assert "as of 2020-02-02" in run_coldstore("audit", "plan.json", "--format", output_format).out
    assert "backdated" in run_coldstore("audit", "plan.json", "--max-sessions", 1, code=1).out
    edit_json("plan.json", lambda batch: batch.pop("madeAt"))
    assert "backdated" in run_coldstore("audit", "plan.json", "--max-bytes", "1GB", code=1).out
    home.run("plan", "--now", "+1d", "--out", "plan.json", *options)
    run_coldstore("audit", "plan.json", "--max-sessions", 2)


def test_batches_of_the_first_release_are_audited_replayed_and_committed(tmp_path):
    released = SHARED / "released" / "0.1.0"
    if not released.is_dir():
        pytest.skip(f"the released home is not at {released}")
    with tarfile.open(released / "home.tar.gz") as archive:
        archive.extractall(tmp_path / "old", filter="tar")
    expected, path = json.loads((released / "expected.json").read_text("utf-8")), tmp_path / "old" / "home"
    policy = (path / "coldstore" / "policy.yaml").read_bytes()
    home = Home(path)
    home.policy_file.write_bytes(policy if b"\nnotifyOnSweep" in policy else policy + b"\nnotifyOnSweep: false\n")
    assert get_batch_states(home) == {expected["pendingBatch"]: "pending", expected["sweepBatch"]: "done"}
    for batch in get_batch_states(home):
        home.run("audit", batch, "--max-sessions", 99)
        assert home.run_json("replay", batch)["changes"] == []
    with advance_clock(max(0, home.run_json("audit", "last")["now"] - clock.now_ms())):
        totals = home.run_json("commit", "last", "--no-dry-run")["totals"]
    assert totals["frozen"] == totals["freeze"] > 0


@pytest.mark.parametrize("offset_ms", [clock.HOUR_MS, 400 * clock.DAY_MS])
@pytest.mark.parametrize("first", [["sweep"], ["mark-read", "--project", "/elsewhere"]])
def test_keep_unread_holds_after_a_first_run_with_the_clock_ahead(home, offset_ms, first):
    home.add_session(web=False, days=5)
    home.set_policy(retainDays=999)
    with advance_clock(offset_ms):
        home.run(*first)
    unread_id = home.add_session(web=False, days=0)
    home.run_sweep()
    home.set_policy(retainDays=7)
    with advance_clock(offset_ms + 30 * clock.DAY_MS):
        assert {key: reason for key, reason in home.get_reasons().items() if reason} == {unread_id: "unread"}


def test_session_from_just_before_the_first_sweep_is_not_unread(home):
    session_id = home.add_session(web=False, days=1)
    home.run_sweep()
    assert home.get_reasons() == {session_id: "too-new"}
