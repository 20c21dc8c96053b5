"""`uninstall` gives every session back to DSH before it removes anything, and destroys nothing."""

import json
import shutil

import pytest

from pipeline.dsh import plugin_installation
from pipeline.schedule import schedulers
from pipeline.util import clock
from tests.support.attachments import add_session_with_attachment
from tests.support.bundles import read_home_contents
from tests.support.home import Home, corrupt_byte, snapshot_files


@pytest.fixture
def cold_id(home):
    """Freeze one session, install the plugin, and return the session's id."""
    session_id = home.add_session(title="冷会话")
    home.run_sweep()
    home.run("plugin", "install")
    return session_id


def is_plugin_installed(home):
    return home.run_json("plugin", "status")["state"] != "absent"


def test_deleting_the_listed_paths_leaves_the_home_as_it_was_before_coldstore(home):
    packed_id, attachment_path = add_session_with_attachment(home)
    home.add_session(parent=home.add_session())
    home.set_policy(keepSubagents=False)
    expected, expected_names = read_home_contents(home), {"sessions", "storages", "attachments"}
    home.run_sweep()
    home.run("pack", packed_id)
    home.run("plugin", "install")
    attachment_path.unlink()
    for path in home.run_installed("uninstall", "--yes", "--json").json["deletable"]:
        shutil.rmtree(path)
    assert read_home_contents(home) == expected
    assert {path.name for path in home.path.iterdir()} == expected_names


def test_dry_run_changes_nothing(home, cold_id):
    before = snapshot_files(home.path)
    assert home.run("uninstall", "--dry-run").out.splitlines()[::2] == [
        "Would restore 1 session.",
        "Would remove the plugin.",
    ]
    assert snapshot_files(home.path) == before


def test_nothing_is_done_without_confirmation(home, cold_id):
    assert "--yes" in home.run_installed("uninstall", code=2).err
    assert home.get_cold_ids() == {cold_id}


def test_session_that_cannot_be_restored_keeps_the_plugin_and_the_schedule(home, cold_id, monkeypatch):
    removed_jobs = []
    monkeypatch.setattr(schedulers, "remove_job", lambda path: removed_jobs.append(path) or [])
    corrupt_byte(log_path := home.get_log_file(cold_id, "cold"))
    assert home.run_json("uninstall", "--yes", code=1)["deletable"] == []
    assert (is_plugin_installed(home), removed_jobs) == (True, [])
    corrupt_byte(log_path)
    home.run("uninstall", "--yes")
    assert (is_plugin_installed(home), removed_jobs) == (False, [home.path])


def test_session_that_the_manifest_lacks_stops_it(home, cold_id):
    shutil.copytree(home.get_log_file(cold_id, "cold").parent, home.cold / "sessions" / "session-unlisted")
    assert "session-unlisted" in home.run("uninstall", "--yes", code=1).err


def test_session_in_an_earlier_cold_root_stops_it(home, cold_id):
    home.set_policy(coldRoot=str(home.path / "other"))
    assert f"{home.cold} also has 1 cold session" in home.run("uninstall", "--yes", code=1).err


def test_trash_is_named_and_nothing_is_deletable_until_it_is_empty(home, cold_id):
    home.run("delete", cold_id, "--yes")
    text = home.run("uninstall", "--yes").out
    assert f"{cold_id}  冷会话" in text
    assert "You may now delete" not in text
    home.run("trash", "restore", cold_id)
    assert "You may now delete" in home.run("uninstall", "--yes").out
    assert home.get_live_ids() == {cold_id}


def test_session_that_was_deleted_in_dsh_goes_to_the_trash(home, cold_id):
    (queue := plugin_installation.get_deletion_queue_directory(home.path)).mkdir()
    (queue / "1.json").write_text(json.dumps({"deletedAt": clock.now_ms(), "sessions": [{"id": cold_id}]}))
    assert [item["id"] for item in home.run_json("uninstall", "--yes")["trash"]] == [cold_id]


def test_attachment_that_only_the_cold_root_has_is_not_deletable(home):
    _, attachment_path = add_session_with_attachment(home)
    home.run_sweep()
    home.run("restore", "--all")
    attachment_path.unlink()
    assert home.run_json("uninstall", "--yes")["deletable"] == []


def test_other_files_and_the_backup_password_are_not_deletable(tmp_path):
    home = Home(tmp_path / "first", tmp_path / "disk")
    home.add_session()
    home.run_sweep()
    kept_paths = [home.cold / "photos.zip", home.policy_file.with_name("backup-password")]
    for path in kept_paths:
        path.touch()
    deletable = home.run_json("uninstall", "--yes")["deletable"]
    assert str(home.cold / "manifest.json") in deletable
    assert [path for path in kept_paths if any(map(path.is_relative_to, deletable))] == []


def test_backup_env_file_is_not_deletable(home):
    (path := home.policy_file.with_name("s3.env")).write_text("RESTIC_PASSWORD=secret\n")
    home.set_policy(backupEnvFile=path.name)
    assert not any(map(path.is_relative_to, home.run_json("uninstall", "--yes")["deletable"]))


def test_password_file_of_the_environment_is_not_deletable(home, monkeypatch):
    (path := home.policy_file.with_name("password.txt")).write_text("secret\n")
    monkeypatch.setenv("RESTIC_PASSWORD_FILE", str(path))
    assert not any(map(path.is_relative_to, home.run_json("uninstall", "--yes")["deletable"]))


@pytest.mark.parametrize("name", ["attachments", "backups", "batches", "cache"])
def test_other_files_in_the_workdir_are_not_deletable(home, tmp_path, name):
    (path := tmp_path / "work" / name / "notes.json").parent.mkdir(parents=True)
    path.touch()
    home.set_policy(workdir=str(tmp_path / "work"))
    home.run_sweep()
    assert not any(map(path.is_relative_to, home.run_json("uninstall", "--yes")["deletable"]))


def test_workdir_without_other_files_is_deletable(home, tmp_path):
    home.set_policy(workdir=str(tmp_path / "work"))
    home.add_session()
    for command in ("sweep", "usage", "batches", "plan"):
        home.run(command)
    assert str(tmp_path / "work") in home.run_json("uninstall", "--yes")["deletable"]


@pytest.mark.parametrize("commands", [["restore --all"], ["uninstall --yes"], ["undo last", "sweep"]])
def test_empty_cold_tier_keeps_no_index(home, cold_id, commands):
    assert (home.cold / "index.sqlite").exists()
    for command in commands:
        home.run(*command.split())
    assert list(home.cold.glob("index.sqlite*")) == []
