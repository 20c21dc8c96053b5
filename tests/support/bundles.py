"""Helpers for tests that export sessions and compare homes."""

from tests.support.home import snapshot_files


def export_bundle(home, *ids):
    """Export the sessions `ids`, or all sessions, to a bundle beside `home`, and return its path."""
    home.run("export", *(ids or ["--all"]), "--format", "bundle", "--out", path := home.path.with_name("sessions.zip"))
    return path


def read_home_contents(home):
    """Return the bytes of each session file, cache document and attachment, keyed by path within `home`."""
    roots = (home.live, home.documents, home.path / "attachments")
    return {path.removeprefix(str(home.path)): state[0] for path, state in snapshot_files(*roots).items()}
