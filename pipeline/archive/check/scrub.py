"""Verifies part of the cold tier in each sweep, so that every byte is read about once a month."""

import zlib

from pipeline.archive.check.verify import VerifyResult, verify_cold_root
from pipeline.archive.integrity import Problem
from pipeline.archive.scrub_state import SCRUB_STATE_FILE_NAME, ScrubState, read_scrub_state
from pipeline.archive.store import Store
from pipeline.documents import write_cache
from pipeline.util import clock

SCRUB_PERIOD_MS = 30 * clock.DAY_MS
# A name's CRC-32 is its position in the hash space. The scrub advances through it with time, and wraps around.
_HASH_SPACE_SIZE = 1 << 32


def scrub_next_range(store: Store) -> list[Problem]:
    """Verify the hash range that is due, and return its problems.

    Known damage is verified again on every call, so that it is reported until it is repaired.
    """
    now = clock.now_ms()
    state = read_scrub_state(store) or ScrubState(now)
    # If the clock was set back, the elapsed time is unknown, so one day is assumed.
    elapsed_ms = now - state.at if now >= state.at else clock.DAY_MS
    range_size = min(elapsed_ms * _HASH_SPACE_SIZE // SCRUB_PERIOD_MS, _HASH_SPACE_SIZE)
    damaged = set(state.damaged)
    result = verify_cold_root(
        store,
        lambda name: name in damaged or (zlib.crc32(name.encode()) - state.position) % _HASH_SPACE_SIZE < range_size,
    )
    _write_state(store, result, now, (state.position + range_size) % _HASH_SPACE_SIZE)
    return result.problems


def record_full_check(store: Store, result: VerifyResult) -> None:
    """Store the `result` of a full check and restart the scrub, unless the cold root has no manifest."""
    if store.catalog.manifest_path.exists():
        _write_state(store, result, clock.now_ms(), 0)


def _write_state(store: Store, result: VerifyResult, now: int, position: int) -> None:
    damaged = sorted({problem.location for problem in result.problems if problem.location})
    write_cache(store.root / SCRUB_STATE_FILE_NAME, ScrubState(now, position, damaged, len(result.problems)))
