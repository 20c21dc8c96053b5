"""The limits on the commands' times and memory."""

from collections.abc import Iterator

from tools.bench import Target
from tools.bench.timer import Timings

_MANIFEST_BASELINE = "bare load and save of the manifest"
_BASELINE_LABELS = ("floor", "import typer", _MANIFEST_BASELINE, f"packed: {_MANIFEST_BASELINE}")
# Each row has a description, a timing label, a shape, and the maximum time as a multiple of the floor.
_FLOOR_LIMITS = (
    ("First sweep", "sweep, first", "mixed", 2.8),
    ("First sweep", "sweep, first", "many", 4),
    ("First sweep with packing", "packed: sweep, first", "mixed", 9),
    ("`restore --all`", "restore --all", "mixed", 1.5),
    ("`restore --all`", "restore --all", "many", 5),
    ("`restore --all` from packs", "packed: restore --all", "mixed", 3),
    ("`restore --all` from packs", "packed: restore --all", "many", 5),
    ("`plan` with nothing changed", "plan, nothing changed", "mixed", 0.5),
    ("`plan` with nothing changed", "plan, nothing changed", "many", 1.5),
    ("`verify`", "verify", "mixed", 0.6),
    ("`verify` of packs", "packed: verify", "mixed", 1.2),
    ("`search --deep`", "search --deep", "mixed", 1.5),
    ("`search --deep` in packs", "packed: search --deep", "mixed", 1.5),
)


def build_targets(results: dict[str, Timings], reference: dict[str, Timings]) -> Iterator[Target]:
    """Yield each target that can be computed from `results`, which is keyed by shape.

    A tool call is compared with its command in `reference`, which holds the baseline's timings if there is one.
    """
    for shape, timings in results.items():
        yield from _build_latency_targets(shape, timings, reference[shape])
    for description, label, shape, limit in _FLOOR_LIMITS:
        if shape in results and label in results[shape].samples:
            yield Target(f"{description}, {shape}", results[shape][label] / results[shape]["floor"], limit, "× floor")
    if mixed := results.get("mixed"):
        for verb in ("show", "restore"):
            yield Target(
                f"`{verb}` of one packed, mixed", mixed[f"packed: {verb} ID"] / mixed[f"{verb} ID"], 2, "× plain"
            )
        yield Target("Index size, mixed", 100 * mixed.index_bytes / mixed.stored_bytes, 30, "% of the logs")
    for shape, timings in results.items():
        if timings.generations:
            yield from _build_size_targets(shape, timings)
    yield from _build_memory_targets(results)
    first_timings = next(iter(results.values()))
    if "import typer" not in first_timings.samples:
        return  # Only the main commands were timed.
    if huge := results.get("huge"):
        yield from _build_huge_home_targets(huge)
        if many := results.get("many"):
            yield from _build_scaling_targets(many, huge)
    yield Target("`--version`", first_timings["--version"] / first_timings["import typer"], 1.5, "× `import typer`")
    for timings in results.values():
        yield from timings.targets


def _build_latency_targets(shape: str, timings: Timings, reference: Timings) -> Iterator[Target]:
    if shape in ("tiny", "mixed"):
        for verb, label in (("search", "search, common word"), ("list", "list"), ("show", "show ID")):
            yield Target(f"`{verb}`, {shape}", timings[label] / timings["--version"], 2, "× `--version`")
    for name in ("search", "read"):
        if (label := f"{name} tool in DSH") in timings.samples:
            ratio = timings[label] / reference[f"{name} tool's command"]
            yield Target(
                f"The {label} after the first call, {shape}", ratio, 1.2 if shape == "huge" else 0.15, "× its command"
            )


def _build_size_targets(shape: str, timings: Timings) -> Iterator[Target]:
    """Yield the sizes of a real home. Logs of v0 pack best, so their limit covers the whole cold root."""
    is_v0 = timings.generations == [0]
    home = f"{shape} ({', '.join(f'v{generation}' for generation in timings.generations)})"
    for description, size, limit in (
        ("Packs and parity", timings.pack_bytes, 27 if is_v0 else 37),
        ("Index size", timings.index_bytes, None),
        ("Whole cold root", timings.packed_root_bytes, 34 if is_v0 else None),
    ):
        yield Target(f"{description}, {home}", 100 * size / timings.stored_bytes, limit, "% of the logs")


def _build_huge_home_targets(huge: Timings) -> Iterator[Target]:
    startup_seconds = huge["list, empty cold root"]
    for verb in ("freeze", "restore"):
        yield Target(
            f"`{verb}` one, huge, less start-up",
            (huge[f"{verb} ID"] - startup_seconds) / huge[_MANIFEST_BASELINE],
            2,
            "× bare manifest",
        )
    for kind, limit in (("rare", 1.2), ("common", 2), ("common Chinese", 2)):
        yield Target(
            f"`search`, {kind} word, huge", huge[f"search, {kind} word"] / startup_seconds, limit, "× empty `list`"
        )


def _build_scaling_targets(many: Timings, huge: Timings) -> Iterator[Target]:
    growth, worst_label = max(
        (huge[label] / many[label], label)
        for label in huge.samples.keys() & many.samples
        if label not in _BASELINE_LABELS
    )
    yield Target(f"Ten times the sessions; worst is `{worst_label}`", growth, 12, "× the time")
    # A sweep saves the manifest twice: after freezing and after packing.
    for description, label, save_count in (
        ("A sweep of ten", "sweep of ten", 2),
        ("Emptying the trash of one", "trash empty --yes", 1),
    ):
        small, large = (
            timings[f"packed: {label}"] - save_count * timings[f"packed: {_MANIFEST_BASELINE}"]
            for timings in (many, huge)
        )
        yield Target(
            f"{description} beside ten times the sessions, less the manifest", large / small, 1.5, "× the time"
        )


def _build_memory_targets(results: dict[str, Timings]) -> Iterator[Target]:
    for description, is_huge, limit in (("Peak memory", False, 250), ("Peak memory, huge", True, 300)):
        peaks = [
            (peak, label, shape)
            for shape, timings in results.items()
            for label, peak in timings.peak_bytes.items()
            if label not in _BASELINE_LABELS and (shape == "huge") == is_huge
        ]
        if peaks:
            peak, label, shape = max(peaks)
            yield Target(description, peak / 1e6, limit, f" MB in `{label}`, {shape}")
