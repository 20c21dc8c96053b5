"""`backup list`, `backup check` and `backup forget`, and the sweep's check of the repository."""

import hashlib
import random
import re
import socket

import pytest

from pipeline.archive.backup.restic import Restic
from pipeline.archive.backup.restic_process import ResticProcess
from pipeline.util import clock
from pipeline.util.filesystem import remove_tree
from tests.support.backups import (
    Repository,
    create_repository,
    read_live_root,
    recover_into_new_home,
    use_repository,
    with_restic,
)
from tests.support.bundles import export_bundle
from tests.support.corruption import flip_bit
from tests.support.home import Home, corrupt_byte

pytestmark = [with_restic, pytest.mark.slow]


@pytest.fixture
def repository(home, tmp_path):
    return create_repository(home, tmp_path)


def repair_repository(home):
    """Follow the advice of `backup check --repair`, which depends on how much the installed restic can salvage."""
    result = home.run("backup", "check", "--repair", code=None)
    if result.code:
        assert "backup forget --keep-last 1" in result.err
        home.run("backup", "forget", "--keep-last", 1, "--yes")


def test_list_tells_homes_apart_by_host_path_and_session_count(home, repository, tmp_path):
    other_home = Home(tmp_path / "other")
    use_repository(other_home, repository)
    home.add_session()
    home.add_session(days=0)
    other_home.add_session()
    home.run_sweep()
    other_home.run_sweep()
    rows = [
        (row["host"], row["path"], row["sessions"], row["isLocal"]) for row in home.run_json("backup", "list")["homes"]
    ]
    host = socket.gethostname()
    assert rows == [(host, str(home.cold), 2, True), (host, str(other_home.cold), 1, False)]


@pytest.mark.parametrize("kind", ["config", "keys", "index", "snapshots", "data", "trees"])
def test_flipped_bit_is_reported_or_harmless_and_every_session_restores_after_repair(home, repository, tmp_path, kind):
    generator = random.Random(kind)
    home.set_policy(packAfterDays=60, indexCold=False)
    for days in (90, 30, 0):
        home.add_session(answer=generator.randbytes(20_000).hex(), days=days)
    expected_files = read_live_root(home)
    home.run_sweep()
    # Each of the two snapshots has one small file of trees and one large file of data.
    data_files = repository.list_files("data")
    path = generator.choice({"trees": data_files[:2], "data": data_files[-2:]}.get(kind) or repository.list_files(kind))
    flip_bit(path, generator.randrange(path.stat().st_size), generator.randrange(8))
    if home.run("backup", "check", code=None).code:
        if kind in ("config", "keys"):
            # Nothing can be decrypted without these, so the repair is a new repository.
            (tmp_path / "replacement").mkdir()
            repository = Repository(tmp_path / "replacement")
            home.run("backup", "init", *repository.options)
            home.run("backup", "run")
        else:
            repair_repository(home)
        home.run("backup", "check")
    remove_tree(tmp_path / "user" / ".cache", missing_ok=True)
    new_home, _ = recover_into_new_home(repository, tmp_path / "new")
    new_home.run("restore", "--all")
    assert read_live_root(new_home) == expected_files


def test_recovery_rebuilds_a_damaged_index(home, repository, tmp_path):
    session = home.add_session()
    home.run_sweep()
    flip_bit(repository.list_files("index")[-1], 40)
    remove_tree(tmp_path / "user" / ".cache")
    assert recover_into_new_home(repository, tmp_path / "new")[0].get_cold_ids() == {session}


def test_recovery_keeps_the_rest_and_fails_when_a_snapshot_file_is_damaged(home, repository, tmp_path):
    earlier = home.add_session()
    home.run_sweep()
    home.add_session()
    home.run_sweep()
    newest_id = repository.list_snapshots()[-1]["id"]
    flip_bit(tmp_path / "repository" / "snapshots" / newest_id, 40)
    remove_tree(tmp_path / "user" / ".cache")
    new_home, result = recover_into_new_home(repository, tmp_path / "new", code=1)
    assert result["damagedSnapshots"] == [newest_id[:8]]
    assert new_home.get_cold_ids() == {earlier}


def test_snapshots_are_listed_by_id_where_restic_stops_at_a_damaged_one(home, repository, tmp_path, monkeypatch):
    home.add_session()
    home.run_sweep()
    home.run("backup", "run")
    damaged_id, intact_id = (row["id"] for row in repository.list_snapshots())
    flip_bit(tmp_path / "repository" / "snapshots" / damaged_id, 40)
    remove_tree(tmp_path / "user" / ".cache")
    real_execute = ResticProcess.execute_command

    def fail_on_warning(*arguments, **options):
        """Releases after 0.18 fail where earlier ones warn."""
        output = real_execute(*arguments, **options)
        return output._replace(exit_code=1, stdout=b"") if "invalid data" in output.stderr else output

    monkeypatch.setattr(ResticProcess, "execute_command", fail_on_warning)
    assert [row["snapshot"] for row in home.run_json("backup", "list")["homes"]] == [intact_id[:8]]


def test_repair_of_the_repository_is_refused_while_it_holds_a_missing_session(home, repository):
    lost, _ = home.add_session(days=0), home.add_session()
    home.run_sweep()
    remove_tree(home.get_directory(lost))
    flip_bit(repository.list_files("data")[-1], 40)
    assert lost in home.run("backup", "check", "--repair", code=1).err


def test_sweeps_read_each_slice_of_the_repository_in_turn(home, repository, monkeypatch):
    home.add_session()
    home.run_sweep()
    started_at, subsets, real_check = clock.now_ms(), [], Restic.check_data
    monkeypatch.setattr(
        Restic, "check_data", lambda self, subset=None: subsets.append(subset) or real_check(self, subset)
    )
    for elapsed_days in (1, 4, 10):
        monkeypatch.setattr(clock, "now_ms", lambda days=elapsed_days: started_at + days * clock.DAY_MS)
        home.add_session()
        home.run_sweep()
    assert subsets == ["1/10", "2/10", "3/10"]


def test_damage_that_a_sweep_finds_is_reported_until_it_is_repaired(home, repository, monkeypatch):
    home.add_session(answer=random.Random(0).randbytes(20_000).hex())
    home.run_sweep()
    flip_bit(repository.list_files("data")[-1], 10_000)
    later = clock.now_ms() + 31 * clock.DAY_MS
    monkeypatch.setattr(clock, "now_ms", lambda: later)
    home.add_session()
    assert "is damaged" in home.run("sweep", code=1).err
    assert "is damaged" in home.run("sweep", code=1).err
    assert "damaged-backup" in home.run("doctor", code=1).out
    repair_repository(home)
    home.run("sweep")


def test_forget_removes_a_destroyed_session_from_the_snapshots_of_a_recovered_home(home, repository, tmp_path):
    kept, destroyed = home.add_session(), home.add_session(days=0)
    log_path = home.get_log_file(destroyed)
    home.run_sweep()
    new_home, _ = recover_into_new_home(repository, tmp_path / "new")
    use_repository(new_home, repository)
    blob_id = hashlib.sha256(log_path.read_bytes()).hexdigest()
    assert blob_id in repository.run("list", "blobs")
    new_home.run("delete", destroyed, "--yes")
    new_home.run("trash", "empty", "--yes")
    new_home.run("backup", "forget", "--keep-last", 5, "--yes")
    assert blob_id not in repository.run("list", "blobs")
    assert recover_into_new_home(repository, tmp_path / "third")[0].get_cold_ids() == {kept}


def test_forget_keeps_the_retained_backups_and_those_of_other_homes(home, repository, tmp_path):
    other_home = Home(tmp_path / "other")
    use_repository(other_home, repository)
    other_home.add_session()
    other_home.run_sweep()
    for _ in range(2):
        home.add_session()
        home.run_sweep()
    assert len(home.run_json("backup", "forget", "--keep-last", 2, "--yes")["removed"]) == 1
    assert [len(row["backups"]) for row in home.run_json("backup", "list")["homes"]] == [1, 2]


def test_forget_keeps_the_last_copy_of_a_missing_session(home, repository):
    lost, _ = home.add_session(days=0), home.add_session()
    home.run_sweep()
    remove_tree(home.get_directory(lost))
    assert lost in home.run("backup", "forget", "--keep-last", 1, "--yes").err
    home.run("backup", "recover")
    assert lost in home.get_cold_ids()


def test_forget_keeps_a_lost_session_of_which_a_shorter_copy_was_imported(home, repository):
    log = home.build_log(days=0)
    home.write_log(log)
    bundle = export_bundle(home)
    home.write_log(log.add_answer("The later answer."))
    home.run("backup", "run")
    remove_tree(home.get_directory(log.id))
    home.run("import", bundle)
    assert log.id in home.run("backup", "forget", "--keep-last", 1, "--yes").err


def test_forget_keeps_the_last_intact_copy_of_a_damaged_live_session(home, repository, tmp_path):
    session_id = home.add_session(days=0)
    expected_files = read_live_root(home)
    home.run("backup", "run")
    flip_bit(home.get_log_file(session_id), 40)
    home.run("backup", "forget", "--keep-last", 1, "--yes")
    new_home, _ = recover_into_new_home(repository, tmp_path / "new")
    new_home.run("restore", session_id)
    assert read_live_root(new_home) == expected_files


def test_advice_of_forget_for_a_damaged_live_session_quarantines_its_intact_copy(home, repository):
    session_id = home.add_session(days=0)
    expected_files = read_live_root(home)
    home.run("backup", "run")
    flip_bit(home.get_log_file(session_id), 40)
    advice = home.run("backup", "forget", "--keep-last", 1, "--yes").err
    home.run(*re.search(r"`coldstore (.*?)`", advice)[1].split())
    remove_tree(home.get_directory(session_id))
    home.run("trash", "restore", session_id)
    home.run("restore", session_id)
    assert read_live_root(home) == expected_files


def test_forget_is_refused_while_the_cold_tier_is_damaged(home, repository):
    session = home.add_session()
    home.run_sweep()
    corrupt_byte(home.get_log_file(session, "cold"))
    assert "verify --repair" in home.run("backup", "forget", "--yes", code=1).err
    assert len(repository.list_snapshots()) == 1
