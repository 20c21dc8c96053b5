"""Compares each agent tool with its equivalent command."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tools.bench.commands import COLDSTORE, measure_seconds, run_coldstore
from tools.homes import RARE_WORD

ROUNDS = 9
_CALL_COUNT = 5


class ToolTimings(NamedTuple):
    """The durations of the calls of the tool `name`, and of its equivalent command."""

    name: str
    call_seconds: list[float]
    command_seconds: list[float]


def time_read_calls(
    home: Path, time_call: Callable[[str, dict[str, object]], float], executable: str = COLDSTORE
) -> Iterator[ToolTimings]:
    """Yield the timings of the search and read tools, without the first call, and of the commands of `executable`.

    `time_call` takes a tool's name and arguments, calls the tool, and returns the elapsed seconds.
    """
    run_command = partial(run_coldstore, home, executable=executable)
    hit = json.loads(run_command("search", RARE_WORD, "--json"))["hits"][0]
    question = f"what did we decide about the {RARE_WORD} problem?"
    calls: dict[str, tuple[dict[str, object], list[str]]] = {
        "search": ({"query": question}, ["search", question, "--limit", "8"]),
        "read": ({"id": hit["id"], "around": hit["message"]}, ["show", hit["id"], "--around", str(hit["message"])]),
    }
    time_call("search", {"query": RARE_WORD})
    for name, (arguments, command) in calls.items():
        pairs = [(time_call(name, arguments), measure_seconds(run_command, *command)) for _ in range(_CALL_COUNT)]
        yield ToolTimings(name, [seconds for seconds, _ in pairs], [seconds for _, seconds in pairs])


def build_agent_policy(home: Path) -> str:
    """Return a policy that gives the agent tools of another home access to all sessions of `home`."""
    return json.dumps({"coldRoot": str(home / "coldstore"), "liveRoot": str(home / "sessions"), "agentScope": "all"})
