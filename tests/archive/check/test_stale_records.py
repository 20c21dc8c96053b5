"""Tests that a missing or stale catalog file loses no session and retains no destroyed text."""

import shutil

import pytest

from pipeline.archive import disk_space, ownership
from pipeline.archive.packs import tar_stream
from pipeline.dsh.conversation import Conversation
from pipeline.policy.layers import GlobalOptions
from tests.support.corruption import corrupt_file, get_problem_kinds
from tests.support.durability import read_session_files
from tests.support.packs import generate_random_text, list_packs


@pytest.fixture
def home(home):
    home.set_policy(retainDays=0, minIdleMs=0)
    return home


def snapshot_file(home, name):
    """Return a function that restores the current content of the cold root's file `name`."""
    content = (home.cold / name).read_bytes()
    return lambda: (home.cold / name).write_bytes(content)


def create_packed_sessions(home, session_count):
    sessions = [home.add_session(generate_random_text(5000, seed)) for seed in range(session_count)]
    home.run_sweep()
    home.run("pack", "--all")
    return sessions


def test_stale_manifest_that_refers_to_an_earlier_freeze_loses_no_later_turn(home):
    log = home.build_log()
    home.write_log(log)
    create_packed_sessions(home, 5)
    restore_snapshot = snapshot_file(home, "manifest.json")
    home.run("restore", log.id)
    home.write_log(log.add_prompt("the later turn"))
    home.run_sweep()
    restore_snapshot()
    assert get_problem_kinds(home) == {None: "manifest", log.id: "stranded"}
    assert "verify --repair" in home.run("restore", log.id, code=2).err
    assert get_problem_kinds(home, "--repair") == {}
    assert "the later turn" in home.run("show", log.id).out


def test_older_manifest_cannot_destroy_a_session_that_is_cold_again(home):
    session, _ = create_packed_sessions(home, 2)
    home.run("delete", session, "--yes")
    restore_snapshot = snapshot_file(home, "manifest.json")
    home.run("trash", "restore", session)
    restore_snapshot()
    home.run("trash", "empty", "--yes", code=2)
    assert get_problem_kinds(home, "--repair") == {}
    home.run("trash", "empty", "--yes")
    home.run("restore", session)


def test_trash_that_could_not_be_emptied_can_still_be_restored(home, monkeypatch):
    session, _ = create_packed_sessions(home, 2)
    home.run("delete", session, "--yes")
    with monkeypatch.context() as patched:
        patched.setattr(disk_space, "release_for_purge", lambda *_: 0)
        assert "can still be restored" in home.run("trash", "empty", "--yes", code=1).err
    home.run("trash", "restore", session)
    home.run("restore", session)


@pytest.mark.parametrize("damage", ["missing", "unrepairable", "unrepairable, without any record"])
def test_sessions_lost_with_the_manifest_are_reported_and_can_be_deleted(home, damage):
    sessions = create_packed_sessions(home, 3)
    (pack,) = list_packs(home)
    if damage == "missing":
        pack.unlink()
    else:
        corrupt_file(pack, 0, "sector")
    redundant_files = ["manifest.previous.json", "records.jsonl"] if "record" in damage else []
    for name in ("manifest.json", f"packs/{pack.name}.parity", *redundant_files):
        (home.cold / name).unlink()
    lost_ids = get_problem_kinds(home, "--repair").keys() - {None}
    assert lost_ids == ({f"unreadable-{pack.name.split('.')[0]}"} if "record" in damage else set(sessions))
    home.run("delete", *lost_ids, "--yes")
    home.run("trash", "empty", "--yes")
    assert get_problem_kinds(home) == {}
    assert not list_packs(home)


def test_recovered_pack_replaces_its_placeholder_entries(home):
    sessions = create_packed_sessions(home, 2)
    restore_snapshot = snapshot_file(home, f"packs/{list_packs(home)[0].name}")
    list_packs(home)[0].unlink()
    (home.cold / "manifest.json").unlink()
    home.run("verify", "--repair", code=1)
    restore_snapshot()
    assert get_problem_kinds(home, "--repair") == {}
    assert home.get_cold_ids() == set(sessions)
    home.run("restore", "--all")


def test_earlier_cold_root_that_is_not_mounted_is_named_and_not_written_to(home, tmp_path):
    disk = tmp_path / "disk"
    home.run("init", "--cold", disk)
    home.run("sweep", "--cold", disk)
    shutil.rmtree(disk)
    disk.mkdir()
    home.run("delete", home.add_session(), "--yes")
    assert "cannot be reached" in home.run("trash", "empty", "--yes").err
    assert not list(disk.iterdir())


@pytest.mark.posix("Windows has no such names")
def test_file_with_a_name_that_only_windows_forbids_is_restored(home):
    session = home.add_session()
    (home.get_directory(session) / "c:a\\b.txt").write_bytes(b"kept")
    before = read_session_files(home.get_directory(session))
    create_packed_sessions(home, 0)
    home.run("restore", session)
    assert read_session_files(home.get_directory(session)) == before


def test_streamed_pack_is_read_to_the_end_after_it_has_been_replaced(home, monkeypatch):
    monkeypatch.setattr(tar_stream, "_MAX_BUFFERED_BYTES", 4000)
    (session,) = create_packed_sessions(home, 1)
    store = ownership.open_store(GlobalOptions(str(home.path)))
    log = store.get_stored_session(store.catalog.get_entries()[session]).open_log()
    home.run("unpack", "--all")
    # On Windows a removed file may keep its name until its reader has finished.
    assert [message.text for message in Conversation(log)][-1] == "Done."
    assert not list_packs(home)
