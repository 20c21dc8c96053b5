"""Builds the reports on a home and its batches: status, usage and diagnostics."""
