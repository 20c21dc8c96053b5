"""Selects a scheduler, and keeps a home's job installed in at most one."""

import logging
import shutil
import sys
from pathlib import Path
from typing import Protocol

from pipeline.notices.errors import InvalidInputError
from pipeline.schedule import cron, launchd, systemd, task_scheduler
from pipeline.schedule.job import ScheduledJob, get_job_name
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.errors import ColdstoreError

logger = logging.getLogger(__name__)


class Scheduler(Protocol):
    """The interface of a scheduler module. `PROGRAM` is the name of the scheduler's executable."""

    PROGRAM: str

    def render_job(self, job: ScheduledJob) -> dict[str, str]:
        """Return the text that installing `job` would write, keyed by its destination."""

    def is_installed(self, name: str) -> bool:
        """Return whether the job `name` is installed."""

    def install_job(self, job: ScheduledJob) -> None:
        """Install `job`, replacing any job of the same name."""

    def remove_job(self, name: str) -> None:
        """Uninstall the job `name`."""


SCHEDULERS: dict[str, Scheduler] = {
    "cron": cron,
    "systemd": systemd,
    "launchd": launchd,
    "task-scheduler": task_scheduler,
}


def select_scheduler(name: str | None, home: Path) -> str:
    """Return `name` in lower case. Raises InvalidInputError if it is unknown.

    None selects the scheduler that has the job of `home`, or else the platform's default.
    """
    if name is None:
        if installed_names := list_installed_schedulers(home):
            return installed_names[0]
        default_name = "systemd" if shutil.which(systemd.PROGRAM) and not shutil.which(cron.PROGRAM) else "cron"
        return {"darwin": "launchd", "win32": "task-scheduler"}.get(sys.platform, default_name)
    if name.lower() not in SCHEDULERS:
        raise InvalidInputError(f'There is no scheduler "{name}". Choose one of {", ".join(SCHEDULERS)}.')
    return name.lower()


def list_installed_schedulers(home: Path) -> list[str]:
    """Return the names of the schedulers that have the job of `home`."""
    scheduler_names = []
    for name, scheduler in SCHEDULERS.items():
        with suppress_and_log(ColdstoreError):
            if shutil.which(scheduler.PROGRAM) and scheduler.is_installed(get_job_name(home)):
                scheduler_names.append(name)
    return scheduler_names


def install_job(name: str, job: ScheduledJob, home: Path) -> None:
    """Install `job` in the scheduler `name`, and remove the job of `home` from all others."""
    logger.debug("Installing job %s in %s", job.name, name)
    SCHEDULERS[name].install_job(job)
    remove_job(home, excluded=name)


def remove_job(home: Path, excluded: str | None = None) -> list[str]:
    """Remove the job of `home` from every scheduler except `excluded`, and return their names."""
    removed = [name for name in list_installed_schedulers(home) if name != excluded]
    for name in removed:
        SCHEDULERS[name].remove_job(get_job_name(home))
    return removed
