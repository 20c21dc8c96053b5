"""File operations handle Windows' open files, read-only files, long paths and disconnected drives."""

import os
import stat
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from pipeline.util import filesystem, paths
from tests.support.home import WINDOWS, find_unused_drive
from tests.support.packs import find_files_containing
from tests.support.windows_limits import enforce_max_path, record_open_files_at_rename

if WINDOWS:
    from pipeline.util import win32


@contextmanager
def hold_open_until_retry(path):
    """Keep `path` open, as another process would, until the code under test sleeps before a retry."""
    sleep = time.sleep
    with open(path, "rb") as file, pytest.MonkeyPatch.context() as patch:

        def close_and_sleep(seconds):
            file.close()
            sleep(seconds)

        patch.setattr(time, "sleep", close_and_sleep)
        yield file
        assert file.closed


def run_session_lifecycle(home, session_id):
    """Freeze, pack, restore, delete and purge `session_id`, and check the results."""
    assert home.run_sweep() == {session_id}
    assert home.search_ids("hello") == [session_id]
    home.run("pack", "--all")
    assert "hello" in home.run("show", session_id).out
    assert home.run_json("verify")["problems"] == []
    home.run("restore", session_id)
    assert "hello" in home.run("show", session_id).out
    home.run("delete", session_id, "--yes")
    home.run("trash", "restore", session_id)
    home.run("freeze", session_id)
    home.run("delete", session_id, "--yes")
    home.run("trash", "empty", "--yes")
    assert home.run_json("trash", "list")["sessions"] == home.run_json("list")["sessions"] == []


@pytest.mark.windows
def test_session_beyond_max_path_is_frozen_and_restored(any_home):
    log = any_home.build_log(cwd="C:\\" + "项目" * 24).add_title("A title").add_answer("Done.")
    directory = log.write(Path(paths.to_extended_path(any_home.path))).parent
    assert len(paths.to_display_path(directory)) > 260
    (directory / "notes").mkdir()
    (directory / "notes" / "a.txt").write_bytes(b"a")
    with enforce_max_path():
        run_session_lifecycle(any_home, log.id)


@pytest.mark.linux("it reads /proc")
def test_no_directory_is_renamed_while_a_file_in_it_is_open(any_home):
    with record_open_files_at_rename() as open_files:
        run_session_lifecycle(any_home, any_home.add_session())
    assert open_files == []


@pytest.mark.windows
def test_session_moves_once_a_scanner_has_closed_its_log(home, monkeypatch):
    session_id, move = home.add_session(), win32.move_file

    def move_unless_open(source, target, **options):
        if not log.closed and filesystem.is_within(log.name, source):
            raise OSError(None, "Access is denied", source, win32.ACCESS_DENIED)
        move(source, target, **options)

    monkeypatch.setattr(win32, "move_file", move_unless_open)
    with hold_open_until_retry(home.get_log_file(session_id)) as log:
        assert home.run_sweep() == {session_id}


@pytest.mark.windows
def test_reader_of_the_manifest_does_not_roll_a_sweep_back(home):
    home.add_session()
    home.run_sweep()
    session_id = home.add_session()
    with hold_open_until_retry(home.cold / "manifest.json"):
        assert home.run_sweep() == {session_id}


@pytest.mark.windows
def test_reader_of_the_index_fails_neither_reindex_nor_emptying_the_trash(home):
    kept_id, deleted_id = home.add_session(), home.add_session("xylograph")
    home.run_sweep()
    with hold_open_until_retry(home.cold / "index.sqlite"):
        home.run("reindex")
    home.run("delete", deleted_id, "--yes")
    with open(home.cold / "index.sqlite", "rb"):
        home.run("trash", "empty", "--yes")
    assert home.search_ids("hello") == [kept_id]
    assert find_files_containing("xylograph", home.path) == []


@pytest.mark.windows
def test_file_that_stays_open_raises_after_the_last_retry(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)
    (path := tmp_path / "a").touch()
    with open(path, "rb"), pytest.raises(PermissionError):
        filesystem.remove_file(path)


@pytest.mark.windows
def test_reading_dsh_files_does_not_block_renames(home):
    session_id = home.add_session()
    home.write_registry(pinned=[session_id])
    opened_paths, is_recording = [], [True]
    # Python's own `open` shares no right to delete. Ours gives it a descriptor, not a path.
    sys.addaudithook(lambda event, values: is_recording and event == "open" and opened_paths.append(str(values[0])))
    try:
        for command in ("sweep", "status", "usage", f"show {session_id}", "search hello --deep"):
            home.run(*command.split())
    finally:
        is_recording.clear()
    assert [path for path in opened_paths if str(home.live) in path or str(home.path / "storages") in path] == []
    with filesystem.open_for_read(log := home.get_log_file(session_id)):
        os.rename(log, log.with_name("renamed"))


@pytest.mark.windows
def test_every_rename_is_written_through(any_home, monkeypatch):
    flags, move = [], win32._MoveFileEx
    monkeypatch.setattr(win32, "_MoveFileEx", lambda *arguments: flags.append(arguments[2]) or move(*arguments))
    session_id = any_home.add_session()
    monkeypatch.delattr(os, "rename")
    monkeypatch.delattr(os, "replace")
    run_session_lifecycle(any_home, session_id)
    assert flags
    assert all(move_flags & 8 for move_flags in flags)


@pytest.mark.posix("it mocks macOS's fcntl")
def test_on_macos_a_directory_is_flushed_from_the_drives_cache(tmp_path, monkeypatch):
    import fcntl

    flushed = []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda descriptor, call: flushed.append((os.fstat(descriptor).st_ino, call)))
    filesystem.sync_directory(tmp_path)
    assert flushed == [(tmp_path.stat().st_ino, 51)]


def test_read_only_file_blocks_nothing(any_home):
    session_id = any_home.add_session()
    any_home.get_log_file(session_id).chmod(stat.S_IREAD)
    run_session_lifecycle(any_home, session_id)


@pytest.mark.posix("creating a symlink needs a privilege on Windows")
def test_remove_tree_preserves_link_targets(tmp_path):
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept" / "a").touch()
    (tmp_path / "removed").mkdir()
    for link in (tmp_path / "removed" / "link", tmp_path / "link"):
        link.symlink_to(tmp_path / "kept")
    filesystem.remove_tree(tmp_path / "removed")
    filesystem.remove_tree(tmp_path / "link")
    assert sorted(os.listdir(tmp_path)) == ["kept", "user"]
    assert os.listdir(tmp_path / "kept") == ["a"]


@pytest.mark.windows
def test_cold_root_with_an_extended_path_gets_an_index(home, tmp_path):
    home.set_policy(coldRoot=paths.to_extended_path(tmp_path / "冷 #%41 库"))
    home.run("init", "--adopt")
    session_id = home.add_session()
    assert home.run_sweep() == {session_id}
    assert (tmp_path / "冷 #%41 库" / "index.sqlite").stat().st_size
    assert home.search_ids("hello") == [session_id]


@pytest.mark.windows
def test_unc_server_is_not_the_authority_of_a_sqlite_uri():
    assert paths.to_extended_path("//nas/dsh/a") == r"\\?\UNC\nas\dsh\a"
    assert paths.to_display_path(r"\\?\UNC\nas\a") == r"\\nas\a"
    assert paths.build_sqlite_uri(r"\\nas\dsh\a", "ro") == "file:%5C%5C%3F%5CUNC%5Cnas%5Cdsh%5Ca?mode=ro"


@pytest.mark.windows
def test_missing_drive_is_named(home):
    drive = find_unused_drive("K") + "\\"
    result = home.run("init", "--cold", f"{drive}cold", code=None)
    assert result.code
    assert result.err.strip() == f"The drive is not connected: {drive}"


@pytest.mark.windows
def test_private_directory_grants_access_to_the_user_sid_and_no_other_user(tmp_path, monkeypatch):
    """Access for the owner is not enough, because the administrators own what an elevated run creates."""
    import ctypes

    # Wine keeps no access list, so this reads the one that we ask for.
    requested_attributes, create = [], win32._CreateDirectory
    monkeypatch.setattr(
        win32, "_CreateDirectory", lambda path, access: requested_attributes.append(access) or create(path, access)
    )
    filesystem.make_directory(tmp_path / "private")
    text = ctypes.c_wchar_p()
    ctypes.windll.advapi32.ConvertSecurityDescriptorToStringSecurityDescriptorW(
        ctypes.c_void_p(requested_attributes[0]._obj.descriptor), 1, 4, ctypes.byref(text), None
    )
    trustees = {entry.rpartition(";")[2] for entry in text.value.split(")")[:-1]}
    assert len(trustees) == 4
    assert {win32.get_user_sid(), "LA"} & trustees
    assert not {"WD", "AU", "BU"} & trustees
    (tmp_path / "private" / "a").touch()
