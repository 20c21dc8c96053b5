"""Installs the sweep in the operating system's scheduler."""
