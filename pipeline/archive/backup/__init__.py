"""A second copy of the cold and live sessions, in a restic repository."""
