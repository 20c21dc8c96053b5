"""A sweep reads each log once, and produces the same facts and index as two passes."""

import errno
import json
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from functools import partial
from itertools import accumulate
from pathlib import Path

import pytest

from pipeline.dsh import directory, log as reader
from pipeline.search.index import builder, database, extract, prefetch, shard
from pipeline.util import filesystem
from tests.support.home import KEEP_NOTHING, Home
from tests.support.sample_homes import DSH_SAMPLES
from tools.logs import compress_frame


@pytest.fixture
def opened_log_ids(monkeypatch):
    """Return a list that collects the id of each log that is opened from now on."""
    opened, start = [], reader.LogReader.__init__

    def record_open(self, *arguments, **options):
        start(self, *arguments, **options)
        opened.append(self.header.id)

    monkeypatch.setattr(reader.LogReader, "__init__", record_open)
    return opened


def dump_index(home):
    """Return each session's row, token positions and stored text, by id."""
    contents = {}
    with closing(sqlite3.connect(home.cold / "index.sqlite")) as database:
        for index_shard in shard.list_shards(database):
            words, summary = f"words_{index_shard.number}", index_shard.summary
            database.execute(f"INSERT INTO {words} ({words}) VALUES ('integrity-check')")
            database.execute(f"CREATE VIRTUAL TABLE temp.in_{words} USING fts5vocab(main, {words}, instance)")
            first_rows = list(accumulate(summary.row_counts, initial=0))
            columns = "id, key, stamp, place, outcome, files, title, cwd"
            for number, session, *fields in index_shard.select_columns(columns).fetchall():
                positions_sql = f"SELECT term, offset FROM in_{words} WHERE doc = ?"
                rows = [
                    (
                        database.execute(positions_sql, (summary.original_by_copy.get(row, row),)).fetchall(),
                        summary.kinds[row],
                        index_shard.read_text(row),
                    )
                    for row in range(first_rows[number], first_rows[number + 1])
                ]
                contents[session] = fields, summary.lengths[number], rows
    return contents


def assert_index_equals_rebuild(home):
    before = dump_index(home)
    home.run("reindex")
    assert before == dump_index(home)
    assert set(before) == home.get_cold_ids()


def read_scan_facts(report):
    return {facts["id"]: facts for facts in json.loads(Path(report["path"]).read_bytes())["scan"]["sessions"]}


def test_sweep_reads_each_log_once_whether_or_not_a_dry_run_came_first(home, opened_log_ids):
    first = home.add_session("kestrel 数据库", cwd="/work/sk-" + "A1" * 12)
    home.run_sweep()
    assert opened_log_ids == [first]
    second = home.add_session("kestrel")
    home.run("sweep", "--dry-run")
    opened_log_ids.clear()
    home.run_sweep()
    assert opened_log_ids == [second]
    assert set(home.search_ids("kestrel")) == {first, second}
    assert_index_equals_rebuild(home)


@pytest.mark.parametrize("name", DSH_SAMPLES)
def test_one_pass_over_what_dsh_wrote_gives_the_same_facts_and_the_same_index(name, tmp_path, opened_log_ids):
    home = Home.from_sample(name, tmp_path)
    home.set_policy(**KEEP_NOTHING)
    for log in home.live.glob("*/*/*"):
        os.utime(log, (10**9, 10**9))
    dry = read_scan_facts(home.run_json("sweep", "--dry-run"))
    shutil.rmtree(home.cold / "cache")
    opened_log_ids.clear()
    assert read_scan_facts(home.run_json("sweep")) == dry
    assert len(opened_log_ids) == len(dry)
    assert_index_equals_rebuild(home)


def test_broken_answer_which_the_facts_do_not_depend_on_holds_no_session(home):
    session = home.write_log(
        home.build_log("kestrel").add_line(b'{"type":"assistant/message","data":{oops}').add_prompt("heron")
    )
    report = home.run_json("sweep", code=1)
    assert home.get_cold_ids() == {session}
    assert "Not fully indexed" in report["errors"][0]
    assert home.search_ids("kestrel") == [session]


def test_text_too_long_to_prefetch_is_indexed_later_and_the_facts_are_complete(home, monkeypatch):
    monkeypatch.setattr(extract, "_MAX_TRANSFER_LENGTH", 1000)
    log = (
        home.build_log("kestrel")
        .add_answer("word " * 100_000)
        .add_answer("word " * 100_000)
        .add_title("Late")
        .add_answer("heron")
    )
    session = home.write_log(log)
    assert [row["title"] for row in home.run_json("sweep")["sessions"]] == ["Late"]
    assert home.search_ids("heron") == [session]


def test_what_dsh_writes_while_a_log_is_read_is_indexed_too(home, monkeypatch):
    session, hash_file = home.add_session(), filesystem.hash_file

    def append_and_hash(path):
        monkeypatch.setattr(directory, "hash_file", hash_file)
        with open(path, "ab") as log:
            log.write(compress_frame(b'{"type":"session/title","data":{"title":"zebra"}}\n'))
        return hash_file(path)

    monkeypatch.setattr(directory, "hash_file", append_and_hash)
    assert [row["reason"] for row in home.run_json("sweep")["sessions"]] == ["changed"]
    assert home.run_sweep() == {session}
    assert home.search_ids("zebra") == [session]


def raise_error(error, *_, **__):
    raise error


@pytest.mark.parametrize("failure", ["none", "extracting", "writing", "no room"])
def test_prefetch_failure_causes_a_second_pass_and_leaves_no_file(home, monkeypatch, opened_log_ids, failure):
    sessions = {home.add_session("kestrel" * number) for number in (1, 2, 3)}
    monkeypatch.setattr(prefetch, "_MAX_MEMORY_BYTES", 250)
    if failure == "extracting":
        monkeypatch.setattr(prefetch, "group_into_parts", partial(raise_error, MemoryError()))
    if failure == "writing":
        monkeypatch.setattr(tempfile, "TemporaryFile", partial(raise_error, OSError(errno.ENOSPC, "No space")))
    if failure == "no room":
        monkeypatch.setattr(prefetch, "_MAX_DISK_FRACTION", 0)
    assert home.run_sweep() == sessions
    assert (len(opened_log_ids) == 3) == (failure == "none")
    assert not list(home.cold.rglob("*.unfinished"))
    assert_index_equals_rebuild(home)


@pytest.mark.parametrize("can_copy", [True, False])
def test_shards_built_in_parallel_equal_a_rebuilt_index(home, monkeypatch, can_copy):
    monkeypatch.setattr(shard, "_MAX_SESSION_COUNT", 2)
    monkeypatch.setattr(builder, "can_copy_fts_tables", lambda: can_copy)
    copies, copy = [], shard.Shard.copy_into_database
    monkeypatch.setattr(shard.Shard, "copy_into_database", lambda self, database: copies.append(copy(self, database)))
    sessions = {home.add_session(f"kestrel 数据库 number{number}") for number in range(11)}
    home.run_sweep()
    sessions.add(home.add_session("kestrel"))
    home.run_sweep()
    assert len(copies) == (6 if can_copy else 0)
    assert set(home.search_ids("kestrel")) == sessions
    assert_index_equals_rebuild(home)


def test_shards_built_in_parallel_match_their_checksums(home, monkeypatch):
    monkeypatch.setattr(shard, "_MAX_SESSION_COUNT", 2)
    for number in range(4):
        home.add_session(f"kestrel number{number}")
    home.run_sweep()
    assert home.run("verify", "--json").json["problems"] == []


def test_defensive_sqlite_is_noticed(monkeypatch):
    assert database.can_copy_fts_tables()
    connect = sqlite3.connect

    def connect_defensively(*arguments):
        database = connect(*arguments)
        if sys.version_info >= (3, 12):
            database.setconfig(sqlite3.SQLITE_DBCONFIG_DEFENSIVE)
        return database

    monkeypatch.setattr(sqlite3, "connect", connect_defensively)
    # An older Python cannot switch it on.
    assert database.can_copy_fts_tables() == (sys.version_info < (3, 12))


@pytest.mark.parametrize("ending", ["数据", "café", "a ¶"])
def test_no_phrase_runs_from_one_message_into_the_next(home, ending):
    home.write_log(home.build_log().add_answer(f"— {ending}").add_answer("库 b —" if ending == "数据" else "b —"))
    home.run_sweep()
    phrase = "数据库" if ending == "数据" else f'"{ending} b"'
    for mode in ([], ["--deep"]):
        assert home.search_ids(ending.split()[0], *mode)
        assert not home.search_ids(phrase, *mode)
        assert not home.search_ids("x", *mode)
    assert not home.search_ids("--regex", r"\nX")
