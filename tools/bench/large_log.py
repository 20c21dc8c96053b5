"""Measures one log of 1.8 GB uncompressed, which exceeds the largest that users have reported."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from tools.bench import Target
from tools.bench.commands import COLDSTORE, NO_PACKING_POLICY, measure_process, write_policy
from tools.homes import write_large_session


def measure_targets(home: Path, shape: str, seed: int) -> Iterator[Target]:
    """Yield the export time and peak memory targets, with the huge shape only."""
    if shape != "huge":
        return
    with tempfile.TemporaryDirectory(prefix="coldstore-bench-") as scratch:
        scratch_home = write_policy(Path(scratch, "home"), NO_PACKING_POLICY)
        session_id = write_large_session(scratch_home, seed, 1_800_000_000)
        commands = (
            ["sweep"],
            ["export", session_id, "--out", f"{scratch}/session.md"],
            ["pack", session_id],
            ["restore", session_id],
        )
        (sweep_seconds, export_seconds, *_), peaks = zip(
            *(measure_process(scratch_home, [COLDSTORE, *arguments]) for arguments in commands), strict=True
        )
    yield Target("Markdown export of a log of 1.8 GB raw", export_seconds / sweep_seconds, 1.5, "× its sweep")
    yield Target("Peak memory in freezing, exporting, packing and restoring it", max(peaks) / 1e6, 300, " MB")
