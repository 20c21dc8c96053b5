"""Measures how much faster DSH lists its sessions after a sweep."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from tools.bench import Target
from tools.bench.commands import POLICY, run_coldstore, write_policy
from tools.bench.dsh import can_run_dsh, open_timing_plugin
from tools.homes import Shape, write_home

_INITIAL_SESSION_COUNT, _FINAL_SESSION_COUNT, _ROUNDS = 2000, 50, 5
_POLICY = f"{POLICY}retainDays: 365\nmaxLiveSessions: {_FINAL_SESSION_COUNT}\n"


def measure_targets(home: Path, shape: str, seed: int) -> Iterator[Target]:
    """Yield the speedup of DSH's session list, with the many shape only."""
    if shape != "many" or not can_run_dsh():
        return
    with tempfile.TemporaryDirectory(prefix="coldstore-bench-") as scratch:
        scratch_home = Path(scratch, "home")
        write_home(scratch_home, Shape(_INITIAL_SESSION_COUNT), seed)
        initial_seconds = _measure_list_seconds(scratch_home, _INITIAL_SESSION_COUNT)
        run_coldstore(write_policy(scratch_home, _POLICY), "sweep")
        speedup = initial_seconds / _measure_list_seconds(scratch_home, _FINAL_SESSION_COUNT)
    yield Target(
        f"DSH's list, swept from {_INITIAL_SESSION_COUNT:,} sessions to {_FINAL_SESSION_COUNT}",
        speedup,
        None,
        "× as fast",
    )


def _measure_list_seconds(home: Path, session_count: int) -> float:
    with open_timing_plugin(Path(__file__).with_suffix(".mjs"), home) as time_request:
        return median(time_request(session_count) for _ in range(_ROUNDS))
