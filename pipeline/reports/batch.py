"""Builds the report of a batch for the front ends: one row for each session, and totals."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec

from pipeline.batch.directory import get_batch_state
from pipeline.batch.model import Batch, SessionFacts
from pipeline.documents import Document
from pipeline.notices import Notice, sweep as notices
from pipeline.notices.expiry import NOT_DELETED
from pipeline.policy.model import KEYS_BY_FIELD_NAME
from pipeline.reports.expiry import list_expiry_notices
from pipeline.retention.rules import EXPIRING_REASONS, FAMILY_DESCRIPTION, KEEP_RULES
from pipeline.runner.executor import get_next_stage
from pipeline.util.credentials import mask_credentials, mask_path

RELEASED_BY = {
    rule.reason: f"{KEYS_BY_FIELD_NAME[rule.switch]}: false"
    + (", maxHoldDays" if rule.reason in EXPIRING_REASONS else "")
    for rule in KEEP_RULES
    if rule.switch
} | {
    "rule": "rules",
    "restored": "retainDays, minIdleMs",
    "too-new": "retainDays, minIdleMs",
}
_MEANINGS = {rule.reason: rule.description for rule in KEEP_RULES} | {"family": FAMILY_DESCRIPTION}


class SessionRow(Document, kw_only=True, gc=False):
    """One session of a batch, with the decision about it and the outcome of its move."""

    id: str
    title: str | None
    cwd: str | None
    last_prompt_at: int | None
    active_at: int
    size: int = msgspec.field(name="bytes")
    # Set for a subagent.
    parent: str | None = None
    # None until the batch has been classified.
    action: str | None = None
    reason: str | None = None
    outcome: str | None = None
    # `retainDays`, a budget's key, or `rule N` counted from 1.
    decided_by: str | None = None
    detail: str | None = None


class KeptGroup(Document):
    """The number of sessions kept for one reason, and the policy keys that would release them."""

    reason: str
    sessions: int
    meaning: str
    released_by: str | None


class Totals(Document, kw_only=True):
    """The session counts and byte totals of a batch."""

    sessions: int
    freeze: int
    keep: int
    # The total size of the sessions to freeze.
    size: int = msgspec.field(name="bytes")
    frozen: int
    frozen_bytes: int
    skipped: int
    failed: int
    leftovers: int
    cleared: int
    packed: int
    # The net disk space gained, including the index. It is negative while little is packed.
    freed: int
    outside_budget: int | None
    # The planned and the executed moves of cold sessions to the trash.
    delete: int
    deleted: int
    # The planned and the executed destructions of items in the trash.
    destroy: int
    destroyed: int
    destroyed_bytes: int


class DecisionChange(Document):
    """A session whose decision differs between a recorded batch and its replay."""

    id: str
    title: str | None
    before: str
    after: str


class BatchReport(Document, kw_only=True):
    """The state, totals and session rows of one batch."""

    batch: str
    path: str
    dry_run: bool
    mode: str
    # The state that `batches` lists, except that a plan is `review` whether or not it is still pending.
    state: str
    now: int
    next_stage: str | None
    totals: Totals
    kept: list[KeptGroup]
    sessions: list[SessionRow]
    # The cold sessions to move to the trash, and the items to destroy. An item's `active_at` is its deletion time.
    deletions: list[SessionRow]
    destructions: list[SessionRow]
    # Whether the batch is a redacted plan that `commit` accepts as a file.
    committable: bool
    leftovers: list[str]
    errors: list[str]
    warnings: list[str]
    # Set by `replay`.
    changes: list[DecisionChange] | None = None


def _build_row(facts: SessionFacts) -> SessionRow:
    return SessionRow(
        id=facts.id,
        title=facts.title,
        cwd=mask_path(facts.cwd),
        parent=facts.parent,
        last_prompt_at=facts.last_prompt_at,
        active_at=facts.active_at,
        size=facts.size,
        detail=facts.unreadable and mask_credentials(facts.unreadable),
    )


def _build_deletion_rows(batch: Batch) -> list[SessionRow]:
    """Return a row for each cold session that `batch` plans to move to the trash, least recently active first."""
    if not (batch.plan and batch.scan and batch.scan.expiry):
        return []
    rules = {session_id: deletion.rule for deletion in batch.plan.deletions for session_id in deletion.ids}
    outcomes = {outcome.id: outcome for outcome in batch.move.deletions} if batch.move else {}
    rows = [_build_row(facts) for facts in batch.scan.expiry.cold if facts.id in rules]
    for row in rows:
        rule = rules[row.id]
        row.action, row.decided_by = "delete", "deleteAfterDays" if rule is None else f"rule {rule + 1}"
        if outcome := outcomes.get(row.id):
            row.outcome, row.reason, row.detail = outcome.outcome, outcome.reason, outcome.detail
    return sorted(rows, key=lambda row: row.active_at)


def _build_destruction_rows(batch: Batch) -> list[SessionRow]:
    return [
        SessionRow(
            id=item.id,
            title=item.title,
            cwd=None,
            parent=item.parent,
            last_prompt_at=None,
            active_at=item.deleted_at,
            size=item.size,
            action="destroy",
            decided_by="emptyTrashAfterDays",
        )
        for item in batch.list_planned_destructions()
    ]


def _build_session_rows(batch: Batch) -> list[SessionRow]:
    """Return a row for each session that `batch` covers, least recently active first."""
    causes = batch.get_planned_causes()
    decisions = {decision.id: decision for decision in batch.classify.decisions} if batch.classify else {}
    outcomes = {outcome.id: outcome for outcome in batch.move.outcomes} if batch.move else {}
    selected_ids = None if batch.only is None else {*batch.only, *causes}
    rows = []
    for facts in batch.scan.sessions if batch.scan else ():
        if selected_ids is not None and facts.id not in selected_ids:
            continue
        row = _build_row(facts)
        if decision := decisions.get(facts.id):
            cause = causes.get(facts.id)
            row.action, row.reason = ("freeze", None) if cause else (decision.action, decision.reason)
            if row.reason == "referenced":
                row.detail = facts.referenced_by
            elif row.reason == "bound":
                row.detail = facts.bound_by
            by_rule = decision.rule is not None and (cause == "rule" or row.reason in ("rule", "too-new", "restored"))
            row.decided_by = f"rule {(decision.rule or 0) + 1}" if by_rule else cause
        if outcome := outcomes.get(facts.id):
            row.outcome, row.reason, row.detail = outcome.outcome, outcome.reason, outcome.detail
        rows.append(row)
    return sorted(rows, key=lambda row: row.active_at)


def build_batch_report(batch: Batch, path: Path) -> BatchReport:
    """Return the report of `batch`, which is stored at `path`."""
    rows = _build_session_rows(batch)
    freeze_rows = [row for row in rows if row.action == "freeze"]
    reasons = Counter(row.reason for row in rows if row.action == "keep")
    omitted = batch.scan.omitted if batch.scan and batch.only is None else None
    reasons.update(dict(omitted.reasons.items()) if omitted else {})
    outcomes = Counter(row.outcome for row in freeze_rows)
    leftovers = batch.plan.leftovers if batch.plan else []
    deletions, destructions = _build_deletion_rows(batch), _build_destruction_rows(batch)
    return BatchReport(
        batch=batch.id,
        path=str(path),
        dry_run=batch.mode != "real" and (batch.mode != "review" or bool(batch.policy.get("dryRun"))),
        mode=batch.mode,
        state=get_batch_state(batch),
        now=batch.now,
        next_stage=get_next_stage(batch),
        totals=Totals(
            sessions=len(rows) + (omitted.sessions if omitted else 0),
            freeze=len(freeze_rows),
            keep=reasons.total(),
            size=sum(row.size for row in freeze_rows),
            frozen=outcomes["frozen"],
            frozen_bytes=sum(row.size for row in freeze_rows if row.outcome == "frozen"),
            skipped=outcomes["skipped"],
            failed=outcomes["failed"],
            leftovers=len(leftovers),
            cleared=len(batch.move.cleared) if batch.move else 0,
            packed=batch.maintenance.packed if batch.maintenance else 0,
            freed=batch.maintenance.freed if batch.maintenance else 0,
            outside_budget=batch.plan.outside_budget if batch.plan else None,
            delete=len(deletions),
            deleted=len(batch.list_deletion_outcomes("deleted")),
            destroy=len(destructions),
            destroyed=batch.maintenance.destroyed if batch.maintenance else 0,
            destroyed_bytes=batch.maintenance.destroyed_bytes if batch.maintenance else 0,
        ),
        kept=[
            KeptGroup(reason=reason, sessions=reasons[reason], meaning=meaning, released_by=RELEASED_BY.get(reason))
            for reason, meaning in _MEANINGS.items()
            if reasons[reason]
        ],
        sessions=rows,
        deletions=deletions,
        destructions=destructions,
        committable=batch.signature is not None,
        leftovers=leftovers,
        errors=batch.errors,
        warnings=[
            *(batch.maintenance.warnings if batch.maintenance else ()),
            *(batch.notify.errors if batch.notify else ()),
        ],
    )


def list_batch_notices(batch: Batch) -> list[Notice]:
    """Return the notices about `batch`, failures first."""
    failed, failed_deletions = batch.list_outcomes("failed"), batch.list_deletion_outcomes("failed")
    batch_notices = [
        *(notices.NOT_FROZEN(id=outcome.id, cause=outcome.detail) for outcome in failed),
        *(NOT_DELETED(id=outcome.id, cause=outcome.detail) for outcome in failed_deletions),
        *(notices.STEP_FAILED(cause=error) for error in batch.errors[len(failed) + len(failed_deletions) :]),
        *(notices.STEP_POSTPONED(cause=cause) for cause in (batch.maintenance.warnings if batch.maintenance else ())),
        *(notices.NOT_NOTIFIED(cause=error) for error in (batch.notify.errors if batch.notify else ())),
    ]
    if batch.classify and batch.mode != "real":
        matched_rules = {decision.rule for decision in batch.classify.decisions}
        if batch.scan and batch.scan.expiry:
            matched_rules.update(facts.rule for facts in batch.scan.expiry.cold)
        batch_notices += [
            (notices.UNUSED_CWD_RULE if rule.get("cwd") else notices.UNUSED_RULE)(rule=index + 1)
            for index, rule in enumerate(batch.policy.get("rules") or ())
            if index not in matched_rules
        ]
    return [*batch_notices, *list_expiry_notices(batch), *list_omission_notices(batch), *_check_budgets(batch)]


def list_omission_notices(batch: Batch) -> list[Notice]:
    """Return a notice if session records were trimmed from the stored `batch`."""
    omitted = batch.scan and batch.scan.omitted
    return [notices.BATCH_TRIMMED(sessions=omitted.sessions)] if omitted and omitted.sessions else []


def _check_budgets(batch: Batch) -> Iterator[Notice]:
    if not (batch.scan and batch.plan) or batch.plan.outside_budget is None:
        return
    planned, omitted = batch.get_planned_causes(), batch.scan.omitted
    remaining_sizes = [facts.size for facts in batch.scan.sessions if facts.id not in planned]
    session_count = len(remaining_sizes) + (omitted.sessions if omitted else 0)
    size = sum(remaining_sizes) + (omitted.size if omitted else 0)
    if (limit := batch.policy.get("maxLiveSessions")) is not None and session_count > limit:
        yield notices.OVER_SESSION_BUDGET(sessions=session_count, limit=limit)
    if (limit := batch.policy.get("maxLiveBytes")) is not None and size > limit:
        yield notices.OVER_SIZE_BUDGET(size=size, limit=limit)


def list_decision_changes(recorded: Batch, derived: Batch) -> list[DecisionChange]:
    """Return the sessions whose decision in `derived` differs from the one in `recorded`."""

    def describe_decisions(batch: Batch) -> dict[str, tuple[str | None, str]]:
        rows = _build_session_rows(msgspec.structs.replace(batch, move=None))
        return {
            row.id: (row.title, f"keep ({row.reason})" if row.reason else row.action or "undecided") for row in rows
        }

    before = describe_decisions(recorded)
    changes = [
        DecisionChange(
            id=session_id,
            title=title,
            before=before[session_id][1] if session_id in before else "undecided",
            after=after,
        )
        for session_id, (title, after) in describe_decisions(derived).items()
        if before.get(session_id) != (title, after)
    ]
    for build_rows in (_build_deletion_rows, _build_destruction_rows):
        changes += _list_expiry_changes(build_rows(recorded), build_rows(derived))
    return changes


def _list_expiry_changes(recorded_rows: list[SessionRow], derived_rows: list[SessionRow]) -> list[DecisionChange]:
    """Return a change for each row that only one of the two lists has."""
    before, after = ({row.id: row.action or "" for row in rows} for rows in (recorded_rows, derived_rows))
    return [
        DecisionChange(row.id, row.title, before.get(row.id, "keep"), after.get(row.id, "keep"))
        for row in (*recorded_rows, *derived_rows)
        if before.get(row.id) != after.get(row.id)
    ]
