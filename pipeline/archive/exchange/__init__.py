"""Exports sessions to bundles, and imports them from bundles, DSH's exports and other cold roots."""
