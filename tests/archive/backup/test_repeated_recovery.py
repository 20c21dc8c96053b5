"""Recovery of a home that has a history: earlier mappings, reused ids, undone deletions and damaged live logs."""

import os
import shutil

import pytest

from pipeline.util.filesystem import remove_tree
from tests.support.backups import create_repository, read_live_root, recover_into_new_home, use_repository, with_restic
from tests.support.corruption import flip_bit
from tests.support.packs import find_files_containing

pytestmark = [with_restic, pytest.mark.slow]

OLD_DIRECTORY = "/srv/a-long/path/that-does-not-compress/qzxwv-9187"
MAPPING = f"{OLD_DIRECTORY}=/new"


@pytest.fixture
def repository(home, tmp_path):
    return create_repository(home, tmp_path)


def back_up_sessions_in_old_directory(home):
    """Back up a packed, a plain and a live session."""
    home.set_policy(packAfterDays=20)
    for days in (30, 10, 0):
        home.add_session(days=days, cwd=OLD_DIRECTORY)
    home.run_sweep()


def list_cold_directories(home):
    return [row["cwd"] for row in home.run_json("list")["sessions"]]


def test_recovery_repeated_with_a_mapping_relocates_the_recovered_sessions(home, repository, tmp_path):
    home.write_registry(workspaces={OLD_DIRECTORY: []})
    back_up_sessions_in_old_directory(home)
    new_home, _ = recover_into_new_home(repository, tmp_path / "new")
    new_home.run("backup", "recover", *repository.options, "--map", MAPPING)
    assert list_cold_directories(new_home) == ["/new"] * 3
    assert new_home.run_json("trash", "list")["sessions"] == []
    assert new_home.read_workspace_members().keys() == {"/new"}


@pytest.fixture
def mapped_home(home, repository, tmp_path):
    back_up_sessions_in_old_directory(home)
    new_home, _ = recover_into_new_home(repository, tmp_path / "mapped", "--map", MAPPING)
    use_repository(new_home, repository)
    new_home.run("restore", "--all")
    return new_home


def test_recovery_of_a_mapped_home_keeps_its_shorter_paths(mapped_home, repository, tmp_path):
    mapped_home.run("backup", "run")
    new_home, _ = recover_into_new_home(repository, tmp_path / "new")
    assert list_cold_directories(new_home) == ["/new"] * 3


def test_forget_does_not_take_mapped_sessions_for_missing(mapped_home):
    assert mapped_home.run_json("backup", "forget", "--keep-last", "1", "--yes")["protected"] == []


@pytest.fixture
def destroyed_id(home, repository):
    home.add_session()
    session_id = home.add_session(id="nightly-report", days=0)
    home.run_sweep()
    home.run("delete", session_id, "--yes")
    home.run("trash", "empty", "--yes")
    return session_id


def test_backup_state_does_not_keep_a_destroyed_id(home, destroyed_id):
    assert find_files_containing(destroyed_id, home.cold) == []


def test_lost_session_with_the_id_of_a_destroyed_one_is_recovered(home, destroyed_id):
    home.add_session("the second use", id=destroyed_id, days=0)
    home.run("backup", "run")
    remove_tree(home.get_directory(destroyed_id))
    home.run("backup", "run")
    home.run("backup", "recover")
    assert "the second use" in home.run("show", destroyed_id).out


def test_session_that_left_the_trash_after_an_older_copy_of_the_home_is_recovered(home, repository, tmp_path):
    session_id = home.add_session()
    home.run_sweep()
    home.run("delete", session_id, "--yes")
    shutil.copytree(home.path, tmp_path / "copy")
    home.run("trash", "restore", session_id)
    home.run("backup", "run")
    remove_tree(home.path)
    shutil.copytree(tmp_path / "copy", home.path)
    home.run("backup", "recover")
    assert home.get_cold_ids() == {session_id}


def test_session_that_was_deleted_after_the_last_backup_stays_in_the_trash(home, repository):
    session_id = home.add_session()
    home.run_sweep()
    home.run("delete", session_id, "--yes")
    home.run("backup", "recover")
    assert home.get_cold_ids() == set()


def back_up_damaged_log(home, session_id):
    flip_bit(home.get_log_file(session_id), 40)
    assert home.get_reasons()[session_id] == "unreadable"
    home.run("backup", "run")


def test_live_log_that_was_backed_up_damaged_comes_from_an_earlier_snapshot(home, repository, tmp_path):
    session_id = home.add_session(days=0)
    expected_files = read_live_root(home)
    home.run("backup", "run")
    back_up_damaged_log(home, session_id)
    new_home, _ = recover_into_new_home(repository, tmp_path / "new")
    new_home.run("restore", session_id)
    assert read_live_root(new_home) == expected_files


def test_damaged_live_log_with_later_events_is_quarantined_beside_the_intact_one(home, repository, tmp_path):
    log = home.build_log(days=0)
    home.write_log(log)
    home.run("backup", "run")
    home.write_log(log.add_answer("The later answer."))
    back_up_damaged_log(home, log.id)
    new_home, result = recover_into_new_home(repository, tmp_path / "new", code=1)
    assert result["lacking"] == [log.id]
    assert [row["setAside"] for row in new_home.run_json("trash", "list")["sessions"]] == [True]
    assert new_home.get_cold_ids() == {log.id}


def test_project_that_cannot_be_listed_is_not_omitted_from_the_backup(home, repository, tmp_path, monkeypatch):
    session_id = home.add_session(days=0)
    home.add_session(days=0, cwd="/work/other")
    project, real_scandir = str(home.get_directory(session_id).parent), os.scandir

    def refuse_project(path):
        if str(path) == project:
            raise PermissionError(13, "Permission denied")
        return real_scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refuse_project)
        home.run("backup", "run")
    new_home, _ = recover_into_new_home(repository, tmp_path / "new")
    assert session_id in new_home.get_cold_ids()
