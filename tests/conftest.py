"""Fixtures and hooks for all tests: scratch homes, platform markers and namespace isolation."""

import os
import pkgutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests import ROOT
from tests.support.home import WINDOWS, Home
from tests.support.isolation import run_isolated

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

OTHER_DISK = os.environ.get("TESTS_OTHER_DISK", "D:\\" if WINDOWS else "/dev/shm")
# Maps a marker to whether its tests can run on this system, and to its default skip reason.
PLATFORM_MARKERS = {
    "posix": (not WINDOWS, None),
    "linux": (sys.platform == "linux", None),
    "windows": (WINDOWS, "it tests what only Windows does"),
    "isolated": (sys.platform == "linux", "it needs Linux namespaces"),
}
ISOLATED_VARIABLE = "TESTS_ARE_ISOLATED"


@pytest.fixture(autouse=True)
def isolate_user_environment(tmp_path, monkeypatch):
    """Remove the user's settings from the environment, and use a temporary home and working directory."""
    for name in list(os.environ):
        if name.startswith(("COLDSTORE_", "DSH_", "XDG_", "DBUS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    (tmp_path / "user").mkdir()
    windows_names = ["USERPROFILE", "APPDATA", "LOCALAPPDATA"] if WINDOWS else []
    for name in ("HOME", "XDG_RUNTIME_DIR", *windows_names):
        monkeypatch.setenv(name, str(tmp_path / "user"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def home(tmp_path):
    """Return an empty scratch home."""
    return Home(tmp_path / "home")


@pytest.fixture
def other_disk(tmp_path):
    """Yield a temporary directory on a different file system from `tmp_path`."""
    if not os.path.isdir(OTHER_DISK) or os.stat(OTHER_DISK).st_dev == tmp_path.stat().st_dev:
        pytest.skip(f"there is no second file system at {OTHER_DISK}; TESTS_OTHER_DISK names another directory")
    with tempfile.TemporaryDirectory(dir=OTHER_DISK) as path:
        yield Path(path)


@pytest.fixture(params=["one disk", "two disks"])
def any_home(request, tmp_path):
    """Return a home whose cold root is on the same file system or, in a second run, on another."""
    return Home(
        tmp_path / "home", cold=request.getfixturevalue("other_disk") / "cold" if request.param == "two disks" else None
    )


def pytest_runtest_setup(item):
    """Import every module before a Hypothesis test.

    Hypothesis draws on the constants of the loaded modules, and its examples must not depend on the test order.
    """
    if b"from hypothesis" not in item.path.read_bytes():
        return
    for package in ("pipeline", "stages", "tools"):
        for module in pkgutil.walk_packages([str(ROOT / package)], f"{package}."):
            # The last two import what only some platforms have.
            if not module.name.endswith(("__main__", ".win32", ".screenshot")):
                import_module(module.name)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Run an `isolated` test in a child pytest that has its own network and process namespaces."""
    if not pyfuncitem.get_closest_marker("isolated") or ISOLATED_VARIABLE in os.environ:
        return None
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--disable-plugin-autoload",
        "-p",
        "no:cacheprovider",
        f"--basetemp={Path.cwd() / 'inner'}",
        pyfuncitem.nodeid,
    ]
    result = run_isolated(command, ROOT, **{ISOLATED_VARIABLE: "1"})
    if result.returncode:
        pytest.fail(result.stdout + result.stderr, pytrace=False)
    if "1 passed" not in result.stdout:
        pytest.skip(result.stdout)
    return True


def pytest_configure(config):
    """Register the platform markers."""
    config.addinivalue_line("markers", "linux(reason): runs on Linux only, for this reason")
    config.addinivalue_line("markers", "windows: runs on Windows only, or under Wine")


def get_platform_skip_reason(item):
    """Return the reason why the test `item` cannot run on this platform, or None if it can."""
    for name, (can_run, default_reason) in PLATFORM_MARKERS.items():
        if marker := item.get_closest_marker(name):
            if not (reason := next(iter(marker.args), default_reason)):
                raise pytest.UsageError(f"{item.nodeid}: the {name} marker needs a reason")
            if not can_run:
                return reason
    return None


def pytest_collection_modifyitems(items):
    """Skip the tests that are marked for another platform."""
    for item in items:
        if reason := get_platform_skip_reason(item):
            item.add_marker(pytest.mark.skip(reason))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI, report a skip as a failure unless a platform marker caused it."""
    report = yield
    if report.skipped and os.environ.get("CI") and not get_platform_skip_reason(item):
        report.outcome, report.longrepr = "failed", f"In CI a skip is a failure: {report.longrepr}"
    return report
