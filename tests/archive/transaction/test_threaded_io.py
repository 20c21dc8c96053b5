"""With many sessions, syncs and removals wait for the disk in threads."""

import errno
import os
import threading

import pytest

from pipeline.archive import file_copy, staging
from pipeline.archive.packs import extractor
from pipeline.archive.transaction import journal
from pipeline.util import filesystem, parallel


@pytest.fixture
def original_files(home, monkeypatch):
    """Pack eight sessions, and return a snapshot of DSH's files from before."""
    monkeypatch.setattr(parallel, "_IO_THREAD_COUNT", 2)
    monkeypatch.setattr(staging, "_REMOVAL_BATCH_SIZE", 2)
    for _ in range(8):
        session = home.add_session()
    # More files than are left open.
    for number in range(9):
        (home.get_directory(session) / f"note-{number}").write_bytes(b"x" * number)
    before = home.snapshot_dsh_files()
    home.run_sweep()
    home.run("pack", "--all")
    assert [path for name in ("sessions", "projcache", "staging") for path in (home.cold / name).iterdir()] == []
    return before


def test_every_file_is_synced_before_the_first_session_moves(home, original_files, monkeypatch):
    synced_inodes, synced_before_intent = [], []
    threads = set()
    write_move_intent = journal.write_move_intent

    def record_and_write_intent(*arguments):
        synced_before_intent.extend(synced_inodes)
        return write_move_intent(*arguments)

    def record_sync(descriptor):
        filesystem.sync_file(descriptor)
        synced_inodes.append(os.fstat(descriptor).st_ino)
        threads.add(threading.current_thread())

    monkeypatch.setattr(file_copy, "sync_file", record_sync)
    monkeypatch.setattr(journal, "write_move_intent", record_and_write_intent)
    home.run("restore", "--all")
    assert home.snapshot_dsh_files() == original_files
    assert threads != {threading.current_thread()}
    assert sorted(synced_before_intent) == sorted(os.stat(path).st_ino for path in original_files)


def test_sync_that_fails_keeps_that_session_cold_and_no_other(home, original_files, monkeypatch):
    def finish_or_fail(file, path, record, durable):
        if os.path.basename(path) == "3.json":
            raise OSError(errno.EIO, "Input/output error")
        file_copy.finish_flushed_file(file, path, record, durable=durable)

    with monkeypatch.context() as patched:
        patched.setattr(extractor, "finish_flushed_file", finish_or_fail)
        assert "Input/output error" in home.run("restore", "--all", code=1).err
    assert len(home.get_cold_ids()) == 1
    assert len(home.get_live_ids()) == 7
    home.run("restore", "--all")
    assert home.snapshot_dsh_files() == original_files


def test_interrupted_restore_leaves_no_file_open_and_nothing_in_staging(home, original_files, monkeypatch):
    def raise_interrupt(session_extractor):
        raise KeyboardInterrupt

    def record_open(*arguments, **options):
        opened_files.append(open(*arguments, **options))  # noqa: SIM115
        return opened_files[-1]

    opened_files = []
    with monkeypatch.context() as patched:
        patched.setattr(extractor, "open", record_open, raising=False)
        patched.setattr(extractor.SessionExtractor, "sync_files", raise_interrupt)
        home.run("restore", "--all", code=130)
    assert opened_files
    assert all(file.closed for file in opened_files)
    assert len(home.get_cold_ids()) == 8
    assert not list((home.cold / "staging").iterdir())
