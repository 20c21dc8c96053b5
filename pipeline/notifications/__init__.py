"""Notifications about sweeps: their text, and their delivery to the desktop and to URLs."""
