"""Helpers for tests of batches and stages."""

from contextlib import contextmanager

import pytest

from pipeline.util import clock


@contextmanager
def advance_clock(offset_ms):
    """Add `offset_ms` to the current time for the duration of the context."""
    original_now_ms = clock.now_ms
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clock, "now_ms", lambda: original_now_ms() + offset_ms)
        yield


def run_stages_through_move(home):
    """Run the stages up to and including `move`, which leaves the journal uncommitted."""
    for stage in ("scan", "classify", "plan", "move"):
        home.run("run", stage)


def get_batch_states(home):
    """Return the state of each batch, keyed by batch id."""
    return {batch["id"]: batch["state"] for batch in home.run_json("batches")["batches"]}
