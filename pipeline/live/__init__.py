"""Scans the live tier, and stores the marks that users put on sessions."""
