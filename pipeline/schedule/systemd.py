"""Schedules the sweep as a systemd user timer and its service."""

import os
from pathlib import Path

from pipeline.schedule.job import ScheduledJob, check_scheduler_command, run_scheduler_command
from pipeline.util.errors import ColdstoreError
from pipeline.util.filesystem import write_atomically

PROGRAM = "systemctl"


def _get_unit_path(name: str, unit_type: str) -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd", "user", f"{name}.{unit_type}")


def _quote_argument(argument: str) -> str:
    return '"' + argument.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def render_job(job: ScheduledJob) -> dict[str, str]:
    """Return the service and timer units for `job`, keyed by path."""
    heading = "[Unit]\nDescription=Move idle DSH sessions to the cold tier\n\n"
    # The leading colon turns off the expansion of $.
    command = " ".join(map(_quote_argument, [":" + job.command[0], *job.command[1:]]))
    return {
        str(_get_unit_path(job.name, "service")): f"{heading}[Service]\nType=oneshot\nNice=10\nExecStart={command}\n",
        str(_get_unit_path(job.name, "timer")): (
            f"{heading}[Timer]\nOnStartupSec=1min\nOnCalendar=*:0/{job.tick_minutes}\n\n[Install]\nWantedBy=timers.target\n"
        ),
    }


def is_installed(name: str) -> bool:
    """Return whether the timer unit of the job `name` exists."""
    return _get_unit_path(name, "timer").exists()


def install_job(job: ScheduledJob) -> None:
    """Write and enable the units for `job`, and remove them if systemd rejects them."""
    for path, text in render_job(job).items():
        write_atomically(Path(path), text.encode())
    try:
        check_scheduler_command(PROGRAM, "--user", "daemon-reload")
        check_scheduler_command(PROGRAM, "--user", "enable", "--now", f"{job.name}.timer")
    except ColdstoreError:
        remove_job(job.name)
        raise


def remove_job(name: str) -> None:
    """Disable the timer of the job `name` and delete its units."""
    try:
        run_scheduler_command(PROGRAM, "--user", "disable", "--now", f"{name}.timer")
    finally:
        for unit_type in ("timer", "service"):
            _get_unit_path(name, unit_type).unlink(missing_ok=True)
    run_scheduler_command(PROGRAM, "--user", "daemon-reload")
