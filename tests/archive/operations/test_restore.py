"""Tests that `restore` reproduces a session exactly, and refuses every conflict in the live root."""

import json
import os
import shutil
import subprocess

import pytest

from pipeline.archive.transaction import transfer
from tests.support.home import COLDSTORE, corrupt_byte, edit_json, require_program, snapshot_files


def test_every_file_returns_with_its_bytes_mode_and_time(any_home):
    home = any_home
    session, old = home.add_session(), home.add_session(generation=0)
    home.add_session(id=session, generation=0, days=40)
    directory = home.get_directory(session)
    directories = [directory, directory / "notes", directory / "notes" / "empty"]
    directories[-1].mkdir(0o750, parents=True)
    (directory / "notes" / "说明.txt").write_text("kept")
    (directory / "notes" / "说明.txt").chmod(0o640)
    (directory / "session.v4.jsonl.zstd.ab12.tmp").write_text("torn")
    before, statuses = home.snapshot_dsh_files(), [subdirectory.stat() for subdirectory in directories]
    assert home.run_sweep() == {session, old}
    home.run_installed("restore", "--all")
    after = home.snapshot_dsh_files()
    # Copying back needs DSH's lock, and a lock is never unlinked in place.
    after.pop(str(home.get_directory(old) / "session.lock"), None)
    assert after == before
    for subdirectory, status in zip(directories, statuses, strict=True):
        assert (subdirectory.stat().st_mode, subdirectory.stat().st_mtime_ns) == (status.st_mode, status.st_mtime_ns)
    assert home.get_cold_ids() == set()
    assert home.search_ids("hello") == []
    assert not snapshot_files(home.cold / "sessions", home.cold / "projcache", home.cold / "staging")


def test_changed_log_is_refused_without_force(any_home):
    home = any_home
    session = home.add_session()
    home.run_sweep()
    corrupt_byte(home.get_log_file(session, "cold"))
    assert "--force" in home.run_installed("restore", session, code=1).err
    assert home.get_cold_ids() == {session}
    assert not home.get_live_ids()
    home.run_installed("restore", session, "--force")
    assert home.get_live_ids() == {session}


@pytest.mark.parametrize("cwd", ["/work/app", "/another/project"])
def test_id_that_has_a_log_in_any_project_is_refused_even_with_force(any_home, cwd):
    home = any_home
    session = home.add_session()
    home.run_sweep()
    home.add_session("a new session under the old id", id=session, cwd=cwd)
    before = home.snapshot_dsh_files(), snapshot_files(home.cold / "sessions")
    assert "already exists" in home.run("restore", session, "--force", code=1).err
    assert (home.snapshot_dsh_files(), snapshot_files(home.cold / "sessions")) == before
    assert home.get_cold_ids() == {session}


def test_id_that_dsh_creates_after_validation_keeps_the_cold_copy(home, monkeypatch):
    session = home.add_session()
    home.run_sweep()
    original = transfer.move_into_live_root

    def create_session_then_move(*arguments):
        home.add_session("new", id=session)
        original(*arguments)

    monkeypatch.setattr(transfer, "move_into_live_root", create_session_then_move)
    assert "already holds a log" in home.run("restore", session, code=1).err
    assert home.get_cold_ids() == home.get_live_ids() == {session}


@pytest.mark.parametrize("leftover", [[], ["session.lock"]])
def test_empty_or_lock_only_directory_is_restored_into(any_home, leftover):
    home = any_home
    session = home.add_session()
    directory, before = home.get_directory(session), home.snapshot_dsh_files()
    home.run_sweep()
    directory.mkdir()
    for name in leftover:
        (directory / name).touch()
    inodes = {name: (directory / name).stat().st_ino for name in leftover}
    home.run("restore", session)
    assert home.snapshot_dsh_files() == before
    assert {name: (directory / name).stat().st_ino for name in leftover} == inodes


def test_file_at_the_target_path_is_not_overwritten(home):
    session = home.add_session()
    directory = home.get_directory(session)
    home.run_sweep()
    directory.write_text("mine")
    home.run("restore", session, code=1)
    assert directory.read_text() == "mine"
    assert home.get_cold_ids() == {session}
    assert home.run_json("verify")["problems"] == []


def test_target_directory_that_dsh_has_locked_is_refused(home):
    session = home.add_session()
    directory = home.get_directory(session)
    home.run_sweep()
    directory.mkdir()
    with home.open_in_dsh(session):
        assert "DSH has it open" in home.run("restore", session, code=1).err
    assert home.get_cold_ids() == {session}
    assert home.run_json("verify")["problems"] == []


def test_log_of_the_other_compression_is_refused(home):
    plain = home.write_log(home.build_log(), compressed=False)
    home.run_sweep()
    home.add_session(days=1)
    assert "plain" in home.run("restore", plain, "--force", code=1).err
    assert home.get_cold_ids() == {plain}


def test_leftover_cache_document_is_replaced_in_either_direction(any_home):
    home = any_home
    session = home.add_session()
    live, cold = home.documents / f"{session}.json", home.cold / "projcache" / f"{session}.json"
    content = live.read_bytes()
    home.run("init")
    cold.parent.mkdir()
    cold.write_text("stale")
    home.run_sweep()
    assert cold.read_bytes() == content
    live.write_text("stale")
    home.run("restore", session)
    assert live.read_bytes() == content


def test_parent_waits_for_a_damaged_subagent(home):
    home.set_policy(keepSubagents=False)
    parent = home.add_session()
    child, other = home.add_session(parent=parent), home.add_session()
    home.run_sweep()
    shutil.rmtree(home.cold / "sessions" / child)
    assert f"waits for {child}" in home.run("restore", "--all", code=1).err
    assert home.get_live_ids() == {other}
    home.run("restore", parent, "--force", code=1)
    assert home.get_live_ids() == {other, parent}


def test_dry_run_prints_the_target_and_writes_nothing(home):
    session = home.add_session()
    directory = home.get_directory(session)
    home.run_sweep()
    before = snapshot_files(home.path)
    assert f"would restore {session} -> {directory}" in home.run("restore", session[:12], "--dry-run").out
    assert snapshot_files(home.path) == before


def test_ambiguous_prefix_lists_the_candidates_and_does_nothing(home):
    ids = [home.add_session(id=f"session-{number}") for number in range(120, 132)]
    home.run_sweep()
    # Few names and many are looked up in different ways.
    for other_ids in (ids[:1], ids):
        error = home.run("restore", *other_ids, "13", code=2).err
        assert "session-130" in error
        assert "session-131" in error
        assert "session-129" not in error
    assert not home.get_live_ids()


@pytest.mark.parametrize("field", ["projectDir", "dirName"])
def test_manifest_cannot_lead_a_restore_outside_the_live_root(home, tmp_path, field):
    session = home.add_session()
    home.run_sweep()
    edit_json(
        home.cold / "manifest.json", lambda manifest: manifest["entries"][session].update({field: "../../escaped"})
    )
    assert "outside the root" in home.run("restore", "--all", "--force", code=1).err
    assert not list(tmp_path.rglob("escaped"))
    home.run("verify", "--repair")
    home.run("restore", session)


def test_workspace_is_rejoined_but_only_while_dsh_is_stopped(home):
    session, moved, ungrouped = home.add_session(), home.add_session(), home.add_session()
    home.write_registry(workspaces={"/work/app": [session, moved]})
    home.run_sweep()
    home.write_registry(workspaces={"/work/app": ["session-9"], "/work/else": [moved]})
    registry = home.path / "storages" / "workspace.json"
    registry.chmod(0o640)
    mode = registry.stat().st_mode
    with home.run_fake_dsh():
        assert "DSH is running" in home.run("restore", "--all").err
        assert home.read_workspace_members()["/work/app"] == ["session-9"]
    home.run("sweep", "--dry-run")
    assert home.read_workspace_members() == {"/work/app": ["session-9", session], "/work/else": [moved]}
    assert ungrouped in home.get_live_ids()
    assert os.stat(registry).st_mode == mode
    assert json.loads(registry.read_text())["global"]["initialized"] is True


def test_corrupt_workspace_file_does_not_block_a_restore(home):
    first, second = home.add_session(), home.add_session()
    home.write_registry(workspaces={"/work/app": [first, second]})
    home.run_sweep()
    (home.path / "storages" / "workspace.json").write_text("{")
    for session in (first, second):
        assert "cannot be updated" in home.run("restore", session).err
    home.write_registry(workspaces={"/work/app": []})
    home.run("resume")
    assert home.read_workspace_members() == {"/work/app": [first, second]}


def test_conflicting_file_is_refused_before_any_log_is_live(home):
    directory = home.get_directory(session := home.add_session())
    (directory / ".DS_Store").write_text("old")
    home.run_sweep()
    directory.mkdir()
    (directory / ".DS_Store").write_text("new")
    assert "in the way" in home.run("restore", session, code=1).err
    assert not home.get_live_ids()
    assert home.get_cold_ids() == {session}


@pytest.mark.posix("a directory has no mode on Windows")
def test_read_only_subdirectory_does_not_block_later_runs(any_home):
    home = any_home
    session = home.add_session()
    (subdirectory := home.get_directory(session) / "notes").mkdir()
    (subdirectory / "kept.txt").write_text("kept")
    subdirectory.chmod(0o500)
    before = home.snapshot_dsh_files()
    # Root would otherwise ignore the mode.
    unprivileged_prefix = [require_program("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    for line in ("sweep", "restore --all", "resume"):
        result = subprocess.run(
            [*unprivileged_prefix, COLDSTORE, *line.split(), "--home", home.path], capture_output=True
        )
    assert result.returncode == 0
    assert not snapshot_files(home.cold / "staging")
    assert home.snapshot_dsh_files() == before
    assert subdirectory.stat().st_mode & 0o777 == 0o500
