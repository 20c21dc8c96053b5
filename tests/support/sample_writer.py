"""Makes the real DSH write a sample home, and records the expected facts of its sessions.

Usage: `python -m tests.support.sample_writer NAME DIRECTORY`. Run it in its own namespaces, as
`tests.support.sample_homes` does.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

from tests.support.dsh_driver import DshDriver, get_projection_values, get_title, wait_until
from tests.support.model_server import ANSWER, build_subagent_step, build_tool_step

_PERSISTENCE_PATCH = (
    "- id: session-persistence-jsonl\n  config:\n    compression: none\n    root: !!js dshHomePath('{}')\n"
)
# Maps a sample name to its live root and to whether its logs are compressed.
_LAYOUTS = {"v4-0.2.1rc2": ("sessions", True), "uncompressed": ("sessions", False), "custom-root": ("elsewhere", False)}
_TODOS = [{"content": "Ring the warden", "status": "pending"}]
# Maps a label to the prompt, the model's steps, and search words from the prompt, the answer and the tool output.
_CHATS = {
    "english": ("Where do kestrels winter?", ["Near Gibraltar."], ["kestrels"], ["Gibraltar"], []),
    "chinese": ("用Redis做缓存好吗？", ["先给数据库加索引。"], ["Redis", "缓存"], ["索引"], []),
    "tool": (
        "Find the boathouse key",
        [build_tool_step("read", file_path="key.txt"), "Found."],
        ["boathouse"],
        [],
        ["flowerpot"],
    ),
    "todo": (
        "Plan the ringing",
        [build_tool_step("todo_write", todos=_TODOS), "Planned."],
        ["ringing"],
        ["Planned"],
        [],
    ),
    "parent": (
        "Delegate the census",
        [build_subagent_step("Count the voles"), "Delegated."],
        ["census"],
        ["Delegated"],
        [],
    ),
    "pinned": ("Keep the herons", ["Kept."], ["herons"], [], []),
    "scheduled": (
        "Remind me of the swifts",
        [build_tool_step("schedule_create", title="Swifts", prompt="Look up", after_seconds=86_400), "Noted."],
        ["swifts"],
        [],
        [],
    ),
}


def write_sample(name, output_directory):
    """Write `home` and `expected.json` for the sample `name` to `output_directory`."""
    root, compressed = _LAYOUTS[name]
    home = output_directory / "home"
    home.mkdir()
    patch = home / "cordis.patch.yml"
    patch.write_text("[]\n" if compressed else _PERSISTENCE_PATCH.format(root))
    dsh = DshDriver(SimpleNamespace(path=home), Path(os.environ["HOME"], "project"))
    (dsh.project / "key.txt").write_text("Under the flowerpot.\n")
    with dsh.start_web() as web:
        labels = {
            web.run_chat(dsh.model.add_script(prompt, *steps), lambda row: get_title(row) == ANSWER): label
            for label, (prompt, steps, *_) in _CHATS.items()
        }
        web.pin_session(next(session_id for session_id, label in labels.items() if label == "pinned"))
        rows = wait_until(lambda: _get_rows_if_idle(web.list_sessions(), home))
    sessions = {
        session_id: _build_expected_facts(row, labels.get(session_id, "subagent")) for session_id, row in rows.items()
    }
    (output_directory / "expected.json").write_text(json.dumps({"sessionsRoot": root, "sessions": sessions}))
    shutil.rmtree(home / "profiles")
    if root == "sessions":
        patch.unlink()


def _get_rows_if_idle(rows, home):
    """Return `rows` if all sessions are idle and cached, or else False.

    DSH writes its cache up to 5 s late, and does not flush it on exit.
    """
    documents = [home / "storages" / "session_projcache" / "sessions" / f"{session_id}.json" for session_id in rows]
    is_cached = all(path.exists() and '"uncachedInputTokens": 0' not in path.read_text("utf-8") for path in documents)
    return len(rows) > len(_CHATS) and is_cached and not any(row["running"] for row in rows.values()) and rows


def _build_expected_facts(row, label):
    values = get_projection_values(row)
    words = _CHATS[label][2:] if label in _CHATS else (["voles"], [], [])
    return {
        "label": label,
        "title": get_title(row),
        "cwd": row["cwd"],
        "createdAt": row["updatedAt"],
        "lastPromptAt": values["sessionListMetadata"]["lastPromptAt"],
        "origin": row.get("origin"),
        "openGoal": False,
        "openTodo": any(todo["status"] != "completed" for todo in values.get("todos") or ()),
        "pinned": label == "pinned",
        "scheduled": label == "scheduled",
        "words": dict(zip(("prompt", "assistant", "tool"), words, strict=True)),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["HOME"]:
        write_sample(sys.argv[1], Path(sys.argv[2]))
