"""Tests the problems that `verify` reports and the repairs that `verify --repair` makes."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.support.corruption import get_problem_kinds
from tests.support.home import corrupt_byte, edit_json


def test_each_fault_is_named_and_repair_hides_none_of_the_damage(home):
    corrupt, older_generation, missing, no_log, stranded, intact = (home.add_session() for _ in range(6))
    home.add_session(id=older_generation, generation=0)
    home.run_sweep()
    corrupt_byte(home.get_log_file(corrupt, "cold"))
    corrupt_byte(home.cold / "sessions" / older_generation / "session.jsonl.zstd")
    shutil.rmtree(home.cold / "sessions" / missing)
    home.get_log_file(no_log, "cold").unlink()
    (home.cold / "sessions" / intact / ".DS_Store").touch()
    edit_json(home.cold / "manifest.json", lambda manifest: manifest["entries"].pop(stranded))
    unrepairable = {corrupt: "corrupt", older_generation: "corrupt", missing: "missing", no_log: "no-log"}
    assert get_problem_kinds(home) == unrepairable | {stranded: "stranded"}
    assert f"MISSING  {missing}" in home.run("verify", code=1).out
    assert get_problem_kinds(home, "--repair") == unrepairable


@pytest.mark.parametrize("loss", ["truncated", "deleted"])
def test_lost_manifest_is_never_taken_as_empty_and_is_rebuilt(home, loss):
    home.set_policy(keepSubagents=False, keepNamed=False)
    parent = home.add_session("kestrel", id="job:一", cwd="/srv/数据 分析")
    child = home.add_session(parent=parent)
    before = home.snapshot_dsh_files()
    home.run_sweep()
    manifest = home.cold / "manifest.json"
    if loss == "truncated":
        os.truncate(manifest, 100)
    else:
        manifest.unlink()
    assert get_problem_kinds(home) == {None: "manifest"}
    for line in ("list", "sweep", "restore --all"):
        assert "verify --repair" in home.run(*line.split(), code=2).err
    home.run_installed("verify", "--repair")
    expected_sizes = [100] if loss == "truncated" else []
    assert [path.stat().st_size for path in home.cold.glob("backups/*/manifest.json")] == expected_sizes
    assert home.search_ids("kestrel") == [parent]
    home.run("restore", child)
    assert home.snapshot_dsh_files() == before


def test_damaged_journal_is_backed_up_and_its_sessions_are_adopted(home):
    session = home.add_session()
    for stage in ("scan", "classify", "plan", "move"):
        home.run("run", stage)
    os.truncate(home.cold / "journal.json", 50)
    assert get_problem_kinds(home, "--repair") == {}
    assert home.get_cold_ids() == {session}
    assert list(home.cold.glob("backups/*/journal.json"))


def test_newer_manifest_is_refused_and_not_repaired(home):
    home.add_session()
    home.run_sweep()
    edit_json(home.cold / "manifest.json", lambda manifest: manifest.update(version=4))
    assert "newer than this coldstore" in home.run("verify", "--repair", code=2).err


def test_index_that_disagrees_is_a_problem_until_repaired(home):
    session = home.add_session()
    home.run_sweep()
    with closing(sqlite3.connect(home.cold / "index.sqlite")) as database, database:
        database.execute("DELETE FROM sessions_1")
    assert get_problem_kinds(home) == {None: "index"}
    assert get_problem_kinds(home, "--repair") == {}
    assert home.search_ids("hello") == [session]


def test_foreign_index_that_was_left_in_mid_write_is_no_problem(home, tmp_path):
    session = home.add_session()
    home.run_sweep()
    with closing(sqlite3.connect(tmp_path / "foreign")) as database:
        database.executescript("CREATE TABLE t (x); PRAGMA cache_size = 1; BEGIN; INSERT INTO t VALUES (zeroblob(9e5))")
        for suffix in ("", "-journal"):
            shutil.copy(tmp_path / f"foreign{suffix}", home.cold / f"index.sqlite{suffix}")
    assert get_problem_kinds(home) == {}
    assert home.search_ids("hello") == [session]


@pytest.mark.isolated
def test_cold_root_on_a_read_only_disk_verifies_and_is_searched(home):
    session = home.add_session()
    home.run_sweep()
    subprocess.run(["mount", "--bind", "--read-only", home.cold, home.cold], check=True)
    assert get_problem_kinds(home) == {}
    assert home.search_ids("hello") == [session]
