"""`verify` finds damage in the search index, and the index avoids WAL on a network disk."""

import sqlite3
import sys
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from pipeline.util.network_disk import is_on_network_disk

NEEDS_MOUNT_TABLE = pytest.mark.posix("Windows has drive types instead of a mount table")


def query_index(home, sql):
    with closing(sqlite3.connect(home.cold / "index.sqlite")) as database:
        return database.execute(sql).fetchall()


def flip_index_bit(home, sql, substring):
    """Flip one bit at the end of `substring`, within the value that `sql` selects."""
    path = home.cold / "index.sqlite"
    value = next(value for (value,) in query_index(home, sql) if substring in value)
    content = bytearray(path.read_bytes())
    content[content.index(value) + value.index(substring) + len(substring) - 1] ^= 1
    path.write_bytes(content)


def flip_word_bit(home):
    flip_index_bit(home, "SELECT block FROM words_1_data", b"andicoot")


def mock_mounts(monkeypatch, *mounts):
    """Replace the mount table with a local root and `mounts`, each a mount point, a type and its options."""
    partitions = [
        SimpleNamespace(mountpoint=str(mount_point), fstype=file_system, opts=options)
        for mount_point, file_system, options in [("/", "ext4", "rw,local"), *mounts]
    ]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: partitions)


@pytest.fixture
def session_id(home):
    session_id = home.add_session("bandicoot", title="Marsupials")
    home.run_sweep()
    return session_id


@pytest.mark.parametrize(
    ("sql", "substring"),
    [
        ("SELECT block FROM words_1_data", b"andicoot"),
        ("SELECT CAST(title AS BLOB) FROM sessions_1", b"Marsupials"),
        ("SELECT summary FROM shards", b"\xcf\x00\x00\x01"),
    ],
    ids=["word", "title", "summary"],
)
def test_verify_reports_a_flipped_bit(home, session_id, sql, substring):
    flip_index_bit(home, sql, substring)
    assert [problem["kind"] for problem in home.run_json("verify", code=1)["problems"]] == ["index"]


def test_repair_rebuilds_damaged_words(home, session_id):
    flip_word_bit(home)
    home.run("verify", "--repair")
    assert home.search_ids("bandicoot") == [session_id]


def test_adding_to_a_damaged_shard_rebuilds_it(home, session_id):
    flip_word_bit(home)
    home.add_session("aardwolf")
    home.run_sweep()
    assert home.search_ids("bandicoot") == [session_id]


def test_removing_from_a_damaged_shard_does_not_hide_the_damage(home, session_id):
    other_id = home.add_session("aardwolf")
    home.run_sweep()
    flip_word_bit(home)
    home.run("restore", other_id)
    home.search_ids("aardwolf")
    assert home.run("verify", code=None).code == 1


def test_checksums_match_after_each_update(home):
    for number in range(10):
        home.add_session(f"word{number}")
        home.run_sweep()
        assert home.run_json("verify")["problems"] == []


def test_index_uses_wal_on_a_local_disk(home, session_id):
    assert query_index(home, "PRAGMA journal_mode") == [("wal",)]


def test_index_returns_to_wal_on_a_local_disk(home, session_id):
    query_index(home, "PRAGMA journal_mode = DELETE")
    home.run_sweep()
    assert query_index(home, "PRAGMA journal_mode") == [("wal",)]


@NEEDS_MOUNT_TABLE
def test_new_index_avoids_wal_on_a_network_disk(home, monkeypatch):
    mock_mounts(monkeypatch, (home.cold.resolve(), "nfs4", "rw"))
    session_id = home.add_session("bandicoot")
    home.run_sweep()
    assert query_index(home, "PRAGMA journal_mode") == [("delete",)]
    assert home.search_ids("bandicoot") == [session_id]


@NEEDS_MOUNT_TABLE
def test_index_that_was_moved_to_a_network_disk_leaves_wal(home, session_id, monkeypatch):
    mock_mounts(monkeypatch, (home.cold.resolve(), "cifs", "rw"))
    home.run_sweep()
    assert query_index(home, "PRAGMA journal_mode") == [("delete",)]


@NEEDS_MOUNT_TABLE
@pytest.mark.parametrize(
    ("platform", "mounts", "expected"),
    [
        ("linux", [("/data", "fuse.sshfs", "rw")], True),
        ("linux", [("/data", "fuseblk", "rw")], False),
        ("linux", [("/data", "autofs", "rw"), ("/data", "nfs", "rw")], True),
        ("linux", [("/data/cold", "ext4", "rw"), ("/data", "nfs", "rw")], False),
        ("linux", [("/dat", "nfs", "rw")], False),
        ("darwin", [("/data", "smbfs", "rw,nosuid")], True),
        ("darwin", [("/data", "apfs", "rw,local,journaled")], False),
    ],
)
def test_innermost_mount_decides(monkeypatch, platform, mounts, expected):
    mock_mounts(monkeypatch, *mounts)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        result = is_on_network_disk("/data/cold/index.sqlite")
    assert result == expected


@pytest.mark.windows
def test_unc_path_is_on_a_network_disk(monkeypatch):
    # Resolving the path would contact the server.
    monkeypatch.setattr("pipeline.util.network_disk.resolve_path", str)
    assert is_on_network_disk(r"\\server\share\cold\index.sqlite")
