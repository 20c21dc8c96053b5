"""The restic commands that the backup uses, for restic 0.14 or later."""

import json
import os
import re
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

import msgspec

from pipeline.archive.backup.restic_process import (
    CONNECT_TIMEOUT_SECONDS,
    TRANSFER_TIMEOUT_SECONDS,
    BackupError,
    ResticOutput,
    ResticProcess,
)
from pipeline.notices import Notice, backup as notices
from pipeline.policy.model import Policy
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.paths import AnyPath, to_display_path

_EXIT_INCOMPLETE_SNAPSHOT = 3
SHORT_ID_LENGTH = 8
# These two keep a command line below the Windows limit of 32,767 characters.
_MAX_PATTERN_COUNT = 100
_MAX_ID_COUNT = 400
_DAMAGED_SNAPSHOT = re.compile(r"<snapshot/([0-9a-f]+)>\)?: (?:invalid data|ciphertext)")
_DAMAGED_INDEX = re.compile(r"<index/[0-9a-f]+>\)?: (?:invalid data|ciphertext)")


class Snapshot(msgspec.Struct, frozen=True):
    """One row of `restic snapshots --json`."""

    id: str
    time: datetime
    hostname: str = ""
    tags: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    original: str | None = None

    @property
    def stable_id(self) -> str:
        """The short id that the upload returned. Changing the tags changes `id`, but not this."""
        return (self.original or self.id)[:SHORT_ID_LENGTH]

    @property
    def created_at(self) -> int:
        """The snapshot's time in epoch milliseconds."""
        return round(self.time.timestamp() * 1000)


class SnapshotList(NamedTuple):
    """The readable snapshots, oldest first, and the id prefixes of those whose file is damaged."""

    snapshots: list[Snapshot]
    damaged_ids: list[str]


class UploadResult(NamedTuple):
    """A new snapshot, by its stable id. `read_error` says why some of the requested files are not in it."""

    snapshot_id: str
    added_bytes: int
    read_error: Notice | None


class CheckResult(NamedTuple):
    """What `restic check` found. `damage` is None for an intact repository."""

    damage: Notice | None
    damaged_pack_ids: list[str]
    damaged_snapshot_ids: list[str]


class _Node(msgspec.Struct, gc=False):
    type: str = ""
    path: str = ""
    size: int = 0


class Restic:
    """The repository that a policy names. Every method raises Failure."""

    def __init__(self, policy: Policy) -> None:
        self._process = ResticProcess(policy)
        # The repository's address without any login, and whether a password is configured.
        self.display_address, self.has_password = self._process.display_address, self._process.has_password

    @cached_property
    def version(self) -> tuple[int, int]:
        """The major and minor version of the installed restic."""
        match = re.search(rb"restic (\d+)\.(\d+)", self._run_checked(["version"], CONNECT_TIMEOUT_SECONDS).stdout)
        return (int(match[1]), int(match[2])) if match else (0, 0)

    def check_access(self) -> None:
        """Check that the repository responds and accepts the password."""
        self._run_checked(["cat", "config", "--no-lock"], CONNECT_TIMEOUT_SECONDS)

    def create_repository(self) -> None:
        """Initialize the repository."""
        self._run_checked(["init"], CONNECT_TIMEOUT_SECONDS)

    def list_snapshots(self) -> SnapshotList:
        """List the snapshots of every program and machine that uses the repository."""
        command, timeout = ["snapshots", "--json", "--no-lock"], 5 * CONNECT_TIMEOUT_SECONDS
        outputs = [self._run_checked(command, timeout, allow_damage=True)]
        damaged_ids = set(_DAMAGED_SNAPSHOT.findall(outputs[0].stderr))
        # Older releases skip a damaged snapshot. Newer ones stop at it, so the others are requested by id.
        while failed := next((output for output in outputs if output.exit_code), None):
            all_ids = self._run_checked(["list", "snapshots", "--no-lock"], timeout).stdout.decode().split()
            ids = [snapshot_id for snapshot_id in all_ids if not snapshot_id.startswith(tuple(damaged_ids))]
            outputs = [self._run_checked([*command, *batch], timeout, allow_damage=True) for batch in _split_ids(ids)]
            new_ids = set(_DAMAGED_SNAPSHOT.findall("".join(output.stderr for output in outputs))) - damaged_ids
            if not new_ids and any(output.exit_code for output in outputs):
                raise BackupError(self._process.describe_error(failed))
            damaged_ids |= new_ids
        try:
            batches = [msgspec.json.decode(output.stdout, type=list[Snapshot] | None) or [] for output in outputs]
        except ValueError as error:
            raise BackupError(notices.RESTIC_FAILED(repository=self.display_address, cause=error)) from None
        snapshots = sorted((snapshot for batch in batches for snapshot in batch), key=lambda snapshot: snapshot.time)
        return SnapshotList(snapshots, sorted(damaged_ids))

    def create_snapshot(
        self, directory: AnyPath, paths: Sequence[str], tags: Sequence[str], options: Sequence[str] = ()
    ) -> UploadResult:
        """Make a snapshot that has `paths`, which are relative to `directory`, at its top."""
        command = ["backup", "--json", "--quiet", "--files-from-raw=-", f"--tag={','.join(tags)}", *options]
        stdin = b"".join(os.fsencode(path) + b"\0" for path in paths)
        output = self._process.execute_command(command, cwd=directory, stdin=stdin)
        if output.exit_code == 1 and "snapshot" in output.stderr and "invalid data" in output.stderr:
            # The search for a parent snapshot fails on any damaged snapshot file, and --force skips it.
            output = self._process.execute_command([*command, "--force"], cwd=directory, stdin=stdin)
        for line in reversed(output.stdout.splitlines()) if output.exit_code in (0, _EXIT_INCOMPLETE_SNAPSHOT) else ():
            with suppress_and_log(ValueError, KeyError, TypeError):
                summary = json.loads(line)
                read_error = self._process.describe_error(output, directory) if output.exit_code else None
                return UploadResult(summary["snapshot_id"][:SHORT_ID_LENGTH], summary["data_added"], read_error)
        raise BackupError(self._process.describe_error(output, directory))

    def set_tags(self, snapshot_id: str, tags: Sequence[str]) -> None:
        """Replace the tags of a snapshot."""
        output = self._run_checked(["tag", "--set", ",".join(tags), snapshot_id])
        # restic only warns on failure. An append-only repository warns too, but has the retagged snapshot.
        if output.stderr and not any(
            snapshot.stable_id == snapshot_id and snapshot.tags == tuple(tags)
            for snapshot in self.list_snapshots().snapshots
        ):
            raise BackupError(self._process.describe_error(output))

    def forget_snapshots(self, snapshot_ids: Sequence[str]) -> None:
        """Remove snapshots. Their data stays in the repository until `prune`."""
        for batch in _split_ids(snapshot_ids):
            self._run_checked(["forget", *batch])

    def prune_data(self) -> None:
        """Remove all unreferenced data. By default restic would keep up to 5% of it."""
        self._run_checked(["prune", "--max-unused=0"])

    def list_files(self, snapshot_id: str) -> dict[str, int] | None:
        """Return each file's size by its path from the top of the snapshot, or None if the listing is damaged."""
        output = self._read_snapshot(["ls", "--json", "--no-lock", snapshot_id])
        if output.exit_code:
            return None
        nodes = msgspec.json.Decoder(_Node).decode_lines(output.stdout)
        return {node.path.removeprefix("/"): node.size for node in nodes if node.type == "file"}

    def download_snapshot(self, snapshot_id: str, directory: str, paths: Sequence[str] = ()) -> str | None:
        """Restore at least `paths`, or the whole snapshot if there are none, into `directory`.

        Damage in the repository does not raise. The result is restic's error output, which names each file that
        is absent or incomplete, or None if restic could not start on the snapshot.
        """
        if len(paths) > _MAX_PATTERN_COUNT:
            paths = sorted({path.partition("/")[0] for path in paths})
        patterns = ["--include=/" + re.sub(r"[*?[\\]", "?", path) for path in paths]
        command = ["restore", snapshot_id, "--no-lock", "--target", to_display_path(directory)]
        output = self._read_snapshot([*command, *patterns] if len(paths) <= _MAX_PATTERN_COUNT else command, directory)
        if not output.exit_code:
            return ""
        return output.stderr if re.search(r"There were \d+ errors", output.stderr) else None

    def check_data(self, subset: str | None = None) -> CheckResult:
        """Check the repository's structure, and read the data in `subset` (restic's `n/t`), or all of it."""
        # An exclusive lock would make other machines' backups fail for as long as the check runs.
        output = self._process.execute_command(
            ["check", "--no-lock", f"--read-data-subset={subset}" if subset else "--read-data"]
        )
        if not output.exit_code:
            return CheckResult(None, [], [])
        error = self._process.describe_error(output)
        if error.code not in (notices.REPOSITORY_DAMAGED.code, notices.RESTIC_FAILED.code):
            raise BackupError(error)
        pack_ids = re.findall(r"(?:Pack ID does not match, want|^pack) ([0-9a-f]{64})", output.stderr, re.MULTILINE)
        damage = notices.REPOSITORY_DAMAGED(**error.values)
        return CheckResult(damage, sorted(set(pack_ids)), sorted(set(_DAMAGED_SNAPSHOT.findall(output.stderr))))

    def rebuild_index(self) -> None:
        """Rebuild the repository's index from its pack files. This removes no data."""
        self._run_checked(["repair", "index"] if self.version >= (0, 16) else ["rebuild-index"])

    def repair_packs(self, pack_ids: Sequence[str], directory: str) -> None:
        """Replace damaged pack files by their intact blobs, and save the originals in `directory`. Needs 0.17."""
        for batch in _split_ids(pack_ids):
            self._run_checked(["repair", "packs", *batch], cwd=directory)

    def _read_snapshot(self, arguments: Sequence[str], *paths: AnyPath) -> ResticOutput:
        """Run a command that reads a snapshot. One damaged index file stops all of them, so it is rebuilt."""
        output = self._process.execute_command(arguments)
        if output.exit_code and _DAMAGED_INDEX.search(output.stderr):
            self.rebuild_index()
            output = self._process.execute_command(arguments)
        if output.exit_code:
            error = self._process.describe_error(output, *paths)
            is_damage = error.code in (notices.REPOSITORY_DAMAGED.code, notices.RESTIC_FAILED.code)
            if not is_damage or re.search("no space left|not enough space", output.stderr):
                raise BackupError(error)
        return output

    def _run_checked(
        self,
        arguments: Sequence[str],
        timeout: int = TRANSFER_TIMEOUT_SECONDS,
        *,
        cwd: AnyPath | None = None,
        allow_damage: bool = False,
    ) -> ResticOutput:
        """Run a command, and raise if it fails. `allow_damage` exempts a failure on a damaged snapshot file."""
        output = self._process.execute_command(arguments, timeout, cwd=cwd)
        if output.exit_code and not (allow_damage and _DAMAGED_SNAPSHOT.search(output.stderr)):
            raise BackupError(self._process.describe_error(output))
        return output


def _split_ids(ids: Sequence[str]) -> list[Sequence[str]]:
    return [ids[start : start + _MAX_ID_COUNT] for start in range(0, len(ids), _MAX_ID_COUNT)]
