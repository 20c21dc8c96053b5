"""Answers a query from the index. It rebuilds a damaged index, or uses a temporary one if that fails."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack

from pipeline.notices import ApiResult
from pipeline.search import ranking
from pipeline.search.index import update
from pipeline.search.index.database import CORRUPTION_ERRORS, IndexUnavailableError, open_for_read
from pipeline.search.index.shard import Shard, list_shards
from pipeline.search.index_corpus import IndexCorpus
from pipeline.search.listing import Filters, Page, SearchResults
from pipeline.search.request import SearchRequest
from pipeline.search.tiers import ColdTier, SearchTier
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.errors import ColdstoreError

logger = logging.getLogger(__name__)

_LIVE_LOCK_TIMEOUT_SECONDS = 10


def search_index(
    tiers: Sequence[SearchTier], request: SearchRequest, page: Page, sort: str, *, snippets: bool
) -> ApiResult[SearchResults]:
    """Search the indexes of `tiers`, updating them first where possible, and return one page of results."""

    def run_search(*, rebuild: bool = False, use_stored: bool = True) -> ApiResult[SearchResults]:
        with ExitStack() as stack:
            tier_shards = [
                (shard, tier)
                for tier in tiers
                for shard in _open_shards(stack, tier, request.filters, rebuild=rebuild, use_stored=use_stored)
            ]
            return ranking.rank_sessions(IndexCorpus(tier_shards, request), request, page, sort, snippets=snippets)

    # Corruption can raise an error at any step of a search.
    for rebuild in (False, True):
        with suppress_and_log(*CORRUPTION_ERRORS):
            return run_search(rebuild=rebuild)
    return run_search(use_stored=False)


def _open_shards(
    stack: ExitStack, tier: SearchTier, filters: Filters, *, rebuild: bool, use_stored: bool
) -> list[Shard]:
    """Return the shards of the tier's index, updated if possible, and of a temporary index for the rest."""

    def inspect_index(stack: ExitStack) -> tuple[list[Shard], list[str], bool]:
        """Return the shards, the keys of the sessions that they lack, and whether the index is current."""
        shards = []
        with suppress_and_log(IndexUnavailableError):
            if use_stored:
                database = stack.enter_context(open_for_read(tier.index_path, immutable=tier.store.is_foreign))
                shards = list_shards(database)
                if isinstance(tier, ColdTier) and update.is_current(database, tier.store):
                    return shards, [], True
        removed, missing = update.compare_shards(shards, tier.get_stamps())
        for shard in shards:
            shard.summary.deleted |= removed[shard]
        missing = [key for key in missing if filters.accepts_row(tier.sessions[key])]
        # The cold index must record the manifest's new version, or every search would repeat the comparison.
        return shards, missing, not (missing or any(removed.values()) or (isinstance(tier, ColdTier) and tier.sessions))

    missing = None
    if not rebuild:
        with ExitStack() as first_stack:
            shards, missing, is_current = inspect_index(first_stack)
            if is_current:
                stack.push(first_stack.pop_all())
                return shards
    if use_stored:
        _update_if_unlocked(tier, rebuild, missing)
    shards, missing, _ = inspect_index(stack)
    if missing:
        logger.debug("indexing %d %s sessions in a temporary index", len(missing), tier.name)
        shards += list_shards(
            stack.enter_context(update.open_temporary_index([tier.get_source(key) for key in missing]))
        )
    return shards


def _update_if_unlocked(tier: SearchTier, rebuild: bool, required_keys: list[str] | None) -> None:
    from filelock import FileLock

    from pipeline.archive.transaction.lock import hold_run_lock
    from pipeline.legacy_plugin.loading import require_plugin_unloaded
    from pipeline.util.filesystem import make_directory

    store = tier.store
    with suppress_and_log(ColdstoreError, OSError):
        require_plugin_unloaded(store.home.path)
        if isinstance(tier, ColdTier):
            with hold_run_lock(store, timeout_seconds=0):
                # The manifest may have changed before the lock was acquired.
                update.update_tier(ColdTier(store), rebuild=rebuild, thorough=False)
        elif store.workdir.is_dir():
            make_directory(store.cache_directory)
            with FileLock(store.cache_directory / "live.lock", timeout=_LIVE_LOCK_TIMEOUT_SECONDS, mode=0o600):
                update.update_tier(
                    tier, rebuild=rebuild, thorough=False, only=None if required_keys is None else set(required_keys)
                )
