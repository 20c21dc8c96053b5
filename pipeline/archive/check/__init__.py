"""Verification and repair of a cold root."""
