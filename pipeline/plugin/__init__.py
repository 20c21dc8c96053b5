"""The plugin for DSH: its JavaScript, its installer, and the process that handles its requests."""
