"""Inputs that have broken other tools. Each gives the right result or a clear message, and stops nothing else."""

import errno
import json
import os
import random
import stat

import pytest

from pipeline.dsh import log as reader
from pipeline.dsh.facts import read_facts
from tests.support.home import corrupt_byte
from tests.support.memory import measure_peak_megabytes
from tools.logs import compress_frame
from tools.prose import get_prose

FRAME_MAGIC = b"\x28\xb5\x2f\xfd"


def read_log_facts(path):
    return read_facts(lambda: reader.LogReader.from_file(str(path)))


def sweep_and_get_read_error(home, session):
    valid_id = home.add_session()
    rows = {row["id"]: row for row in home.run_json("sweep")["sessions"]}
    assert rows[valid_id]["outcome"] == "frozen"
    assert rows[session]["reason"] == "unreadable"
    return rows[session]["detail"]


def test_thousands_of_frames_with_the_magic_inside_one(home):
    log = home.build_log()
    for number in range(3000):
        log.add_answer(f"step{number}")
    noise = random.Random(1).randbytes(300).replace(b"\n", b"")
    log.add_line(b'{"type":"noise","data":"' + noise + FRAME_MAGIC + noise[::-1] + b'"}').flush().add_answer("omega")
    home.write_log(log)
    assert home.get_log_file(log.id).read_bytes().count(FRAME_MAGIC) > len(log.frames)
    home.run_sweep()
    assert home.search_ids("step0", "step2999", "omega") == [log.id]


@pytest.mark.parametrize("truncated_bytes", [1, 5, 40])
@pytest.mark.parametrize("compressed", [True, False])
def test_torn_last_frame_is_read_up_to_and_moved_as_it_is(home, truncated_bytes, compressed):
    session = home.write_log(home.build_log("kestrel").add_answer("the last words"), compressed=compressed)
    path = home.get_log_file(session)
    torn = path.read_bytes()[:-truncated_bytes]
    path.write_bytes(torn)
    assert home.run_sweep() == {session}
    assert home.search_ids("kestrel") == [session]
    assert home.get_log_file(session, "cold").read_bytes() == torn


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"not zstd at all", "damaged"),
        (compress_frame(b'{"type":"other"}\n'), "no valid header"),
        (compress_frame(b"[1]\n"), "no valid header"),
        (compress_frame(b'{"type":"session","version":4,"id":"other","createdAt":1}\n'), "not named after the id"),
        (compress_frame(b'{"type":"session","version":5,"id":"session-1","createdAt":1}\n'), "generation v5"),
    ],
)
def test_bad_log_is_kept_with_the_cause(home, content, cause):
    session = home.add_session(id="session-1")
    home.get_log_file(session).write_bytes(content)
    assert cause in sweep_and_get_read_error(home, session)


def test_damaged_middle_frame_is_kept(home):
    log = home.build_log().add_answer("one").add_answer("two")
    home.write_log(log)
    corrupt_byte(home.get_log_file(log.id), len(compress_frame(log.frames[0])) + 60)
    assert "damaged" in sweep_and_get_read_error(home, log.id)


def test_no_flipped_bit_before_the_last_frame_hides_a_later_prompt(home):
    log = home.build_log().add_answer("one " * 50).add_prompt("two").add_answer("three")
    path = home.get_log_file(home.write_log(log))
    original_bytes, facts = path.read_bytes(), read_log_facts(path)
    for bit in range(8 * (len(original_bytes) - len(compress_frame(log.frames[-1])))):
        path.write_bytes((int.from_bytes(original_bytes, "little") ^ 1 << bit).to_bytes(len(original_bytes), "little"))
        assert (corrupted_facts := read_log_facts(path)).problem or corrupted_facts == facts, bit


@pytest.mark.parametrize("before", [0, (1 << 18) - 1000])
def test_last_frame_torn_at_any_byte_is_no_damage(home, before):
    log = home.build_log().add_answer("x" * before).add_answer("the last words " * 100)
    path = home.get_log_file(home.write_log(log))
    for _ in compress_frame(log.frames[-1]):
        os.truncate(path, path.stat().st_size - 1)
        assert read_log_facts(path).problem is None


@pytest.mark.parametrize(
    "line", [b'{"type":"todo/write","data":', b"garbage", b"[" * 100_000], ids=["cut", "text", "deep"]
)
def test_line_that_is_not_json_is_kept(home, line):
    assert "not JSON" in sweep_and_get_read_error(
        home, home.write_log(home.build_log().add_line(line).add_answer("after"))
    )


@pytest.mark.posix("it makes symbolic links")
def test_symlinks_are_kept(home, tmp_path):
    linked_directory, linked_log = home.add_session(), home.add_session()
    for path in (home.get_directory(linked_directory), home.get_log_file(linked_log)):
        path.symlink_to(path.rename(tmp_path / path.name))
    assert "symlink" in sweep_and_get_read_error(home, linked_directory)
    assert "symlink" in sweep_and_get_read_error(home, linked_log)


@pytest.mark.linux("Windows and macOS allow no such name")
def test_name_that_is_not_utf8_stops_nothing(home):
    session = home.add_session()
    (home.get_directory(session) / os.fsdecode(b"caf\xe9")).touch()
    (home.get_directory(session).parent / os.fsdecode(b"\xff")).mkdir()
    assert "UTF-8" in sweep_and_get_read_error(home, session)
    for line in ("status", "doctor", "usage", "mark-read --all"):
        assert "Traceback" not in home.run(*line.split(), "--json", code=None).err


def test_odd_seq_plugin_events_and_other_layouts_are_read_normally(home):
    log = home.build_log()
    log.add_line(b'{"type":"acme/telemetry","seq":0,"time":1,"data":{"type":"todo/write"}}').add_line(b"")
    log.add_line(
        json.dumps(
            {"seq": 0, "data": {"title": "Laid out differently"}, "time": log.time, "type": "session/title"}
        ).encode()
    )
    log.add_line(b'{"type":"goal\\/change","seq":1,"time":5,"data":{"goal":{"phase":"paused"}}}\r')
    home.write_log(log)
    row = home.run_json("plan")["sessions"][0]
    assert (row["title"], row["reason"]) == ("Laid out differently", "goal")


def test_lone_surrogate_nul_and_line_separator_hide_nothing(home):
    log = home.build_log()
    text = rb'"before \ud83d middle\u0000after' + "\u2028尾巴".encode() + b'"'
    log.add_line(
        b'{"type":"assistant/message","time":1,"data":{"message":{"content":[{"type":"text","text":%s}]}}}' % text
    )
    home.write_log(log.add_line(b'{"type":"session/title","time":1,"data":{"title":%s}}' % text))
    home.run_sweep()
    for mode in ([], ["--deep"]):
        assert home.search_ids("before", "middle", "after", "尾巴", "--role", "assistant", *mode) == [log.id]
    assert "middle" in home.run("show", log.id).out
    assert "middle" in home.run("list").out


def test_highest_generation_is_read_and_everything_moves(home):
    session = home.add_session("newest", title="New")
    home.add_session("outdated", id=session, generation=0, title="Old")
    for name in ("session.v9.jsonl.zstd.bak.1", "session.v4.jsonl.zstd.ff.tmp", "session.migration.1.tmp"):
        (home.get_directory(session) / name).write_text(name)
    files = {path.name: path.stat().st_size for path in home.get_directory(session).iterdir()}
    row = home.run_json("sweep")["sessions"][0]
    assert (row["title"], row["bytes"]) == ("New", sum(files.values()))
    assert set(os.listdir(home.cold / "sessions" / session)) == files.keys()
    assert home.search_ids("newest") == [session]
    assert home.search_ids("outdated") == []


def test_similar_and_escaped_ids_are_distinct_sessions(home):
    home.set_policy(keepNamed=False)
    bare = "9f50b873-db04-431e-a38e-c6bb71a48aa6"
    ids = [bare, f"session-{bare}", "foo", "session-foo", "job:夜间/😀 1.a~", "..", "x" * 250]
    for number, session in enumerate(ids):
        home.add_session(f"word{number}", id=session)
    before = home.snapshot_dsh_files()
    assert home.run_sweep() == set(ids)
    for number, session in enumerate(ids):
        assert home.search_ids(f"word{number}") == [session]
        assert [row["id"] for row in home.run_json("restore", session)["sessions"]] == [session]
    assert home.snapshot_dsh_files() == before


def test_one_id_under_two_projects_is_kept_twice(home):
    session = home.add_session(cwd="/a")
    home.add_session(id=session, cwd="/b")
    assert [row["reason"] for row in home.run_json("sweep")["sessions"]] == ["unreadable"] * 2


def test_windows_cwd_is_shown_and_matched_as_written(home):
    session, _ = home.add_session(cwd="C:\\Users\\dev\\app"), home.add_session(cwd="C:\\Users\\dev\\apple")
    home.run_sweep()
    assert [
        (row["id"], row["cwd"]) for row in home.run_json("list", "--project", "C:\\Users\\dev\\app")["sessions"]
    ] == [(session, "C:\\Users\\dev\\app")]


def test_file_system_without_hard_links_or_directory_fsync(any_home, monkeypatch):
    fsync = os.fsync

    def raise_unsupported(*_):
        raise OSError(errno.EINVAL, "not supported here")

    monkeypatch.setattr(os, "link", raise_unsupported)
    monkeypatch.setattr(
        os, "fsync", lambda fd: raise_unsupported() if stat.S_ISDIR(os.fstat(fd).st_mode) else fsync(fd)
    )
    session = any_home.add_session()
    before = any_home.snapshot_dsh_files()
    assert any_home.run_sweep() == {session}
    any_home.run("restore", session)
    assert any_home.snapshot_dsh_files() == before


def test_line_past_the_limit_keeps_the_session_with_the_reason(home):
    assert "limit of 32.0 MB" in sweep_and_get_read_error(
        home, home.write_log(home.build_log().add_answer("x" * (reader.MAX_LINE_BYTES + 1)))
    )


def test_log_past_the_limit_keeps_the_session_with_the_reason(home, monkeypatch):
    monkeypatch.setattr(reader, "MAX_RAW_BYTES", 1 << 20)
    assert "limit of 1.0 MB" in sweep_and_get_read_error(
        home, home.write_log(home.build_log().add_answer("x" * (1 << 20)))
    )


@pytest.mark.posix("it measures memory with `resource`")
def test_huge_single_file_cache_is_never_loaded(home):
    home.add_session()
    with open(home.path / "storages" / "session_projcache.json", "wb") as file:
        file.truncate(497_000_000)
    assert measure_peak_megabytes(home, "sweep") < 150
    assert len(home.get_cold_ids()) == 1


@pytest.mark.posix("it measures memory with `resource`")
@pytest.mark.slow
def test_giant_log_and_one_of_115000_frames_stay_under_300_mb(home):
    rng, prose = random.Random(1), get_prose(1)
    giant, framed = home.build_log("aardvark"), home.build_log("bumblebee")
    home.write_log(giant)
    stored = raw = 0
    with open(home.get_log_file(giant.id), "ab") as file:
        while stored < 160e6 or raw < 1e9:
            giant.frames.clear()
            giant.add_answer(prose.generate_text(rng, 20_000, chinese=raw % 2 == 0)).add_tool_call(
                "bash", {"command": "ls"}, prose.generate_code(rng, 40_000)
            )
            for _ in range(4):
                giant.add_event("assistant/chunk", text="filler " * 4000)
            content = b"".join(giant.flush().frames)
            stored, raw = stored + file.write(compress_frame(content)), raw + len(content)
        file.write(compress_frame(giant.add_answer("omega 终点").frames[-1]))
    for _ in range(115_000):
        framed.add_event("assistant/chunk", text="piece").flush()
    home.write_log(framed.add_answer("omega"))
    for line in ("sweep", "search aardvark omega", "search --deep omega", "verify", f"export {giant.id}"):
        assert measure_peak_megabytes(home, *line.split()) < 300, line
    assert home.search_ids("aardvark", "omega") == [giant.id]
    assert home.search_ids("bumblebee", "omega") == [framed.id]
    assert "终点" in home.run_json("search", "终点")["hits"][0]["snippet"]
    home.get_log_file(giant.id, "cold").unlink()


@pytest.mark.posix("it measures memory with `resource`")
@pytest.mark.slow
def test_messages_of_30_mb_stay_under_300_mb(home):
    log = home.build_log("aardvark")
    home.write_log(log)
    with open(home.get_log_file(log.id), "ab") as file:
        for number in range(7):
            file.write(
                compress_frame(
                    log.add_answer(f"{'a-filler-word-of-some-length ' * 1_000_000}end{number} 🎉").frames.pop()
                )
            )
    for line in (
        "sweep",
        "search aardvark end6",
        "search --deep end6",
        f"export {log.id}",
        f"show {log.id} --last 30",
    ):
        assert measure_peak_megabytes(home, *line.split()) < 300, line
    assert home.search_ids("end0", "end6") == [log.id]


@pytest.mark.parametrize("depth", [500, 1000, 5000])
def test_deeply_nested_values_are_one_sessions_problem(home, depth):
    nested = b"[" * depth + b'"x"' + b"]" * depth
    log = home.build_log("kestrel").add_line(b'{"type":"tool/call","data":{"name":%s,"arguments":"{}"}}' % nested)
    log.add_line(b'{"type":"tool/ptc-dispatch","data":{"name":"bash","arguments":%s}}' % nested)
    nested_id, valid_id = (
        home.write_log(log.add_event("tool/call", name="bash", arguments=nested.decode())),
        home.add_session("kestrel"),
    )
    home.run("sweep", code=None)
    for mode in ([], ["--deep"]):
        assert set(home.search_ids("kestrel", *mode)) == {nested_id, valid_id}
    assert "kestrel" in home.run("export", nested_id, code=None).out


def test_cut_line_in_the_middle_of_a_plain_log_is_kept(home):
    log = home.build_log().add_line(b'{"type":"assistant/message","data":{"mess').add_answer("after")
    assert "not JSON" in sweep_and_get_read_error(home, home.write_log(log, compressed=False))


@pytest.mark.posix("it makes symbolic links")
def test_subagent_with_a_symlink_holds_its_parent(home):
    parent = home.add_session()
    child = home.add_session(parent=parent)
    (home.get_directory(child) / "link").symlink_to("elsewhere")
    assert home.get_reasons() == {parent: "family", child: "unreadable"}
