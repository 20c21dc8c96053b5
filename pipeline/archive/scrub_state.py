"""Stores the scrub's progress and the damage it has found. A check writes this file, and a purge redacts it."""

from collections.abc import Callable

import msgspec

from pipeline.archive.store import Store
from pipeline.documents import Document, read_cache, write_document
from pipeline.util.filesystem import remove_file

SCRUB_STATE_FILE_NAME = "last-verify.json"


class ScrubState(Document):
    """The time and the result of the last scrub or full check."""

    at: int
    # The hash value at which the next range starts.
    position: int = 0
    # The `Problem.location` of each problem that has not been repaired.
    damaged: list[str] = []
    problems: int = 0


def read_scrub_state(store: Store) -> ScrubState | None:
    """Return the stored state, or None if its file is missing or unreadable."""
    return read_cache(store.root / SCRUB_STATE_FILE_NAME, ScrubState)


def remove_damage_records(store: Store, is_destroyed: Callable[[str], bool]) -> None:
    """Remove the damaged names for which `is_destroyed` is true. The other damage and the position are kept."""
    path = store.root / SCRUB_STATE_FILE_NAME
    if not (state := read_scrub_state(store)):
        # An unreadable file may still contain such a name.
        remove_file(path, missing_ok=True)
        return
    damaged = [name for name in state.damaged if not is_destroyed(name)]
    if removed_count := len(state.damaged) - len(damaged):
        problem_count = max(state.problems - removed_count, len(damaged))
        write_document(path, msgspec.structs.replace(state, damaged=damaged, problems=problem_count))
