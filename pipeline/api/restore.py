"""Restores cold sessions."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext

from pipeline.archive.catalog.model import Entry
from pipeline.archive.check import warnings
from pipeline.archive.operations import restore, trash
from pipeline.archive.operations.results import OperationReport, SessionResult, build_failure, build_result
from pipeline.archive.session_lookup import NameResolver, create_session_resolver
from pipeline.archive.store import Store
from pipeline.archive.transaction.lock import open_for_write
from pipeline.dsh import names as dsh_names
from pipeline.notices import ApiResult, Notice, sessions as notices
from pipeline.notices.errors import NotFoundError
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.errors import ColdstoreError
from pipeline.util.formatting import replace_surrogates
from pipeline.util.paths import compile_project_matcher

# Long enough for a typical sweep to finish.
LOCK_TIMEOUT_SECONDS = 20


def restore_sessions(
    store: Store,
    names: Sequence[str] | None,
    *,
    project: str | None = None,
    force: bool = False,
    dry_run: bool = False,
    wait: float = LOCK_TIMEOUT_SECONDS,
) -> ApiResult[OperationReport]:
    """Restore the named sessions with their families, waiting up to `wait` seconds for the lock.

    None for `names` selects all cold sessions, or all of `project`.
    """
    with nullcontext() if dry_run else open_for_write(store, timeout_seconds=wait):
        selected, failures = _select_entries(store, names, project)
        report = restore.restore_entries(store, selected, force=force, dry_run=dry_run)
        report.sessions += failures
        if not (dry_run or store.catalog.get_entries()):
            from pipeline.search.index.update import remove_index_if_empty

            remove_index_if_empty(store)
        absent_names = [result.id for result in failures if result.notice == notices.NOT_COLD()]
        return ApiResult(
            report,
            [
                *report.notices,
                *_describe_other_locations(store, absent_names),
                *warnings.collect_warnings(store, quick=True),
            ],
        )


def preview_restore(store: Store, names: Sequence[str]) -> ApiResult[list[SessionResult]]:
    """Return the sessions that restoring `names` would move, parents first, without reading a log."""
    selected, failures = _select_entries(store, names, None)
    members = (entry for family in restore.expand_cold_families(store, selected) for entry in family)
    return ApiResult([*(build_result(entry, "would-restore", None) for entry in members), *failures])


def _select_entries(
    store: Store, names: Sequence[str] | None, project: str | None
) -> tuple[list[Entry], list[SessionResult]]:
    entries = list(store.catalog.get_entries().values())
    if names is None:
        if project:
            in_project = compile_project_matcher(project, match_name=True)
            entries = [entry for entry in entries if in_project(entry.cwd or "")]
            if not entries:
                raise NotFoundError(notices.NONE_IN_PROJECT(project=project))
        return entries, list_unlisted_failures(store, entries)
    resolver, selected, failures = NameResolver(entries, "cold session"), [], []
    for name in names:
        try:
            selected.append(resolver.find_one(name))
        except NotFoundError:
            failures.append(build_failure(name, notices.NOT_COLD()))
    return selected, failures


def list_unlisted_failures(store: Store, entries: list[Entry]) -> list[SessionResult]:
    """Return a failure for each session or pack on disk that the manifest omits, except the ids of `entries`."""
    directory_ids = (
        replace_surrogates(dsh_names.parse_directory_name(key)) for key in store.catalog.list_unlisted_keys()
    )
    listed_ids = {entry.id for entry in entries}
    names = (*directory_ids, *warnings.find_unlisted_in_packs(store))
    return [build_failure(name, notices.NOT_IN_MANIFEST()) for name in names if name not in listed_ids]


def _describe_other_locations(store: Store, absent_names: list[str]) -> Iterator[Notice]:
    if absent_names:
        yield from warnings.list_unlisted_warnings(store)
        live_resolver = create_session_resolver(store, "live")
        trash_resolver = NameResolver(trash.list_trash_items(store), "item in the trash")
        for name in absent_names:
            locations = []
            with suppress_and_log(ColdstoreError):
                locations.append(notices.LIVE_ALREADY(id=live_resolver.find_matches(name)[0].id))
            with suppress_and_log(ColdstoreError):
                locations.append(notices.IN_THE_TRASH(id=trash_resolver.find_matches(name)[0].id))
            yield from locations or [notices.NO_SUCH_SESSION(where=notices.WHERE["cold session"](), name=name)]
