"""The cold root of another home can be read, and is never written."""

import pytest

from pipeline.util.filesystem import remove_file
from tests.support.home import Home, run_coldstore, snapshot_files


def snapshot_tree(root):
    """Return the files and modification times below `root`. A temporary file changes the time of its directory."""
    return snapshot_files(root), {path: path.stat().st_mtime_ns for path in (root, *root.rglob("*"))}


@pytest.fixture(params=["on a NAS", "in its home"])
def other_home(request, tmp_path):
    other_home = Home(tmp_path / "other", cold=tmp_path / "nas" if request.param == "on a NAS" else None)
    other_home.set_policy(packAfterDays=60, keepStarred=False)
    other_home.sessions = [other_home.add_session("wombats", days=90), other_home.add_session("wombats 数据库")]
    other_home.run("star", other_home.sessions[0])
    other_home.run_sweep()
    return other_home


@pytest.mark.parametrize("index", ["current", "behind", "absent", "damaged"])
def test_another_homes_cold_root_is_read_with_nothing_written(home, other_home, index):
    if index == "behind":
        other_home.set_policy(indexCold=False)
        other_home.sessions.append(other_home.add_session("wombats"))
        other_home.run_sweep()
    elif index != "current":
        remove_file(other_home.cold / "index.sqlite")
        if index == "damaged":
            (other_home.cold / "index.sqlite").write_bytes(b"nonsense" * 999)
    live, cold = home.add_session("wombats", id="session-11fe"), ("--cold", other_home.cold)
    before = snapshot_tree(other_home.cold), snapshot_tree(home.path)
    assert {row["id"] for row in home.run_json("list", *cold)["sessions"]} == set(other_home.sessions)
    for options in ((), ("--deep",)):
        assert set(home.search_ids("wombats", *options, *cold)) == set(other_home.sessions)
    assert set(home.search_ids("wombats", "--live", *cold)) == {live, *other_home.sessions}
    for session in other_home.sessions:
        assert "wombats" in home.run("show", session, *cold).out
        assert "wombats" in home.run("export", session, *cold).out
    home.run("verify", *cold)
    assert (snapshot_tree(other_home.cold), snapshot_tree(home.path)) == before


def test_cold_root_is_readable_without_a_home(other_home, tmp_path):
    assert run_coldstore("search", "数据库", "--cold", other_home.cold, "--json").json["total"] == 1
    assert list((tmp_path / "user").iterdir()) == []


def test_writing_command_is_rejected_and_suggests_import(home, other_home):
    session, before = other_home.sessions[0], snapshot_tree(other_home.cold)
    assert "coldstore import" in home.run("restore", session, "--cold", other_home.cold, code=2).err
    assert snapshot_tree(other_home.cold) == before
