"""Any order of sweeping, packing, restoring, deleting, expiry, starring and crashing, against a model of the tiers."""

import itertools
import os
import shutil
import sys
import tempfile
import traceback
from pathlib import Path

import pytest
from hypothesis import settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from tests.support.durability import IntegrityOracle
from tests.support.expiry import get_trash_ids
from tests.support.faults import EXCEPTION_EXIT_CODE
from tests.support.home import NO_RETENTION, Home

session_indexes = st.integers(0, 3)
CRASH_EXIT_CODE = 9
MUTATING_EVENTS = ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.utime")


def run_until_crash(home, arguments, mutation_count):
    """Run a command in a forked child that exits abruptly after `mutation_count` file system mutations.

    Return the command's exit code, `CRASH_EXIT_CODE`, or `EXCEPTION_EXIT_CODE` if the command raised an exception.
    """
    mutation_indexes = itertools.count()

    def crash_at_limit(event, _arguments):
        if event in MUTATING_EVENTS and next(mutation_indexes) >= mutation_count:
            os._exit(CRASH_EXIT_CODE)

    if (pid := os.fork()) == 0:
        try:
            sys.addaudithook(crash_at_limit)
            os._exit(home.run(*arguments, code=None).code)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(EXCEPTION_EXIT_CODE)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


class TierStateMachine(RuleBasedStateMachine):
    def __init__(self, base, cold_base):
        super().__init__()
        self.scratch = [Path(tempfile.mkdtemp(dir=parent)) for parent in (base, cold_base)]
        self.home = home = Home(self.scratch[0], self.scratch[1])
        home.set_policy(keepSubagents=False, **NO_RETENTION)
        self.parent = home.add_session()
        self.child = home.add_session(parent=self.parent)
        self.ids = [self.parent, self.child, home.add_session(), home.add_session(generation=0)]
        # Another home has a copy of the last session only. An import makes its files private.
        (home.documents / f"{self.ids[3]}.json").chmod(0o600)
        self.old_home = Home(self.scratch[0] / "old")
        for path in (home.get_directory(self.ids[3]), home.documents):
            shutil.copytree(path, self.old_home.path / path.relative_to(home.path))
        self.oracle = IntegrityOracle(home)
        self.tiers = dict.fromkeys(self.ids, "live")
        self.starred_ids = set()
        self.is_expiry_enabled = False

    def get_family_in_tier(self, session_id, tier):
        related = [self.parent, self.child] if session_id in (self.parent, self.child) else [session_id]
        return {member_id for member_id in related if self.tiers[member_id] == tier}

    @rule()
    def run_sweep(self):
        expected_ids = {
            member_id
            for member_id in self.ids
            if self.tiers[member_id] == "live" and not self.get_family_in_tier(member_id, "live") & self.starred_ids
        }
        expired_ids = {
            member_id
            for member_id in self.ids
            if self.is_expiry_enabled
            and self.tiers[member_id] == "cold"
            and not self.get_family_in_tier(member_id, "live")
            and not self.get_family_in_tier(member_id, "cold") & self.starred_ids
        }
        assert self.home.run_sweep() == expected_ids
        self.tiers |= dict.fromkeys(expired_ids, "trash")
        self.tiers |= dict.fromkeys(expected_ids, "cold")

    @rule(index=session_indexes)
    def restore_session(self, index):
        is_cold = self.tiers[self.ids[index]] == "cold"
        self.home.run("restore", self.ids[index], code=0 if is_cold else 1)
        self.tiers |= dict.fromkeys(self.get_family_in_tier(self.ids[index], "cold") if is_cold else (), "live")

    @rule(verb=st.sampled_from(["pack", "pack", "unpack"]), index=session_indexes)
    def pack_or_unpack_session(self, verb, index):
        """Pack or unpack a single session, so that small packs accumulate and trigger a merge."""
        self.home.run(verb, self.ids[index], code=0 if self.tiers[self.ids[index]] == "cold" else 1)

    @rule(days=st.sampled_from([0, 0, None]))
    def set_deletion_age_and_sweep(self, days):
        self.home.set_policy(deleteAfterDays=days)
        self.is_expiry_enabled = days is not None
        self.run_sweep()

    @rule(mutation_count=st.integers(0, 40))
    def crash_destruction(self, mutation_count):
        """Interrupt a sweep that destroys one more session, while pins protect the sessions of the model."""
        self.home.run("delete", expired_id := self.home.add_session(), "--yes")
        self.home.write_registry(pinned=self.ids)
        self.home.set_policy(emptyTrashAfterDays=0)
        assert run_until_crash(self.home, ["sweep"], mutation_count) in (0, CRASH_EXIT_CODE)
        self.oracle.assert_nothing_is_lost()
        self.home.run_sweep()
        assert expired_id not in get_trash_ids(self.home)
        self.home.set_policy(emptyTrashAfterDays=None)
        self.home.write_registry()

    @rule(days=st.sampled_from([None, 0]))
    def set_pack_age(self, days):
        self.home.set_policy(packAfterDays=days)

    @rule(index=session_indexes)
    def delete_session(self, index):
        session_id = self.ids[index]
        subtree = [session_id, self.child] if session_id == self.parent else [session_id]
        deleted_ids = {member_id for member_id in subtree if self.tiers[member_id] != "trash"}
        allowed = session_id in deleted_ids and not deleted_ids & self.starred_ids
        self.home.run("delete", session_id, "--yes", code=0 if allowed else 1)
        self.tiers |= dict.fromkeys(deleted_ids if allowed else (), "trash")

    @rule(index=session_indexes)
    def restore_from_trash(self, index):
        origins = {row["id"]: row["from"] for row in self.home.run_json("trash", "list")["sessions"]}
        if self.ids[index] in origins:
            restored = {row["id"] for row in self.home.run_json("trash", "restore", self.ids[index])["sessions"]}
            assert self.ids[index] in restored
            assert restored <= self.get_family_in_tier(self.ids[index], "trash")
            self.tiers |= {member_id: origins[member_id] for member_id in restored}

    @rule(index=session_indexes, starred=st.booleans())
    def set_star(self, index, starred):
        if self.tiers[session_id := self.ids[index]] != "trash":
            self.home.run("star" if starred else "unstar", session_id)
            (self.starred_ids.add if starred else self.starred_ids.discard)(session_id)

    @rule()
    def uninstall(self):
        deletable_paths = self.home.run_json("uninstall", "--yes")["deletable"]
        assert bool(deletable_paths) == ("trash" not in self.tiers.values())
        self.tiers |= {session_id: "live" for session_id, tier in self.tiers.items() if tier == "cold"}

    @rule(mutation_count=st.integers(0, 15))
    def import_old_home(self, mutation_count):
        """Import the last session, with a crash first. If it is live, DSH deletes it beforehand."""
        if self.tiers[session_id := self.ids[3]] == "trash":
            return
        if self.tiers[session_id] == "live":
            shutil.rmtree(self.home.get_directory(session_id))
            (self.home.documents / f"{session_id}.json").unlink()
        assert run_until_crash(self.home, ["import", self.old_home.path], mutation_count) in (0, CRASH_EXIT_CODE)
        self.home.run("import", self.old_home.path)
        self.tiers[session_id] = "cold"

    @rule(
        line=st.sampled_from(
            [
                "sweep",
                "restore --all",
                "delete ID --yes",
                "trash restore ID",
                "pack --all",
                "uninstall --yes",
                "unpack --all",
            ]
        ),
        index=session_indexes,
        mutation_count=st.integers(0, 25),
    )
    def crash_command(self, line, index, mutation_count):
        exit_code = run_until_crash(self.home, line.replace("ID", self.ids[index]).split(), mutation_count)
        # Exit codes 1 and 2 are refusals, since the command may not apply to the session's tier.
        assert exit_code in (0, 1, 2, CRASH_EXIT_CODE)
        self.oracle.assert_nothing_is_lost()
        self.home.run("resume")
        before, self.tiers = self.tiers, self.oracle.assert_recovered()
        assert all(self.tiers[member_id] == "live" for member_id in self.starred_ids if before[member_id] == "live")
        assert all(self.tiers[member_id] != "trash" for member_id in self.starred_ids)

    @invariant()
    def assert_tiers_match_the_model(self):
        assert self.oracle.assert_recovered() == self.tiers

    def teardown(self):
        self.oracle.assert_all_restorable()
        for directory in self.scratch:
            shutil.rmtree(directory)


@pytest.mark.slow
@pytest.mark.posix("a crash is a fork that exits")
def test_any_sequence_of_operations_and_crashes(any_home):
    machine = lambda: TierStateMachine(any_home.path, any_home.cold)  # noqa: E731
    run_state_machine_as_test(machine, settings=settings(max_examples=15, stateful_step_count=25))
