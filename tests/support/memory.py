"""Measures the memory usage of the installed command."""

import subprocess
import sys

from tests.support.home import COLDSTORE


def measure_peak_megabytes(home, *arguments):
    """Run a command, and return the peak memory of its largest process.

    A small intermediate process starts the command, because a child's peak memory starts at its parent's.
    """
    script = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
    peak = int(subprocess.check_output([sys.executable, "-c", script, COLDSTORE, *arguments, "--home", home.path]))
    return peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
