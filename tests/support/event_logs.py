"""Writes the sessions and events that DSH added after 0.2.1."""

import json

from pipeline.util import clock
from tools.logs import build_text_blocks

WORKTREE = "/work/app/.worktrees/fix"


def append_message(log, text, **source):
    """Append a `user/message` with the given `source` fields, and return `log`."""
    return log.add_event("user/message", content=build_text_blocks(text), source=source, role="user")


def write_side_conversation(home, source_id, *, origin="side", **options):
    """Write a session that was forked from `source_id`, and return its id."""
    return home.add_session("What is collimation?", parentSession=source_id, origin=origin, isSeeded=True, **options)


def write_in_worktree(home, directory=WORKTREE):
    """Write a session that was created in /work/app and changed to `directory`, and return its id."""
    return home.write_log(
        home.build_log("wombats").add_event("workspace-root/change", cwd=directory).add_answer("Done.")
    )


GOAL = {"goal": {"phase": "active"}}
OPEN_TODO = {"todos": [{"status": "completed"}, {"status": "in_progress"}]}


def write_read_marks(home, days_ago):
    """Write read marks in which tracking began `days_ago` days ago and no session has been opened."""
    (home.cold / "read.json").write_text(
        json.dumps({"version": 1, "opened": {}, "installedAt": clock.now_ms() - days_ago * clock.DAY_MS})
    )
