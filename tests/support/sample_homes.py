"""Locates the sample homes that real DSH builds wrote, and generates those of the installed DSH on demand."""

import os
import sys
import tempfile
import zlib
from importlib.util import find_spec
from pathlib import Path

import pytest
from filelock import FileLock

from tests import ROOT
from tests.support.isolation import run_isolated

SHARED = Path(os.environ.get("TESTS_SHARED", ROOT.parent / "shared"))
INSTALLED_DSH_SAMPLES = ("v4-0.2.1rc2", "uncompressed", "custom-root")
DSH_SAMPLES = [
    *INSTALLED_DSH_SAMPLES,
    *("v3-0.1.5rc1", "v0-0.1.2rc1", "v0-0.1.1rc1", "v0-0.1.0rc8-web", "upgraded-v0-to-v4", "upgraded-v3-to-v4"),
    "v4-0.4.1",
]
# It already has a cold tier, which coldstore 0.2.0 wrote before DSH was upgraded.
UPGRADED_SAMPLE = "upgraded-0.2.1-to-0.4.1"


def get_sample_directory(name):
    """Return the directory with `home` and `expected.json` for the sample `name`, or skip the test."""
    if (shared_directory := SHARED / "samples" / name).is_dir():
        return shared_directory
    if name not in INSTALLED_DSH_SAMPLES or not find_spec("deepseek_harness"):
        pytest.skip(f"the DSH that writes this home is not installed, and it is not at {shared_directory}")
    # The cache is keyed by a checksum of the writer, so that a change to the writer invalidates it.
    cache = ROOT / ".samples" / f"{zlib.crc32((ROOT / 'tests/support/sample_writer.py').read_bytes()):08x}"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / f"{name}.lock"):
        if not (cache / name).is_dir():
            staging_directory = tempfile.mkdtemp(dir=cache)
            result = run_isolated([sys.executable, "-m", "tests.support.sample_writer", name, staging_directory], ROOT)
            assert result.returncode == 0, result.stdout + result.stderr
            os.rename(staging_directory, cache / name)
    return cache / name
