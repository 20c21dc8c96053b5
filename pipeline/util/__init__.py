"""Provides general helpers that depend on neither sessions nor the cold tier."""
