"""Reads the files and settings of dsh-session-coldstore, the legacy Node plugin that coldstore replaces."""
