"""Records the intervals of the system clock that expiry must not count.

A clock that jumps ahead cannot be told from a machine that was switched off. A long interval between two sweeps
therefore adds nothing to any age, which can only delay a deletion.
"""

from collections.abc import Collection

from pipeline.archive.store import Store
from pipeline.batch.directory import parse_id_time
from pipeline.documents import Document, read_document, write_document
from pipeline.util import clock

# The longest interval between two sweeps that counts. A monthly sweep stays below it.
MAX_INTERVAL_MS = 35 * clock.DAY_MS
_FILE_NAME = "expiry-clock.json"
_REMEDY = "Check that the system clock is correct, and then remove the file."


class ExpiryClock(Document, kw_only=True):
    """The content of `expiry-clock.json`."""

    version: int = 1
    observed_at: int
    # The start and the end of each interval that does not count, in ascending order.
    gaps: list[tuple[int, int]] = []
    # The time from which a deletion counts, keyed by its timestamp, which a wrong clock may have written.
    deletion_times: dict[int, int] = {}


def observe_clock(store: Store, deletion_timestamps: Collection[int], batch_id: str) -> ExpiryClock:
    """Return the stored record, advanced to the current time. `batch_id` is the batch that is running."""
    now = clock.now_ms()
    previous = read_document(store.state_directory / _FILE_NAME, ExpiryClock, _REMEDY) or _create_first_record(
        store, deletion_timestamps, batch_id
    )
    # A clock that was set back passes through its gaps again, and that time is real.
    gaps = [(start, min(end, now)) for start, end in previous.gaps if start < now]
    if now - previous.observed_at > MAX_INTERVAL_MS:
        gaps.append((previous.observed_at, now))
    # A deletion that the previous record lacks happened after it, whatever its timestamp says.
    deletion_times = {
        timestamp: min(previous.deletion_times.get(timestamp, max(timestamp, previous.observed_at)), now)
        for timestamp in deletion_timestamps
    }
    return ExpiryClock(observed_at=now, gaps=gaps, deletion_times=deletion_times)


def save_clock(store: Store, record: ExpiryClock) -> None:
    """Write `record` durably. The caller holds the run lock."""
    write_document(store.state_directory / _FILE_NAME, record)


def _create_first_record(store: Store, deletion_timestamps: Collection[int], batch_id: str) -> ExpiryClock:
    """Return a record as of the last batch before `batch_id`, so that a jump since then is detected."""
    batch_times = [parse_id_time(other_id) for other_id in store.batches.list_ids() if other_id != batch_id]
    return ExpiryClock(
        observed_at=max(batch_times or deletion_timestamps or [clock.now_ms()]),
        deletion_times={timestamp: timestamp for timestamp in deletion_timestamps},
    )
