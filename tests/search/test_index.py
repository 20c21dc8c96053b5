"""The index is updated incrementally, recovers from damage, and keeps no text of purged sessions."""

import os
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from filelock import FileLock

from pipeline.api.search import search_sessions
from pipeline.search.index import extract, shard
from pipeline.search.listing import Filters, Page
from tests.support.home import Home, edit_json, open_home_store


def test_search_works_without_an_index_and_writes_none(home):
    home.set_policy(indexCold=False)
    session = home.add_session("kestrel")
    home.run_sweep()
    assert home.search_ids("kestrel") == [session]
    assert not (home.cold / "index.sqlite").exists()


def clear_fts_table(path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("INSERT INTO words_1 (words_1) VALUES ('delete-all')")


CORRUPTIONS = {
    "deleted": Path.unlink,
    "garbage": lambda path: path.write_bytes(b"garbage" * 1000),
    "truncated": lambda path: os.truncate(path, 9000),
    "overwritten": lambda path: path.write_bytes(path.read_bytes()[:16384].ljust(path.stat().st_size, b"\xff")),
    "words lost": clear_fts_table,
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_deleted_or_damaged_index_is_rebuilt(home, corruption):
    session = home.add_session("kestrel")
    home.run_sweep()
    CORRUPTIONS[corruption](home.cold / "index.sqlite")
    assert [hit["id"] for hit in home.run_installed("search", "kestrel", "--json").json["hits"]] == [session]
    # Only an index can answer once the log is gone.
    home.get_log_file(session, "cold").write_bytes(b"")
    assert home.search_ids("kestrel") == [session]


def test_search_during_a_sweep_answers_in_full_without_waiting(home):
    indexed, restored = home.add_session("kestrel", days=40), home.add_session("kestrel")
    home.run_sweep()
    home.run("restore", restored)
    in_the_journal = home.add_session("kestrel", days=20)
    for stage in ("scan", "classify", "plan", "move"):
        home.run("run", stage)
    with FileLock(home.cold / "run.lock"), closing(sqlite3.connect(home.cold / "index.sqlite")) as writer:
        writer.execute("BEGIN IMMEDIATE")
        writer.execute("DELETE FROM sessions_1")
        results = home.run_installed("search", "kestrel", "--json").json
        assert results["total"] == 2
        assert [hit["id"] for hit in results["hits"]] == [in_the_journal, indexed]
        assert "Another coldstore run" in home.run_installed("sweep", code=3).err


def test_freezing_again_replaces_the_old_text(home):
    home.set_policy(retainDays=0, minIdleMs=0)
    session, _, _ = home.add_session("before"), home.add_session(), home.add_session()
    home.run_sweep()
    home.run("restore", session)
    home.add_session("after", id=session)
    home.run_sweep()
    for _ in range(2):
        assert home.search_ids("before") == []
        assert home.search_ids("after") == [session]
        home.run("reindex")


def read_index_bytes(home):
    files = [*home.cold.glob("index.sqlite*"), *home.cold.glob("cache/live.sqlite*")]
    return b"".join(path.read_bytes() for path in files)


def record_indexed_ids(monkeypatch):
    """Return a list that collects the id of each session that is indexed from now on."""
    added, add = [], shard.Shard.add_session

    def record_and_add(self, source, *arguments):
        added.append(source.row.id)
        add(self, source, *arguments)

    monkeypatch.setattr(shard.Shard, "add_session", record_and_add)
    return added


def search_live_ids(home, word):
    return [
        hit.id
        for hit in search_sessions(open_home_store(home), [word], Filters(set()), Page(), tiers=("live",)).data.hits
    ]


def test_erasing_rewrites_only_the_shards_that_held_the_session_and_leaves_no_word(home, monkeypatch):
    monkeypatch.setattr(shard, "_MAX_SESSION_COUNT", 4)
    home.set_policy(retainDays=0, minIdleMs=0)
    purged_id = home.add_session("xylophonist", title="Jabberwock", cwd="/work/vvombat")
    others = [home.add_session("kestrel", days=40 + number) for number in range(15)]
    home.run_sweep()
    home.run("restore", purged_id)
    home.add_session("kestrel", days=0)
    home.add_session("kestrel", days=0)
    home.add_session("zugzwang", id=purged_id, cwd="/work/vvombat")
    home.run_sweep()
    home.run("restore", purged_id)
    assert search_live_ids(home, "zugzwang") == [purged_id]
    words = (b"ylophonist", b"ugzwang", b"abberwock", b"vombat", purged_id.encode())
    assert [word for word in words if word not in read_index_bytes(home)] == []
    home.run("delete", purged_id, "--yes")
    added = record_indexed_ids(monkeypatch)
    home.run("trash", "empty", "--yes")
    assert [word for word in words if word in read_index_bytes(home)] == []
    assert 0 < len(added) <= 6
    assert set(others) < set(home.search_ids("kestrel"))


def test_sweep_indexes_only_what_it_froze(home, monkeypatch):
    home.add_session()
    home.add_session(days=10)
    home.run_sweep()
    added = record_indexed_ids(monkeypatch)
    session = home.add_session(days=90)
    home.run_sweep()
    edit_json(home.cold / "manifest.json", lambda manifest: None)
    assert len(home.search_ids("hello")) == 3
    assert added == [session]


def test_live_sessions_are_indexed_once_and_again_when_they_change(home, monkeypatch):
    changing, unchanged = home.add_session("before", days=0), home.add_session("kestrel", days=0)
    assert search_live_ids(home, "before") == [changing]
    added = record_indexed_ids(monkeypatch)
    assert search_live_ids(home, "kestrel") == [unchanged]
    assert added == []
    home.add_session("after and longer", id=changing, days=0)
    assert search_live_ids(home, "before") == []
    assert search_live_ids(home, "after") == [changing]
    assert added == [changing]


def test_snippet_from_text_that_the_index_did_not_keep_comes_from_the_log(home):
    log = home.build_log("a kestrel").add_answer("ok", reasoning="filler " * 2000 + "the kestrel caught a vole")
    home.write_log(log.add_tool_call("write", {"content": "filler " * 100 + "wombat"}, "ok"))
    home.run_sweep()
    for query, role, position in (("kestrel vole", "reasoning", 1), ("wombat", "tool", 3)):
        (hit,) = home.run_json("search", query)["hits"]
        assert hit["role"] == role
        assert hit["message"] == position
        assert query.split()[-1] in hit["snippet"]


def test_phrase_is_found_wherever_a_long_message_is_cut(home, monkeypatch):
    monkeypatch.setattr(extract, "_MAX_PIECE_LENGTH", 3000)
    monkeypatch.setattr(extract, "_PART_LENGTH", 1000)
    session = home.add_session(answer=" ".join(f"word{number}" for number in range(1000)))
    home.run_sweep()
    assert home.search_ids(*(f'"word{number} word{number + 1}"' for number in range(300, 500))) == [session]
    assert home.search_ids("wor OR ord400 OR word") == []


def create_database(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


def test_foreign_database_is_never_replaced(home):
    first = home.add_session("kestrel")
    home.run_sweep()
    path = home.cold / "index.sqlite"
    path.unlink()
    create_database(path, "CREATE TABLE recipes (name); INSERT INTO recipes VALUES ('soup')")
    foreign_content = path.read_bytes()
    second = home.add_session("kestrel")
    for line in ("sweep", "reindex"):
        result = home.run(line, code=1)
        assert "is not coldstore's index" in result.out + result.err
    home.run("delete", first, "--yes")
    home.run("trash", "empty", "--yes")
    assert home.search_ids("kestrel") == [second]
    assert path.read_bytes() == foreign_content


@pytest.mark.parametrize(
    "script",
    [
        "CREATE TABLE cold (id); CREATE TABLE cold_fts (doc)",
        f"PRAGMA application_id = {0x434F4C44}; PRAGMA user_version = 1; CREATE TABLE words (x)",
    ],
    ids=["the plugin's", "format 1"],
)
def test_earlier_index_is_replaced(home, script):
    session = home.add_session("kestrel")
    home.run_sweep()
    (home.cold / "index.sqlite").unlink()
    create_database(home.cold / "index.sqlite", script)
    assert home.search_ids("kestrel") == [session]
    assert b"kestrel" in read_index_bytes(home)


@pytest.mark.isolated
@pytest.mark.parametrize("state", ["full", "read-only"])
@pytest.mark.parametrize("has_index", [True, False])
def test_search_answers_on_a_disk_that_takes_no_write(tmp_path, state, has_index, monkeypatch):
    from tests.support.disks import fill_disk, mount_tmpfs

    disk = mount_tmpfs(tmp_path / "disk", "2m")
    home = Home(tmp_path / "home", cold=disk / "cold")
    session = home.add_session("kestrel")
    home.run_sweep()
    if not has_index:
        (home.cold / "index.sqlite").unlink()
    if state == "full":
        fill_disk(disk)
    else:
        subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
    added = record_indexed_ids(monkeypatch)
    assert home.search_ids("kestrel") == [session]
    assert added == ([] if has_index else [session])


@pytest.mark.isolated
def test_index_that_fills_the_disk_is_removed(tmp_path):
    from tests.support.disks import mount_tmpfs

    disk = mount_tmpfs(tmp_path / "disk", "2m")
    home = Home(tmp_path / "home", cold=disk / "cold")
    home.set_policy(packAfterDays=None)
    session = home.add_session("kestrel", answer=os.urandom(550_000).hex(" ", 8))
    swept = home.run("sweep", code=1)
    assert "index was not updated" in swept.out + swept.err
    assert read_index_bytes(home) == b""
    assert home.search_ids("kestrel") == [session]
    assert read_index_bytes(home) == b""
