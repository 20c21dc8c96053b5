"""Builds the job that a scheduler runs, and runs the schedulers' own commands."""

import hashlib
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from pipeline.notices.errors import InvalidInputError
from pipeline.policy.layers import Settings, to_absolute_path
from pipeline.util import subprocesses
from pipeline.util.errors import ColdstoreError

# Each tick only checks whether a sweep is due, so a machine that was asleep catches up soon after it wakes.
_MAX_TICK_MINUTES = 15


@dataclass(frozen=True)
class ScheduledJob:
    """A command that a scheduler runs every `tick_minutes`."""

    name: str
    command: list[str]
    tick_minutes: int


def get_job_name(home: Path) -> str:
    """Return a name that is stable for `home`, so that a second installation replaces the first."""
    return "coldstore-" + hashlib.sha256(os.fsencode(os.path.realpath(home))).hexdigest()[:8]


def build_job(settings: Settings) -> ScheduledJob:
    """Return the sweep job for `settings`.

    Raises InvalidInputError if no sweep would ever be due, or if a path contains a control character.
    """
    options, policy = settings.options, settings.policy
    if not (policy.sweep_interval_minutes or policy.sweep_on_boot):
        raise InvalidInputError("No sweep would ever be due: sweepIntervalMinutes is 0 and sweepOnBoot is false.")
    # -P stops a `pipeline` directory in the scheduler's working directory from shadowing this package.
    command = [sys.executable, "-P", "-m", "pipeline", "sweep", "--if-due", "--quiet", "--home", str(options.home_path)]
    if options.explicit_policy_path:
        command += ["--policy", str(options.explicit_policy_path)]
    if options.cold:
        command += ["--cold", str(to_absolute_path(options.cold))]
    for argument in command:
        if not all(char.isprintable() or char == "\u3000" for char in argument):
            raise InvalidInputError(f"{argument!r} holds a control character, which a scheduler's entry cannot carry.")
    tick_minutes = min(policy.sweep_interval_minutes or _MAX_TICK_MINUTES, _MAX_TICK_MINUTES)
    return ScheduledJob(get_job_name(options.home_path), command, tick_minutes)


def run_scheduler_command(*command: str, text: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    """Run `command` with `text` as its input. Raises ColdstoreError if the program is missing or times out."""
    try:
        return subprocesses.run_program(command, stdin=text, timeout=60, variables={"LC_ALL": "C"})
    except FileNotFoundError:
        raise ColdstoreError(
            f"This machine has no `{command[0]}`. Install it, or choose another --scheduler."
        ) from None
    except subprocess.TimeoutExpired:
        raise ColdstoreError(f"`{command[0]}` did not answer.") from None


def build_command_error(result: subprocess.CompletedProcess[bytes]) -> ColdstoreError:
    """Return an error that names the failed command in `result` and quotes its error output."""
    return ColdstoreError(f"`{' '.join(result.args)}` failed: {subprocesses.get_error_output(result)}")


def check_scheduler_command(*command: str, text: bytes = b"") -> None:
    """Run `command` with `text` as its input, and raise ColdstoreError unless it succeeds."""
    if (result := run_scheduler_command(*command, text=text)).returncode:
        raise build_command_error(result)
