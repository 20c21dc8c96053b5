"""Schedules the sweep as one line in the user's crontab."""

import os
import shlex

from pipeline.schedule.job import ScheduledJob, build_command_error, check_scheduler_command, run_scheduler_command

PROGRAM = "crontab"


def _quote_argument(argument: str) -> str:
    # Cron ends the command at an unescaped %, and consumes a backslash that precedes % or another backslash.
    return shlex.quote(argument).replace("\\", "\\''").replace("%", "\\%")


def render_job(job: ScheduledJob) -> dict[str, str]:
    """Return the crontab line for `job`, under the key "crontab"."""
    minutes = "*" if job.tick_minutes == 1 else f"*/{job.tick_minutes}"
    return {"crontab": f"{minutes} * * * * {' '.join(map(_quote_argument, job.command))} # {job.name}\n"}


def _read_crontab_lines() -> list[bytes]:
    result = run_scheduler_command(PROGRAM, "-l")
    # Treating any other failure as an empty crontab would erase the user's entries.
    if result.returncode and b"no crontab" not in result.stderr and b"No such file" not in result.stderr:
        raise build_command_error(result)
    return [line + b"\n" for line in result.stdout.removesuffix(b"\n").split(b"\n")] if result.stdout else []


def _read_unrelated_lines(name: str) -> list[bytes]:
    return [line for line in _read_crontab_lines() if not line.rstrip().endswith(f"# {name}".encode())]


def is_installed(name: str) -> bool:
    """Return whether the crontab has an active line for the job `name`."""
    return any(
        line.rstrip().endswith(f"# {name}".encode()) and not line.startswith(b"#") for line in _read_crontab_lines()
    )


def install_job(job: ScheduledJob) -> None:
    """Add the line for `job` to the crontab, replacing any earlier one."""
    check_scheduler_command(
        PROGRAM, "-", text=b"".join([*_read_unrelated_lines(job.name), os.fsencode(render_job(job)["crontab"])])
    )


def remove_job(name: str) -> None:
    """Remove the line of the job `name` from the crontab."""
    check_scheduler_command(PROGRAM, "-", text=b"".join(_read_unrelated_lines(name)))
