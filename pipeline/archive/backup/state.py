"""Stores the state of the backup, and whether the user has a copy of its password. Nothing here starts restic."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from pipeline.archive.backup import live_tier
from pipeline.archive.store import Store
from pipeline.documents import Document, read_cache, write_document
from pipeline.live import marks
from pipeline.notices import Notice, backup as notices
from pipeline.notices.errors import InvalidInputError, LockTimeoutError
from pipeline.policy.model import strip_url_credentials
from pipeline.util import clock, formatting
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import get_file_version, is_within

# The parts of the cold root that a snapshot contains. The index, caches and batches are excluded.
BACKED_UP_DIRECTORIES = ("sessions", "projcache", "packs", "attachments", "trash")
BACKED_UP_FILES = ("manifest.json", "records.jsonl", "trash.json")
_MAX_CHECK_AGE_MS = 30 * clock.DAY_MS


class BackupState(Document, kw_only=True):
    """The content of `backup.json`."""

    # Distinguishes this cold root's snapshots from those of other cold roots in the same repository.
    origin: str = msgspec.field(default_factory=lambda: os.urandom(8).hex())
    # The sources recovered into this cold root: `<origin>@<time of its last snapshot>`, or a snapshot id.
    includes: list[str] = []
    # The time and id of the last snapshot, and the digests of its content and of its repository address.
    at: int | None = None
    snapshot: str | None = None
    content: str | None = None
    repository: str | None = None
    error: Notice | None = None
    failed_at: int | None = None
    # The repository check: the time up to which it has run, its next slice, and what it found.
    checked_at: int | None = None
    next_slice: int = 0
    damage: Notice | None = None


class BackupStatus(Document):
    """The status of the last snapshot. `error` is reported until a backup succeeds."""

    at: int | None
    # Whether the content has changed since the last snapshot.
    behind: bool
    error: Notice | None
    failed_at: int | None
    # The damage that a repository check found. It is reported until a full check passes.
    damage: Notice | None

    def format_age(self) -> str:
        """Return the age of the last snapshot in whole days, hours or minutes."""
        elapsed_ms = max(clock.now_ms() - (self.at or 0), 0)
        if elapsed_ms >= clock.DAY_MS:
            return formatting.format_count(elapsed_ms // clock.DAY_MS, "day")
        minutes = elapsed_ms // clock.MINUTE_MS
        count, unit = (minutes // 60, "hour") if minutes >= 60 else (minutes, "minute")
        return formatting.format_count(count, unit)


def read_state(store: Store) -> BackupState:
    """Return the stored state, or a new one if its file is missing or unreadable."""
    return read_cache(store.root / "backup.json", BackupState) or BackupState()


def write_state(store: Store, state: BackupState) -> None:
    """Replace the stored state with `state`."""
    write_document(store.root / "backup.json", state)


def get_backup_status(store: Store) -> BackupStatus | None:
    """Return the status of the backup, or None if no repository is configured."""
    if not store.policy.backup_repository:
        return None
    state = read_state(store)
    snapshot_time = state.at if state.repository == hash_repository_address(store) else None
    is_current = not has_sessions(store)
    # The command that needs unreadable marks reports them.
    with suppress_and_log(InvalidInputError):
        is_current |= snapshot_time is not None and state.content == hash_content_state(
            store, live_tier.get_version(store)
        )
    return BackupStatus(
        snapshot_time, not is_current, state.error, state.failed_at, state.damage if snapshot_time else None
    )


def is_check_overdue(store: Store) -> bool:
    """Return whether the repository's last check is older than _MAX_CHECK_AGE_MS, or in the future."""
    state = read_state(store)
    if state.checked_at is None or state.damage or state.repository != hash_repository_address(store):
        return False
    return not 0 <= clock.now_ms() - state.checked_at < _MAX_CHECK_AGE_MS


def has_sessions(store: Store) -> bool:
    """Return whether a backup would hold any session."""
    return store.catalog.manifest_path.exists() or live_tier.has_sessions(store)


def get_tier_version(store: Store) -> list[str]:
    """Return a value that changes with every move, including one that is in progress or was rolled back."""
    return [get_file_version(store.root / name) for name in (*BACKED_UP_DIRECTORIES, *BACKED_UP_FILES, "journal.json")]


def hash_content_state(store: Store, live_version: object) -> str:
    """Return a digest of the cold tier's version, the marked ids and `live_version`.

    The marks are hashed by id, because a sweep may rewrite the read marks file without changing any mark.
    """
    read_marks = marks.load_read_marks(store)
    marked_ids = [sorted(marks.load_stored_stars(store)), sorted(read_marks.opened if read_marks else ())]
    return _hash_json([get_tier_version(store), marked_ids, live_version])


def hash_repository_address(store: Store) -> str:
    """Return a digest of the configured repository address, without its credentials."""
    return _hash_json(strip_url_credentials(store.policy.backup_repository or ""))


def _hash_json(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()


@contextmanager
def hold_upload_lock(store: Store) -> Iterator[None]:
    """Hold the upload lock. Raise LockTimeoutError at once if another process holds it."""
    from filelock import FileLock, Timeout

    lock = FileLock(store.root / "backup.lock", mode=0o600)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise LockTimeoutError(notices.UPLOADING()) from None
    try:
        yield
    finally:
        lock.release()


def require_no_upload(store: Store) -> None:
    """Raise LockTimeoutError during an upload, whose sweep has released the run lock but not finished its batch."""
    if store.policy.backup_repository:
        with hold_upload_lock(store):
            pass


class _PasswordRecord(Document):
    # The digest of the repository's address.
    repository: str
    is_confirmed: bool


def _get_record_path(store: Store) -> Path:
    return store.state_directory / "backup-reminder.json"


def is_stored_in_home(store: Store) -> bool:
    """Return whether the password file would be lost together with the sessions."""
    path = store.policy.backup_password_file
    return path is not None and any(is_within(path, root) for root in (store.home.path, store.root))


def record_confirmation(store: Store, *, is_confirmed: bool) -> None:
    """Record whether the user has confirmed a copy of the current repository's password."""
    write_document(_get_record_path(store), _PasswordRecord(hash_repository_address(store), is_confirmed))


def needs_reminder(store: Store) -> bool:
    """Return whether a generated password, or one that is stored in the home, is still unconfirmed."""
    if not (store.policy.backup_repository and store.policy.backup_password_file):
        return False
    record = read_cache(_get_record_path(store), _PasswordRecord)
    if record and record.repository == hash_repository_address(store):
        return not record.is_confirmed
    return is_stored_in_home(store)
