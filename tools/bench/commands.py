"""Runs the installed command on a home, and measures time, memory and disk usage."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

COLDSTORE = str(Path(sys.executable).with_name("coldstore"))

_KEEP_KEY_SUFFIXES = ("Pinned", "Unread", "Goals", "Todos", "Scheduled", "Subagents", "Named", "Referenced")
# This policy freezes and packs every session that is old enough.
POLICY = "dryRun: false\nnotifyOnSweep: false\n" + "".join(f"keep{suffix}: false\n" for suffix in _KEEP_KEY_SUFFIXES)
NO_PACKING_POLICY = POLICY + "packAfterDays: null\n"
NO_RETENTION_POLICY = "retainDays: 0\nminIdleMs: 0\n"


def write_policy(home: Path, policy: str = POLICY) -> Path:
    """Write `policy` as the policy file of `home`, and return `home`."""
    (home / "coldstore").mkdir(parents=True, exist_ok=True)
    (home / "coldstore" / "policy.yaml").write_text(policy, encoding="utf-8")
    return home


def run_coldstore(home: Path, /, *arguments: str | Path, executable: str = COLDSTORE, **variables: str) -> bytes:
    """Run `executable` on `home` with additional environment `variables`, and return its standard output."""
    environment = build_environment(home) | variables
    return subprocess.run([executable, *arguments], check=True, capture_output=True, env=environment).stdout


def build_environment(home: Path) -> dict[str, str]:
    """Return this process's environment without `COLDSTORE_*` variables, and with `home` as `DSH_HOME`."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("COLDSTORE_")}
    return inherited | {"DSH_HOME": str(home)}


def measure_seconds(function: Callable[..., object], *arguments: object, repeats: int = 1) -> float:
    """Call `function` `repeats` times, and return the median duration."""
    samples = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(*arguments)
        samples.append(time.perf_counter() - start)
    return median(samples)


def measure_process(home: Path, command: list[str], *, allow_findings: bool = False) -> tuple[float, int]:
    """Run `command`, and return its duration in seconds and the peak memory in bytes of its largest process.

    With `allow_findings`, the exit code 1 is no failure.
    """
    environment = build_environment(home)
    start = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        assert process.stderr
        stderr = process.stderr.read()
        _, status, resources = os.wait4(process.pid, 0)
        elapsed_seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, int(allow_findings)):
        raise SystemExit(f"{' '.join(command)} exited {process.returncode}: {stderr.decode()}")
    return elapsed_seconds, resources.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def get_tree_size(directory: Path) -> int:
    """Return the total size in bytes of the files under `directory`."""
    return sum(os.path.getsize(os.path.join(parent, name)) for parent, _, names in os.walk(directory) for name in names)
