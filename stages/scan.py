"""Records the facts of each live session, and those that expiry needs if the policy has an expiry key."""

from functools import partial

from pipeline.archive.operations.expiry_scan import scan_for_expiry
from pipeline.archive.store import Store
from pipeline.batch.model import Batch
from pipeline.live.scanner import BatchLogReader, keep_scan, read_logs, require_readable_state, scan_live_tier
from pipeline.policy.validation import validate_policy
from pipeline.retention.expiry import find_expiry_rule
from pipeline.retention.rules import find_first_rule
from pipeline.util.credentials import mask_path


def run(batch: Batch, store: Store) -> None:
    """Scan the live tier and set `batch.scan`, with credentials masked in each cwd."""
    require_readable_state(store)
    live_scan = scan_live_tier(store, store.catalog.get_ids(), read=_select_log_reader(batch, store))
    batch.scan = scan = live_scan.scan
    if batch.mode == "real":
        keep_scan(store, live_scan)
    rules = validate_policy(batch.policy, "The batch's policy").rules
    if batch.only is None and (store.policy.deletes_sessions or store.policy.empty_trash_after_days is not None):
        scan.expiry = scan_for_expiry(store, batch.id, scan.sessions, save_clock=True)
        for facts in scan.expiry.cold:
            # Redaction takes a live session's rule from its decision, which a cold session lacks.
            facts.rule = find_expiry_rule(facts, rules, scan.user_home)
            if (masked := mask_path(facts.cwd)) != facts.cwd:
                facts.cwd, facts.redacted = masked, True
    for facts in scan.sessions:
        if (masked := mask_path(facts.cwd)) != facts.cwd:
            # Rules apply to the unmasked cwd, so the matching rule is recorded before it is replaced.
            facts.rule = find_first_rule(facts, rules, scan.user_home)
            facts.cwd, facts.redacted = masked, True


def _select_log_reader(batch: Batch, store: Store) -> BatchLogReader:
    if (batch.command, batch.mode) != ("sweep", "real") or not store.policy.index_cold:
        return read_logs
    # The import is deferred so that a dry run does not load the indexer.
    from pipeline.search.index import prefetch

    return partial(prefetch.read_logs, store)
