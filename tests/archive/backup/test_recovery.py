"""Recovery and repair use all of a home's snapshots, and trust neither the newest one nor its manifest."""

import hashlib
import json
import os
import shutil
import tarfile

import pytest

from pipeline.archive.backup.history import History
from pipeline.archive.backup.restic import Restic
from pipeline.archive.catalog import manifest
from pipeline.util.filesystem import remove_tree
from tests.support.backups import create_repository, read_live_root, recover_into_new_home, use_repository, with_restic
from tests.support.corruption import flip_bit
from tests.support.event_logs import write_in_worktree
from tests.support.home import Home, corrupt_byte
from tests.support.sample_homes import SHARED

pytestmark = [with_restic, pytest.mark.slow]


@pytest.fixture
def repository(home, tmp_path):
    return create_repository(home, tmp_path)


def test_home_put_back_from_an_older_copy_gets_its_later_sessions(home, repository, tmp_path):
    earlier = home.add_session()
    home.run_sweep()
    shutil.copytree(home.path, tmp_path / "copy")
    later = home.add_session()
    home.run_sweep()
    remove_tree(home.path)
    shutil.copytree(tmp_path / "copy", home.path)
    home.run("backup", "run")
    assert later in home.run("backup", "recover").err
    assert home.get_cold_ids() == {earlier, later}


def test_longest_version_of_a_session_is_recovered_after_a_rollback(home, repository, tmp_path):
    log = home.build_log(days=0)
    home.write_log(log)
    shorter_content = home.get_log_file(log.id).read_bytes()
    home.write_log(log.add_answer("The later answer."))
    expected_files = read_live_root(home)
    home.run("backup", "run")
    home.get_log_file(log.id).write_bytes(shorter_content)
    home.run("backup", "run")
    new_home, _ = recover_into_new_home(repository, tmp_path / "new")
    new_home.run("restore", log.id)
    assert read_live_root(new_home) == expected_files


@pytest.mark.parametrize("stale_names", [["manifest.json"], ["manifest.json", "records.jsonl"]])
def test_sessions_that_a_stale_manifest_lacks_are_recovered(home, repository, tmp_path, stale_names):
    first = home.add_session()
    home.run("freeze", first)
    stale_contents = {name: (home.cold / name).read_bytes() for name in stale_names}
    plain, packed = home.add_session(), home.add_session()
    home.run("freeze", plain, packed)
    home.run("pack", packed)
    for name, content in stale_contents.items():
        (home.cold / name).write_bytes(content)
    paths = ["sessions", "packs", "manifest.json", "records.jsonl"]
    repository.start_restic("backup", "--tag", "coldstore,coldstore-origin:0a", *paths, cwd=home.cold).communicate()
    new_home, _ = recover_into_new_home(repository, tmp_path / "new")
    assert new_home.get_cold_ids() == {first, plain, packed}


def test_snapshot_from_a_clock_that_ran_ahead_hides_no_later_session(home, repository, tmp_path, monkeypatch):
    earlier, real_upload = home.add_session(), Restic.create_snapshot
    with monkeypatch.context() as patch:
        patch.setattr(
            Restic, "create_snapshot", lambda *arguments: real_upload(*arguments[:4], ["--time=2099-01-01 00:00:00"])
        )
        home.run_sweep()
    later = home.add_session()
    home.run_sweep()
    new_home, _ = recover_into_new_home(repository, tmp_path / "new")
    assert new_home.get_cold_ids() == {earlier, later}


def test_session_that_was_restored_and_lost_comes_back_beside_its_old_pack(home, repository):
    home.set_policy(packAfterDays=1)
    lost, *_ = home.add_session(), home.add_session(), home.add_session()
    expected_files = read_live_root(home)
    home.run_sweep()
    home.run("restore", lost)
    remove_tree(home.get_directory(lost))
    home.run("backup", "recover")
    home.run("restore", "--all")
    assert read_live_root(home) == expected_files


def test_destroyed_session_comes_back_only_from_a_snapshot_that_is_named(home, repository, tmp_path):
    home.set_policy(packAfterDays=1)
    kept, destroyed = home.add_session(), home.add_session()
    home.run_sweep()
    (earlier_snapshot,) = repository.list_snapshots()
    home.run("delete", destroyed, "--yes")
    home.run("trash", "empty", "--yes")
    remove_tree(home.cold / "cache", missing_ok=True)
    home.run("backup", "run")
    new_home, _ = recover_into_new_home(repository, tmp_path / "new")
    assert new_home.get_cold_ids() == {kept}
    new_home.run("backup", "recover", *repository.options, "--snapshot", earlier_snapshot["id"])
    assert new_home.get_cold_ids() == {kept, destroyed}


def test_recovery_reads_only_the_backup_that_supersedes_the_others(home, repository, tmp_path, monkeypatch):
    for _ in range(3):
        home.add_session()
        home.run_sweep()
    read_ids, real_read = [], History.read_snapshot
    monkeypatch.setattr(History, "read_snapshot", lambda self, row: read_ids.append(row.id) or real_read(self, row))
    recover_into_new_home(repository, tmp_path / "new")
    assert read_ids == [repository.list_snapshots()[-1]["id"]]


def add_incompressible_sessions(home, count, **options):
    return {home.add_session(answer=os.urandom(30_000).hex(), **options) for _ in range(count)}


@pytest.mark.parametrize("days", [30, 0], ids=["cold", "live"])
def test_flipped_bit_in_the_repository_costs_one_session_and_names_it(home, repository, tmp_path, days):
    session_ids = add_incompressible_sessions(home, 5, days=days)
    home.run_sweep()
    # The middle of this file is in a log, since everything else in it is small.
    largest = repository.list_files("data")[-1]
    flip_bit(largest, largest.stat().st_size // 2)
    new_home, result = recover_into_new_home(repository, tmp_path / "new", code=1)
    assert len(result["lacking"]) == 1
    assert new_home.get_cold_ids() == session_ids - set(result["lacking"])


def test_session_that_is_damaged_in_the_newest_snapshot_comes_from_an_earlier_one(home, repository, tmp_path):
    add_incompressible_sessions(home, 2)
    expected_files = read_live_root(home)
    home.run_sweep()
    earlier_files = set(repository.list_files("data"))
    home.run("pack", "--all")
    home.run("backup", "run")
    newest = [path for path in repository.list_files("data") if path not in earlier_files][-1]
    flip_bit(newest, newest.stat().st_size // 2)
    new_home, _ = recover_into_new_home(repository, tmp_path / "new")
    new_home.run("restore", "--all")
    assert read_live_root(new_home) == expected_files


def test_map_moves_packed_and_live_sessions_and_their_workspace(home, repository, tmp_path):
    home.set_policy(packAfterDays=1)
    packed, live, _ = home.add_session(), home.add_session(days=0), home.add_session(cwd="/elsewhere/absent")
    home.write_registry(workspaces={"/work/app": [packed, live]})
    home.run_sweep()
    (project := tmp_path / "code" / "app").mkdir(parents=True)
    new_home, result = recover_into_new_home(repository, tmp_path / "new", "--map", f"/work={project.parent}")
    assert [notice["values"]["cwd"] for notice in result["notices"] if "cwd" in notice["values"]] == [
        "/elsewhere/absent"
    ]
    assert {row["id"] for row in new_home.run_json("list")["sessions"] if row["cwd"] == str(project)} == {packed, live}
    new_home.run("restore", "--all")
    assert new_home.read_workspace_members() == {str(project): [packed, live]}
    assert new_home.run_json("backup", "recover", *repository.options)["present"] == 3


def test_map_applies_to_a_changed_directory_outside_the_project(home, repository, tmp_path):
    home.set_policy(packAfterDays=1)
    session_id = write_in_worktree(home, "/trees/fix")
    home.run_sweep()
    new_home, _ = recover_into_new_home(repository, tmp_path / "new", "--map", "/trees=/new")
    new_home.run("restore", session_id)
    assert new_home.run_json("show", session_id)["cwd"] == "/new/fix"


def test_backup_follows_a_symlinked_packs_directory(home, repository, tmp_path):
    session = home.add_session()
    home.run("freeze", session)
    home.run("pack", session)
    shutil.move(home.cold / "packs", tmp_path / "disk")
    (home.cold / "packs").symlink_to(tmp_path / "disk")
    home.run("backup", "run")
    remove_tree(tmp_path / "disk")
    assert recover_into_new_home(repository, tmp_path / "new")[0].get_cold_ids() == {session}


def test_backup_fails_on_a_symlinked_pack_file(home, repository, tmp_path):
    session = home.add_session()
    home.run("freeze", session)
    home.run("pack", session)
    (pack,) = home.cold.glob("packs/*.zst")
    pack.symlink_to(shutil.move(pack, tmp_path / "pack"))
    assert "symbolic link" in home.run("backup", "run", code=1).err


def test_repair_finds_this_homes_snapshot_in_a_shared_repository(home, repository, tmp_path):
    other_home = Home(tmp_path / "other")
    use_repository(other_home, repository)
    session = home.add_session()
    other_home.add_session(id="session-07e407e4")
    for owner in (other_home, home, other_home):
        owner.run("sweep")
        owner.run("star", *owner.get_cold_ids())
    other_home.run("backup", "run")
    other_home.run("backup", "run")
    corrupt_byte(home.get_log_file(session, "cold"))
    assert "Took 1 session" in home.run("verify", "--repair").out


def test_repair_straight_after_a_recovery_uses_the_old_homes_snapshots(home, repository, tmp_path):
    session = home.add_session(days=0)
    home.run_sweep()
    new_home, _ = recover_into_new_home(repository, tmp_path / "new")
    use_repository(new_home, repository)
    corrupt_byte(new_home.get_log_file(session, "cold"))
    assert "Took 1 session" in new_home.run("verify", "--repair").out


@pytest.mark.parametrize("is_named_in_policy", [True, False])
def test_repair_does_not_advise_deleting_while_the_backup_cannot_be_read(
    home, repository, tmp_path, is_named_in_policy
):
    session = home.add_session()
    home.run_sweep()
    new_home, _ = recover_into_new_home(repository, tmp_path / "new")
    if is_named_in_policy:
        use_repository(new_home, repository)
        repository.password_file.write_text("not the password")
    corrupt_byte(new_home.get_log_file(session, "cold"))
    assert "coldstore delete" not in new_home.run("verify", "--repair", code=1).out


def test_repair_writes_the_manifest_once_and_quarantines_what_it_replaces(home, repository, monkeypatch):
    sessions = [home.add_session() for _ in range(3)]
    home.run_sweep()
    for session in sessions:
        corrupt_byte(home.get_log_file(session, "cold"))
    (home.cold / "sessions" / sessions[0] / "only-here.txt").write_text("x")
    writes, real_write = [], manifest.write_manifest
    monkeypatch.setattr(manifest, "write_manifest", lambda *arguments: writes.append(real_write(*arguments)))
    home.run("verify", "--repair")
    assert len(writes) == 1
    home.run("trash", "empty", "--yes")
    assert len(list(home.cold.rglob("only-here.txt"))) == 1


def test_repair_replaces_a_damaged_session_in_the_trash(home, repository):
    session = home.add_session()
    expected_files = read_live_root(home)
    home.run_sweep()
    home.run("delete", session, "--yes")
    (log,) = home.cold.glob("trash/*/*.zstd")
    corrupt_byte(log)
    home.run("verify", "--repair")
    home.run("trash", "restore", log.parent.name)
    home.run("restore", session)
    assert read_live_root(home) == expected_files


def test_repository_of_the_released_version_recovers_whole(tmp_path):
    released = SHARED / "released" / "0.2.0"
    if not released.is_dir():
        pytest.skip(f"the released home is not at {released}")
    with tarfile.open(released / "home.tar.gz") as archive:
        archive.extractall(tmp_path / "released", filter="data")
    expected = json.loads((released / "expected.json").read_bytes())
    home = Home(tmp_path / "new")
    home.run_installed(
        "backup", "recover", tmp_path / "released/repository", "--password-file", tmp_path / "released/password"
    )
    home.run_installed("trash", "restore", *expected["deletedFrom"])
    home.run_installed("restore", "--all")
    digests = dict(expected["attachments"])
    for session in expected["sessions"].values():
        digests |= session["files"] if session["tier"] != "live" else {}
    assert {name: hashlib.sha256((home.path / name).read_bytes()).hexdigest() for name in digests} == digests
