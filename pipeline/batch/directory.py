"""Stores the batch files of a working directory, and records which batch is pending review."""

import calendar
import codecs
import os
import re
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from pipeline.batch.model import FORMAT_VERSION, ID_PATTERN, Batch
from pipeline.documents import Document, read_cache, read_document, write_cache, write_document
from pipeline.legacy_plugin import files as plugin_files
from pipeline.notices import sweep as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.util import clock
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import get_file_version, list_names, read_bytes, remove_file

MAX_BATCH_BYTES = 1 << 30


class BatchSummary(Document):
    """The state and the counts of one batch, which are cached so that a listing need not read the batch."""

    id: str
    command: str
    state: str
    now: int
    planned: int
    frozen: int
    cleared: int
    failed: int
    # The number of sessions whose facts the batch contains.
    listed: int
    trimmed: bool = False
    committed_at: int | None = None
    planned_deletions: int = 0
    planned_destructions: int = 0
    deleted: int = 0
    destroyed: int = 0

    @property
    def has_changes(self) -> bool:
        """Return whether the batch froze, cleared, deleted or destroyed anything."""
        return bool(self.frozen or self.cleared or self.deleted or self.destroyed)


class _VersionHeader(Document):
    version: Any = None


def parse_id_time(batch_id: str) -> int:
    """Return the timestamp in `batch_id` in epoch milliseconds, or 0 if it has none."""
    with suppress_and_log(ValueError):
        return calendar.timegm(time.strptime(batch_id[:15], "%Y%m%d-%H%M%S")) * 1000 + int(batch_id[16:19])
    return 0


def generate_batch_id(existing_ids: Iterable[str]) -> str:
    """Return a new id from the current time. It sorts after `existing_ids` even if the clock was set back."""
    timestamp_ms = max(clock.now_ms(), parse_id_time(max(existing_ids, default="")) + 1)
    return (
        time.strftime("%Y%m%d-%H%M%S", time.gmtime(timestamp_ms // 1000))
        + f"-{timestamp_ms % 1000:03}-{os.urandom(2).hex()}"
    )


def read_batch(path: Path) -> Batch:
    """Read the batch at `path`. Raise InvalidInputError if it is unreadable, invalid, too large or too new."""
    try:
        if path.stat().st_size > MAX_BATCH_BYTES:
            raise InvalidInputError(notices.BATCH_TOO_LARGE(path=path))
        content = read_bytes(path).removeprefix(codecs.BOM_UTF8)
        version = msgspec.json.decode(content, type=_VersionHeader).version
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InvalidInputError(notices.BATCH_TOO_NEW(path=path, version=version))
        return msgspec.json.decode(content, type=Batch)
    except msgspec.ValidationError as error:
        raise InvalidInputError(notices.NOT_A_BATCH(path=path, cause=error)) from None
    except (OSError, ValueError, RecursionError) as error:
        raise InvalidInputError(notices.BATCH_UNREADABLE(path=path, cause=getattr(error, "strerror", error))) from None


def get_batch_state(batch: Batch) -> str:
    """Return the retirement reason or the non-real mode of `batch`, or else "unfinished", "failed" or "done"."""
    if batch.retired:
        return batch.retired
    if batch.mode != "real":
        return batch.mode if batch.plan else "unfinished"
    if not batch.notify:
        return "unfinished"
    return "failed" if batch.errors else "done"


def _build_summary(batch: Batch) -> BatchSummary:
    expiry = batch.scan.expiry if batch.scan else None
    return BatchSummary(
        id=batch.id,
        command=batch.command,
        state=get_batch_state(batch),
        now=batch.now,
        planned=len(batch.get_planned_causes()),
        frozen=len(batch.list_outcomes("frozen")),
        cleared=len(batch.move.cleared) if batch.move else 0,
        failed=len(batch.list_outcomes("failed")) + len(batch.list_deletion_outcomes("failed")),
        listed=(len(batch.scan.sessions) if batch.scan else 0)
        + (len(expiry.cold) + len(expiry.trash) if expiry else 0),
        committed_at=batch.committed_at,
        trimmed=bool(batch.scan and batch.scan.omitted),
        planned_deletions=len(batch.list_planned_deletions()),
        planned_destructions=len(batch.plan.destructions) if batch.plan else 0,
        deleted=len(batch.list_deletion_outcomes("deleted")),
        destroyed=batch.maintenance.destroyed if batch.maintenance else 0,
    )


class BatchDirectory:
    """The batch files of one working directory."""

    def __init__(self, workdir: Path) -> None:
        self.directory = workdir / "batches"
        self.pending_path = workdir / "pending.json"
        self._catalog_path = workdir / "cache" / "batches.json"
        self._written_summaries: dict[str, tuple[str, BatchSummary]] = {}

    def get_path(self, batch_id: str) -> Path:
        """Return the path of the file for `batch_id`, which need not exist."""
        return self.directory / f"{batch_id}.json"

    def list_ids(self) -> list[str]:
        """Return the ids of the stored batches, newest first."""
        stems = (name.removesuffix(".json") for name in list_names(self.directory) if name.endswith(".json"))
        return sorted((stem for stem in stems if re.match(ID_PATTERN, stem)), reverse=True)

    def resolve_name(self, name: str) -> Path:
        """Return the path of the batch `name`, which is a file path, `last`, an id or an id prefix.

        Raise InvalidInputError unless exactly one batch matches.
        """
        if name != "last" and os.path.isfile(name):
            return Path(name).absolute()
        matches = (
            self.list_ids()[:1]
            if name == "last"
            else [batch_id for batch_id in self.list_ids() if name and batch_id.startswith(name)]
        )
        if len(matches) != 1:
            template = notices.SEVERAL_BATCHES if matches else notices.NO_SUCH_BATCH
            raise InvalidInputError(template(name=name, folder=self.directory))
        return self.get_path(matches[0])

    def read(self, name: str) -> Batch:
        """Read the batch that `name` resolves to."""
        return read_batch(self.resolve_name(name))

    def write(self, batch: Batch) -> None:
        """Write `batch` durably, and keep its summary so that a listing does not read it again."""
        write_document(self.get_path(batch.id), batch)
        self._written_summaries[batch.id] = get_file_version(self.get_path(batch.id)), _build_summary(batch)

    def _read_pending_document(self) -> dict[str, Any]:
        document_type: Any = dict[str, Any] | None
        return read_document(self.pending_path, document_type, "Run `coldstore discard` to drop it.") or {}

    def get_pending_id(self) -> str | None:
        """Return the id of the batch that is pending review, or None."""
        pending_id = self._read_pending_document().get("batch")
        return pending_id if isinstance(pending_id, str) and re.match(ID_PATTERN, pending_id) else None

    def has_plugin_pending(self) -> bool:
        """Return whether `pending.json` holds a batch that the legacy plugin staged."""
        return plugin_files.is_staged_batch(self._read_pending_document())

    def set_pending(self, batch: Batch) -> None:
        """Record `batch` as the one that is pending review."""
        write_document(self.pending_path, {"version": FORMAT_VERSION, "batch": batch.id})

    def list_summaries(self) -> list[BatchSummary]:
        """Return the summary of each stored batch, newest first."""
        return self._resolve_review_states(self._load_catalog())

    def _resolve_review_states(self, catalog: dict[str, tuple[str, BatchSummary]]) -> list[BatchSummary]:
        pending_id = self.get_pending_id()
        return [
            msgspec.structs.replace(summary, state="pending" if summary.id == pending_id else "superseded")
            if summary.state == "review"
            else summary
            for _, summary in catalog.values()
        ]

    def _load_catalog(self) -> dict[str, tuple[str, BatchSummary]]:
        """Return each batch's file version and summary. Only changed files are read, as batches are large."""
        cached = (read_cache(self._catalog_path, dict[str, tuple[str, BatchSummary]]) or {}) | self._written_summaries
        versions = {batch_id: get_file_version(self.get_path(batch_id)) for batch_id in self.list_ids()}
        return {
            batch_id: cached[batch_id]
            if batch_id in cached and cached[batch_id][0] == version
            else (version, self._read_summary(batch_id))
            for batch_id, version in versions.items()
        }

    def _read_summary(self, batch_id: str) -> BatchSummary:
        try:
            return _build_summary(read_batch(self.get_path(batch_id)))
        except InvalidInputError:
            return BatchSummary(
                id=batch_id, command="", state="damaged", now=0, planned=0, frozen=0, cleared=0, failed=0, listed=0
            )

    def prune_batches(self, keep_batches: int) -> None:
        """Delete old batch files.

        Keep the newest batch, the newest `keep_batches` that moved something, and every pending, unfinished or damaged
        one.
        """
        catalog = self._load_catalog()
        summaries = self._resolve_review_states(catalog)
        batches_with_moves = [summary for summary in summaries if summary.has_changes]
        open_batches = [summary for summary in summaries if summary.state in ("pending", "unfinished", "damaged")]
        kept_ids = {summary.id for summary in (*summaries[:1], *batches_with_moves[:keep_batches], *open_batches)}
        for batch_id in catalog.keys() - kept_ids:
            remove_file(self.get_path(batch_id), missing_ok=True)
        write_cache(self._catalog_path, {batch_id: catalog[batch_id] for batch_id in kept_ids})
