"""What `delete` warns of, and what `trash empty` destroys, keeps and reports."""

import errno
import json
import os
import shutil

import pytest

from pipeline.archive import disk_space, staging
from pipeline.runner import error_log
from tests.support.attachments import add_session_with_attachment
from tests.support.disks import fill_disk, mount_tmpfs
from tests.support.durability import read_session_files
from tests.support.home import NO_RETENTION, Home, corrupt_byte
from tests.support.packs import find_files_containing, generate_random_text, list_packs


def list_notice_codes(result):
    return [notice["code"] for notice in result.get("notices", [])]


@pytest.mark.parametrize("parent_tier", ["live", "cold"])
def test_deleting_a_subagent_whose_parent_remains_warns(home, parent_tier):
    parent = home.add_session()
    child = home.add_session(parent=parent)
    if parent_tier == "cold":
        home.run("freeze", parent)
    assert f"{child} belongs to {parent}" in home.run("delete", child, "--yes").err


@pytest.mark.posix("it needs a pseudo-terminal")
def test_warning_about_the_parent_precedes_the_confirmation(home):
    child = home.add_session(parent=home.add_session())
    assert "belongs to" in home.run_on_terminal("delete", child, typed="n\n").out


def test_deleting_a_whole_family_or_an_orphan_does_not_warn(home):
    parent, orphan = home.add_session(), home.add_session(parent="session-absent")
    home.add_session(parent=parent)
    assert list_notice_codes(home.run_json("delete", parent, orphan, "--yes")) == []


def test_error_log_keeps_the_errors_of_other_sessions(home):
    deleted, other = home.add_session(), home.add_session()
    path = error_log.get_error_log_path(home.path)
    path.write_bytes(f"{deleted} is corrupt\n{other} is corrupt\n".encode())
    home.run("delete", deleted, "--yes")
    home.run("trash", "empty", "--yes")
    assert path.read_bytes() == f"{other} is corrupt\n".encode()


def list_trash_ids(home):
    return {item["id"] for item in home.run_json("trash", "list")["sessions"]}


def empty_trash(home, *names, code=0):
    return home.run_json("trash", "empty", *names, "--yes", code=code)


def freeze_and_pack(home):
    home.run_sweep()
    home.run("pack", "--all")


def create_truncated_pack(home):
    """Pack six sessions, truncate the pack beyond repair, and return the id of its first, still readable, member."""
    home.set_policy(**NO_RETENTION)
    session_ids = [home.add_session(generate_random_text(100_000, days), days=days) for days in range(50, 44, -1)]
    freeze_and_pack(home)
    (path,) = list_packs(home)
    os.truncate(path, path.stat().st_size - 60_000)
    return session_ids[0]


def test_damage_of_another_session_is_still_reported_after_the_trash_is_emptied(home):
    home.set_policy(keepNamed=False)
    deleted, corrupt = home.add_session(id="session-xylograph"), home.add_session()
    home.run_sweep()
    for session_id in (deleted, corrupt):
        corrupt_byte(home.get_log_file(session_id, "cold"))
    home.run("verify", code=1)
    home.run("delete", deleted, "--yes")
    empty_trash(home)
    assert find_files_containing("xylograph", home.cold) == []
    assert home.run_json("status", code=None)["lastVerify"]["problems"] == 1
    assert corrupt in home.run_json("sweep", code=1)["errors"][0]


def test_damaged_pack_blocks_only_its_own_items_and_the_result_names_both_groups(home):
    packed, plain = create_truncated_pack(home), home.add_session("xylograph")
    home.run("delete", packed, plain, "--yes")
    result = empty_trash(home, code=1)
    assert (result["destroyed"], result["remaining"]) == ([plain], [packed])
    assert list_notice_codes(result)[:2] == ["pack-not-purged", "pack-stays"]
    assert list_trash_ids(home) == {packed}
    assert find_files_containing("xylograph", home.cold) == []


@pytest.mark.parametrize("is_packed_again", [False, True])
def test_item_with_an_earlier_copy_in_a_damaged_pack_remains_restorable(home, is_packed_again):
    session_id = create_truncated_pack(home)
    home.run("restore", session_id)
    expected = read_session_files(home.get_directory(session_id))
    if is_packed_again:
        home.run("freeze", session_id)
        home.run("pack", session_id)
    home.run("delete", session_id, "--yes")
    assert empty_trash(home, code=1)["destroyed"] == []
    home.run("trash", "restore", session_id)
    home.run("restore", session_id, code=None)
    assert read_session_files(home.get_directory(session_id)) == expected


def test_item_is_not_reported_destroyed_while_a_blocked_item_retains_its_pack(home):
    blocked = create_truncated_pack(home)
    home.run("restore", blocked)
    neighbor = home.add_session("xylograph")
    home.run("freeze", blocked, neighbor)
    home.run("pack", blocked, neighbor)
    home.run("delete", blocked, neighbor, "--yes")
    assert set(empty_trash(home, code=1)["remaining"]) == {blocked, neighbor}


def test_damaged_pack_in_a_former_cold_root_blocks_only_its_own_items(home, tmp_path):
    blocked = create_truncated_pack(home)
    home.run("restore", blocked)
    change_cold_root(home, tmp_path / "disk")
    other = home.add_session()
    home.run("delete", blocked, other, "--yes")
    result = empty_trash(home, code=1)
    assert (result["destroyed"], result["remaining"]) == ([other], [blocked])


def change_cold_root(home, path):
    home.set_policy(coldRoot=str(path))
    home.run("init")


def test_pack_of_a_former_cold_root_with_an_unfinished_journal_is_purged(home, tmp_path):
    session_id, _ = home.add_session("the boathouse"), home.add_session()
    home.run_sweep()
    home.run("pack", "--all")
    home.run("restore", session_id)
    home.add_session()
    for stage in ("scan", "classify", "plan", "move"):
        home.run("run", stage)
    change_cold_root(home, tmp_path / "disk")
    home.run("delete", session_id, "--yes")
    empty_trash(home)
    assert find_files_containing("boathouse", home.cold) == []


def test_copy_in_a_former_cold_root_is_reported(home, tmp_path):
    session_id = home.add_session()
    home.run_sweep()
    shutil.copytree(home.cold, tmp_path / "disk")
    change_cold_root(home, tmp_path / "disk")
    home.run("delete", session_id, "--yes")
    assert "copy-in-former-root" in [notice["code"] for notice in empty_trash(home)["notices"]]


def test_directory_that_cannot_be_moved_remains_restorable_and_blocks_no_other_item(home, monkeypatch):
    locked, other = home.add_session(), home.add_session()
    home.run("delete", locked, other, "--yes")
    move_to_staging = staging.move_to_staging

    def move_unless_locked(directory, *arguments, **options):
        if directory.endswith(locked):
            raise PermissionError(errno.EACCES, "Permission denied", directory)
        return move_to_staging(directory, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(staging, "move_to_staging", move_unless_locked)
        assert empty_trash(home, code=1)["destroyed"] == [other]
    home.run("trash", "restore", locked)
    assert (home.documents / f"{locked}.json").exists()


@pytest.mark.isolated
@pytest.mark.parametrize(("pack_count", "deleted_count"), [(1, 1), (1, 7), (3, 1)])
def test_emptying_the_trash_frees_a_full_disk_of_packed_sessions(home, tmp_path, pack_count, deleted_count):
    home = Home(home.path, cold=mount_tmpfs(tmp_path / "disk"))
    home.set_policy(indexCold=False)
    deleted_ids = []
    for pack_index in range(pack_count):
        session_ids = [
            home.add_session(generate_random_text(200_000, seed=8 * pack_index + index)) for index in range(8)
        ]
        deleted_ids += session_ids[:deleted_count]
        freeze_and_pack(home)
    fill_disk(home.cold)
    home.run("delete", *deleted_ids, "--yes")
    assert set(empty_trash(home)["destroyed"]) == set(deleted_ids)
    home.run("verify")


def test_reserve_has_no_space_for_a_pack_while_the_disk_is_not_low(home, monkeypatch):
    monkeypatch.setattr(disk_space, "_LOW_DISK_BYTES", 0)
    home.set_policy(indexCold=False)
    home.add_session(generate_random_text(800_000))
    freeze_and_pack(home)
    assert (home.cold / "reserve").stat().st_size < list_packs(home)[0].stat().st_size


@pytest.mark.parametrize("is_packed", [False, True])
def test_destroying_a_parent_destroys_its_descendants(home, is_packed):
    parent, unrelated = home.add_session(), home.add_session()
    earlier_child, child = home.add_session("xylograph", parent=parent), home.add_session("xylograph", parent=parent)
    home.add_session("xylograph", parent=child)
    if is_packed:
        home.set_policy(keepSubagents=False)
        freeze_and_pack(home)
    home.run("delete", earlier_child, "--yes")
    home.run("delete", parent, unrelated, "--yes")
    empty_trash(home, parent)
    assert list_trash_ids(home) == {unrelated}
    assert find_files_containing("xylograph", home.cold) == []


def test_destroying_a_subagent_keeps_its_parent(home):
    parent = home.add_session()
    child = home.add_session(parent=parent)
    home.run("delete", parent, "--yes")
    assert empty_trash(home, child)["destroyed"] == [child]


def test_destroying_one_copy_of_an_id_keeps_the_subagents_of_the_other(home):
    parent = home.add_session()
    child = home.add_session(parent=parent)
    home.run("delete", parent, "--yes")
    home.run("delete", home.add_session("again", id=parent), "--yes")
    empty_trash(home, home.run_json("trash", "list")["sessions"][0]["name"])
    assert list_trash_ids(home) == {parent, child}


@pytest.mark.parametrize(
    ("version", "build_task"),
    [
        (1, lambda session_id: {"sessionId": session_id, "status": "inactive"}),
        (3, lambda session_id: {"target": {"kind": "session", "sessionId": session_id}, "status": "active"}),
    ],
)
def test_reminder_of_a_destroyed_session_is_reported_and_not_modified(home, version, build_task):
    session_id, other = home.add_session(), home.add_session()
    tasks = {"first": build_task(session_id), "second": build_task(other)}
    content = json.dumps({"unit": {"name": "schedule", "version": version}, "tables": {"tasks": tasks}}).encode()
    (path := home.path / "storages" / "schedule.json").write_bytes(content)
    home.run("delete", session_id, "--yes")
    result = empty_trash(home)
    assert result["leftInDsh"]["reminders"] == [session_id]
    assert "reminder-remains" in list_notice_codes(result)
    assert path.read_bytes() == content


@pytest.mark.parametrize("upload_name", [None, "会议 notes.pdf"])
def test_attachments_that_only_destroyed_sessions_used_are_reported_and_kept(home, upload_name):
    session_id, path = add_session_with_attachment(home, b"private", name=upload_name)
    sharing_id, shared_path = add_session_with_attachment(home, b"shared")
    add_session_with_attachment(home, b"shared")
    home.run("delete", session_id, sharing_id, "--yes")
    message = home.run("trash", "empty", "--yes").err
    assert str(path) in message
    assert str(shared_path) not in message
    assert path.read_bytes() == b"private"
