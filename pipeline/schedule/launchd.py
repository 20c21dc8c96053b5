"""Schedules the sweep as a launchd user agent."""

import os
import plistlib
import sys
import time
from pathlib import Path

from pipeline.notices.errors import InvalidInputError
from pipeline.schedule.job import ScheduledJob, check_scheduler_command, run_scheduler_command
from pipeline.util.errors import ColdstoreError
from pipeline.util.filesystem import write_atomically

PROGRAM = "launchctl"


def _get_agent_path(name: str) -> Path:
    return Path.home() / "Library" / "LaunchAgents" / f"{name}.plist"


def _get_user_domain() -> str:
    if sys.platform == "win32":
        raise InvalidInputError("Windows has no launchd. Choose another --scheduler.")
    return f"gui/{os.getuid()}"


def render_job(job: ScheduledJob) -> dict[str, str]:
    """Return the property list for `job`, keyed by its path."""
    agent = {
        "Label": job.name,
        "ProgramArguments": job.command,
        "StartInterval": job.tick_minutes * 60,
        "RunAtLoad": True,
        "ProcessType": "Background",
    }
    return {str(_get_agent_path(job.name)): plistlib.dumps(agent).decode()}


def is_installed(name: str) -> bool:
    """Return whether the property list of the job `name` exists."""
    return _get_agent_path(name).exists()


def install_job(job: ScheduledJob) -> None:
    """Write and load the agent for `job`, and delete its file if launchd rejects it."""
    remove_job(job.name)
    path = _get_agent_path(job.name)
    write_atomically(path, render_job(job)[str(path)].encode())
    try:
        # The older `load` exits with 0 when it fails.
        check_scheduler_command(PROGRAM, "enable", f"{_get_user_domain()}/{job.name}")
        check_scheduler_command(PROGRAM, "bootstrap", _get_user_domain(), str(path))
    except ColdstoreError:
        path.unlink()
        raise


def remove_job(name: str) -> None:
    """Unload the agent `name` and delete its property list."""
    service = f"{_get_user_domain()}/{name}"
    run_scheduler_command(PROGRAM, "bootout", service)
    # `bootout` returns before a running agent exits, and the agent cannot be installed again until it has.
    for _ in range(50):
        if run_scheduler_command(PROGRAM, "print", service).returncode:
            break
        time.sleep(0.1)
    _get_agent_path(name).unlink(missing_ok=True)
