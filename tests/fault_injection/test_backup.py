"""Interrupts the commands that replace sessions from the backup, or that remove data from its repository."""

import random

import pytest

from pipeline.archive.backup.restic import Restic
from pipeline.util.filesystem import remove_tree
from tests.support.backups import create_repository, read_live_root, replay_restic
from tests.support.corruption import flip_bit
from tests.support.faults import inject_fault_at_every_write
from tests.support.home import corrupt_byte

pytestmark = [pytest.mark.isolated, pytest.mark.slow]


@pytest.fixture
def repository(home):
    """A repository in the home, so that a checkpoint includes it."""
    home.set_policy(indexCold=False)
    return create_repository(home, home.path)


def test_no_kill_in_a_recovery_repeated_with_a_mapping_loses_or_duplicates_a_session(
    home, repository, tmp_path, monkeypatch
):
    session_id = home.add_session(cwd="/old")
    home.run_sweep()
    replay_restic(home, tmp_path, monkeypatch)
    line = "backup recover --map /old=/new"
    for _ in inject_fault_at_every_write(home, tmp_path, line, "kill", only_renames=True):
        assert "hello" in home.run("show", session_id).out
        home.run(*line.split())
        assert [row["cwd"] for row in home.run_json("list")["sessions"]] == ["/new"]
        assert home.run_json("trash", "list")["sessions"] == []


def test_no_kill_in_a_repair_from_the_backup_prevents_the_next_repair(home, repository, tmp_path, monkeypatch):
    session_id = home.add_session()
    expected_files = read_live_root(home)
    home.run_sweep()
    replay_restic(home, tmp_path, monkeypatch)
    corrupt_byte(home.get_log_file(session_id, "cold"))
    for _ in inject_fault_at_every_write(home, tmp_path, "verify --repair", "kill", only_renames=True):
        home.run("verify", "--repair")
        home.run("restore", session_id)
        assert read_live_root(home) == expected_files


def test_forget_that_stopped_midway_keeps_a_lost_session_and_no_destroyed_one(home, repository, monkeypatch):
    def forget_all_but_the_oldest(restic, snapshot_ids, forget_snapshots=Restic.forget_snapshots):
        if snapshot_ids:
            forget_snapshots(restic, snapshot_ids[1:])
            raise KeyboardInterrupt

    destroyed_id, kept_id = home.add_session(days=0), home.add_session()
    home.run_sweep()
    home.run("delete", destroyed_id, "--yes")
    home.run("trash", "empty", "--yes")
    lost_id = home.add_session(days=0)
    home.run("backup", "run")
    remove_tree(home.get_directory(lost_id))
    with monkeypatch.context() as patch:
        patch.setattr(Restic, "forget_snapshots", forget_all_but_the_oldest)
        home.run("backup", "forget", "--keep-last", 1, "--yes", code=130)
    home.run("backup", "recover")
    assert home.get_cold_ids() == {kept_id, lost_id}


def test_repair_of_the_repository_that_stopped_before_its_upload_can_be_repeated(home, repository, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    session_id = home.add_session(answer=random.Random(0).randbytes(20_000).hex())
    expected_files = read_live_root(home)
    home.run_sweep()
    flip_bit(repository.list_files("data")[-1], 10_000)
    with monkeypatch.context() as patch:
        patch.setattr(Restic, "create_snapshot", raise_interrupt)
        home.run("backup", "check", "--repair", code=130)
    home.run("backup", "check", "--repair", code=None)
    remove_tree(home.get_log_file(session_id, "cold").parent)
    home.run("verify", "--repair")
    home.run("restore", session_id)
    assert read_live_root(home) == expected_files
