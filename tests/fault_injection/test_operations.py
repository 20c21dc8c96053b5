"""Kills the process at every system call that writes, and fails each with ENOSPC and EACCES."""

import os
import re

import pytest

from tests.support.durability import IntegrityOracle
from tests.support.faults import FAULTS, inject_fault_at_every_write, run_traced
from tests.support.home import Home
from tests.support.old_formats import (
    ARCHIVE_NAMES,
    assert_restores_exactly,
    assert_tiers_match,
    extract_home,
    list_trashed_ids,
)
from tests.support.packs import find_files_containing

pytestmark = pytest.mark.linux("strace injects the faults")


def create_family(home):
    """Write a parent with two log generations and a subagent. Return the parent's id and an oracle."""
    home.set_policy(keepSubagents=False, indexCold=False)
    parent = home.add_session()
    home.add_session(id=parent, generation=0)
    home.add_session(parent=parent)
    home.write_registry(workspaces={"/work/app": [parent]})
    return parent, IntegrityOracle(home)


@pytest.mark.slow
@pytest.mark.isolated
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("operation", ["sweep", "restore", "delete", "trash restore"])
def test_no_fault_in_a_move_loses_anything(any_home, tmp_path, operation, fault):
    home = any_home
    parent, oracle = create_family(home)
    if operation != "sweep":
        # Deleting then takes a cold parent and a live subagent.
        home.set_policy(keepSubagents=operation != "restore")
        home.run_sweep()
        home.write_registry(workspaces={"/work/app": []})
    if operation == "trash restore":
        home.run("delete", parent, "--yes")
    line = {"sweep": "sweep", "delete": f"delete {parent} --yes"}.get(operation, f"{operation} {parent}")
    expected_tiers = {"sweep": {"cold"}, "restore": {"live"}, "delete": {"trash"}, "trash restore": {"live", "cold"}}[
        operation
    ]
    for code in inject_fault_at_every_write(home, tmp_path, line, fault):
        oracle.assert_nothing_is_lost()
        home.run("resume")
        tiers = set(oracle.assert_recovered().values())
        if code == 0:
            assert tiers == expected_tiers
        oracle.assert_all_restorable()
        assert home.read_workspace_members() == {"/work/app": [parent]}


def assert_readable_before_recovery(home, session_id, operation):
    """Assert that `show` prints the session from a tier that the interrupted `operation` may leave it in."""
    if session_id in home.get_cold_ids():
        assert "hello" in home.run("show", session_id, "--tier", "cold").out
    elif operation == "restore":
        assert "hello" in home.run("show", session_id, "--tier", "live").out
    else:
        # `show` does not read the trash, and `trash list` omits a deletion until its journal is committed.
        assert operation in ("delete", "trash restore")
        assert session_id in list_trashed_ids(home) or (home.cold / "journal.json").exists()


def prepare_pack_operation(home, operation):
    """Prepare `home`, and return the command line, the parent's id, its expected final tier and an oracle."""
    parent, oracle = create_family(home)
    home.run_sweep()
    if operation != "pack":
        home.run("pack", "--all")
    if operation == "repack":
        # The fourth small pack triggers a merge, which includes a session in the trash.
        for index in range(3):
            other = home.add_session()
            oracle.files |= IntegrityOracle(home).files
            oracle.documents |= IntegrityOracle(home).documents
            home.run_sweep()
            if index < 2:
                home.run("pack", other)
            if index == 0:
                home.run("delete", other, "--yes")
    if operation == "trash restore":
        home.run("delete", parent, "--yes")
    lines = {"pack": "pack --all", "repack": "pack --all", "unpack": "unpack --all", "delete": f"delete {parent} --yes"}
    expected_tier = {"restore": "live", "delete": "trash"}.get(operation, "cold")
    return lines.get(operation, f"{operation} {parent}"), parent, expected_tier, oracle


@pytest.mark.slow
@pytest.mark.isolated
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    ("operation", "disk_count"),
    [
        *((operation, 1) for operation in ("pack", "repack", "unpack", "restore", "delete", "trash restore")),
        ("restore", 2),
    ],
)
def test_no_fault_in_work_on_packs_loses_anything(request, tmp_path, operation, disk_count, fault):
    home = Home(tmp_path / "home", cold=request.getfixturevalue("other_disk") / "cold" if disk_count == 2 else None)
    line, parent, expected_tier, oracle = prepare_pack_operation(home, operation)
    for code in inject_fault_at_every_write(home, tmp_path, line, fault):
        oracle.assert_nothing_is_lost()
        assert_readable_before_recovery(home, parent, operation)
        home.run("resume")
        tier = oracle.assert_recovered()[parent]
        if code == 0:
            assert tier == expected_tier
            if operation == "repack":
                assert len(list(home.cold.glob("packs/*.zst"))) == 1
        oracle.assert_all_restorable()
        assert not list(home.cold.glob("packs/*.zst*"))


@pytest.mark.slow
@pytest.mark.isolated
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("line", ["reindex", "search hello", "verify --repair"])
def test_no_fault_in_indexing_or_repair_hides_a_session(home, tmp_path, line, fault):
    home.add_session()
    oracle = IntegrityOracle(home)
    home.run_sweep()
    if line == "search hello":
        # The index is behind, and the search adds to it.
        home.add_session()
        home.set_policy(indexCold=False)
        oracle.files |= IntegrityOracle(home).files
        home.run_sweep()
        home.set_policy(indexCold=True)
    if line == "verify --repair":
        home.set_policy(indexCold=False)
        os.truncate(home.cold / "manifest.json", 40)
    for _ in inject_fault_at_every_write(home, tmp_path, line, fault):
        if line == "verify --repair":
            home.run("verify", "--repair")
        oracle.assert_recovered()


@pytest.mark.slow
@pytest.mark.isolated
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("pack_after_days", [None, 0], ids=["plain", "packed"])
def test_no_fault_in_emptying_the_trash_damages_other_sessions_or_leaves_deleted_text(
    home, tmp_path, fault, pack_after_days
):
    home.set_policy(packAfterDays=pack_after_days)
    home.add_session()
    oracle = IntegrityOracle(home)
    deleted_id = home.add_session("xylograph", title="xylograph")
    home.run_sweep()
    home.set_policy(indexCold=False)
    home.run("delete", deleted_id, "--yes")
    for _ in inject_fault_at_every_write(home, tmp_path, "trash empty --yes", fault):
        home.run("trash", "empty", "--yes")
        oracle.assert_recovered()
        assert find_files_containing("xylograph", home.cold) == []


@pytest.mark.slow
@pytest.mark.isolated
def test_no_kill_in_an_approved_expiry_loses_a_session_or_leaves_destroyed_text(home, tmp_path):
    _, oracle = create_family(home)
    home.run_sweep()
    home.run("delete", home.add_session("xylograph", title="xylograph"), "--yes")
    home.set_policy(deleteAfterDays=1, emptyTrashAfterDays=0)
    home.run("plan", "--redact", "--out", tmp_path / "plan.json")
    for _ in inject_fault_at_every_write(home, tmp_path, "commit plan.json", "kill"):
        oracle.assert_nothing_is_lost()
        home.run("resume")
        home.run("commit", "plan.json")
        assert set(oracle.assert_recovered().values()) == {"trash"}
        assert find_files_containing("xylograph", home.cold) == []


@pytest.mark.slow
@pytest.mark.isolated
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("archive_name", ARCHIVE_NAMES)
def test_no_fault_in_a_migration_loses_anything(tmp_path, archive_name, fault):
    home = extract_home(archive_name, tmp_path)
    home.set_policy(indexCold=False)
    for _ in inject_fault_at_every_write(home, tmp_path, "resume", fault):
        assert_tiers_match(home)
        home.run("verify")
        home.run("resume")
        assert not (home.cold / "trash.json").exists()
        assert_restores_exactly(home)


def test_writes_reach_the_disk_in_the_order_that_the_invariants_need(any_home):
    home = any_home
    session_id = home.add_session()
    calls = "\n".join(call for call in run_traced(home, "sweep", "-y", "-s", "999")[1] if "= -1" not in call)
    patterns = [r"fsync\(.*journal\.json\.", r"rename.*journal\.json\"", rf"fsync\(\d+<{home.cold}>"]
    if home.path in home.cold.parents:
        patterns += [rf"rename.*{home.cold}/sessions/{session_id}\""]
    else:
        patterns += [
            r"fsync\(.*staging/\w+/session\.v4",
            rf"rename.*{home.cold}/sessions/{session_id}\"",
            rf"fsync\(\d+<{home.cold}/sessions>",
        ]
        patterns += [r"unlink.*session\.v4\.jsonl\.zstd\""]
    patterns += [
        rf"fsync\(\d+<{home.cold}/sessions>",
        r"fsync\(.*manifest\.json\.",
        r"rename.*manifest\.json\"",
        rf"fsync\(\d+<{home.cold}>",
        r"fsync\(.*records\.jsonl",
    ]
    for pattern in [*patterns, r"unlink.*journal\.json\""]:
        match = re.search(pattern, calls)
        assert match, pattern
        calls = calls[match.end() :]
