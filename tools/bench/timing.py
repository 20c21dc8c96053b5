"""Times the commands on one home, each as a whole process."""

import random
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from pipeline.dsh import names
from pipeline.util import clock
from tools.bench import Target
from tools.bench.commands import (
    COLDSTORE,
    NO_PACKING_POLICY,
    NO_RETENTION_POLICY,
    write_policy,
)
from tools.bench.timer import CommandTimer, Timings, call_in_subprocess
from tools.homes import RARE_WORD, SHAPES, write_home
from tools.logs import SessionLog
from tools.prose import COMMON_CHINESE_WORD, COMMON_WORD, get_prose

_MANIFEST_BASELINE_SCRIPT = """
import orjson, os, sys, time
start = time.perf_counter()
with open(sys.argv[1], "rb") as old, open(sys.argv[2], "wb") as new:
    new.write(orjson.dumps(orjson.loads(old.read())))
    new.flush()
    os.fsync(new.fileno())
print(time.perf_counter() - start)
"""
_QUICK_REPEATS = 3
# This many daily sweeps trigger one merge of small packs.
_DAILY_SWEEP_COUNT = 5
_TOOL_CALL_SHAPES = ("tiny", "mixed", "huge")
# Each module measures one feature on a home that has just been swept.
_FEATURE_MODULES = ("search", "page", "plugin", "mcp", "listing", "backup", "large_log")


class RunOptions(NamedTuple):
    """The settings of a benchmark run. `baseline` is the executable of another build, which runs the main commands."""

    seed: int
    rounds: int
    quick: bool
    baseline: str | None


class _FullTimer(CommandTimer):
    """Times every command, in addition to the main ones."""

    def time_every_command(self, *, with_tool_calls: bool) -> None:
        """Time one round of every command. All sessions are live before and afterwards."""
        self.time_live_tier_commands()
        self.time_first_sweep()
        self.time_command("sweep --if-due", "sweep, not due")
        self.time_command("resume")
        self.time_cold_tier_commands()
        self.time_write_commands()
        self.time_packing_sweep()
        if with_tool_calls:
            self.time_tool_calls()
        self.time_pack_commands()
        self.time_command("restore --all", "packed: restore --all")

    def time_live_tier_commands(self) -> None:
        """Time the commands that run before the first sweep."""
        self.reset_cold_root()
        for _ in range(2 * _QUICK_REPEATS):
            self.time_process("import typer", [sys.executable, "-c", "import typer"])
            self.time_command("--version")
        self.time_command("--help")
        self.time_command("plan", "plan, first")
        self.time_command("plan", "plan, nothing changed", 2)
        for line in ("audit last", "replay last", "batches", "discard", "run scan", "status", "init", "schedule show"):
            self.time_command(line)
        for line in ("star ID", "unstar ID", "mark-read --all", "plugin install", "plugin status", "plugin remove"):
            self.time_command(line)
        self.time_command("list --live")
        self.time_command(f"search --live {RARE_WORD}", "search --live")

    def time_cold_tier_commands(self) -> None:
        """Time the commands that read unpacked cold sessions."""
        empty_home = write_policy(self.home.with_name("empty"))
        for _ in range(2 * _QUICK_REPEATS):
            self.time_process("list, empty cold root", [COLDSTORE, "list", "--home", str(empty_home)])
            for kind, word in (("rare", RARE_WORD), ("common", COMMON_WORD), ("common Chinese", COMMON_CHINESE_WORD)):
                self.time_command(f"search {word}", f"search, {kind} word")
        self.time_command(f"search --deep {RARE_WORD}", "search --deep")
        self.time_command("show ID", repeats=_QUICK_REPEATS)
        for line in (
            "show ID --around 3",
            "show ID --grep WORD",
            "show ID --last 3",
            "list",
            "export ID",
            "verify",
            "usage",
            "usage --files",
            "doctor",
            "doctor --secrets",
            "reindex",
        ):
            self.time_command(line)
        self.time_command("export --all --out OUT", "export --all")
        shutil.rmtree(self.output_path)
        self.time_command("export --all --format bundle --out OUT", "export --all --format bundle")
        self.output_path.unlink()

    def time_manifest_baseline(self, label: str) -> None:
        """Time a plain JSON load and save of the manifest."""
        paths = self.cold / "manifest.json", self.home.with_name("copy.json")
        self.timings.samples[label].append(
            float(subprocess.check_output([sys.executable, "-c", _MANIFEST_BASELINE_SCRIPT, *paths]))
        )

    def time_write_commands(self) -> None:
        """Time the commands that move sessions between tiers. All sessions are live afterwards."""
        for _ in range(_QUICK_REPEATS):
            self.time_manifest_baseline("bare load and save of the manifest")
            self.time_command("restore ID")
            self.time_process(
                "freeze ID", [COLDSTORE, "freeze", self.session_id, "--policy", str(self.write_no_retention_policy())]
            )
        self.time_command("restore --all")
        self.time_floor()
        (self.cold / "restored.json").unlink()
        self.time_command("plan", "plan, after a restore")
        self.time_command("commit last")
        for line in ("delete ID --yes", "trash list", "trash restore ID", "undo last"):
            self.time_command(line)

    def time_pack_commands(self) -> None:
        """Time the commands that work on packed sessions."""
        self.time_command("show ID", "packed: show ID", _QUICK_REPEATS)
        self.time_command(f"search --deep {RARE_WORD}", "packed: search --deep")
        for line in ("verify", "usage", "doctor", "status", "unpack ID", "pack ID"):
            self.time_command(line, f"packed: {line}")
        # Each of these sessions is restored from a full pack.
        for session_id in self.other_ids[:3]:
            self.time_command(f"restore {session_id}", "packed: restore ID")

    def time_daily_sweeps(self) -> None:
        """Time small sweeps and permanent deletions. This must run last, because it adds and deletes sessions."""
        for day in range(_DAILY_SWEEP_COUNT):
            call_in_subprocess(_write_ten_sessions, self.home, self.seed, day)
            self.time_command("sweep", "packed: sweep of ten")
            self.time_manifest_baseline("packed: bare load and save of the manifest")
        for session_id in self.other_ids[3:]:
            self.time_command(f"delete {session_id} --yes", "packed: delete ID --yes")
            self.time_command("trash empty --yes", "packed: trash empty --yes")
        self.time_command("verify --repair", "packed: verify --repair")

    def write_no_retention_policy(self) -> Path:
        """Write a policy under which a session that was just restored can be frozen, and return its path."""
        path = self.home.with_name("no-retention.yaml")
        path.write_text(NO_PACKING_POLICY + NO_RETENTION_POLICY)
        return path


def time_home(scratch: Path, source: str | Path, options: RunOptions) -> tuple[Timings, Timings | None]:
    """Return the timings of this build and of the baseline, on the shape or a copy of the real home in `source`."""
    home, is_real = scratch / "home", isinstance(source, Path)
    if isinstance(source, Path):
        shutil.copytree(source / "sessions", home / "sessions")
    else:
        call_in_subprocess(write_home, home, SHAPES[source], options.seed)
    policy = NO_RETENTION_POLICY if is_real else ""
    timer = _FullTimer(home, options.seed, policy)
    baseline = CommandTimer(home, options.seed, policy, options.baseline) if options.baseline else None
    if is_real:
        generations = {names.parse_generation(path.name) for path in home.glob("sessions/*/*/*")}
        timer.timings.generations = sorted(generation for generation in generations if generation is not None)
    if baseline:
        baseline.timings.samples["floor"] = timer.timings.samples["floor"]
        baseline.timings.generations = timer.timings.generations
    # The builds alternate, because a machine's speed drifts.
    for index in range(1 if source == "huge" or (is_real and options.quick) else options.rounds):
        with_tool_calls = index == 0 and source in _TOOL_CALL_SHAPES
        if baseline:
            baseline.time_main_commands(with_tool_calls=with_tool_calls)
        if options.quick:
            timer.time_main_commands(with_tool_calls=with_tool_calls)
        else:
            timer.time_every_command(with_tool_calls=with_tool_calls)
    if not options.quick:
        timer.time_packing_sweep()
        timer.timings.targets += call_in_subprocess(_measure_features, home, str(source), options.seed)
        timer.time_pack_commands()
        timer.time_daily_sweeps()
    shutil.rmtree(home)
    return timer.timings, baseline.timings if baseline else None


def _write_ten_sessions(home: Path, seed: int, day: int) -> None:
    rng, prose = random.Random(f"{seed} {day}"), get_prose(seed)
    for index in range(10):
        log = SessionLog(f"session-{day}0{index}", "/home/dev/daily", clock.now_ms() - 31 * clock.DAY_MS)
        log.add_prompt(prose.generate_text(rng, 90, chinese=False)).add_answer(
            prose.generate_text(rng, 30_000, chinese=False)
        ).write(home)


def _measure_features(home: Path, shape: str, seed: int) -> list[Target]:
    modules = [import_module(f"tools.bench.{name}") for name in _FEATURE_MODULES]
    return [target for module in modules for target in module.measure_targets(home, shape, seed)]
