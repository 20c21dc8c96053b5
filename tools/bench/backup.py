"""Measures backup, recovery, upload size and import. It works on copies of the home, and needs restic."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from pipeline.policy.layers import GlobalOptions, load_settings
from tools.bench import Target
from tools.bench.commands import get_tree_size, measure_seconds, run_coldstore, write_policy
from tools.homes import SHAPES, Shape, write_home


def measure_targets(home: Path, shape: str, seed: int) -> Iterator[Target]:
    """Yield the backup and import targets, for the mixed shape only."""
    if shape == "mixed":
        for measure in (_measure_uploads, _measure_imports):
            with tempfile.TemporaryDirectory() as scratch:
                yield from measure(home, Path(scratch), seed)


def _measure_uploads(home: Path, scratch: Path, seed: int) -> Iterator[Target]:
    home_copy = shutil.copytree(home, scratch / "home")
    repository, invocation_log = scratch / "repository", scratch / "starts"
    # This wrapper precedes restic on the PATH, and appends one byte to the log for each invocation.
    (wrapper := scratch / "restic").write_text(
        f'#!/bin/sh\necho >> "{invocation_log}"\nexec "{shutil.which("restic")}" "$@"\n'
    )
    wrapper.chmod(0o700)
    variables = {"PATH": f"{scratch}{os.pathsep}{os.environ['PATH']}", "RESTIC_CACHE_DIR": str(scratch / "cache")}
    run = partial(run_coldstore, home_copy, **variables)
    run("backup", "init", repository)
    backup_seconds = measure_seconds(run, "backup", "run")
    recover_arguments = ["backup", "recover", repository, "--password-file", _get_password_file(home_copy)]
    recover_seconds = measure_seconds(
        partial(run_coldstore, **variables), write_policy(scratch / "new"), *recover_arguments
    )
    verify_seconds = measure_seconds(run, "verify")
    yield Target("`backup run`, first, mixed", backup_seconds / verify_seconds, None, "× `verify`")
    yield Target("`backup recover`, mixed", recover_seconds / verify_seconds, None, "× `verify`")
    invocation_count = len(invocation_log.read_text())
    repository_bytes = get_tree_size(repository)
    assert invocation_count > 2, f"restic ran only {invocation_count} times, so no backup was made"
    run("sweep")
    yield Target(
        "Starts of restic in a sweep with nothing new", len(invocation_log.read_text()) - invocation_count, 0, ""
    )
    mixed = SHAPES["mixed"]
    live_bytes = get_tree_size(home_copy / "sessions")
    write_home(home_copy, Shape(10, mixed.median_steps, mixed.sigma), seed + 1)
    added_bytes = get_tree_size(home_copy / "sessions") - live_bytes
    assert json.loads(run("sweep", "--json"))["totals"]["frozen"] == 10
    yield Target(
        "Upload for ten new sessions, mixed",
        (get_tree_size(repository) - repository_bytes) / added_bytes,
        1.5,
        "× their size",
    )


def _get_password_file(home: Path) -> str:
    return load_settings(GlobalOptions(str(home), None, None, {})).policy.backup_password_file or ""


def _measure_imports(home: Path, scratch: Path, seed: int) -> Iterator[Target]:
    run_coldstore(home, "export", "--all", "--out", bundle := scratch / "sessions.zip")
    seconds_by_source = {}
    for name, source in (("a bundle", bundle), ("a packed cold root", home / "coldstore")):
        seconds_by_source[name] = measure_seconds(
            run_coldstore, target := write_policy(scratch / name), "import", source
        )
    # The baseline is the first sweep of the same sessions.
    run_coldstore(target, "restore", "--all")
    shutil.rmtree(target / "coldstore")
    sweep_seconds = measure_seconds(run_coldstore, write_policy(target), "sweep")
    for name, import_seconds in seconds_by_source.items():
        yield Target(f"`import` of {name}, mixed", import_seconds / sweep_seconds, 1, "× first sweep")
