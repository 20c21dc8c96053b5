"""Stages plans for review, and commits, lists and undoes batches."""

from pathlib import Path

import msgspec

from pipeline.archive.check.warnings import collect_warnings
from pipeline.archive.operations.results import OperationReport
from pipeline.archive.store import Store
from pipeline.batch.directory import BatchSummary
from pipeline.batch.model import Batch, SkipReason
from pipeline.batch.redaction import hash_rules, redact_policy
from pipeline.notices import ApiResult, sweep as notices
from pipeline.policy.validation import validate_policy
from pipeline.reports.batch import BatchReport, build_batch_report, list_batch_notices
from pipeline.runner import review
from pipeline.util.filesystem import write_atomically


def build_batch_result(store: Store, batch: Batch, path: Path | None = None) -> ApiResult[BatchReport]:
    """Return the report and the notices of `batch`. `path` is its file, if not in the batch directory."""
    report, messages = build_batch_report(batch, path or store.batches.get_path(batch.id)), list_batch_notices(batch)
    if not store.home.live_root.exists():
        messages.append(notices.NO_LIVE_ROOT_YET(root=store.home.live_root))
    if batch.mode != "review" and store.batches.has_plugin_pending():
        messages.append(notices.PLUGIN_BATCH_IGNORED())
    is_approved_plan = batch.command == "commit"
    has_skipped = report.totals.skipped or batch.list_deletion_outcomes("skipped")
    if (is_approved_plan or has_skipped) and (keys := list_changed_keys(store, batch)):
        template = notices.POLICY_DIFFERS_FROM_APPROVED if is_approved_plan else notices.POLICY_DIFFERS
        messages.append(template(keys=", ".join(keys)))
    return ApiResult(report, messages + collect_warnings(store))


def list_changed_keys(store: Store, batch: Batch) -> list[str]:
    """Return the policy keys whose values differ from the batch's. A key that the batch lacks had its default."""
    batch_policy = validate_policy(batch.policy, "The batch's policy").to_public_dict()
    current_policy = store.policy.to_public_dict()
    has_other_globs = batch.rules_digest not in (None, hash_rules(current_policy["rules"]))
    return [
        key
        for key, value in (redact_policy(current_policy) if batch.rules_digest else current_policy).items()
        if key != "dryRun" and (value != batch_policy[key] or (key == "rules" and has_other_globs))
    ]


def stage_plan(
    store: Store, *, now: int | None = None, out: Path | None = None, redacted: bool = False
) -> ApiResult[BatchReport]:
    """Stage a batch as of the time `now`, and also write it to `out`. A `redacted` batch is never pending."""
    # The report is redacted too, because it often ends up in the same CI log as the file.
    batch = review.stage_plan(store, now=now, redacted=redacted)
    if out:
        write_atomically(out, msgspec.json.format(msgspec.json.encode(batch)) + b"\n")
    return build_batch_result(store, batch, out if redacted else None)


def find_skip_reasons(store: Store, batch: Batch) -> dict[str, SkipReason]:
    """Return the reasons for which a commit would now skip planned sessions, by id, without taking the lock."""
    from pipeline.archive.operations.revalidation import PlanRevalidator

    revalidator, reasons = PlanRevalidator(batch, store), dict[str, SkipReason]()
    for move in batch.plan.moves if batch.plan else ():
        if move_reasons := revalidator.find_skip_reasons(move.ids):
            reasons |= {session_id: move_reasons.get(session_id, "family") for session_id in move.ids}
    return reasons


def commit_batch(store: Store, name: str) -> ApiResult[BatchReport]:
    """Execute the moves of the pending batch or redacted plan `name` that still qualify."""
    return build_batch_result(store, review.commit_batch(store, name))


def reexecute_batch(store: Store, name: str) -> ApiResult[BatchReport]:
    """Execute the moves of the batch `name` again, as a commit would."""
    return build_batch_result(store, review.reexecute_batch(store, name))


def discard_pending(store: Store, expected: str | None = None) -> ApiResult[str | None]:
    """Discard the pending batch and return its id. If `expected` is an id, no other batch is discarded."""
    return ApiResult(review.discard_pending(store, expected))


def undo_batch(store: Store, name: str, *, force: bool = False) -> ApiResult[OperationReport]:
    """Restore the sessions that the batch `name` froze or moved to the trash."""
    report = review.undo_batch(store, name, force=force)
    return ApiResult(report, report.notices if report.sessions else [notices.NOTHING_TO_UNDO()])


def list_batches(store: Store) -> ApiResult[list[BatchSummary]]:
    """Return a summary of each batch, newest first."""
    return ApiResult(store.batches.list_summaries())
