"""The versions of DSH's files that this coldstore supports. Support for a new DSH release starts in this table."""

from typing import NamedTuple

OLDEST_DSH_VERSION = "0.1.0"
NEWEST_DSH_VERSION = "0.4.1"


class FileVersion(NamedTuple):
    """One version of one file, with the first DSH release that has it and what distinguishes it."""

    file: str
    version: int
    first_dsh_version: str
    description: str


SESSION_LOG = "session.jsonl"
WORKSPACE = "workspace.json"
SCHEDULE = "schedule.json"
IM_SESSIONS = "im_sessions.json"
AUTO_RESUME = "session_auto_resume.json"
# The files in the storage root that say which sessions must stay, each with the table that lists sessions.
STORAGE_FILES = {WORKSPACE: "workspaces", SCHEDULE: "tasks", IM_SESSIONS: "sessions", AUTO_RESUME: "running"}

FILE_VERSIONS = (
    FileVersion(SESSION_LOG, 0, "0.1.0", "DSH takes no lock, and the header has a fork's `seedLength`"),
    FileVersion(SESSION_LOG, 1, "0.1.3", "read but not written by a release; the header is that of version 0"),
    FileVersion(SESSION_LOG, 2, "0.1.3", "the header has `isSeeded`, and there are no stream rows"),
    FileVersion(SESSION_LOG, 3, "0.1.5", "DSH locks the session directory"),
    FileVersion(SESSION_LOG, 4, "0.1.7", "tool results are flat"),
    FileVersion(WORKSPACE, 2, "0.1.0", "a workspace has a unique `path`"),
    FileVersion(WORKSPACE, 3, "0.4.0", "a workspace has an environment, whose directories need not be unique"),
    FileVersion(SCHEDULE, 1, "0.1.7", "a task has a `sessionId`"),
    FileVersion(SCHEDULE, 2, "0.2.2", "a task has a `target`, which may name no session"),
    FileVersion(SCHEDULE, 3, "0.4.0", "a target that creates sessions has a `destination`"),
    FileVersion(IM_SESSIONS, 2, "0.4.0", "`tables.sessions` binds each chat to a session"),
    FileVersion(AUTO_RESUME, 1, "0.2.3", "`tables.running` is keyed by the sessions to resume"),
)


def get_newest_version(file: str) -> int:
    """Return the highest supported version of `file`."""
    return max(row.version for row in FILE_VERSIONS if row.file == file)
