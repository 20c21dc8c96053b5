"""Injects a fault into the writes of the marks and of the usage history."""

import pytest

from tests.support.faults import inject_fault_at_every_write

pytestmark = [pytest.mark.isolated, pytest.mark.slow]


def get_starred_ids(home):
    return {row["id"] for row in home.run_json("list", "--starred")["sessions"]}


@pytest.mark.parametrize("fault", ["kill", "ENOSPC"])
def test_no_fault_in_starring_loses_a_star_or_leaves_an_outdated_replica(home, tmp_path, fault):
    home.set_policy(indexCold=False)
    first_id, second_id = home.add_session(), home.add_session()
    home.run_sweep()
    home.run("star", first_id)
    replica_path = home.cold / "stars.copy.json"
    for code in inject_fault_at_every_write(home, tmp_path, f"star {second_id}", fault):
        assert get_starred_ids(home) >= ({first_id, second_id} if code == 0 else {first_id})
        if replica_path.exists():
            assert replica_path.read_bytes() == (home.cold / "stars.json").read_bytes()


def test_no_kill_in_emptying_the_trash_loses_or_doubles_usage(home, tmp_path):
    def read_totals():
        return home.run_json("usage")["totals"] | {"bytes": 0}

    home.set_policy(indexCold=False)
    session_id = home.add_session()
    expected = read_totals()
    home.run("delete", session_id, "--yes")
    for _ in inject_fault_at_every_write(home, tmp_path, "trash empty --yes", "kill", only_renames=True):
        assert read_totals() == expected
        home.run("trash", "empty", "--yes")
        assert read_totals() == expected
