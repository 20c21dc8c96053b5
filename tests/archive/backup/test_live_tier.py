"""A backup holds the live sessions, with DSH's pins, workspaces and reminders."""

import json
import shutil

import pytest

from pipeline.archive.backup.restic_process import ResticProcess
from pipeline.dsh import plugin_installation
from pipeline.util import clock
from pipeline.util.filesystem import remove_tree
from tests.support.attachments import add_session_with_attachment
from tests.support.backups import create_repository, read_live_root, recover_into_new_home, with_restic
from tests.support.home import Home, snapshot_files

pytestmark = [with_restic, pytest.mark.slow]


@pytest.fixture
def repository(home, tmp_path):
    return create_repository(home, tmp_path)


def test_lost_sample_home_gets_every_session_back_through_the_installed_command(tmp_path):
    home = Home.from_sample("v4-0.2.1rc2", tmp_path)
    home.set_policy(retainDays=0, minIdleMs=0, packAfterDays=0)
    repository, expected_files = create_repository(home, tmp_path), read_live_root(home)
    workspace_file = home.path / "storages" / "workspace.json"
    expected_workspaces = workspace_file.read_bytes()
    home.run_installed("sweep")
    assert 0 < len(home.get_cold_ids()) < len(home.expected["sessions"])
    remove_tree(home.path)
    result = home.run_installed("backup", "recover", *repository.options, "--json").json
    assert result["recovered"] == len(home.expected["sessions"])
    home.run_installed("restore", "--all")
    assert read_live_root(home) == expected_files
    assert workspace_file.read_bytes() == expected_workspaces


def test_pinned_and_scheduled_sessions_are_named_for_restoring_first(home, repository, tmp_path):
    pinned, scheduled, _ = home.add_session(days=0), home.add_session(days=0), home.add_session(days=0)
    home.write_registry(pinned=[pinned])
    schedule = {"tables": {"tasks": {"task": {"sessionId": scheduled, "status": "active"}}}}
    (home.path / "storages" / "schedule.json").write_text(json.dumps(schedule))
    home.run_sweep()
    new_home, result = recover_into_new_home(repository, tmp_path / "new")
    assert result["restoreFirst"] == sorted([pinned, scheduled])
    assert json.loads((new_home.path / "storages" / "schedule.json").read_text()) == schedule


def test_recovered_live_session_rejoins_its_workspace_in_a_file_that_is_not_replaced(home, repository, tmp_path):
    session = home.add_session(days=0)
    home.write_registry(workspaces={"/work/app": [session]})
    home.run_sweep()
    new_home = Home(tmp_path / "new")
    new_home.write_registry(workspaces={"/work/app": [], "/work/other": []})
    new_home.run("backup", "recover", *repository.options)
    new_home.run("restore", session)
    assert new_home.read_workspace_members() == {"/work/other": [], "/work/app": [session]}


def test_open_session_with_a_torn_frame_and_an_attachment_comes_back_exactly(home, repository, tmp_path):
    session, image = add_session_with_attachment(home, days=0)
    log = home.get_log_file(session)
    log.write_bytes(log.read_bytes() + log.read_bytes()[:25])
    with home.open_in_dsh(session):
        before = snapshot_files(home.live)
        home.run("backup", "run")
        assert snapshot_files(home.live) == before
    new_home, _ = recover_into_new_home(repository, tmp_path / "new")
    new_home.run("restore", session)
    assert read_live_root(new_home) == read_live_root(home)
    assert (new_home.path / image.relative_to(home.path)).read_bytes() == image.read_bytes()


def test_no_snapshot_holds_credentials(home, repository, tmp_path):
    home.add_session(days=0)
    home.write_registry()
    for name in (".credentials.yaml", "settings.yaml", "storages/plugin.json", "sessions/.credentials.yaml"):
        (home.path / name).write_text('{"key": "made-up-secret"}')
    home.run_sweep()
    for row in repository.list_snapshots():
        repository.run("restore", row["id"], "--target", tmp_path / "download")
    contents = [content for content, *_ in snapshot_files(tmp_path / "download").values()]
    assert any(b"pinnedSessionIds" in content for content in contents)
    assert not any(b"made-up-secret" in content for content in contents)


def test_sweep_starts_restic_only_after_a_live_session_has_changed(home, repository, monkeypatch):
    log = home.build_log(days=0)
    home.write_log(log)
    home.run_sweep()
    with monkeypatch.context() as patch:
        patch.setattr(ResticProcess, "execute_command", None)
        home.run_sweep()
    home.write_log(log.add_answer("More."))
    home.run_sweep()
    assert len(home.run_json("backup", "list")["homes"][0]["backups"]) == 2


def test_backup_live_false_leaves_live_sessions_out(home, repository, tmp_path):
    home.set_policy(backupLive=False)
    cold, _ = home.add_session(), home.add_session(days=0)
    home.run_sweep()
    new_home, _ = recover_into_new_home(repository, tmp_path / "new")
    assert new_home.get_cold_ids() == {cold}


def test_log_from_before_the_sqlite_back_end_is_not_recovered_as_the_session(home, repository, tmp_path):
    cold, live = home.add_session(), home.add_session(days=0)
    home.run_sweep()
    (home.live / ".segments").mkdir()
    (home.live / ".segments" / "sessions.sqlite").touch()
    assert "Live sessions are not backed up" in home.run("backup", "run").err
    new_home, _ = recover_into_new_home(repository, tmp_path / "new")
    assert new_home.get_cold_ids() == {cold}
    assert [(row["id"], row["setAside"]) for row in new_home.run_json("trash", "list")["sessions"]] == [(live, True)]


def test_session_that_the_plugin_saw_dsh_delete_is_not_recovered(home, repository, tmp_path):
    kept, deleted = home.add_session(days=0), home.add_session(days=0)
    home.run_sweep()
    shutil.rmtree(home.get_directory(deleted))
    (queue := plugin_installation.get_deletion_queue_directory(home.path)).mkdir(parents=True)
    (queue / "1.json").write_text(json.dumps({"deletedAt": clock.now_ms(), "sessions": [{"id": deleted}]}))
    home.run_sweep()
    new_home, _ = recover_into_new_home(repository, tmp_path / "new")
    assert new_home.get_cold_ids() == {kept}
