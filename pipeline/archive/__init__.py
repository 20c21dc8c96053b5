"""The cold tier, and every move into or out of it."""
