"""Defines, loads, validates and edits the policy."""
