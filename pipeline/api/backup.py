"""Sets up the backup repository, and runs a backup."""

import dataclasses
import secrets
from pathlib import Path
from typing import Any

import msgspec

from pipeline.api.restore import LOCK_TIMEOUT_SECONDS
from pipeline.api.setup import edit_policy_file
from pipeline.archive import attachments, ownership
from pipeline.archive.backup import live_tier, state
from pipeline.archive.backup.restic import Restic
from pipeline.archive.backup.restic_process import BackupError
from pipeline.archive.backup.upload import upload_backup
from pipeline.archive.check.warnings import collect_warnings
from pipeline.archive.store import Store
from pipeline.archive.transaction.lock import open_for_write
from pipeline.documents import Document
from pipeline.notices import ApiResult, backup as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.policy import editing, layers
from pipeline.policy.model import BACKUP_KEYS
from pipeline.util.filesystem import is_within, remove_file, write_atomically


class BackupInitResult(Document, kw_only=True):
    """The outcome of `initialize_backup`."""

    # Without any login that its address holds.
    repository: str
    created: bool
    # The password, only from the run that generated it.
    password: str | None
    password_file: str | None
    env_file: str | None
    policy: str


class BackupRunResult(Document, kw_only=True):
    """The time of a backup, or None if there was nothing to back up, and the bytes that it added."""

    at: int | None
    size: int = msgspec.field(name="bytes")


def initialize_backup(options: layers.GlobalOptions) -> ApiResult[BackupInitResult]:
    """Create the repository or join an existing one, and only then name it in the policy."""
    store = ownership.open_store(options)
    if not store.policy.backup_repository:
        raise InvalidInputError(notices.NAME_A_REPOSITORY())
    for root in (store.root, store.home.live_root):
        if (location := Path(store.policy.backup_repository)).is_absolute() and is_within(location, root):
            raise InvalidInputError(notices.REPOSITORY_INSIDE(root=root))
    policy, generated_password = store.policy, None
    password_path = Path(policy.backup_password_file or store.state_directory / "backup-password")
    if not Restic(policy).has_password:
        policy = msgspec.structs.replace(policy, backup_password_file=str(password_path))
        if not password_path.exists():
            generated_password = secrets.token_urlsafe(32)
            write_atomically(password_path, f"{generated_password}\n".encode())
    restic = Restic(policy)
    try:
        is_new = _open_or_create_repository(restic)
    except BackupError as failure:
        if generated_password:
            remove_file(password_path)
            if failure.cause.code == notices.WRONG_PASSWORD.code:
                raise InvalidInputError(notices.NEEDS_ITS_PASSWORD(repository=restic.display_address)) from None
        raise
    store = Store(dataclasses.replace(store.settings, policy=policy))
    _write_backup_keys(store)
    if generated_password:
        state.record_confirmation(store, is_confirmed=False)
    if is_new and (backup_state := state.read_state(store)).at:
        state.write_state(store, msgspec.structs.replace(backup_state, at=None, content=None, repository=None))
    result = BackupInitResult(
        repository=restic.display_address,
        created=is_new,
        password=generated_password,
        password_file=policy.backup_password_file,
        env_file=policy.backup_env_file,
        policy=str(options.policy_path),
    )
    is_stored = policy.backup_password_file or policy.backup_env_file
    return ApiResult(result, [] if is_stored else [notices.ONLY_IN_THIS_SHELL()])


def _open_or_create_repository(restic: Restic) -> bool:
    """Return whether the repository had to be created."""
    try:
        restic.check_access()
    except BackupError as failure:
        if failure.cause.code != notices.NO_REPOSITORY.code:
            raise
        restic.create_repository()
        return True
    return False


def get_backup_values(store: Store) -> dict[str, Any]:
    """Return the backup's policy keys, except those that an environment variable sets."""
    values = store.policy.to_dict()
    return {key: values[key] for key in BACKUP_KEYS if values[key] and store.settings.sources.get(key, "")[:1] != "$"}


def _write_backup_keys(store: Store) -> None:
    path = store.settings.options.policy_path

    def set_backup_keys(text: str) -> str:
        for key, value in get_backup_values(store).items():
            if store.settings.sources.get(key) != str(path):
                text = editing.set_value(text, key, editing.quote_string(value))
        return text

    edit_policy_file(path, set_backup_keys)


def confirm_password(store: Store) -> None:
    """Record that the user keeps a copy of the password elsewhere, which ends `doctor`'s reminder."""
    if not store.policy.backup_repository:
        raise InvalidInputError(notices.NOT_SET_UP())
    state.record_confirmation(store, is_confirmed=True)


def run_backup(store: Store) -> ApiResult[BackupRunResult]:
    """Make a backup, whether or not anything has changed."""
    if not store.policy.backup_repository:
        raise InvalidInputError(notices.NOT_SET_UP())
    store.catalog.require_manifest()
    warnings = list(filter(None, [live_tier.get_skip_reason(store)]))
    if not state.has_sessions(store):
        return ApiResult(BackupRunResult(at=None, size=0), warnings or [notices.NOTHING_TO_BACK_UP()])
    with open_for_write(store, timeout_seconds=LOCK_TIMEOUT_SECONDS):
        warnings += attachments.store_attachments(store)
    size = upload_backup(store)
    return ApiResult(BackupRunResult(at=state.read_state(store).at, size=size), warnings + collect_warnings(store))
