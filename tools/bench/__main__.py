"""Prints how long every command takes on seeded homes, and how that compares with the targets."""

import argparse
import compileall
import os
import platform
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path

from tabulate import tabulate

from tools.bench import Target
from tools.bench.limits import build_targets
from tools.bench.timer import Timings
from tools.bench.timing import RunOptions, time_home
from tools.homes import SHAPES

_DEFAULT_SHAPES = ("tiny", "mixed", "many", "delegating", "huge")
_QUICK_SHAPES = ("mixed", "many")


def main() -> None:
    """Time each home named on the command line, and print a table of timings and a table of targets."""
    options = _parse_options()
    # Precompile as an installation does, since PYTHONDONTWRITEBYTECODE may be set.
    for package in ("pipeline", "stages"):
        compileall.compile_dir(Path(__file__).parents[2] / package, quiet=1)
    sources: dict[str, str | Path] = {
        shape: shape for shape in options.shapes or (_QUICK_SHAPES if options.quick else _DEFAULT_SHAPES)
    }
    sources |= {f"real {number}": home for number, home in enumerate(options.real, 1)}
    run_options = RunOptions(options.seed, options.rounds, options.quick, options.baseline)
    results, baseline_results = {}, {}
    with tempfile.TemporaryDirectory(prefix="coldstore-bench-") as scratch:
        for shape, source in sources.items():
            print(f"Timing {shape}…", file=sys.stderr)
            results[shape], baseline_timings = time_home(Path(scratch), source, run_options)
            if baseline_timings:
                baseline_results[shape] = baseline_timings
    software = f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    print(f"{platform.system()}, {os.cpu_count()} cores, {software}, seed {options.seed}\n")
    print(_format_timings("× floor, peak memory", results), end="\n\n")
    if baseline_results:
        print(_format_timings("Baseline: × floor, peak memory", baseline_results), end="\n\n")
    print(_format_targets(results, baseline_results))


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help=f"any of {', '.join(SHAPES)}")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3, help="the huge home gets one, as a real one does with --quick")
    parser.add_argument(
        "--real",
        type=Path,
        action="append",
        default=[],
        metavar="HOME",
        help="also measure a copy of this DSH home; repeatable",
    )
    parser.add_argument("--baseline", metavar="EXECUTABLE", help="also time the main commands of this other build")
    parser.add_argument(
        "--quick", action="store_true", help="time only the main commands, by default on mixed and many"
    )
    options = parser.parse_args()
    if unknown_shapes := set(options.shapes) - SHAPES.keys():
        parser.error(f"unknown shape: {min(unknown_shapes)}")
    if options.baseline and not shutil.which(options.baseline):
        parser.error(f"--baseline is not an executable: {options.baseline}")
    for home in options.real:
        if not (home / "sessions").is_dir():
            parser.error(f"--real has no sessions directory: {home}")
    return options


def _format_timings(title: str, results: dict[str, Timings]) -> str:
    def format_cell(timings: Timings, label: str) -> str:
        if label not in timings.samples:
            return ""
        peak_bytes = timings.peak_bytes.get(label)
        return f"{timings[label] / timings['floor']:.2f}×" + (f" {peak_bytes / 1e6:.0f} MB" if peak_bytes else "")

    columns = results.values()
    rows = [
        ["Stored logs", *(f"{timings.stored_bytes / 1e6:.0f} MB" for timings in columns)],
        ["Cold root, packed", *(f"{timings.packed_root_bytes / timings.stored_bytes:.0%}" for timings in columns)],
        ["Floor", *(f"{timings['floor']:.2f} s" for timings in columns)],
    ]
    labels = dict.fromkeys(label for timings in columns for label in timings.samples if label != "floor")
    rows += [[label, *(format_cell(timings, label) for timings in columns)] for label in labels]
    return tabulate(rows, [title, *results], tablefmt="github")


def _format_targets(results: dict[str, Timings], baseline_results: dict[str, Timings]) -> str:
    targets = list(build_targets(results, baseline_results or results))
    columns = {"Work": [target.label for target in targets]}
    if baseline_results:
        cells = {
            target.label: _format_measurement(target) for target in build_targets(baseline_results, baseline_results)
        }
        columns["Baseline"] = [cells.get(target.label, "") for target in targets]
    columns["Measured"] = list(map(_format_measurement, targets))
    columns["Limit"] = list(map(_format_limit, targets))
    columns["Met"] = list(map(_format_outcome, targets))
    return tabulate(columns, "keys", tablefmt="github", disable_numparse=True)


def _format_measurement(target: Target) -> str:
    return f"{target.measured:.{2 if target.measured < 15 else 1}f}{target.unit}"


def _format_limit(target: Target) -> str:
    return "" if target.limit is None else f"{'at least' if target.is_minimum else 'at most'} {target.limit:g}"


def _format_outcome(target: Target) -> str:
    if target.limit is None:
        return ""
    is_met = target.measured >= target.limit if target.is_minimum else target.measured <= target.limit
    return "yes" if is_met else "**no**"


if __name__ == "__main__":
    main()
