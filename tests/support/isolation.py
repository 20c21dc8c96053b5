"""Runs a command where it sees no network but loopback, and no other process."""

import os
import shutil
import subprocess
import sys
from functools import cache

import pytest

UNSHARE = [
    "unshare",
    *(["--map-root-user"] if sys.platform == "linux" and os.geteuid() != 0 else []),
    "--net",
    "--pid",
    "--kill-child",
    "--mount-proc",
]
# This is captured before any test changes HOME, because pip and pyenv need the real one.
ORIGINAL_ENVIRONMENT = dict(os.environ)


@cache
def can_isolate():
    """Return whether this process can create the namespaces and enable loopback in them."""
    has_tools = sys.platform == "linux" and shutil.which("unshare") and shutil.which("ip")
    return (
        bool(has_tools)
        and subprocess.run([*UNSHARE, "ip", "link", "set", "lo", "up"], capture_output=True).returncode == 0
    )


def run_isolated(command, cwd, **variables):
    """Run `command` in new network and process namespaces, or skip the test if they are unavailable."""
    if not can_isolate():
        pytest.skip("it needs Linux namespaces, with `unshare` and `ip`")
    isolated_command = [*UNSHARE, "sh", "-c", 'ip link set lo up && "$@"', "sh", *command]
    environment = ORIGINAL_ENVIRONMENT | variables
    return subprocess.run(isolated_command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=1500)
