"""Verifies, repairs, reindexes, packs and unpacks the cold tier on request."""

from collections.abc import Sequence

from pipeline.api.restore import list_unlisted_failures
from pipeline.archive.catalog.manifest import clear_manifest_cache
from pipeline.archive.catalog.model import Entry
from pipeline.archive.check import repair, scrub, verify, warnings
from pipeline.archive.disk_usage import measure_disk_usage
from pipeline.archive.operations import pack
from pipeline.archive.operations.results import OperationReport
from pipeline.archive.session_lookup import NameResolver, create_session_resolver
from pipeline.archive.store import Store
from pipeline.archive.transaction.lock import open_for_write
from pipeline.documents import Document
from pipeline.notices import ApiResult, Notice, packs as notices
from pipeline.notices.archive import NOT_REINDEXED, REINDEXED
from pipeline.notices.backup import NOT_REPAIRED
from pipeline.notices.errors import InvalidInputError, NotFoundError
from pipeline.search.index import update
from pipeline.search.index.verify import find_index_problems
from pipeline.util.errors import ColdstoreError


class PackResult(Document):
    """The ids that were packed, and whether no selected session was skipped or failed."""

    packed: list[str]
    # The disk space that was freed, in bytes. It is negative if usage grew.
    freed: int
    ok: bool


def pack_sessions(store: Store, names: Sequence[str] | None) -> ApiResult[PackResult]:
    """Pack the named cold sessions. None for `names` selects all, however recently they were used."""
    with open_for_write(store):
        selected, usage_before = _select_entries(store, names), measure_disk_usage(store)
        outcome = pack.pack_entries(store, selected, shrink_all=names is None)
        problems = outcome.skipped + outcome.errors
        is_complete = not problems and not (names is None and warnings.list_unlisted_warnings(store))
    result = PackResult(outcome.packed, usage_before.used_bytes - measure_disk_usage(store).used_bytes, is_complete)
    return ApiResult(result, problems + warnings.collect_warnings(store))


def unpack_sessions(store: Store, names: Sequence[str] | None) -> ApiResult[OperationReport]:
    """Unpack the named cold sessions into plain directories. None for `names` selects all."""
    with open_for_write(store):
        report = pack.unpack_entries(store, entries := _select_entries(store, names))
        reminders = [notices.PACKED_AGAIN()] if report.sessions and store.policy.pack_after_days is not None else []
        if names is None:
            report.sessions += list_unlisted_failures(store, entries)
        return ApiResult(report, report.notices + reminders + warnings.collect_warnings(store))


def _select_entries(store: Store, names: Sequence[str] | None) -> list[Entry]:
    entries = store.catalog.get_entries().values()
    if names is None:
        return list(entries)
    resolver, selected = NameResolver(entries, "cold session"), {}
    for name in names:
        try:
            entry = resolver.find_one(name)
        except NotFoundError:
            raise NotFoundError(
                notices.FREEZE_FIRST(id=create_session_resolver(store).find_matches(name)[0].id)
            ) from None
        selected[entry.key] = entry
    return list(selected.values())


def verify_cold_tier(store: Store) -> ApiResult[verify.VerifyResult]:
    """Verify the cold root and its index, and record the check. Of a foreign root, only the files are verified."""
    clear_manifest_cache()
    result = verify.verify_cold_root(store)
    if store.is_foreign:
        return ApiResult(result)
    scrub.record_full_check(store, result)
    if not any(problem.kind == "manifest" and problem.id is None for problem in result.problems):
        result.problems += find_index_problems(store)
    return ApiResult(result, warnings.collect_warnings(store, quick=True))


def repair_cold_tier(store: Store) -> ApiResult[verify.VerifyResult]:
    """Repair from parity and from the backup, rebuild the index, and return the problems that remain."""
    clear_manifest_cache()
    with open_for_write(store, recover=False):
        repairs = [*repair.repair_cold_root(store), *_repair_from_backup(store), *_try_rebuild_index(store)]
        result = verify_cold_tier(store)
    result.data.repairs = list(map(str, repairs))
    result.data.is_backup_unsearched = any(notice.code == NOT_REPAIRED.code for notice in repairs)
    return result


def _repair_from_backup(store: Store) -> list[Notice]:
    """Repair from the backup. A recovered home has snapshots even if its policy names no repository."""
    from pipeline.archive.backup import state

    if not (store.policy.backup_repository or state.read_state(store).includes):
        return []
    from pipeline.archive.backup.repair import repair_from_backup

    return repair_from_backup(store, verify.verify_cold_root(store).problems)


def rebuild_index(store: Store) -> ApiResult[update.UpdateResult]:
    """Rebuild the search index from the cold logs. Raise InvalidInputError if the policy disables it."""
    if not store.policy.index_cold:
        raise InvalidInputError("The policy has `indexCold: false`, so there is no index to build.")
    with open_for_write(store):
        return ApiResult(update.update_cold_index(store, rebuild=True), warnings.collect_warnings(store))


def _try_rebuild_index(store: Store) -> list[Notice]:
    """Rebuild the index and report a failure as a notice, because a full disk must not fail a repair."""
    if not store.policy.index_cold:
        return []
    try:
        return [REINDEXED(number=update.update_cold_index(store, rebuild=True).added)]
    except ColdstoreError as error:
        update.remove_indexes(store)
        return [NOT_REINDEXED(cause=error.notice or str(error))]
