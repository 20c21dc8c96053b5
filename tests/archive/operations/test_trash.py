"""Tests `delete`, `trash restore` and `trash empty` for sessions in both tiers."""

import os
import shutil

import pytest

from tests.support.home import snapshot_files
from tests.support.packs import find_files_containing


def test_delete_then_trash_restore_is_byte_for_byte_in_both_tiers(any_home):
    home = any_home
    cold = home.add_session("kestrel")
    home.run_sweep()
    live = home.add_session(days=1)
    subagents = [home.add_session(parent=live), home.add_session(parent=cold)]

    def snapshot_both_tiers():
        return home.snapshot_dsh_files() | snapshot_files(home.cold / "sessions", home.cold / "projcache")

    before = snapshot_both_tiers()
    home.run_installed("delete", live, cold, "--yes")
    assert not snapshot_both_tiers()
    assert home.search_ids("kestrel") == []
    origins = {row["id"]: row["from"] for row in home.run_json("trash", "list")["sessions"]}
    assert origins == {cold: "cold"} | dict.fromkeys([live, *subagents], "live")
    home.run_installed("trash", "restore", live, cold)
    assert snapshot_both_tiers() == before
    assert home.search_ids("kestrel") == [cold]
    assert home.run_json("trash", "list")["total"] == 0
    assert home.run_json("verify")["problems"] == []


def test_open_pinned_or_starred_session_is_refused_with_its_family(home):
    open_id, pinned, starred, parent, deletable_id = (home.add_session(cwd="/work/app/sub") for _ in range(5))
    child, other_project_id = home.add_session(parent=parent), home.add_session(cwd="/work/apple")
    home.write_registry(pinned=[pinned])
    home.run("star", starred, child)
    with home.open_in_dsh(open_id):
        errors = home.run("delete", "--project", "/work/app", "--yes", code=1).err
    assert all(
        cause in errors for cause in (f"{open_id} is open", f"{pinned} is pinned", f"{parent}: {child} is starred")
    )
    assert home.get_live_ids() == {open_id, pinned, starred, parent, child, other_project_id}
    assert deletable_id in home.run("trash", "list").out


@pytest.mark.posix("it needs a pseudo-terminal")
def test_destructive_commands_ask_on_a_terminal_and_refuse_without_one(home):
    session = home.add_session()
    for line, has_completed in (
        (f"delete {session}", lambda: not home.get_live_ids()),
        ("trash empty", lambda: not os.listdir(home.cold / "trash")),
    ):
        assert "--yes" in home.run_installed(*line.split(), code=2).err
        assert home.run_on_terminal(*line.split(), typed="n\n").code == 1
        assert not has_completed()
        assert home.run_on_terminal(*line.split(), typed="y\n").code == 0
        assert has_completed()


def test_ambiguous_prefix_and_id_in_both_tiers_delete_nothing(home):
    first, second = home.add_session(id="session-11"), home.add_session(id="session-12")
    home.run_sweep()
    home.add_session(id=first)
    assert f"{first}\n  {second}" in home.run("delete", "session-1", "--yes", code=2).err
    assert "--tier" in home.run("delete", first, "--yes", code=2).err
    home.run("delete", first, "--tier", "cold", "--yes")
    assert (home.get_live_ids(), home.get_cold_ids()) == ({first}, {second})


def test_trash_restore_never_overwrites(home):
    session = home.add_session()
    home.run("delete", session, "--yes")
    home.add_session("a newer one", id=session)
    before = home.snapshot_dsh_files()
    assert "already exists" in home.run("trash", "restore", session, "--force", code=1).err
    assert home.snapshot_dsh_files() == before
    assert home.run_json("trash", "list")["total"] == 1


@pytest.mark.parametrize("tier", ["live", "cold"])
def test_emptying_the_trash_removes_the_text_from_everywhere(home, tmp_path, tier):
    home.set_policy(workdir=str(tmp_path / "work"), keepNamed=False, rules=[{"cwd": "/w*", "retainDays": 7}])
    word = "xylograph"
    deleted_id = home.add_session(
        word, id=f"{word}-job", title=word, answer=word, cwd=f"/work/{word}", days=30 if tier == "cold" else 1
    )
    survivor = home.add_session("survivor")
    home.run("star", deleted_id)
    home.run("unstar", deleted_id)
    home.run("mark-read", deleted_id)
    home.run("usage")
    home.run("plan")
    batch = home.run_json("sweep")["batch"]
    os.truncate(home.cold / "manifest.json", (home.cold / "manifest.json").stat().st_size - 5)
    home.run("verify", "--repair")
    home.run("plan")
    home.run("delete", deleted_id, "--yes")
    assert len(find_files_containing(word, home.cold, tmp_path / "work")) >= 5
    home.run_installed("trash", "empty", "--yes")
    assert find_files_containing(word, home.cold, tmp_path / "work") == []
    assert home.search_ids("survivor") == [survivor]
    home.run("audit", batch)


def test_older_than_keeps_recent_items(home):
    old, recent = home.add_session(), home.add_session()
    (home.cold / "trash").mkdir()
    home.get_directory(old).rename(home.cold / "trash" / f"2020-01-01T00-00-00-000Z-{old}")
    home.run("delete", recent, "--yes")
    assert home.run_json("trash", "empty", "--older-than", "30d", "--yes")["destroyed"] == [old]
    assert [row["id"] for row in home.run_json("trash", "list")["sessions"]] == [recent]


def test_entry_whose_directory_is_lost_can_be_deleted(home):
    session = home.add_session()
    home.run_sweep()
    shutil.rmtree(home.cold / "sessions" / session)
    home.run("verify", code=1)
    home.run("delete", session, "--yes")
    home.run("verify")


def test_deleting_one_copy_of_an_id_leaves_the_subagents_of_the_other(home):
    home.set_policy(keepSubagents=False)
    parent = home.add_session()
    child = home.add_session(parent=parent)
    home.run_sweep()
    home.add_session("the id was used again", id=parent)
    home.run("delete", parent, "--tier", "live", "--yes")
    assert home.get_cold_ids() == {parent, child}


def test_id_that_is_in_the_trash_twice_returns_with_its_own_subagents(home):
    parent = home.add_session()
    child = home.add_session(parent=parent)
    home.run("delete", parent, "--yes")
    home.run("delete", home.add_session("again", id=parent), "--yes")
    _, older = (row["name"] for row in home.run_json("trash", "list")["sessions"] if row["id"] == parent)
    home.run("trash", "restore", older)
    assert home.get_live_ids() == {parent, child}


def test_misnamed_directory_does_not_return_to_break_the_list(home):
    directory = home.get_directory(home.add_session())
    directory.rename(directory.with_name("renamed"))
    home.run("delete", "renamed", "--yes")
    assert "break DSH's list" in home.run("trash", "restore", "renamed", code=1).err


def test_title_of_a_manually_removed_session_is_purged_from_a_former_workdir(home, tmp_path):
    removed_id, _, _ = home.add_session(title="xylograph", days=1), home.add_session(days=1), home.add_session()
    home.run_sweep()
    shutil.rmtree(home.get_directory(removed_id))
    home.set_policy(minIdleMs=0, workdir=str(tmp_path / "work"))
    home.run_sweep()
    home.run("trash", "empty", "--yes")
    assert find_files_containing("xylograph", home.cold, tmp_path / "work") == []


def test_user_files_in_the_cold_root_are_kept(home):
    user_paths = [home.cold / name for name in ("staging/mine/notes.txt", "trash/mine/notes.txt", "thesis.unfinished")]
    for path in user_paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    home.run("delete", home.add_session(), "--yes")
    home.run("trash", "empty", "--yes")
    assert all(path.exists() for path in user_paths)


def test_restore_of_a_live_session_names_its_tier(home):
    assert "is live already" in home.run("restore", home.add_session(), code=1).err


def test_restore_of_an_unknown_id_suggests_list(home):
    assert "See `coldstore list`" in home.run("restore", "session-5e55", code=1).err


def test_restore_of_a_deleted_session_suggests_trash_restore(home):
    session = home.add_session()
    home.run("delete", session, "--yes")
    assert "trash restore" in home.run("restore", session, code=1).err


def test_trash_list_distinguishes_copies_of_one_id(home):
    session = home.add_session()
    home.run("delete", session, "--yes")
    home.add_session(id=session)
    home.run("delete", session, "--yes")
    listed_names = [line.split()[0] for line in home.run("trash", "list").out.splitlines()[2:4]]
    assert listed_names == [item["name"] for item in home.run_json("trash", "list")["sessions"]]
