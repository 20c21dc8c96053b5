"""Runs the real DSH on a scratch home, with loopback as its only network."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

_LOOPBACK_ONLY = ("unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")


def can_run_dsh() -> bool:
    """Return whether DSH and the isolation tools are installed. If not, print a note."""
    if find_spec("deepseek_harness_runtime") and shutil.which("unshare") and shutil.which("ip"):
        return True
    print("Nothing is timed inside DSH: that needs DSH, `unshare` and `ip`.", file=sys.stderr)
    return False


@contextmanager
def open_timing_plugin(plugin: Path, home: Path) -> Iterator[Callable[[object], float]]:
    """Start DSH with `plugin`, and yield a function that sends it a request and returns the elapsed seconds."""
    patch = home / "timing.yml"
    patch.write_text(json.dumps([{"insert": [{"id": "timing", "name": str(plugin)}]}]))
    with start_dsh(home, "--patch", str(patch)) as dsh:

        def time_request(request: object) -> float:
            print(json.dumps(request), file=dsh.stdin, flush=True)
            return float(_read_until_prefix(dsh, "elapsed: "))

        yield time_request


@contextmanager
def start_dsh(home: Path, *options: str) -> Iterator["subprocess.Popen[str]"]:
    """Start DSH's web profile, and yield the process once it has printed its URL."""
    program = import_module("deepseek_harness_runtime").resolve_bundled_launch_args()
    command = [*_LOOPBACK_ONLY, *program, "--profile", "web", *options, "--no-open"]
    environment = {name: value for name, value in os.environ.items() if name == "PATH" or name.startswith("PYTHON")}
    environment |= {"HOME": str(home.parent), "DSH_HOME": str(home)}
    environment |= {"DSH_TELEMETRY_DISABLED": "1", "DSH_TELEMETRY_MODE": "DISABLED"}
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, cwd=home, env=environment, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True
    ) as dsh:
        try:
            _read_until_prefix(dsh, "dsh web: ")
            yield dsh
        finally:
            dsh.kill()


def _read_until_prefix(dsh: "subprocess.Popen[str]", prefix: str) -> str:
    output = ""
    for line in dsh.stdout or ():
        if line.startswith(prefix):
            return line.removeprefix(prefix)
        output += line
    raise SystemExit(f"DSH stopped:\n{output}")
