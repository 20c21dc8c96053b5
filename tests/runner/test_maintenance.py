"""Verification and backups continue while no session can be frozen, and while nothing changes."""

import random

import pytest

from pipeline.util import clock
from tests.support.backups import create_repository, recover_into_new_home, with_restic
from tests.support.corruption import flip_bit
from tests.support.dsh_storage import write_storage


def write_newer_workspace_file(home):
    write_storage(home, "workspace", 99, {})


def create_session_database(home):
    (home.live / ".segments").mkdir()
    (home.live / ".segments" / "sessions.sqlite").touch()


def advance_clock(monkeypatch, days):
    now = clock.now_ms() + days * clock.DAY_MS
    monkeypatch.setattr(clock, "now_ms", lambda: now)


with_unsupported_dsh = pytest.mark.parametrize("upgrade_dsh", [write_newer_workspace_file, create_session_database])


@with_unsupported_dsh
def test_sweep_under_an_unsupported_dsh_reports_damage_in_the_cold_tier(home, monkeypatch, upgrade_dsh):
    session_id = home.add_session()
    home.run_sweep()
    flip_bit(home.get_log_file(session_id, "cold"), 30)
    upgrade_dsh(home)
    advance_clock(monkeypatch, 31)
    assert f"needs attention: {session_id}" in home.run("sweep", code=2).err
    assert f"needs attention: {session_id}" in home.run("status").out


@with_restic
@pytest.mark.slow
@with_unsupported_dsh
def test_sweep_under_an_unsupported_dsh_makes_a_backup(home, tmp_path, upgrade_dsh):
    session_id = home.add_session()
    home.run_sweep()
    repository = create_repository(home, tmp_path)
    upgrade_dsh(home)
    home.run("sweep", code=2)
    new_home, _ = recover_into_new_home(repository, tmp_path / "new")
    assert session_id in new_home.get_cold_ids()


@with_restic
@pytest.mark.slow
def test_sweep_of_an_unchanged_home_runs_an_overdue_repository_check(home, tmp_path, monkeypatch):
    repository = create_repository(home, tmp_path)
    home.add_session(answer=random.Random(0).randbytes(20_000).hex())
    home.run_sweep()
    flip_bit(repository.list_files("data")[-1], 10_000)
    advance_clock(monkeypatch, 29)
    home.run("sweep")
    advance_clock(monkeypatch, 2)
    result = home.run("sweep", code=1)
    assert "backup check --repair" in result.out + result.err
