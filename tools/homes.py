"""Generates seeded homes with the sizes and composition that were measured on real ones.

Usage: `python -m tools.homes SHAPE DIRECTORY [SEED]`
"""

import math
import random
import sys
import uuid
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from pipeline.util import clock
from pipeline.util.parallel import map_in_processes
from tools.logs import SessionLog, build_text_blocks, compress_frame
from tools.prose import get_prose
from tools.steps import add_step
from tools.tool_output import load_source_files

RARE_WORD = "zugzwang"


@dataclass(frozen=True)
class Shape:
    """The number of sessions in a synthetic home, their length, and how many in ten are subagents."""

    session_count: int
    # The number of steps per session is log-normal, with this median and this sigma.
    median_steps: float = 1
    sigma: float = 0
    subagents_in_ten: int = 0


SHAPES = {
    "tiny": Shape(50, 7, 1.7),
    "mixed": Shape(1000, 7, 2.0),
    "many": Shape(5000),
    "huge": Shape(50_000),
    "delegating": Shape(2000, 3, 1.3, subagents_in_ten=9),
    "long": Shape(120, 200, 0.8, subagents_in_ten=3),
}
_MAX_STEP_COUNT = 650
_V0_SHARE = 0.1
_AGENT_MODE_SHARE = 0.7


def _generate_session_id(shape: Shape, seed: int, index: int) -> str:
    bare_id = str(uuid.UUID(int=random.Random(f"{seed} id {index}").getrandbits(128), version=4))
    return bare_id if _get_parent_index(shape, index) is not None else f"session-{bare_id}"


def _get_parent_index(shape: Shape, index: int) -> int | None:
    return index - index % 10 if 0 < index % 10 <= shape.subagents_in_ten else None


@cache
def generate_tool_schemas(seed: int) -> str:
    """Return text in place of the tool schemas, which are repetitive and make up most of a short session."""
    text = get_prose(seed).generate_text(random.Random(seed), 21_000, chinese=False)
    return text + text[:6000]


def _add_step(log: SessionLog, rng: random.Random, seed: int, *, chinese: bool, agent_mode: bool) -> None:
    if log.step and rng.random() < 0.04:
        log.add_event("request/header", header={"tools": generate_tool_schemas(seed)})
    add_step(log, rng, get_prose(seed), chinese=chinese, agent_mode=agent_mode)


def _write_session(home: Path, shape: Shape, seed: int, now_ms: int, index: int) -> None:
    rng, prose = random.Random(f"{seed} {index}"), get_prose(seed)
    parent_index = _get_parent_index(shape, index)
    family_rng = random.Random(f"{seed} family {index if parent_index is None else parent_index}")
    parent_fields = (
        {}
        if parent_index is None
        else {"parentSession": _generate_session_id(shape, seed, parent_index), "origin": "subagent"}
    )
    cwd = f"/home/dev/project-{family_rng.randrange(25)}"
    created_at = now_ms - int(family_rng.uniform(10, 300) * clock.DAY_MS)
    log = SessionLog(
        _generate_session_id(shape, seed, index),
        cwd,
        created_at,
        generation=0 if shape.sigma and rng.random() < _V0_SHARE else 4,
        **parent_fields,
    )
    chinese, tool_schemas = rng.random() < 0.47, generate_tool_schemas(seed)
    agent_mode = log.generation == 4 and rng.random() < _AGENT_MODE_SHARE
    log.add_event("system/message", message={"content": build_text_blocks(tool_schemas[:1000] * 2)})
    for step in range(min(_MAX_STEP_COUNT, math.ceil(rng.lognormvariate(math.log(shape.median_steps), shape.sigma)))):
        if step % 25 == 0:
            prompt = prose.generate_text(rng, 90, chinese=chinese)
            log.add_prompt(f"{prompt} {RARE_WORD}" if index == 0 else prompt)
        if step == 0:
            log.add_title(prompt[:30]).add_event("request/header", header={"tools": tool_schemas})
        _add_step(log, rng, seed, chinese=chinese, agent_mode=agent_mode)
    # A session was written under Node 26, or resumed there halfway, or never.
    log.write(home, first_sized_frame=rng.choice((0, len(log.frames) // 2, None, None)))


def write_home(home: Path, shape: Shape, seed: int) -> None:
    """Write the sessions of `shape` to `home`, in parallel."""
    # Fill the caches before the workers fork.
    get_prose(seed)
    load_source_files()
    write_session = partial(_write_session, home, shape, seed, clock.now_ms())
    for _ in map_in_processes(write_session, range(shape.session_count), lambda _: 1 << 16, "Writing sessions"):
        pass


def write_large_session(home: Path, seed: int, raw_bytes: int) -> str:
    """Write one session of at least `raw_bytes` uncompressed bytes, a turn at a time, and return its id."""
    rng, prose = random.Random(seed), get_prose(seed)
    log = SessionLog(f"session-{seed}", "/home/dev/giant", clock.now_ms() - 100 * clock.DAY_MS).add_title("Giant")
    with open(log.write(home), "ab") as file:
        while raw_bytes > 0:
            log.frames = []
            chinese = rng.random() < 0.47
            log.add_prompt(prose.generate_text(rng, 90, chinese=chinese))
            for _ in range(25):
                _add_step(log, rng, seed, chinese=chinese, agent_mode=True)
            file.writelines(map(compress_frame, log.frames))
            raw_bytes -= sum(map(len, log.frames))
    return log.id


if __name__ == "__main__":
    write_home(Path(sys.argv[2]), SHAPES[sys.argv[1]], int(sys.argv[3]) if sys.argv[3:] else 1)
