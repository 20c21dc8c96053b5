"""Reads DSH's files. No other package knows their layout or formats."""
