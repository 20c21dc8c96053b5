"""Frames with a content size, which DSH writes under Node 26, are packed as compactly as frames without one."""

import hashlib
import os
import random
from itertools import cycle

import pytest
import zstandard

from pipeline.archive.packs import member, transcoding
from pipeline.dsh import frames
from tests.support.durability import IntegrityOracle
from tests.support.faults import FAULTS, inject_fault_at_every_write
from tests.support.packs import generate_random_text, get_total_pack_bytes, list_packs, pack_as_format_2, read_tar_files
from tools.logs import compress_frame
from tools.prose import get_prose


def add_session(home, text="hello", content_size_flags=(True,), **options):
    """Write a session whose frames cycle through `content_size_flags`, and return its id."""
    log = home.build_log(**options).add_answer(text).add_prompt("more").add_answer("Done.")
    home.get_log_file(home.write_log(log)).write_bytes(
        b"".join(map(compress_frame, log.frames, cycle(content_size_flags)))
    )
    return log.id


def add_similar_sessions(home):
    """Write ten sessions that share most of their text but none of their compressed frames."""
    text = get_prose(1).generate_text(random.Random(1), 40_000, chinese=False)
    return [add_session(home, text[100 * index :]) for index in range(10)]


def list_compressed_parts(home):
    return [name for name in read_tar_files(home) if name.endswith(".zstd")]


@pytest.fixture(autouse=True)
def enable_packing(home):
    home.set_policy(packAfterDays=0, indexCold=False)


def test_frames_with_a_content_size_pack_to_a_quarter_of_their_logs(home):
    log_bytes = sum(home.get_log_file(session_id).stat().st_size for session_id in add_similar_sessions(home))
    home.run_sweep()
    assert list_compressed_parts(home) == []
    assert get_total_pack_bytes(home) < log_bytes / 4


@pytest.mark.parametrize("content_size_flags", [(True,), (True, False), (False, False, True)])
def test_log_with_either_or_both_kinds_of_frame_is_restored_exactly(home, monkeypatch, content_size_flags):
    monkeypatch.setattr(member, "_PART_BYTES", 1000)
    add_session(home, generate_random_text(300_000), content_size_flags)
    expected = home.snapshot_dsh_files()
    home.run_sweep()
    assert list_compressed_parts(home) == []
    home.run("restore", "--all")
    assert home.snapshot_dsh_files() == expected


def test_each_frame_is_compressed_once_while_it_is_split(tmp_path, monkeypatch):
    expected_flags = [True, False, False, True, True]
    (path := tmp_path / "log").write_bytes(b"".join(compress_frame(b"{}\n", flag) for flag in expected_flags))
    flags, compress = [], frames.Recompressor.compress_frame

    def record_flag(recompressor, content, has_content_size):
        flags.append(has_content_size)
        return compress(recompressor, content, has_content_size)

    monkeypatch.setattr(frames.Recompressor, "compress_frame", record_flag)
    list(frames.Recompressor().split_frames(str(path), memoryview(bytearray(100))))
    assert flags == expected_flags


def test_this_zstd_still_compresses_as_dsh_does_under_node_26():
    """If this fails, existing packs no longer restore the same bytes. Say so in the changelog."""
    content = get_prose(1).generate_text(random.Random(1), 600_000, chinese=False).encode()
    encoded = b"".join(
        frames.Recompressor().compress_frame(content[-size:], True) for size in (10, 2000, 100_000, 600_000)
    )
    assert hashlib.sha256(encoded).hexdigest() == "a4af666f064a5b592689cf5b94aed251292e53dcde0626734eca7567a7d7e01b"


def append_foreign_frame(home, session_id):
    with open(home.get_log_file(session_id), "ab") as log:
        log.write(zstandard.compress(b'{"type":"x"}\n', 19))


def test_pack_with_compressed_frames_shrinks_at_the_next_sweep(home):
    add_similar_sessions(home)
    with pack_as_format_2(home):
        home.run_sweep()
    original_bytes = get_total_pack_bytes(home)
    assert len(list_compressed_parts(home)) == 10
    home.run_sweep()
    assert list_compressed_parts(home) == []
    assert get_total_pack_bytes(home) < original_bytes / 2


def test_sessions_of_a_shrunk_pack_are_restored_exactly(home, monkeypatch):
    monkeypatch.setattr(member, "_PART_BYTES", 300)
    mixed = add_session(home, generation=0, days=40)
    add_session(home, generate_random_text(5000), (True, True, False), id=mixed)
    torn, deleted = add_session(home), add_session(home)
    append_foreign_frame(home, mixed)
    (home.get_directory(mixed) / "notes.zstd").write_bytes(compress_frame(b"not a log", True))
    os.truncate(home.get_log_file(torn), home.get_log_file(torn).stat().st_size - 7)
    expected = home.snapshot_dsh_files()
    with pack_as_format_2(home):
        home.run_sweep()
    original_packs = list_packs(home)
    home.run("delete", deleted, "--yes")
    home.run_sweep()
    assert list_packs(home) != original_packs
    home.run("verify")
    home.run("trash", "restore", deleted)
    home.run("restore", "--all")
    assert home.snapshot_dsh_files() == expected


@pytest.mark.parametrize("has_content_size", [False, True])
def test_pack_is_examined_once_and_rewritten_only_if_it_can_shrink(home, monkeypatch, has_content_size):
    append_foreign_frame(home, add_session(home, content_size_flags=(has_content_size,)))
    with pack_as_format_2(home):
        home.run_sweep()
    original_packs = list_packs(home)
    home.run_sweep()
    current_packs = list_packs(home)
    assert (current_packs != original_packs) == has_content_size
    monkeypatch.setattr(transcoding.Transcoder, "can_shrink", lambda *_: pytest.fail("the pack was examined again"))
    home.run_sweep()
    assert list_packs(home) == current_packs


def test_pack_that_emptying_the_trash_rewrote_still_shrinks(home):
    deleted, _ = add_session(home), add_session(home)
    with pack_as_format_2(home):
        home.run_sweep()
    home.run("delete", deleted, "--yes")
    home.run("trash", "empty", "--yes")
    home.run_sweep()
    assert list_compressed_parts(home) == []


@pytest.mark.slow
@pytest.mark.isolated
@pytest.mark.linux("strace injects the faults")
@pytest.mark.parametrize("fault", FAULTS)
def test_no_fault_while_a_pack_shrinks_loses_anything(home, tmp_path, fault):
    add_session(home, content_size_flags=(True, False))
    oracle = IntegrityOracle(home)
    with pack_as_format_2(home):
        home.run_sweep()
    for _ in inject_fault_at_every_write(home, tmp_path, "pack --all", fault):
        oracle.assert_nothing_is_lost()
        home.run("pack", "--all")
        assert list_compressed_parts(home) == []
        oracle.assert_recovered()
        oracle.assert_all_restorable()
