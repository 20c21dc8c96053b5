"""Measures the MCP server's start-up and its tool calls."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from tools.bench import Target
from tools.bench.commands import COLDSTORE, build_environment, measure_seconds, run_coldstore, write_policy
from tools.bench.tool_calls import ROUNDS, build_agent_policy, time_read_calls

_INITIALIZE_PARAMETERS = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "bench", "version": "1"},
}


def measure_targets(home: Path, shape: str, seed: int) -> Iterator[Target]:
    """Yield the MCP targets, for the mixed and huge shapes only."""
    if shape not in ("mixed", "huge"):
        return
    if not find_spec("mcp"):
        print("MCP is not timed: that needs the extra `mcp`.", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory(prefix="coldstore-bench-") as scratch:
        scratch_home = write_policy(Path(scratch), build_agent_policy(home))
        start = time.perf_counter()
        with subprocess.Popen(
            [COLDSTORE, "mcp"],
            env=build_environment(scratch_home),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as server:
            send_request = partial(_send_request, server)
            send_request("initialize", _INITIALIZE_PARAMETERS)
            startup_seconds = time.perf_counter() - start
            print(json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"}), file=server.stdin, flush=True)

            def time_call(name: str, arguments: dict[str, object]) -> float:
                return measure_seconds(send_request, "tools/call", {"name": name, "arguments": arguments})

            for name, call_seconds, command_seconds in time_read_calls(scratch_home, time_call):
                ratio = median(call_seconds) / median(command_seconds)
                yield Target(f"The {name} tool over MCP, {shape}", ratio, 1.2, "× its command")
        if shape == "mixed":
            version_seconds = measure_seconds(run_coldstore, scratch_home, "--version", repeats=ROUNDS)
            yield Target("The MCP server's start", startup_seconds / version_seconds, None, "× `--version`")


def _send_request(server: "subprocess.Popen[str]", method: str, parameters: object) -> None:
    assert server.stdout
    print(
        json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": parameters}), file=server.stdin, flush=True
    )
    reply = json.loads(server.stdout.readline())
    if "error" in reply or reply["result"].get("isError"):
        raise SystemExit(f"{method} answered {reply}")
