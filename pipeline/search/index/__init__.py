"""The SQLite FTS5 index of a tier. It is derived from the logs and can be rebuilt."""
