"""Tells side conversations from subagents in the rows that record only a parent."""

from collections.abc import Sequence
from typing import Any

import msgspec

from pipeline.archive.store import Store
from pipeline.search.tiers import LiveTier


def list_side_ids(store: Store) -> set[str]:
    """Return the ids of the live, cold and trashed side conversations."""
    trashed_entries = (record.entry for record in store.catalog.get_trash_records().values())
    entries = (*store.catalog.get_entries().values(), *trashed_entries)
    live_rows = LiveTier(store).sessions.values()
    return {entry.id for entry in entries if entry.side} | {row.id for row in live_rows if row.side}


def add_side_flags(store: Store, rows: Sequence[object]) -> list[dict[str, Any]]:
    """Return `rows`, which have an `id` and may have a `parent`, as JSON objects with the key `side`."""
    objects: list[dict[str, Any]] = msgspec.to_builtins(list(rows))
    side_ids = list_side_ids(store) if any(row.get("parent") for row in objects) else set()
    return [row | {"side": row["id"] in side_ids} for row in objects]
