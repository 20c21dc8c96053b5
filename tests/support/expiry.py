"""Helpers for tests of `deleteAfterDays` and `emptyTrashAfterDays`."""

from pipeline.util.clock import DAY_MS
from tests.support.batches import advance_clock


def add_cold_family(home, *, days=400, child_days=400, **options):
    """Write a parent and its subagent with the given idle times, freeze both, and return their ids."""
    parent = home.add_session(days=days, **options)
    child = home.add_session(parent=parent, days=child_days)
    home.set_policy(keepSubagents=False)
    home.run("freeze", parent)
    return parent, child


def get_trash_ids(home):
    """Return the session ids that `trash list` prints."""
    return {row["id"] for row in home.run_json("trash", "list")["sessions"]}


def sweep_on_day(home, day):
    """Run a sweep with the clock `day` days ahead, and return its report."""
    with advance_clock(day * DAY_MS):
        return home.run_json("sweep")
