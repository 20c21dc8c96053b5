"""Injects a fault into each system call with which a command writes, using strace."""

import ctypes
import os
import re
import signal
import subprocess
import traceback
from collections import Counter

import pytest

from tests.support.durability import Checkpoint
from tests.support.home import require_program

FAULTS = {"kill": "signal=KILL", "ENOSPC": "error=ENOSPC", "EACCES": "error=EACCES"}


WRITE_SYSCALLS = "openat,write,pwrite64,fsync,fdatasync,ftruncate,utimensat,linkat,?link,"
WRITE_SYSCALLS += "fchmod,fchmodat,?chmod,mkdirat,?mkdir,unlinkat,?unlink,?rmdir,renameat2,?renameat,?rename"
EXCEPTION_EXIT_CODE = 99
PR_SET_PTRACER, PR_SET_PTRACER_ANY = 0x59616D61, ctypes.c_ulong(-1)


def run_traced(home, line, *options):
    """Run the command `line` in a forked child under strace, and return its exit code and system calls."""
    (ready_reader, ready_writer), (start_reader, start_writer) = os.pipe(), os.pipe()
    if (pid := os.fork()) == 0:
        try:
            ctypes.CDLL(None).prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0)
            os.close(ready_writer)
            os.read(start_reader, 1)
            os._exit(home.run(*line.split(), code=None).code)
        except BaseException:
            traceback.print_exc()
            os._exit(EXCEPTION_EXIT_CODE)
    os.close(ready_writer)
    os.read(ready_reader, 1)
    with subprocess.Popen(
        [require_program("strace"), "-p", str(pid), "-e", f"trace={WRITE_SYSCALLS}", *options],
        stderr=subprocess.PIPE,
        text=True,
    ) as tracer:
        attached = "attached" in tracer.stderr.readline()
        os.write(start_writer, b"!")
        calls = tracer.stderr.read().splitlines()
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    for descriptor in (ready_reader, start_reader, start_writer):
        os.close(descriptor)
    return (code, calls) if attached else pytest.skip("this machine does not let strace attach")


def _is_write_call(call):
    return bool(re.match(r"\w+\(", call)) and (not call.startswith("openat") or "O_CREAT" in call)


def inject_fault_at_every_write(home, scratch, line, fault, *, only_renames=False):
    """Run the command `line` once per write, with `fault` injected into that write, and yield each exit code.

    The home is reset to its initial state before each run. `only_renames` omits the other writes, to save time.
    """
    checkpoint = Checkpoint(home, scratch)
    home.run(*line.split())  # Load every module now, so that no child process imports one.
    checkpoint.restore_snapshot()
    call_counts, injection_points = Counter(), []
    for call in run_traced(home, line)[1]:
        name = call.partition("(")[0]
        call_counts[name] += 1
        if _is_write_call(call):
            injection_points.append((name, call_counts[name]))
    assert len(injection_points) > 10
    if only_renames:
        injection_points = [point for point in injection_points if point[0].startswith("rename")]
        assert injection_points
    for name, occurrence in injection_points:
        checkpoint.restore_snapshot()
        code, calls = run_traced(home, line, "-e", f"inject={name}:{FAULTS[fault]}:when={occurrence}")
        injected_call = [call for call in calls if call.startswith(f"{name}(")][occurrence - 1]
        print(injected_call)
        assert _is_write_call(injected_call)
        if fault == "kill":
            assert code == -signal.SIGKILL
        else:
            assert "INJECTED" in injected_call
            assert code in (0, 1, 2)
        yield code
