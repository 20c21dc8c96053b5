"""Runs the commands of one build on one home, and records their time and memory."""

import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import TypeVar

from tools.bench import Target
from tools.bench.commands import (
    COLDSTORE,
    NO_PACKING_POLICY,
    POLICY,
    get_tree_size,
    measure_process,
    write_policy,
)
from tools.bench.plugin import measure_tool_calls
from tools.prose import COMMON_WORD

T = TypeVar("T")


@dataclass
class Timings:
    """The measurements of one home. Indexing with a label returns the median of its samples, in seconds."""

    samples: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    # The peak memory of the largest single process, keyed by label.
    peak_bytes: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    stored_bytes: int = 0
    index_bytes: int = 0
    pack_bytes: int = 0
    packed_root_bytes: int = 0
    # The log generations of a real home. It is empty for a synthetic one.
    generations: list[int] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)

    def __getitem__(self, label: str) -> float:
        return median(self.samples[label])


class CommandTimer:
    """Runs commands of `executable` on one home, and records their time and memory in `timings`."""

    def __init__(self, home: Path, seed: int, policy: str, executable: str = COLDSTORE) -> None:
        self.home, self.seed, self.policy, self.executable = home, seed, policy, executable
        self.timings = Timings()
        self.cold = home / "coldstore"
        self.output_path = home.with_name("out")
        self.session_id, *self.other_ids = call_in_subprocess(_list_median_session_ids, home)

    def time_process(self, label: str, command: list[str], repeats: int = 1) -> None:
        """Run `command` `repeats` times, and record each run under `label`."""
        # The copy of a real home lacks its attachments, which `verify` reports.
        allow_findings = command[1] == "doctor" or (command[1] == "verify" and bool(self.timings.generations))
        for _ in range(repeats):
            elapsed_seconds, peak = measure_process(self.home, command, allow_findings=allow_findings)
            self.timings.samples[label].append(elapsed_seconds)
            self.timings.peak_bytes[label] = max(self.timings.peak_bytes[label], peak)

    def time_command(self, line: str, label: str = "", repeats: int = 1) -> None:
        """Time the coldstore command `line`, after substituting the placeholders ID, OUT and WORD."""
        placeholders = {"ID": self.session_id, "OUT": str(self.output_path), "WORD": COMMON_WORD}
        self.time_process(
            label or line, [self.executable, *(placeholders.get(word, word) for word in line.split())], repeats
        )

    def reset_cold_root(self, *, packing: bool = False) -> None:
        """Delete the cold root, and write a new policy."""
        shutil.rmtree(self.cold, ignore_errors=True)
        write_policy(self.home, (POLICY if packing else NO_PACKING_POLICY) + self.policy)
        os.sync()

    def time_floor(self) -> None:
        """Time the baseline. It is sampled several times per round, because a machine's speed drifts."""
        self.time_process("floor", [sys.executable, str(Path(__file__).with_name("floor.py")), str(self.home)])

    def time_first_sweep(self) -> None:
        """Time the first sweep without packing, and then a sweep that has nothing to move."""
        self.reset_cold_root()
        self.time_floor()
        self.time_command("sweep", "sweep, first")
        self.timings.index_bytes = (self.cold / "index.sqlite").stat().st_size
        self.timings.stored_bytes = call_in_subprocess(get_tree_size, self.cold / "sessions")
        self.time_command("sweep", "sweep, nothing to move")

    def time_packing_sweep(self) -> None:
        """Time the first sweep with packing, and record the size of the packed cold root."""
        self.reset_cold_root(packing=True)
        self.time_floor()
        self.time_command("sweep", "packed: sweep, first")
        # This packs the session `ID` regardless of its age.
        self.time_command("pack --all", "packed: pack --all, the rest")
        self.timings.packed_root_bytes = get_tree_size(self.cold)
        self.timings.pack_bytes = get_tree_size(self.cold / "packs")

    def time_tool_calls(self) -> None:
        """Time the agent's tools inside DSH, and their equivalent commands. The sessions must be cold."""
        self.timings.samples |= call_in_subprocess(measure_tool_calls, self.home, self.executable)

    def time_main_commands(self, *, with_tool_calls: bool) -> None:
        """Time one round of the commands that users run most. All sessions are live before and afterwards."""
        self.time_first_sweep()
        for _ in range(2):
            self.time_command("--version")
            self.time_command(f"search {COMMON_WORD}", "search, common word")
            self.time_command("list")
            self.time_command("show ID")
        for line in ("verify", "restore ID", "restore --all"):
            self.time_command(line)
        self.time_packing_sweep()
        if with_tool_calls:
            self.time_tool_calls()
        for line in ("show ID", "verify", "restore ID", "restore --all"):
            self.time_command(line, f"packed: {line}")


def call_in_subprocess(function: Callable[..., T], *arguments: object) -> T:
    """Return the result of calling `function` in a subprocess.

    On Linux a child's peak memory starts at its parent's, so this process must stay small.
    """
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def _list_median_session_ids(home: Path) -> list[str]:
    """Return the ids of the seven top-level sessions around the median size."""
    logs = sorted(home.glob("sessions/*/session-*/*.zstd"), key=lambda log: log.stat().st_size)
    return [log.parent.name for log in logs[max(len(logs) // 2 - 3, 0) :][:7]]
