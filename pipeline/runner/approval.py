"""Signs a redacted plan, and resolves it again in the home that signed it.

Both use a random key in the home's state directory. The plan contains only keyed digests of the session ids.
"""

import hmac
import os
from collections.abc import Callable

import msgspec

from pipeline.archive.operations.expiry_scan import scan_cold_tier
from pipeline.archive.operations.trash import list_trash_items
from pipeline.archive.store import Store
from pipeline.batch import redaction
from pipeline.batch.model import Batch, SessionFacts
from pipeline.live.scanner import scan_live_tier
from pipeline.notices import sweep as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.policy.validation import validate_policy
from pipeline.util.credentials import mask_path
from pipeline.util.filesystem import read_bytes, write_atomically

_KEY_FILE_NAME = "plan-key"
_KEY_BYTES = 32
_ALIAS_LENGTH = 16


def _read_key(store: Store) -> bytes | None:
    path = store.state_directory / _KEY_FILE_NAME
    key = read_bytes(path) if path.exists() else b""
    return key if len(key) == _KEY_BYTES else None


def _create_alias_function(key: bytes, batch_id: str) -> Callable[[str], str]:
    """Return a function from a session id to its alias. `batch_id` is hashed too, so two plans cannot be joined."""

    def get_alias(session_id: str) -> str:
        message = f"alias {batch_id} {session_id}".encode(errors="surrogatepass")
        return "#" + hmac.digest(key, message, "sha256").hex()[:_ALIAS_LENGTH]

    return get_alias


def _compute_signature(key: bytes, plan: Batch) -> str:
    """Sign the values of `plan`, so that a reformatted file keeps its signature."""
    policy = validate_policy(plan.policy, "The batch's policy").to_public_dict()
    content = msgspec.json.encode(msgspec.structs.replace(plan, policy=policy, signature=None), order="sorted")
    return hmac.digest(key, content, "sha256").hex()


def redact_plan(store: Store, batch: Batch, *, sign: bool) -> Batch:
    """Return the redacted copy of `batch`. Only with `sign` can it be committed. The caller holds the run lock."""
    if (key := _read_key(store)) is None:
        key = os.urandom(_KEY_BYTES)
        write_atomically(store.state_directory / _KEY_FILE_NAME, key)
    plan = redaction.redact_batch(batch, _create_alias_function(key, batch.id))
    if sign:
        plan.signature = _compute_signature(key, plan)
    return plan


def resolve_plan(store: Store, plan: Batch) -> None:
    """Replace the aliases in the redacted `plan` with this home's ids, and add the sessions' titles and paths.

    An alias stays if its session no longer exists. Raise InvalidInputError unless this home signed `plan` as it is.
    """
    if plan.signature is None:
        raise InvalidInputError(notices.PLAN_NOT_SIGNED(batch=plan.id))
    key = _read_key(store)
    if key is None or plan.signature != _compute_signature(key, plan):
        raise InvalidInputError(notices.PLAN_SIGNATURE_INVALID(batch=plan.id))
    assert plan.scan
    live_scan = scan_live_tier(store, cold_ids := store.catalog.get_ids()).scan
    ids = cold_ids.union((facts.id for facts in live_scan.sessions), (leftover.id for leftover in live_scan.leftovers))
    ids.update(item.id for item in list_trash_items(store))
    get_alias = _create_alias_function(key, plan.id)
    ids_by_alias = {get_alias(session_id): session_id for session_id in ids}
    redaction.replace_ids(plan, lambda alias: ids_by_alias.get(alias, alias))
    _copy_redacted_fields(plan.scan.sessions, live_scan.sessions)
    if plan.scan.expiry and plan.scan.expiry.cold:
        _copy_redacted_fields(plan.scan.expiry.cold, scan_cold_tier(store, live_scan.sessions))


def _copy_redacted_fields(reviewed_sessions: list[SessionFacts], current_sessions: list[SessionFacts]) -> None:
    """Set the title, cwd and digest. A session that has changed gets no digest, so that its move is skipped."""
    current_by_id = {facts.id: facts for facts in current_sessions}
    for facts in reviewed_sessions:
        if current := current_by_id.get(facts.id):
            facts.title, facts.cwd = current.title, mask_path(current.cwd)
            if (facts.size, facts.last_event_at) == (current.size, current.last_event_at):
                facts.digest = current.digest
