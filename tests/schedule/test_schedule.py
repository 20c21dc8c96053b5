"""Tests when a sweep is due, and the entries that are installed in each scheduler."""

import os
import plistlib
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from pipeline.util import clock
from tests.support.home import WINDOWS, Home, edit_json, require_program

SPECIAL_CHARACTER_NAME = "my 100% 'home' \\%\\\\ $HOME 家"


def run_sweep_if_due(home):
    return home.run_json("sweep", "--if-due")["batch"] is not None


def test_sweep_is_due_after_the_interval_a_boot_or_the_end_of_dry_run(home):
    def set_last_sweep_time(timestamp):
        edit_json(home.cold / "last-sweep.json", lambda last: last.update(at=timestamp))

    home.set_policy(dryRun=True, sweepOnBoot=False)
    assert [run_sweep_if_due(home), run_sweep_if_due(home)] == [True, False]
    home.set_policy(dryRun=False)
    assert [run_sweep_if_due(home), run_sweep_if_due(home)] == [True, False]
    for hours, due in ((11, False), (13, True)):
        set_last_sweep_time(clock.now_ms() - hours * clock.HOUR_MS)
        assert run_sweep_if_due(home) == due
    home.set_policy(sweepIntervalMinutes=0)
    set_last_sweep_time(int(psutil.boot_time() * 1000) - clock.HOUR_MS)
    assert not run_sweep_if_due(home)
    home.set_policy(sweepOnBoot=True)
    assert [run_sweep_if_due(home), run_sweep_if_due(home)] == [True, False]


def test_quiet_prints_nothing_when_all_is_well(home):
    home.add_session()
    result = home.run_installed("sweep", "--quiet")
    assert result.out + result.err == ""
    assert home.get_cold_ids()


@pytest.mark.slow
@pytest.mark.isolated
def test_installed_line_runs_a_sweep_under_the_real_cron(tmp_path):
    cron = require_program("cron")
    if not os.access("/var/spool/cron/crontabs", os.W_OK):
        pytest.skip("starting cron needs root")
    # This test has its own mounts, so the machine's tables are neither run nor changed.
    for directory in ("/var/spool/cron/crontabs", "/etc/cron.d", "/run"):
        subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", directory], check=True)
    subprocess.run(["mount", "--bind", "/dev/null", "/etc/crontab"], check=True)
    unrelated_lines = b'# caf\xe9, not UTF-8\nMAILTO=""\n0 0 30 2 * true # coldstore-00000000\n'
    subprocess.run(["crontab", "-"], input=unrelated_lines, check=True)
    home = Home(tmp_path / SPECIAL_CHARACTER_NAME)
    session = home.add_session()
    home.set_policy(dryRun=True, sweepIntervalMinutes=1)
    assert "still in dry run" in home.run_installed("schedule", "install").out
    home.set_policy(dryRun=False)
    home.run_installed("schedule", "install")
    assert subprocess.check_output(["crontab", "-l"]) == unrelated_lines + home.run("schedule", "show").out.encode()
    assert home.run_json("status")["schedule"] == ["cron"]
    with subprocess.Popen([cron, "-f"]) as daemon:
        deadline = time.monotonic() + 130
        while not (home.cold / "last-sweep.json").exists() and time.monotonic() < deadline:
            time.sleep(0.2)
        daemon.terminate()
    assert home.get_cold_ids() == {session}
    home.run_installed("schedule", "remove")
    assert subprocess.check_output(["crontab", "-l"]) == unrelated_lines
    home.run("schedule", "install")
    assert home.run_installed("uninstall", "--yes", "--json").json["schedule"] == ["cron"]
    assert subprocess.check_output(["crontab", "-l"]) == unrelated_lines


@pytest.mark.linux("it needs systemd")
def test_systemd_accepts_the_units(tmp_path):
    entries = Home(tmp_path / SPECIAL_CHARACTER_NAME).run_json("schedule", "show", "--scheduler", "systemd")["entries"]
    units = [tmp_path / Path(path).name for path in entries]
    for unit, text in zip(units, entries.values(), strict=True):
        unit.write_text(text)
    result = subprocess.run(
        [require_program("systemd-analyze"), "verify", "--user", *units], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert "coldstore" not in result.stderr
    assert "100%% " in units[0].read_text()


MARKUP_NAME = "a & 100%" if WINDOWS else "a <b> & 100%"


def test_launchd_entry_keeps_the_path_as_text(tmp_path):
    home = Home(tmp_path / MARKUP_NAME)
    (agent,) = home.run_json("schedule", "show", "--scheduler", "launchd")["entries"].values()
    assert plistlib.loads(agent.encode())["ProgramArguments"][-2:] == ["--home", str(home.path)]


def test_task_scheduler_entry_keeps_the_path_as_text(tmp_path):
    home = Home(tmp_path / MARKUP_NAME)
    (text,) = home.run_json("schedule", "show", "--scheduler", "task-scheduler")["entries"].values()
    task = ElementTree.fromstring(text.encode("utf-16"))
    assert task.find(".//{*}Arguments").text.endswith(f'--home "{home.path}"')
    assert task.find(".//{*}LogonType").text == "InteractiveToken"


@pytest.mark.posix("Windows allows no newline in a name")
def test_path_with_a_newline_cannot_add_a_line(tmp_path):
    assert "control character" in Home(tmp_path / "a\n* * * * * b").run("schedule", "show", code=2).err


def test_dry_run_is_evaluated_without_this_shells_variables(home, monkeypatch):
    home.set_policy(dryRun=True)
    monkeypatch.setenv("COLDSTORE_DRY_RUN", "false")
    notes = home.run("schedule", "show").err
    assert "still in dry run" in notes
    assert "do not see COLDSTORE_DRY_RUN" in notes


@pytest.mark.posix("it stands in for launchctl with a shell script")
def test_agent_that_launchd_refuses_is_not_called_installed(home, tmp_path, monkeypatch):
    (launchctl := tmp_path / "launchctl").write_text("""#!/bin/sh
case $1 in
load) echo "Load failed: 5: Input/output error" >&2 ;;
bootstrap) [ -e accepted ] || { echo "Bootstrap failed: 5: Input/output error" >&2; exit 5; } ;;
bootout | print) exit 113 ;;
esac
""")
    launchctl.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "Bootstrap failed" in home.run("schedule", "install", "--scheduler", "launchd", code=1).err
    assert home.run_json("schedule", "show", "--scheduler", "launchd")["installed"] == []
    (tmp_path / "accepted").touch()
    assert home.run_json("schedule", "install", "--scheduler", "launchd")["installed"] == ["launchd"]
