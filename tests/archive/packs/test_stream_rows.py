"""Packs store the piece boundaries and delays of stream rows apart from their text, and join them again exactly."""

import json
import random

import pytest
from hypothesis import given, settings, strategies as st

from pipeline.archive.operations import pack
from pipeline.archive.packs import member, stream_rows
from pipeline.archive.packs.stream_rows import join_rows, split_rows
from tests.support.bundles import export_bundle
from tests.support.corruption import get_problem_kinds
from tests.support.packs import get_total_pack_bytes, list_packs, pack_as_format_2, read_tar_files
from tools.prose import COMMON_WORD, get_prose
from tools.steps import add_step

ROW_START = b'{"type":"text-chunks","data":{"dt":[1,2],"texts":["'
SYNTAX_FRAGMENTS = [ROW_START, b'"]}}\n', b'"]},{"type"', b'"dt":[7],"args":["', b'"dt":[01,1114112],"args":["']
SYNTAX_FRAGMENTS += [b'","', b'"', b"\\", b'\\"', b",", b"\n", b"\1", b"\2", b"\xff", b"a"]
PIECES = st.lists(
    st.lists(st.sampled_from([*'"\\,]}{\n\0a 索😀\ud83d', '","', '"]},{"type"', '"dt":[1],"args":["'])).map("".join),
    min_size=2,
    max_size=8,
)
DELAYS = st.sampled_from([0, 1, 10, 127, 128, 0xD800, 0xDC00, 0xFEFF, 0x10FFFF])


def encode_line(event):
    """Return `event` as `JSON.stringify` writes it, which escapes lone surrogates."""
    return json.dumps(event, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "backslashreplace") + b"\n"


def build_v0_event(pieces, delays):
    return {"type": "tool-call-chunks", "data": {"dt": delays, "id": "call_1", "name": "bash", "args": pieces}}


def build_v4_event(pieces, delays):
    row = {"type": "reasoning-chunks", "dt": delays, "texts": pieces}
    return {"type": "assistant/message", "data": {"stream": [row, row, {"type": "chunk"}]}}


def add_streamed_session(home, generation=4, seed=1, step_count=6):
    log, rng = home.build_log(generation=generation), random.Random(seed)
    for step in range(step_count):
        add_step(log, rng, get_prose(1), chinese=bool(step % 2), agent_mode=generation == 4)
    return home.write_log(log)


def list_layouts(home):
    return [name for name in read_tar_files(home) if name.endswith(".layout")]


@given(st.lists(st.lists(st.sampled_from(SYNTAX_FRAGMENTS) | st.binary(max_size=4), max_size=5), min_size=3))
@settings(max_examples=300)
def test_any_bytes_are_joined_exactly_or_left_unsplit(fragment_lists):
    pieces = [b"".join(fragments) for fragments in fragment_lists]
    content = ROW_START + b'","'.join(pieces[:3]) + b'"]}}\n' + b"".join(pieces[3:])
    split = split_rows(content)
    assert (join_rows(*split) if split else content) == content


@given(PIECES, DELAYS, st.sampled_from([build_v0_event, build_v4_event]))
@settings(max_examples=200)
def test_any_row_is_split_into_valid_json_and_joined_exactly(pieces, delay, build_event):
    content = encode_line(build_event(pieces, [delay] * (len(pieces) - 1)))
    split = split_rows(content)
    assert json.loads(split.text) == build_event(["".join(pieces)], [])
    assert join_rows(*split) == content


@pytest.mark.parametrize("delays", [[-1], [0.5], [0x110000], [10**30], [], [1, 2]])
def test_row_with_unusual_delays_stays_beside_split_rows(delays):
    unusual_line = encode_line(build_v0_event(["a", "b"], delays))
    split = split_rows(unusual_line + encode_line(build_v0_event(["c", "d"], [1])))
    assert split.text == unusual_line + encode_line(build_v0_event(["cd"], []))


def test_tool_arguments_that_resemble_a_row_are_not_split():
    assert split_rows(encode_line({"type": "tool/ptc-dispatch", "data": build_v4_event(["a", "b"], [1])})) is None


def test_content_is_not_split_if_joining_would_change_it(monkeypatch):
    monkeypatch.setattr(stream_rows, "join_rows", lambda text, layout: text)
    assert split_rows(encode_line(build_v0_event(["a", "b"], [1]))) is None


def test_stored_layout_keeps_its_meaning():
    joined = join_rows('{"dt":[],"texts":["a索bc"]}'.encode(), b"[7,12,2]\n\x01\x03\x00\xc4\xac")
    assert joined == '{"dt":[0,300],"texts":["a","索","bc"]}'.encode()


@pytest.mark.parametrize("layout", [b"", b"[1,2]\n", b"[-1,0,0]\n", b"[0,0,1]\n\xff"])
def test_malformed_layout_is_rejected(layout):
    with pytest.raises(ValueError):
        join_rows(b"text", layout)


@pytest.mark.parametrize("generation", [0, 3, 4])
def test_split_log_and_its_older_generation_are_restored_exactly(home, monkeypatch, generation):
    monkeypatch.setattr(member, "_PART_BYTES", 10_000)
    home.set_policy(packAfterDays=0)
    session_id = add_streamed_session(home, generation)
    if generation:
        older_log = home.build_log(id=session_id, generation=0, days=40)
        add_step(older_log, random.Random(2), get_prose(1), chinese=False, agent_mode=False)
        home.write_log(older_log)
    expected = home.snapshot_dsh_files()
    home.run_sweep()
    assert len(list_layouts(home)) > 1
    assert get_problem_kinds(home) == {}
    home.run("restore", "--all")
    assert home.snapshot_dsh_files() == expected


def test_readers_give_the_same_results_without_joining(home, monkeypatch):
    monkeypatch.setattr(member, "_PART_BYTES", 10_000)
    session_ids = [add_streamed_session(home, generation) for generation in (0, 4)]
    home.run_sweep()
    commands = [("search", "--deep", COMMON_WORD), ("usage",), *(("show", id_, "--tools") for id_ in session_ids)]
    expected = [home.run_json(*command) for command in commands]
    home.run("pack", "--all")
    monkeypatch.setattr(stream_rows, "join_rows", lambda *_: pytest.fail("a reader joined stream rows"))
    assert [home.run_json(*command) for command in commands] == expected


def test_import_recognizes_a_split_session_as_present(home):
    home.set_policy(packAfterDays=0)
    bundle = export_bundle(home, add_streamed_session(home))
    home.run_sweep()
    assert [session["outcome"] for session in home.run_json("import", bundle)["sessions"]] == ["present"]


def test_old_pack_shrinks_and_is_restored_exactly(home):
    home.set_policy(packAfterDays=0)
    add_streamed_session(home, step_count=20)
    expected = home.snapshot_dsh_files()
    with pack_as_format_2(home):
        home.run_sweep()
    original_bytes = get_total_pack_bytes(home)
    home.run_sweep()
    assert get_total_pack_bytes(home) < 0.85 * original_bytes
    home.run("restore", "--all")
    assert home.snapshot_dsh_files() == expected


@pytest.mark.parametrize(("command", "expected_count"), [("sweep", 1), ("pack --all", 3)])
def test_sweep_shrinks_a_few_old_packs_and_pack_shrinks_all(home, monkeypatch, command, expected_count):
    monkeypatch.setattr(pack, "_MAX_SHRINK_COUNT", 1)
    monkeypatch.setattr(pack, "_STORED_BYTES_PER_PACK", 1)
    home.set_policy(packAfterDays=0)
    for seed in range(3):
        add_streamed_session(home, seed=seed, step_count=1)
    with pack_as_format_2(home):
        home.run_sweep()
    assert len(list_packs(home)) == 3
    home.run(*command.split())
    assert len(list_layouts(home)) == expected_count


def test_emptying_the_trash_removes_the_layout_with_the_text(home):
    home.set_policy(packAfterDays=0)
    deleted_id, retained_id = (add_streamed_session(home, seed=seed, step_count=1) for seed in range(2))
    home.run_sweep()
    home.run("delete", deleted_id, "--yes")
    home.run("trash", "empty", "--yes")
    assert list_layouts(home) == [f"{retained_id}/streams/log/000001.layout"]
