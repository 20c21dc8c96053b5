"""Small homes with made-up sessions, written by the releases that used formats 1 and 2.

Each has a cold family, a cold Chinese session, a restored session, and one session deleted from each tier. In format 2
the family, the restored session and the one deleted from the cold tier share a pack, and the Chinese session is plain
and has the only copy of an image. `format-2-interrupted` was killed in `pack --all`, between the commits of
`packs.json` and `manifest.json`. Batches, caches and the index are omitted. The archives must never be regenerated
with later code.
"""

import hashlib
import json
import tarfile
from pathlib import Path

from tests.support.home import Home

_DIRECTORY = Path(__file__).parents[1] / "compatibility"
_EXPECTED_FILES = {"format-1": "format-1.json", "format-2": "format-2.json", "format-2-interrupted": "format-2.json"}
ARCHIVE_NAMES = list(_EXPECTED_FILES)


def extract_home(archive_name, parent_directory):
    """Return the home in `archive_name`, with its sessions' tiers and digests as `expected`."""
    with tarfile.open(_DIRECTORY / f"{archive_name}.tar.gz") as archive:
        archive.extractall(parent_directory / "home", filter="data")
    home = Home(parent_directory / "home")
    home.expected = json.loads((_DIRECTORY / _EXPECTED_FILES[archive_name]).read_bytes())
    return home


def list_expected_ids(home, tier):
    """Return the ids of the sessions that are expected in `tier`."""
    return {session_id for session_id, session in home.expected["sessions"].items() if session["tier"] == tier}


def list_trashed_ids(home):
    """Return the session ids that `trash list` prints."""
    return {row["id"] for row in home.run_json("trash", "list")["sessions"]}


def assert_tiers_match(home):
    """Assert that the cold tier and the trash contain the expected sessions."""
    assert home.get_cold_ids() == list_expected_ids(home, "cold")
    assert list_trashed_ids(home) == list_expected_ids(home, "trash")


def assert_restores_exactly(home):
    """Restore every session, and assert that each log and attachment has its expected digest."""
    home.run("trash", "restore", *list_expected_ids(home, "trash"))
    home.run("restore", "--all")
    for session in home.expected["sessions"].values():
        assert hashlib.sha256((home.path / session["log"]).read_bytes()).hexdigest() == session["sha256"]
    for name in home.expected["attachments"]:
        assert hashlib.sha256((home.path / name).read_bytes()).hexdigest() == Path(name).name
