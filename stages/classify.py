"""Decides whether to keep or freeze each session, with the first reason that applies."""

from pipeline.batch.model import Batch, ClassifyResult
from pipeline.policy.validation import validate_policy
from pipeline.retention.rules import classify_sessions


def run(batch: Batch, store: object = None) -> None:
    """Set `batch.classify` from the batch alone. `store` is unused."""
    assert batch.scan
    policy = validate_policy(batch.policy, "The batch's policy")
    batch.classify = ClassifyResult(classify_sessions(batch.scan, policy, batch.now, forced=batch.forced_ids))
