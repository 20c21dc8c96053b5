"""Lists, checks and prunes the backup repository."""

import tempfile
from collections.abc import Callable

from pipeline.api import backup
from pipeline.api.backup_recovery import format_ids
from pipeline.api.restore import LOCK_TIMEOUT_SECONDS
from pipeline.archive import ownership
from pipeline.archive.backup import homes, state
from pipeline.archive.backup.check import check_repository, remove_damaged_files
from pipeline.archive.backup.contents import read_contents
from pipeline.archive.backup.forget import DEFAULT_RETENTION, Retention, find_missing_sessions, plan_forget
from pipeline.archive.backup.history import History
from pipeline.archive.backup.restic import SHORT_ID_LENGTH, Restic
from pipeline.archive.backup.upload import upload_backup
from pipeline.archive.check import verify
from pipeline.archive.store import Store
from pipeline.archive.transaction.lock import open_for_write
from pipeline.documents import Document
from pipeline.notices import ApiResult, backup as notices
from pipeline.notices.errors import NotFoundError
from pipeline.policy import layers
from pipeline.util import clock
from pipeline.util.errors import ColdstoreError
from pipeline.util.paths import to_extended_path


class BackupSummary(Document):
    """One backup, by the short id of its snapshot."""

    id: str
    at: int


class HomeSummary(Document, kw_only=True):
    """One home in the repository, as of its latest backup."""

    snapshot: str
    at: int
    host: str
    # The path of its cold root.
    path: str | None
    # The number of live and cold sessions.
    sessions: int
    is_local: bool
    # Newest first.
    backups: list[BackupSummary]


class CheckSummary(Document):
    """The state of the repository after `check_backup`."""

    intact: bool
    repaired: bool = False


class ForgetResult(Document, kw_only=True):
    """The outcome of `forget_backups`. The lists hold short snapshot ids."""

    removed: list[str]
    protected: list[str]
    kept_backups: int
    keeps_destroyed_text: bool


def list_homes(options: layers.GlobalOptions) -> ApiResult[list[HomeSummary]]:
    """Describe each home in the repository. The local home need not exist, and nothing is written to it."""
    store = Store(layers.load_settings(options))
    restic = Restic(store.policy)
    restic.check_access()
    snapshots, damaged_ids = restic.list_snapshots()
    summaries = []
    for home in homes.group_by_home(store, snapshots):
        with tempfile.TemporaryDirectory(prefix="coldstore-") as directory:
            contents = read_contents(restic, store, home.latest, to_extended_path(directory))
        stored_count = sum(not session.trash_name for session in contents.sessions)
        summaries.append(
            HomeSummary(
                snapshot=home.latest.id[:SHORT_ID_LENGTH],
                at=home.latest.created_at,
                host=home.latest.hostname,
                path=homes.get_cold_root(home.latest),
                sessions=stored_count + contents.metadata.live_session_count,
                is_local=home.is_local,
                backups=[BackupSummary(row.id[:SHORT_ID_LENGTH], row.created_at) for row in reversed(home.backups)],
            )
        )
    warning = notices.SNAPSHOTS_UNREADABLE(number=len(damaged_ids), ids=format_ids(damaged_ids))
    return ApiResult(summaries, [warning] if damaged_ids else [])


def check_backup(options: layers.GlobalOptions, *, repair: bool = False) -> ApiResult[CheckSummary]:
    """Read the whole repository. `repair` replaces its damaged data with the home's."""
    store = ownership.open_store(options) if repair else Store(layers.load_settings(options))
    restic = Restic(store.policy)
    result = check_repository(store, restic)
    if not (result.damage and repair):
        return ApiResult(CheckSummary(intact=not result.damage), [result.damage] if result.damage else [])
    _require_complete_home(store, restic)
    with state.hold_upload_lock(store):
        messages = remove_damaged_files(store, restic, result)
    upload_backup(store, reread=True)
    if check_repository(store, restic).damage:
        return ApiResult(CheckSummary(intact=False), [*messages, notices.EARLIER_SNAPSHOTS_DAMAGED()])
    return ApiResult(CheckSummary(intact=True, repaired=True), messages)


def _require_complete_home(store: Store, restic: Restic) -> None:
    """Raise if the repository may hold the only intact copy of something, since a repair takes data out of use."""
    _require_intact_cold_tier(store)
    snapshots = restic.list_snapshots().snapshots
    if (home := homes.find_local_home(store, snapshots)) is None:
        if homes.group_by_home(store, snapshots):
            raise NotFoundError(notices.NO_LOCAL_SNAPSHOT())
        return
    with open_for_write(store, timeout_seconds=LOCK_TIMEOUT_SECONDS):
        history = History(restic, store, home, store.staging_directory)
        missing_ids = set[str]().union(*find_missing_sessions(store, history, history.read_heads()).values())
    if missing_ids:
        raise ColdstoreError(notices.RECOVER_BEFORE_REPAIR(number=len(missing_ids), ids=format_ids(missing_ids)))


def _require_intact_cold_tier(store: Store) -> None:
    # An attachment that was lost before its session froze is reported for good, and no snapshot has it.
    if problems := [problem for problem in verify.verify_cold_root(store).problems if problem.kind != "no-attachment"]:
        raise ColdstoreError(notices.COLD_TIER_DAMAGED(number=len(problems)))


def forget_backups(
    store: Store,
    keep_last: int | None,
    keep_daily: int | None,
    keep_monthly: int | None,
    *,
    force: bool,
    confirm: Callable[[int], None],
) -> ApiResult[ForgetResult]:
    """Make a backup, then remove the local home's other snapshots, except the retained and protected ones.

    `confirm` gets the number of snapshots to remove, and raises to cancel.
    """
    retention = Retention(keep_last or 0, keep_daily or 0, keep_monthly or 0)
    restic = Restic(store.policy)
    if not force:
        _require_intact_cold_tier(store)
    if not (uploaded := backup.run_backup(store)).data.at:
        raise NotFoundError(uploaded.notices[0])
    with state.hold_upload_lock(store):
        if (home := homes.find_local_home(store, restic.list_snapshots().snapshots)) is None:
            raise NotFoundError(notices.NO_LOCAL_SNAPSHOT())
        with open_for_write(store, timeout_seconds=LOCK_TIMEOUT_SECONDS):
            history = History(restic, store, home, store.staging_directory)
            plan = plan_forget(store, history, retention if any(retention) else DEFAULT_RETENTION, force=force)
        if plan.removed:
            confirm(len(plan.removed))
        restic.forget_snapshots([snapshot.id for snapshot in plan.removed])
        # Also with nothing to forget: an interrupted upload or an earlier run may have left data behind.
        restic.prune_data()
        if not plan.keeps_destroyed_text:
            with open_for_write(store, timeout_seconds=LOCK_TIMEOUT_SECONDS), store.catalog.transaction() as manifest:
                manifest.prune_destructions(clock.now_ms())
        if state.read_state(store).damage:
            check_repository(store, restic)
    result = ForgetResult(
        removed=[snapshot.id[:SHORT_ID_LENGTH] for snapshot in plan.removed],
        protected=[snapshot.id[:SHORT_ID_LENGTH] for snapshot in dict.fromkeys([*plan.protected, *plan.damaged_ids])],
        kept_backups=plan.kept_backup_count,
        keeps_destroyed_text=plan.keeps_destroyed_text,
    )
    messages = list(uploaded.notices)
    if plan.protected:
        ids = format_ids(plan.missing_ids or result.protected)
        messages.append(notices.SNAPSHOTS_PROTECTED(number=len(plan.protected), ids=ids))
    for snapshot, damaged_ids in plan.damaged_ids.items():
        messages.append(notices.INTACT_COPY_KEPT(snapshot=snapshot.id[:SHORT_ID_LENGTH], ids=format_ids(damaged_ids)))
    if plan.keeps_destroyed_text:
        messages.append(notices.DESTROYED_TEXT_KEPT())
    return ApiResult(result, messages)
