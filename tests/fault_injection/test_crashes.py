"""Recovery after kills, signals, full disks and concurrent runs of the installed command."""

import errno
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import nullcontext

import psutil
import pytest

from pipeline.archive.catalog import manifest
from tests.support.batches import run_stages_through_move
from tests.support.disks import mount_tmpfs
from tests.support.durability import Checkpoint, IntegrityOracle, read_session_files
from tools.logs import compress_frame


def wait_until(process, predicate):
    while process.poll() is None and not predicate():
        time.sleep(0.0005)


def is_alive(process):
    try:
        return process.status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
    except psutil.NoSuchProcess:
        return False


def holds_run_lock(process):
    try:
        return any(file.path.endswith("run.lock") for file in psutil.Process(process.pid).open_files())
    except psutil.Error:
        return False


@pytest.mark.slow
@pytest.mark.posix("it sends SIGKILL")
@pytest.mark.parametrize("line", ["sweep", "restore --all"])
def test_every_session_is_intact_in_one_tier_after_50_random_kills(any_home, tmp_path, line):
    home = any_home
    rng = random.Random(4)
    home.set_policy(keepSubagents=False)
    for _ in range(20):
        parent = home.add_session()
        home.add_session(id=parent, generation=0)
        home.add_session(parent=parent)
    oracle = IntegrityOracle(home)
    if line != "sweep":
        home.run_sweep()
    checkpoint, journal = Checkpoint(home, tmp_path), home.cold / "journal.json"
    # Kills alternate between a delay after locking and a delay after the journal appears. A miss shortens the delay.
    max_delays = [0.3, 0.04]
    kill_count = mid_move_count = 0
    for _ in range(400):
        checkpoint.restore_snapshot()
        targets_moves = kill_count % 2
        with home.start_process(*line.split()) as process:
            wait_until(process, journal.exists if targets_moves else lambda process=process: holds_run_lock(process))
            time.sleep(rng.uniform(0, max_delays[targets_moves]))
            process.kill()
        killed = process.returncode == -signal.SIGKILL
        if not killed or (targets_moves and not journal.exists()):
            max_delays[targets_moves] *= 0.8
        if not killed:
            continue
        kill_count += 1
        mid_move_count += journal.exists()
        oracle.assert_nothing_is_lost()
        home.run("sweep", *(["--dry-run"] if kill_count % 4 < 2 else []))
        oracle.assert_recovered()
        if kill_count >= 50 and mid_move_count >= 5:
            return
    pytest.fail(f"only {kill_count} kills came in time, {mid_move_count} of them during the moves")


def test_two_sweeps_started_together_move_each_session_once(home):
    session_ids = {home.add_session() for _ in range(300)}
    oracle = IntegrityOracle(home)
    with home.start_process("sweep") as first, home.start_process("sweep") as second:
        results = sorted((process.communicate()[0][:10], process.returncode) for process in (first, second))
    assert results in ([("", 3), ("Froze 300 ", 0)], [("Froze 0 se", 0), ("Froze 300 ", 0)])
    assert oracle.assert_recovered() == dict.fromkeys(session_ids, "cold")


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGKILL"])
@pytest.mark.linux("it sends signals")
def test_signal_stops_cleanly_and_leaves_no_worker(home, signal_name):
    signal_number = getattr(signal, signal_name)
    noise = compress_frame(b'{"type":"x","data":"%s"}\n' % os.urandom(1 << 20).hex().encode())
    padding = compress_frame(b'{"type":"x"}\n' * 2_000_000)
    sizes = {}
    for _ in range(10):
        with open(home.get_log_file(home.add_session()), "ab") as log:
            sizes[log.name] = log.tell()
            log.write(noise + padding)
    two_core_script = """
from unittest.mock import patch
from pipeline.cli.main import main
with patch("pipeline.util.parallel.get_core_count", return_value=2):
    main()
"""
    with subprocess.Popen(
        [sys.executable, "-c", two_core_script, "sweep", "--home", home.path],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(process, lambda: len(psutil.Process(process.pid).children()) > 1)
        workers = psutil.Process(process.pid).children()
        # Ctrl-C reaches the whole group.
        (os.killpg if signal_number == signal.SIGINT else os.kill)(process.pid, signal_number)
        error = process.communicate(timeout=20)[1]
    # A killed parent cannot wait for its workers. They have closed their pipes, and exit shortly afterwards.
    deadline = time.monotonic() + (5 if signal_number == signal.SIGKILL else 0)
    while any(map(is_alive, workers)) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert workers
    assert not any(map(is_alive, workers))
    if signal_number != signal.SIGKILL:
        assert process.returncode == 128 + signal_number
        assert error.startswith("Stopped.")
        assert error.count("\n") == 1
    for log in filter(os.path.exists, sizes):
        os.truncate(log, sizes[log])  # the padding only kept the workers busy
    assert len(home.run_sweep()) == 10


def test_readers_see_sessions_that_only_the_journal_knows(home):
    session_id = home.add_session()
    run_stages_through_move(home)
    shutil.rmtree(home.cold / "batches")
    assert not (home.cold / "manifest.json").exists()
    assert home.get_cold_ids() == {session_id}
    assert home.search_ids("hello") == [session_id]
    assert home.run_json("verify")["problems"] == []
    home.run("restore", session_id)


def test_packed_session_is_not_cold_once_its_restore_is_committed_but_the_journal_remains(home, monkeypatch):
    def interrupt_journal_removal(path, **options):
        if os.fspath(path).endswith("journal.json"):
            raise SystemExit(9)
        unlink(path, **options)

    session_id = home.add_session()
    home.run_sweep()
    home.run("pack", "--all")
    unlink = os.unlink
    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", interrupt_journal_removal)
        patch.setattr(os, "remove", interrupt_journal_removal)
        home.run("restore", session_id, code=9)
    assert (home.cold / "journal.json").exists()
    assert home.get_cold_ids() == set()


@pytest.mark.parametrize("is_locked", [False, True])
@pytest.mark.parametrize("live_copy", ["longer", "unrelated"])
def test_recovery_keeps_the_live_copy_and_discards_the_cold_copy_only_if_redundant(home, live_copy, is_locked):
    log = home.build_log()
    home.write_log(log)
    run_stages_through_move(home)
    home.write_log(log.add_prompt("more") if live_copy == "longer" else home.build_log("other", id=log.id))
    live, cold = read_session_files(home.get_directory(log.id)), read_session_files(home.cold / "sessions" / log.id)
    with home.open_in_dsh(log.id) if is_locked else nullcontext():
        home.run("sweep", "--dry-run")
    assert read_session_files(home.get_directory(log.id)) == live
    assert not home.get_cold_ids()
    assert [read_session_files(path) for path in home.cold.glob("trash/*Z-*")] == (
        [cold] if live_copy == "unrelated" else []
    )


@pytest.mark.parametrize("line", ["sweep", "run manifest"])
def test_failed_manifest_write_rolls_back_the_batch(any_home, monkeypatch, line):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    home = any_home
    home.add_session()
    home.add_session()
    before = home.snapshot_dsh_files()
    monkeypatch.setattr(manifest, "write_manifest", raise_disk_full)
    if line != "sweep":
        run_stages_through_move(home)
    assert home.run_json(*line.split(), code=1)["totals"]["failed"] == 2
    assert home.snapshot_dsh_files() == before
    assert not (home.cold / "journal.json").exists()


@pytest.mark.isolated
def test_session_too_large_for_the_cold_disk_stays_and_the_others_move(home, tmp_path):
    disk = mount_tmpfs(tmp_path / "disk", "3m")
    home.set_policy(coldRoot=str(disk))
    large, small = home.add_session(os.urandom(3 << 20).hex(), days=40), home.add_session()
    assert "Not enough space" in home.run("sweep", code=1).err
    assert home.get_live_ids() == {large}
    assert home.get_cold_ids() == {small}


@pytest.mark.posix("Windows has no such limit")
def test_family_larger_than_the_usual_limit_on_open_files_moves(home):
    import resource

    home.set_policy(keepSubagents=False)
    parent = home.add_session()
    for _ in range(300):
        home.add_session(parent=parent)
    limit = (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    with home.start_process("sweep", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, limit)) as process:
        assert process.communicate()[0].startswith("Froze 301 ")


@pytest.mark.isolated
def test_everything_can_be_restored_from_a_cold_disk_that_has_filled_up(home, tmp_path):
    disk = mount_tmpfs(tmp_path / "disk", "4m")
    home.set_policy(coldRoot=str(disk), indexCold=False)
    for _ in range(60):
        (home.documents / f"{home.add_session(os.urandom(60_000).hex())}.json").write_bytes(bytes(30_000))
    before = home.snapshot_dsh_files()
    assert 0 < home.run_json("sweep", code=1)["totals"]["frozen"] < 60
    home.run("restore", "--all")
    assert home.snapshot_dsh_files() == before


def test_lost_manifest_is_noticed_beside_a_journal(home):
    older = home.add_session()
    home.run_sweep()
    newer = home.add_session()
    run_stages_through_move(home)
    (home.cold / "manifest.json").unlink()
    for line in ("list", "sweep", "run manifest"):
        assert "verify --repair" in home.run(*line.split(), code=2).err
    home.run("verify", "--repair")
    assert home.get_cold_ids() == {older, newer}
