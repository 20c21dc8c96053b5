"""The homes and bundles that earlier releases wrote remain readable, and restore exactly."""

import hashlib
import json
import tarfile

import pytest

from tests.support.home import Home
from tests.support.sample_homes import SHARED

RELEASED = SHARED / "released"


def read_expected(version):
    if not (RELEASED / version).is_dir():
        pytest.skip(f"the released home is not at {RELEASED / version}")
    return json.loads((RELEASED / version / "expected.json").read_bytes())


@pytest.fixture(params=["0.1.0/home", "0.2.0/home", "0.2.0/interrupted"])
def released_home(request, tmp_path):
    expected = read_expected(request.param.partition("/")[0])
    with tarfile.open(RELEASED / f"{request.param}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    policy = (tmp_path / "home/coldstore/policy.yaml").read_bytes()
    home = Home(tmp_path / "home")
    home.policy_file.write_bytes(policy)
    home.expected = expected
    return home


def assert_digests_match(home, digests):
    for name, digest in digests.items():
        assert hashlib.sha256((home.path / name).read_bytes()).hexdigest() == digest


def get_expected_sessions(home, tier):
    return {session_id: session for session_id, session in home.expected["sessions"].items() if session["tier"] == tier}


def assert_home_is_intact(home):
    expected = home.expected
    assert home.run_installed("verify").out == f"all {len(get_expected_sessions(home, 'cold'))} cold sessions verify\n"
    assert home.get_cold_ids() == get_expected_sessions(home, "cold").keys()
    for session_id, session in get_expected_sessions(home, "cold").items():
        assert all(session_id in home.search_ids(word) for word in session["promptWords"])
    assert {row["id"]: row["from"] for row in home.run_json("trash", "list")["sessions"]} == expected["deletedFrom"]
    starred = {row["id"] for row in home.run_json("list", "--starred")["sessions"]}
    assert starred
    assert starred == set(expected["starred"]) & home.get_cold_ids()
    home.run_installed("audit", expected["sweepBatch"])
    home.run_installed("audit", expected["pendingBatch"])
    assert home.run_json("status")["pending"]["id"] == expected["pendingBatch"]
    home.run_installed("trash", "restore", *expected["deletedFrom"])
    home.run_installed("restore", "--all")
    for session in expected["sessions"].values():
        assert_digests_match(home, session["files"])
    assert_digests_match(home, expected.get("attachments", {}))


def test_released_home_is_readable_and_restores_exactly(released_home):
    assert_home_is_intact(released_home)


def test_released_bundle_imports_and_restores_exactly(home):
    home.expected = read_expected("0.2.0")
    home.run_installed("import", RELEASED / "0.2.0/bundle.zip")
    assert home.get_cold_ids() == get_expected_sessions(home, "cold").keys()
    home.run_installed("restore", "--all")
    for session in get_expected_sessions(home, "cold").values():
        assert_digests_match(home, session["files"])
    assert_digests_match(home, home.expected["attachments"])


def test_released_home_restores_exactly_after_packing(released_home):
    released_home.run_installed("pack", "--all")
    assert not list(released_home.cold.glob("sessions/*"))
    assert_home_is_intact(released_home)
