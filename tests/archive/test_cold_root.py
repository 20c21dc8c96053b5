"""The cold root holds the only copy, so nothing in it is destroyed by mistake and `verify` misses no session."""

import json
import os
import shutil
import subprocess
from datetime import datetime

import pytest

from pipeline.archive.operations import freeze
from pipeline.policy import time_input
from pipeline.util import clock
from stages import move as move_stage
from tests.support.batches import run_stages_through_move
from tests.support.corruption import get_problem_kinds
from tests.support.disks import fill_disk, mount_tmpfs
from tests.support.durability import read_session_files
from tests.support.home import Home, corrupt_byte, snapshot_files
from tests.support.packs import find_files_containing


def write_file(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def test_emptying_the_trash_removes_only_generated_names(home):
    session = home.add_session()
    home.run_sweep()
    mention = json.dumps({"note": session})
    foreign_paths = [
        write_file(home.cold / name, mention)
        for name in ("backups/january/manifest.json", "backups/2027-01-01T00-00-00-000Z/notes.json", "my.json.1.tmp")
    ]
    home.run("delete", session, "--yes")
    home.run("trash", "empty", "--yes")
    assert all(path.exists() for path in foreign_paths)


@pytest.mark.parametrize("name", ["index.sqlite", "backups/january/tax.pdf", "manifest.json", "Sessions/2026/a.wav"])
def test_new_cold_root_with_foreign_files_under_reserved_names_is_rejected(home, tmp_path, name):
    home.add_session()
    disk = tmp_path / "disk"
    write_file(disk / name)
    write_file(disk / "holiday.jpg")
    before = snapshot_files(disk)
    for command in ("init", "init --adopt", "sweep"):
        assert name.split("/")[0] in home.run(*command.split(), "--cold", disk, code=2).err
    assert snapshot_files(disk) == before
    home.run("init", "--cold", disk / "coldstore")


@pytest.mark.parametrize("backup", ["shorter", "older generation"])
def test_cold_copy_stays_when_the_home_is_restored_from_an_older_backup(any_home, tmp_path, backup):
    home, log = any_home, any_home.build_log(generation=4 if backup == "shorter" else 0)
    directory = home.get_directory(home.write_log(log))
    shutil.copytree(directory, tmp_path / "backup")
    home.write_log(
        log.add_prompt("the newer words") if backup == "shorter" else home.build_log("the newer words", id=log.id)
    )
    run_stages_through_move(home)
    shutil.copytree(tmp_path / "backup", directory)
    home.run("resume", code=None)
    home.run("trash", "empty", "--yes")
    assert "the newer words" in home.run("show", log.id, "--tier", "cold").out
    assert read_session_files(directory) == read_session_files(tmp_path / "backup")
    assert home.get_reasons() == {log.id: "already-cold"}


def test_quarantined_session_is_reported_and_destroyed_only_by_name(home):
    session = home.add_session("the first words")
    run_stages_through_move(home)
    home.add_session("other words", id=session, days=0)
    home.run("resume", code=None)
    for command in ("trash empty --yes", "list", "verify", "trash list", "status"):
        result = home.run(*command.split())
        assert "set one aside" in result.out + result.err, command
    (item,) = home.run_json("trash", "list")["sessions"]
    assert home.run_json("trash", "empty", item["name"], "--yes")["destroyed"] == [session]
    assert home.run("list").err == ""


@pytest.mark.parametrize(
    ("age", "destroyed"),
    [("90min", 2), ("1mo", 2), ("3 months", 1), ("1y", 1), ("2y", 0), ("LAST MONTH", 2), ("2001-08", 0)],
)
def test_older_than_takes_minutes_months_years_and_a_month_by_name(home, age, destroyed):
    (home.cold / "trash").mkdir()
    for days in (400, 70, 0):
        session = home.add_session()
        home.get_directory(session).rename(
            home.cold / "trash" / f"{clock.format_file_timestamp(clock.now_ms() - days * clock.DAY_MS)}-{session}"
        )
    age = age.replace("LAST MONTH", clock.format_local_time(clock.now_ms() - 31 * clock.DAY_MS, "%Y-%m"))
    assert len(home.run_json("trash", "empty", "--older-than", age, "--yes")["destroyed"]) == destroyed


def test_ambiguous_age_is_rejected(home):
    home.run("delete", home.add_session(), "--yes")
    assert "1min or 1mo" in home.run("trash", "empty", "--older-than", "1m", "--yes", code=2).err
    assert "2026d or 2026-01" in home.run("trash", "empty", "--older-than", "2026", "--yes", code=2).err
    assert "6min or 6mo" in home.run("list", "--since", "6M", code=2).err


def test_chinese_month_ends_at_its_last_millisecond():
    assert time_input.parse_time("2026年12月", end_of_day=True) + 1 == datetime(2027, 1, 1).timestamp() * 1000


@pytest.mark.isolated
@pytest.mark.parametrize(
    "patch_target", [(move_stage, "run"), (freeze, "_lock_and_check_session")], ids=["scan", "moves"]
)
def test_nothing_is_written_under_the_mount_point_after_an_unmount(home, tmp_path, monkeypatch, patch_target):
    disk = mount_tmpfs(tmp_path / "disk")
    home.set_policy(coldRoot=str(disk))
    sessions, original = {home.add_session() for _ in range(3)}, getattr(*patch_target)

    def unmount_and_call(*arguments):
        subprocess.run(["umount", "--lazy", disk], capture_output=True)
        return original(*arguments)

    monkeypatch.setattr(*patch_target, unmount_and_call)
    assert "unmounted" in home.run("sweep", code=1).err
    assert os.listdir(disk) == []
    assert home.get_live_ids() == sessions


@pytest.mark.isolated
@pytest.mark.parametrize("mount_kind", ["link", "mount point"])
def test_default_cold_root_on_an_unmounted_disk_is_not_treated_as_new(home, tmp_path, mount_kind):
    shutil.rmtree(home.cold)
    disk = mount_tmpfs(tmp_path / "disk" if mount_kind == "link" else home.cold)
    if mount_kind == "link":
        home.cold.symlink_to(disk)
    home.add_session()
    assert len(home.run_sweep("--no-dry-run")) == 1
    subprocess.run(["umount", disk], check=True)
    session = home.add_session()
    for command in ("sweep --no-dry-run", "list"):
        assert "may not be mounted" in home.run(*command.split(), code=2).err
    assert os.listdir(disk) == []
    assert home.get_live_ids() == {session}


def test_older_manifest_hides_no_session(home):
    kept, restored, deleted = (home.add_session() for _ in range(3))
    home.run_sweep()
    older = (home.cold / "manifest.json").read_bytes()
    later = {home.add_session() for _ in range(5)}
    home.run_sweep()
    home.run("restore", restored)
    home.run("delete", deleted, "--yes")
    (home.cold / "manifest.json").write_bytes(older)
    assert "verify --repair" in home.run("restore", min(later), code=2).err
    assert home.run("restore", "--all", "--dry-run", code=1).err.count("the manifest lacks it") == 5
    assert get_problem_kinds(home, "--repair") == {}
    assert home.get_cold_ids() == {kept, *later}


@pytest.mark.parametrize("lost_files", [["manifest.json"], ["manifest.json", "records.jsonl"]])
def test_damaged_log_never_verifies_whatever_records_are_lost(home, lost_files):
    damaged, truncated = (home.write_log(home.build_log().add_answer("one").add_answer("two")) for _ in range(2))
    home.run_sweep()
    corrupt_byte(home.get_log_file(damaged, "cold"))
    os.truncate(home.get_log_file(truncated, "cold"), home.get_log_file(truncated, "cold").stat().st_size - 9)
    for name in lost_files:
        os.truncate(home.cold / name, 10)
    # Without any digest, a log that was cut short is one with a torn last write.
    expected = {damaged: "corrupt", truncated: "corrupt"} if len(lost_files) == 1 else {damaged: "unreadable"}
    assert get_problem_kinds(home, "--repair") == get_problem_kinds(home) == expected


@pytest.mark.isolated
@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("command", ["restore --all", "delete ID --yes", "verify --repair", "trash empty --yes"])
def test_command_succeeds_on_a_full_cold_disk(home, tmp_path, command, index):
    disk = mount_tmpfs(tmp_path / "disk")
    home = Home(home.path, cold=disk)
    home.set_policy(indexCold=index)
    deleted_id, *sessions = (home.add_session(os.urandom(3000).hex(" ", 4)) for _ in range(40))
    home.run_sweep()
    home.run("delete", deleted_id, "--yes")
    if command == "verify --repair":
        os.truncate(disk / "manifest.json", 100)
    fill_disk(disk)
    home.run(*command.replace("ID", sessions[0]).split())
    assert len(home.get_cold_ids()) == {"restore": 0, "delete": 38}.get(command.split()[0], 39)
    assert get_problem_kinds(home) == {}


@pytest.mark.posix("Windows has no owner's id to compare")
def test_another_users_home_is_refused_before_anything_is_written(home):
    if os.geteuid():
        pytest.skip("giving a home away needs root")
    home.add_session()
    os.chown(home.path, 65534, 65534)
    before = sorted(home.path.rglob("*"))
    for command in ("sweep", "sweep --dry-run", "init", "init --adopt", "status", "search hello", "restore --all"):
        assert "belongs to the user nobody" in home.run(*command.split(), code=2).err
    assert sorted(home.path.rglob("*")) == before


@pytest.mark.isolated
def test_unremovable_staging_directory_blocks_no_writer(home):
    session = home.add_session()
    (home.cold / "staging" / ("ab" * 8)).mkdir(parents=True)
    busy_path = mount_tmpfs(home.cold / "staging" / ("ab" * 8) / "busy")
    assert home.run_sweep() == {session}
    home.run("restore", session)
    assert f"{busy_path.parent} is no longer needed" in home.run("trash", "empty", "--yes").err


@pytest.mark.parametrize("records", ["journal", "manifest", "none"])
def test_clearing_staging_never_removes_a_last_copy(home, records):
    session = home.add_session()
    before = read_session_files(home.get_directory(session))
    if records != "manifest":
        run_stages_through_move(home)
    else:
        home.run_sweep()
    if records == "none":
        (home.cold / "journal.json").unlink()
    (home.cold / "staging").mkdir(exist_ok=True)
    (home.cold / "sessions" / session).rename(home.cold / "staging" / ("ab" * 8))
    home.run("sweep", "--dry-run")
    if records == "none":
        home.run("trash", "restore", session)
    home.run("restore", session)
    assert read_session_files(home.get_directory(session)) == before


def test_marks_follow_the_home(home, tmp_path):
    starred = home.add_session()
    first, second = (tmp_path / name for name in ("first", "second"))
    home.run("init", "--cold", first)
    write_file(first / "stars.json", json.dumps({"version": 1, "ids": [starred]}))  # where format 1 kept them
    home.run("init", "--cold", second)
    assert home.run_sweep("--cold", second) == set()
    shutil.rmtree(first)
    assert home.run_sweep("--cold", second) == home.run_sweep() == set()
    home.run("unstar", starred, "--cold", second)
    assert home.run_sweep() == {starred}


def test_title_goes_from_an_earlier_cold_root_too(home, tmp_path):
    session = home.add_session("xylograph", title="xylograph")
    home.run_sweep()
    home.run("usage")
    home.run("restore", session)
    home.run("plan")
    home.run("init", "--cold", tmp_path / "disk")
    home.set_policy(coldRoot=str(tmp_path / "disk"))
    home.run("delete", session, "--yes")
    home.run("trash", "empty", "--yes")
    assert find_files_containing("xylograph", home.path, tmp_path / "disk") == []


@pytest.mark.isolated
@pytest.mark.parametrize("mount_kind", ["link", "mount point"])
def test_live_root_on_another_disk_keeps_no_directory_of_a_frozen_session(home, tmp_path, mount_kind):
    if mount_kind == "link":
        (mount_tmpfs(tmp_path / "disk") / "sessions").mkdir()
        home.live.symlink_to(tmp_path / "disk" / "sessions")
    else:
        mount_tmpfs(home.live)
    session = home.add_session()
    assert home.run_sweep() == {session}
    assert [path.name for path in home.live.rglob("*")] == ["--work-app--"]


def test_log_that_would_break_the_list_is_not_restored_unwarned(home):
    session = home.add_session(generation=0)
    home.run_sweep()
    log = home.get_log_file(session, "cold")
    log.rename(log.with_name("session.v3.jsonl.zstd"))
    for name in ("manifest.json", "records.jsonl"):
        (home.cold / name).unlink()
    home.run("verify", "--repair", code=None)
    assert "break DSH's whole list" in home.run("restore", session, code=1).err


def test_key_in_a_directorys_name_is_masked_in_the_trash_and_in_a_restore(home):
    key = "sk-" + "a1B2" * 8
    session = home.add_session(cwd=f"/work/{key}")
    home.run_sweep()
    commands = (f"restore {session} --dry-run", f"delete {session} --yes", "trash list", f"trash restore {session}")
    assert key not in "".join(home.run(*command.split(), "--json").out for command in commands)


def test_restore_selects_a_project_by_directory_name(home):
    requested_id, other_id = home.add_session(cwd="/work/shop/api"), home.add_session(cwd="/work/workshop")
    home.run_sweep()
    home.run("restore", "--project", "shop")
    assert home.get_live_ids() == {requested_id}
    assert home.get_cold_ids() == {other_id}
