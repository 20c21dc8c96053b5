"""Writes a sample home, sweeps it, searches it and restores one session. `python -m tools.demo DIR`"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import orjson

from pipeline.util import clock
from tools.homes import generate_tool_schemas
from tools.logs import SessionLog

_MARKER_FILE = "written-by-the-demo"
# Each row has the idle days, the project, the title, the prompt and the answer.
_CHATS = (
    (
        41,
        "shop",
        "Slow checkout query",
        "Why is the checkout query slow?",
        "It scans every order. Add an index on customer_id.",
    ),
    (
        35,
        "shop",
        "用Redis做缓存",
        "商品页太慢了，可以用Redis做缓存吗？",
        "可以。先给数据库加索引，再缓存最热门的商品。",
    ),
    (
        28,
        "blog",
        "Migrate the comments",
        "Move the comments from MySQL to SQLite.",
        "Done. All 4,212 rows have the same checksum.",
    ),
    (19, "blog", "数据库索引优化", "解释一下数据库索引的原理", "索引是一棵平衡树，查询时不必扫描整张表。"),
    (
        96,
        "infra",
        "Rotate the certificates",
        "The TLS certificate expires on Friday.",
        "Renewed, and a timer now does it monthly.",
    ),
    (
        12,
        "infra",
        "Flaky backup job",
        "The nightly backup fails once a week.",
        "It overlaps with the index rebuild. I moved it to 04:00.",
    ),
    (60, "shop", "Release checklist", "Keep our release checklist here.", "Tag, build, smoke test, announce."),
    (22, "blog", "Dark mode", "Add a dark mode.", "The colours are done; the toggle is next."),
    (2, "shop", "Refund emails", "Send an email after each refund.", "Sent from the refund worker, with a retry."),
    (0.2, "infra", "磁盘告警", "磁盘快满了，帮我看看", "日志占了 80%，已经配置了轮转。"),
)
_PINNED_INDEX = 6
_OPEN_TODO_INDEX = 7
# DSH repeats its tool schemas in a log. Without them, the sessions would be smaller than an empty index.
_REQUEST_HEADER_COUNT = 12


def get_chat_id(index: int) -> str:
    """Return the session id of the sample chat at `index`."""
    return f"session-{0x5E550001 + index * 0x0F1E2D3C & 0xFFFFFFFF:08x}-7c1d-4b6a-9f20-{index:012x}"


def write_sample_home(home: Path, request_header_count: int = 0) -> None:
    """Write the sample chats to `home`. One is pinned, and one has an open todo.

    Each log has `request_header_count` copies of the tool schemas.
    """
    for index, (idle_days, project, title, prompt, answer) in enumerate(_CHATS):
        log = SessionLog(get_chat_id(index), f"/home/dev/{project}", clock.now_ms() - int(idle_days * clock.DAY_MS))
        log.add_prompt(prompt).add_title(title).add_answer("Let me look.").add_tool_call(
            "grep", {"pattern": project}, "Found 3 matches"
        )
        for _ in range(request_header_count):
            log.add_event("request/header", header={"tools": generate_tool_schemas(seed=0)}).flush()
        if index == _OPEN_TODO_INDEX:
            log.add_event("todo/write", todos=[{"content": "Add the toggle", "status": "pending"}])
        log.add_answer(answer).write(home)
    global_state = {
        "initialized": True,
        "workspaceIds": [],
        "archivedSessionIds": [],
        "pinnedSessionIds": [get_chat_id(_PINNED_INDEX)],
    }
    registry = {"unit": {"name": "workspace", "version": 2}, "global": global_state, "tables": {"workspaces": {}}}
    (home / "storages" / "workspace.json").write_bytes(orjson.dumps(registry))


def build_environment(home: Path) -> dict[str, str]:
    """Return the environment variables for a command on the sample `home`."""
    # The user's own settings could point the demo at their real roots.
    environment = {name: value for name, value in os.environ.items() if not name.upper().startswith("COLDSTORE_")}
    return environment | {"DSH_HOME": str(home), "COLDSTORE_NOTIFY_ON_SWEEP": "false"}


def main(home: Path) -> None:
    """Run the demo in `home`, which must not exist unless an earlier demo created it."""
    if (home / _MARKER_FILE).exists():
        shutil.rmtree(home)
    home.mkdir(parents=True)
    (home / _MARKER_FILE).touch()
    write_sample_home(home, _REQUEST_HEADER_COUNT)
    environment = build_environment(home)
    for command_line in (
        "sweep --no-dry-run",
        "search index",
        "search 索引",
        f"restore {get_chat_id(0)[:16]}",
        "verify",
    ):
        print(f"\n$ coldstore {command_line}", flush=True)
        subprocess.run([sys.executable, "-m", "pipeline", *shlex.split(command_line)], env=environment, check=True)
    print(f"\nThe sample home stays. Try: {Path(sys.executable).with_name('coldstore')} ui --home {home}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
