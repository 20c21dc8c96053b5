"""Implements each use case once, for all front ends."""
