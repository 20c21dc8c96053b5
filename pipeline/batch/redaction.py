"""Removes titles, paths and ids from a batch, so that it can be shared and still be audited."""

import hashlib
import os
from collections.abc import Callable, Collection
from copy import deepcopy
from functools import cache
from itertools import zip_longest
from typing import Any

import msgspec

from pipeline.batch.model import (
    Batch,
    Decision,
    ExpiryScan,
    LeftoverDocument,
    MoveOutcome,
    PlannedDestruction,
    ScanResult,
    SessionFacts,
    TrashFacts,
)

REDACTED_TEXT = "(redacted)"

_ALLOWED_FACT_FIELDS = (
    *("size", "created_at", "last_prompt_at", "last_command_at", "last_event_at", "restored_at"),
    *("subagent", "named", "already_cold", "live", "pinned", "starred", "archived", "scheduled"),
    *("from_web", "reopened", "marked_read", "open_goal", "open_todo"),
)
_ALLOWED_TRASH_FIELDS = ("id", "parent", "size", "deleted_at", "retained_since", "protected")
_ALLOWED_POLICY_KEYS = (
    *("dryRun", "retainDays", "minIdleMs", "maxLiveSessions", "maxLiveBytes", "maxHoldDays", "keepReferenced"),
    *("keepPinned", "keepStarred", "keepUnread", "keepGoals", "keepTodos"),
    *("keepScheduled", "keepSubagents", "keepNamed", "deleteAfterDays", "emptyTrashAfterDays"),
)


def hash_rules(rules: list[dict[str, Any]]) -> str:
    """Return a digest of the conditions of `rules`. It omits their effects, so that a replay can vary those."""
    return hashlib.sha256(msgspec.json.encode([[rule["cwd"], rule["archived"]] for rule in rules])).hexdigest()


def redact_policy(policy: dict[str, Any]) -> dict[str, Any]:
    """Return the keys of the public `policy` that decide a plan, with the glob of each rule masked."""
    rules = [rule | {"cwd": rule["cwd"] and f"*{REDACTED_TEXT}"} for rule in policy["rules"]]
    return {key: policy[key] for key in _ALLOWED_POLICY_KEYS} | {"rules": rules}


def _redact_facts(facts: SessionFacts, rule: int | None) -> SessionFacts:
    return SessionFacts(
        id=facts.id,
        parent=facts.parent,
        unreadable=facts.unreadable and REDACTED_TEXT,
        referenced_by=facts.referenced_by and REDACTED_TEXT,
        bound_by=facts.bound_by and REDACTED_TEXT,
        redacted=True,
        rule=rule,
        **{field: getattr(facts, field) for field in _ALLOWED_FACT_FIELDS},
    )


def _redact_trash_facts(facts: TrashFacts) -> TrashFacts:
    return TrashFacts(**{field: getattr(facts, field) for field in _ALLOWED_TRASH_FIELDS})


def _list_facts(batch: Batch) -> list[SessionFacts | TrashFacts]:
    """Return the facts of the live sessions, of the cold sessions and of the items in the trash."""
    if batch.scan is None:
        return []
    expiry = batch.scan.expiry or ExpiryScan()
    return [*batch.scan.sessions, *expiry.cold, *expiry.trash]


def replace_ids(batch: Batch, get_replacement: Callable[[str], str]) -> None:
    """Replace every session id in `batch`, in place, with the result of `get_replacement`."""
    records: list[LeftoverDocument | Decision | PlannedDestruction | MoveOutcome] = [
        *(batch.scan.leftovers if batch.scan else ()),
        *(batch.classify.decisions if batch.classify else ()),
        *(batch.plan.destructions if batch.plan else ()),
        *((*batch.move.outcomes, *batch.move.deletions) if batch.move else ()),
    ]
    for record in records:
        record.id = get_replacement(record.id)
    for facts in _list_facts(batch):
        facts.id, facts.parent = get_replacement(facts.id), facts.parent and get_replacement(facts.parent)
    id_lists = [batch.only or [], batch.move.cleared if batch.move else []]
    if batch.plan:
        id_lists += [batch.plan.leftovers, *(move.ids for move in batch.plan.moves)]
        id_lists += [deletion.ids for deletion in batch.plan.deletions]
    for ids in id_lists:
        ids[:] = map(get_replacement, ids)


def redact_batch(batch: Batch, get_alias: Callable[[str], str]) -> Batch:
    """Return a copy of `batch` without titles or paths, and with the result of `get_alias` for each session id.

    The copy is built from allow-lists, so a field that is added later is omitted until it is listed.
    """
    assert batch.scan and batch.classify
    expiry = batch.scan.expiry
    redacted_batch = Batch(
        version=batch.version,
        id=batch.id,
        command=batch.command,
        mode="simulation",
        now=batch.now,
        made_at=batch.made_at,
        policy=redact_policy(batch.policy),
        rules_digest=hash_rules(batch.policy["rules"]),
        scan=ScanResult(
            installed_at=batch.scan.installed_at,
            user_home=None,
            sessions=[
                _redact_facts(facts, decision.rule)
                for facts, decision in zip(batch.scan.sessions, batch.classify.decisions, strict=True)
            ],
            leftovers=deepcopy(batch.scan.leftovers),
            expiry=expiry
            and ExpiryScan(
                cold=[_redact_facts(facts, facts.rule) for facts in expiry.cold],
                trash=list(map(_redact_trash_facts, expiry.trash)),
                clock_gaps=expiry.clock_gaps,
            ),
        ),
        classify=deepcopy(batch.classify),
        plan=deepcopy(batch.plan),
    )
    replace_ids(redacted_batch, cache(get_alias))
    return redacted_batch


def purge_sessions(batch: Batch, ids: Collection[str], *, purged_ids: Collection[str]) -> bool:
    """Redact the text about the sessions `ids` in `batch`, and replace `purged_ids` with random aliases.

    Return whether `batch`, which is modified in place, mentioned any of `ids`. It still passes an audit.
    """
    sessions = batch.scan.sessions if batch.scan else []
    # Maintenance messages name cold sessions, which this batch may never have scanned.
    message_lists = [section.errors for section in (batch.move, batch.index, batch.maintenance) if section]
    message_lists += [batch.maintenance.warnings] if batch.maintenance else []
    redacted_lists = [
        [REDACTED_TEXT if any(session_id in message for session_id in ids) else message for message in messages]
        for messages in message_lists
    ]
    is_mentioned = any(facts.id in ids or facts.parent in ids for facts in _list_facts(batch))
    if redacted_lists == message_lists and not is_mentioned:
        return False
    decisions = batch.classify.decisions if batch.classify else []
    for index, (facts, decision) in enumerate(zip_longest(sessions, decisions[: len(sessions)])):
        if facts.id in ids:
            sessions[index] = _redact_facts(facts, decision.rule if decision else None)
    if batch.scan and (expiry := batch.scan.expiry):
        expiry.cold = [_redact_facts(facts, facts.rule) if facts.id in ids else facts for facts in expiry.cold]
        expiry.trash = [_redact_trash_facts(facts) if facts.id in ids else facts for facts in expiry.trash]
    for outcome in (*batch.move.outcomes, *batch.move.deletions) if batch.move else ():
        if outcome.id in ids and outcome.detail:
            outcome.detail = REDACTED_TEXT
    for messages, replacement in zip(message_lists, redacted_lists, strict=True):
        messages[:] = replacement
    aliases = {session_id: f"erased-{os.urandom(6).hex()}" for session_id in purged_ids}
    replace_ids(batch, lambda session_id: aliases.get(session_id, session_id))
    return True
