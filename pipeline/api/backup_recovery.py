"""Recovers a home from its backups."""

import dataclasses
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from pipeline.api import setup
from pipeline.api.backup import get_backup_values
from pipeline.api.restore import LOCK_TIMEOUT_SECONDS
from pipeline.archive import ownership
from pipeline.archive.backup import home_metadata, homes, state
from pipeline.archive.backup.contents import SnapshotContents
from pipeline.archive.backup.history import History
from pipeline.archive.backup.recover import Recovery
from pipeline.archive.backup.repair import repair_from_backup
from pipeline.archive.backup.restic import SHORT_ID_LENGTH, Restic
from pipeline.archive.check import verify, warnings
from pipeline.archive.exchange import path_mapping
from pipeline.archive.integrity import Problem
from pipeline.archive.store import Store
from pipeline.archive.transaction.lock import open_for_write
from pipeline.documents import Document
from pipeline.notices import ApiResult, Notice, backup as notices
from pipeline.policy import layers
from pipeline.policy.model import DESCRIPTIONS
from pipeline.search.index import update
from pipeline.util.errors import ColdstoreError
from pipeline.util.filesystem import make_directory, write_atomically

_MAX_LISTED_ID_COUNT = 10


class RecoverResult(Document, kw_only=True):
    """The outcome of a recovery. The first three fields count sessions."""

    recovered: int
    # These were in the trash, and are there again.
    trashed: int
    # These were already here, in any tier.
    present: int
    # The ids of the sessions whose latest version has no intact copy.
    missing_ids: list[str] = msgspec.field(name="lacking")
    # The ids of the recovered sessions that had a pin or a reminder.
    restore_first: list[str]
    # The snapshots that could not be listed completely.
    damaged_snapshots: list[str]
    # The backup that the policy and DSH's files came from.
    snapshot: str
    at: int
    # What `verify` finds afterwards.
    problems: list[Problem]

    @property
    def is_complete(self) -> bool:
        """Whether every session that the repository holds for this home is known to be here and intact."""
        return not (self.missing_ids or self.damaged_snapshots or self.problems)


def recover_home(
    options: layers.GlobalOptions, id_prefix: str | None = None, mappings: Sequence[str] = ()
) -> ApiResult[RecoverResult]:
    """Recover from all snapshots of one home, which `id_prefix` can select. Each of `mappings` is OLD=NEW.

    The home need not exist. Nothing is created until the repository has responded.
    """
    parsed_mappings, store = path_mapping.parse_mappings(mappings), Store(layers.load_settings(options))
    restic = Restic(store.policy)
    restic.check_access()
    snapshots, damaged_ids = restic.list_snapshots()
    if damaged_ids and not homes.group_by_home(store, snapshots):
        raise ColdstoreError(notices.SNAPSHOTS_UNREADABLE(number=len(damaged_ids), ids=format_ids(damaged_ids)))
    home, requested = homes.select_home(store, snapshots, id_prefix)
    ownership.check_placement(store)
    make_directory(store.home.path)
    ownership.check_owner(store, allow_missing_root=bool(options.cold))
    with open_for_write(store, timeout_seconds=LOCK_TIMEOUT_SECONDS):
        history = History(restic, store, home, store.staging_directory)
        heads = history.read_heads(requested)
        primary = heads[0] if requested else _select_primary(store, heads)
        primary_backup = [contents for contents in heads if contents.metadata is primary.metadata]
        # The stars go first, because they keep a sweep and a delete off a session.
        home_metadata.merge_marks(store, primary.metadata)
        messages = _recover_policy(store, primary.metadata.policy)
        if not layers.load_settings(dataclasses.replace(options, flags={})).policy.backup_repository:
            messages.append(notices.REPOSITORY_NOT_IN_POLICY())
        homes.record_recovery(store, home)
        recovery = Recovery(store, history, parsed_mappings, has_stale_logs=primary.metadata.has_session_database)
        recovery.recover_sessions(heads, primary_backup if requested else [])
        messages += home_metadata.recover_storage_files(
            store, primary.metadata, parsed_mappings, save_copies=bool(recovery.recovered)
        )
        problems, repairs = _fetch_absent_files(store, history)
        registry = home_metadata.parse_registry(store, primary.metadata)
        if recovery.recovered:
            update.try_update_cold_index(store)
    recovered_ids = {entry.id for entry in recovery.recovered}
    result = RecoverResult(
        recovered=len(recovered_ids),
        trashed=len(recovery.trashed_ids),
        present=len(recovery.present_ids),
        missing_ids=sorted(recovery.unreadable_ids),
        restore_first=sorted(recovered_ids & (registry.pinned | registry.scheduled)),
        damaged_snapshots=[
            snapshot_id[:SHORT_ID_LENGTH]
            for snapshot_id in (*damaged_ids, *(head.snapshot.id for head in heads if not head.is_complete))
        ],
        snapshot=primary.snapshot.id[:SHORT_ID_LENGTH],
        at=primary.snapshot.created_at,
        problems=problems,
    )
    newer_heads = heads[: heads.index(primary_backup[-1]) + 1]
    earlier_ids = recovered_ids - {session.entry.id for contents in newer_heads for session in contents.sessions}
    source_cwds = {session.entry.initial_cwd for contents in heads for session in contents.sessions}
    source_cwds |= {session.entry.cwd for contents in heads for session in contents.sessions}
    source_cwds |= {entry.imported.cwd for entry in recovery.recovered if entry.imported}
    final_cwds = [entry.cwd for entry in recovery.recovered]
    messages += [*repairs, *path_mapping.collect_warnings(parsed_mappings, source_cwds, final_cwds)]
    if recovery.stale_ids:
        messages.append(notices.STALE_LOGS(number=len(recovery.stale_ids), ids=format_ids(recovery.stale_ids)))
    return ApiResult(result, [*messages, *_describe_result(result, earlier_ids), *warnings.collect_warnings(store)])


def _select_primary(store: Store, heads: list[SnapshotContents]) -> SnapshotContents:
    """Return the newest backup, except one that a wiped home made before it was recovered."""
    local_state = state.read_state(store)
    known_origins = {local_state.origin, *(reference.partition("@")[0] for reference in local_state.includes)}
    backups = [contents for contents in heads if not contents.is_live] or heads
    return next((backup for backup in backups if homes.get_origin(backup.snapshot) not in known_origins), backups[0])


def _fetch_absent_files(store: Store, history: History) -> tuple[list[Problem], list[Notice]]:
    """Fetch the files that the manifest has outlived, and return the remaining problems and what was repaired.

    Damaged files are left to `verify --repair`, because a recovery replaces nothing.
    """
    problems = verify.verify_cold_root(store).problems
    absent = [problem for problem in problems if problem.kind in ("missing", "no-attachment")]
    repairs = repair_from_backup(store, absent, history)
    return verify.verify_cold_root(store).problems if repairs else problems, repairs


def _describe_result(result: RecoverResult, earlier_ids: set[str]) -> Iterator[Notice]:
    for template, ids in (
        (notices.FROM_EARLIER_BACKUPS, earlier_ids),
        (notices.NO_INTACT_COPY, result.missing_ids),
        (notices.SNAPSHOTS_UNREADABLE, result.damaged_snapshots),
    ):
        if ids:
            yield template(number=len(ids), ids=format_ids(ids))
    if result.problems:
        yield notices.RECOVERED_DAMAGED(number=len(result.problems))
    if result.restore_first:
        # The notice is a command to paste, and a script can choose any id.
        yield notices.RESTORE_FIRST(number=len(result.restore_first), ids=shlex.join(result.restore_first))


def format_ids(ids: Iterable[str]) -> str:
    """Return the first of `ids` in sorted order, for a notice."""
    ordered = sorted(ids)
    return ", ".join([*ordered[:_MAX_LISTED_ID_COUNT], "…"] if len(ordered) > _MAX_LISTED_ID_COUNT else ordered)


def _recover_policy(store: Store, saved_policy: Mapping[str, Any]) -> list[Notice]:
    """Write the backed-up policy in dry run, so that a recovery never starts moving sessions.

    An existing policy file is kept, and a differing policy is written beside it.
    """
    path = store.settings.options.policy_path
    values = {key: value for key, value in saved_policy.items() if key in DESCRIPTIONS and key != "dryRun"}
    if exists := path.exists():
        current_policy, path = store.policy.to_public_dict(), path.with_name("policy.recovered.yaml")
        if path.exists() or all(current_policy.get(key) == value for key, value in values.items()):
            return []
    values |= {"dryRun": True, **get_backup_values(store)}
    if store.policy.cold_root:
        values["coldRoot"] = store.policy.cold_root
    write_atomically(path, setup.render_policy({key: (value, "") for key, value in values.items()}).encode())
    return [(notices.POLICY_BESIDE if exists else notices.POLICY_RECOVERED)(path=path)]
