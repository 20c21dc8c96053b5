"""Adds the newly cold sessions to the search index. A failure undoes nothing, and the next run tries again."""

from pipeline.archive.store import Store
from pipeline.batch.model import Batch, IndexResult
from pipeline.notices.errors import describe_error
from pipeline.search.index import prefetch, update
from pipeline.util.system_causes import get_system_cause


def run(batch: Batch, store: Store) -> None:
    """Update the cold index, and set `batch.index` to the number of added sessions and any errors."""
    try:
        spool = prefetch.take_spool(store)
        update.remove_index_if_empty(store)
        is_enabled = store.policy.index_cold and store.catalog.get_entries()
        result = update.update_cold_index(store, extract_cache=spool) if is_enabled else update.UpdateResult()
    except Exception as error:  # No indexing error may prevent the batch from finishing.
        batch.index = IndexResult(0, [describe_error(error) or repr(error)], get_system_cause(error))
    else:
        # `verify` reports damage to older sessions, which would otherwise fail every sweep.
        frozen_ids = (outcome.id for outcome in batch.list_outcomes("frozen"))
        batch.index = IndexResult(
            result.added, [result.problems[session_id] for session_id in frozen_ids if session_id in result.problems]
        )
