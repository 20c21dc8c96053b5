"""Measures the plugin's overhead in the real DSH, at start-up and for each tool call."""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from tools.bench import Target
from tools.bench.commands import measure_seconds, run_coldstore, write_policy
from tools.bench.dsh import can_run_dsh, open_timing_plugin, start_dsh
from tools.bench.tool_calls import ROUNDS, build_agent_policy, time_read_calls


def measure_targets(home: Path, shape: str, seed: int) -> Iterator[Target]:
    """Yield the plugin targets, for the mixed and huge shapes only."""
    if shape not in ("mixed", "huge") or not can_run_dsh():
        return
    with tempfile.TemporaryDirectory(prefix="coldstore-bench-") as scratch:
        # DSH gets an empty home, on which it starts fastest. The tools work on the benchmark's.
        bare_home, plugin_home = Path(scratch, "bare"), write_policy(Path(scratch, "plugin"), build_agent_policy(home))
        bare_home.mkdir()
        run_coldstore(plugin_home, "plugin", "install")
        if shape == "mixed":
            # The first start writes the profile.
            ratios = [
                _measure_startup_seconds(plugin_home) / _measure_startup_seconds(bare_home) for _ in range(ROUNDS + 1)
            ][1:]
            yield Target("DSH's start with the plugin", median(ratios), 1.05, "× without")
        with _open_tools(plugin_home) as time_call:
            yield Target(
                f"The restore tool in DSH, {shape}", _measure_restore_ratio(plugin_home, time_call), 1.2, "× `restore`"
            )
    run_coldstore(home, "sweep")  # Freeze the restored sessions again.


def measure_tool_calls(home: Path, executable: str) -> dict[str, list[float]]:
    """Return the durations of the read-only tools in DSH and of their commands, keyed by label."""
    samples: dict[str, list[float]] = {}
    if can_run_dsh():
        with tempfile.TemporaryDirectory(prefix="coldstore-bench-") as scratch:
            plugin_home = write_policy(Path(scratch, "plugin"), build_agent_policy(home))
            run_coldstore(plugin_home, "plugin", "install", executable=executable)
            with _open_tools(plugin_home) as time_call:
                for name, call_seconds, command_seconds in time_read_calls(plugin_home, time_call, executable):
                    samples |= {f"{name} tool in DSH": call_seconds, f"{name} tool's command": command_seconds}
    return samples


@contextmanager
def _open_tools(plugin_home: Path) -> Iterator[Callable[[str, dict[str, object]], float]]:
    """Start DSH, and yield a function that calls a tool by name with arguments and returns the elapsed seconds."""
    with open_timing_plugin(Path(__file__).with_suffix(".mjs"), plugin_home) as time_request:
        yield lambda name, arguments: time_request({"name": f"coldstore_{name}", "arguments": arguments})


def _measure_restore_ratio(home: Path, time_call: Callable[[str, dict[str, object]], float]) -> float:
    """Return the median ratio of the restore tool's time to the command's. Approval is immediate."""
    rows = json.loads(run_coldstore(home, "list", "--sort", "oldest", "--limit", str(2 * ROUNDS), "--json"))["sessions"]
    return median(
        time_call("restore", {"id": tool_row["id"]})
        / measure_seconds(run_coldstore, home, "restore", command_row["id"])
        for tool_row, command_row in zip(rows[::2], rows[1::2], strict=True)
    )


def _measure_startup_seconds(home: Path) -> float:
    start = time.perf_counter()
    with start_dsh(home):
        return time.perf_counter() - start
