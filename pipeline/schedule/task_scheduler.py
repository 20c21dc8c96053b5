"""Schedules the sweep as a Windows task in the user's interactive session, the only one that sees DSH's locks."""

import subprocess
import sys
import tempfile
from html import escape
from pathlib import Path

from pipeline.notices.errors import InvalidInputError
from pipeline.schedule.job import ScheduledJob, check_scheduler_command, run_scheduler_command

PROGRAM = "schtasks"

_TASK_TEMPLATE = """<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <Triggers>
    <TimeTrigger>
      <Repetition><Interval>PT{minutes}M</Interval></Repetition>
      <StartBoundary>2020-01-01T00:00:00</StartBoundary>
    </TimeTrigger>
  </Triggers>
  <Principals>
    <Principal id="User"><LogonType>InteractiveToken</LogonType><RunLevel>LeastPrivilege</RunLevel></Principal>
  </Principals>
  <Settings>
    <MultipleInstancesPolicy>IgnoreNew</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <StartWhenAvailable>true</StartWhenAvailable>
  </Settings>
  <Actions Context="User">
    <Exec><Command>{program}</Command><Arguments>{arguments}</Arguments></Exec>
  </Actions>
</Task>
"""


def render_job(job: ScheduledJob) -> dict[str, str]:
    """Return the task XML for `job`, keyed by its name. Raises InvalidInputError for unusable paths."""
    program, arguments = Path(job.command[0]).with_name("pythonw.exe"), subprocess.list2cmdline(job.command[1:])
    if arguments.count("%") > 1:
        raise InvalidInputError(
            "Task Scheduler would read the text between two % in these paths as a variable. Rename them."
        )
    if sys.platform == "win32" and not program.exists():
        raise InvalidInputError(
            f"There is no {program}, so every run would open a window. Install coldstore on a full Python."
        )
    return {
        job.name: _TASK_TEMPLATE.format(
            minutes=job.tick_minutes, program=escape(str(program)), arguments=escape(arguments)
        )
    }


def is_installed(name: str) -> bool:
    """Return whether the task `name` exists."""
    return run_scheduler_command(PROGRAM, "/Query", "/TN", name).returncode == 0


def install_job(job: ScheduledJob) -> None:
    """Create or replace the task for `job`."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "task.xml")
        path.write_text(render_job(job)[job.name], encoding="utf-16")
        check_scheduler_command(PROGRAM, "/Create", "/F", "/TN", job.name, "/XML", str(path))


def remove_job(name: str) -> None:
    """Delete the task `name`."""
    check_scheduler_command(PROGRAM, "/Delete", "/F", "/TN", name)
