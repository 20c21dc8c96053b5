"""Runs the stages in order, and reviews, audits and replays their batches."""
