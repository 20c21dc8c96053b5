"""Appends one step of an agent to a synthetic log: a streamed answer and its tool calls, in DSH's event shapes."""

import random
import re
from typing import Any

import orjson

from tools.logs import SessionLog, build_text_blocks
from tools.prose import Prose
from tools.tool_output import ToolCall, generate_tool_call

# A model streams about one token at a time: a short word, one or two Chinese characters, or punctuation.
_TOKEN_PATTERN = re.compile(r" ?[A-Za-z]{1,8}|[\u4e00-\u9fff]{1,2}|\s+|[!-/:-@\[-`{-~]{1,2}|.")
# Most tokens arrive in the same network packet as the previous one.
_DELAYS_MS = [0] * 110 + [1] * 50 + list(range(2, 40)) * 2 + list(range(40, 140, 5))
_V0_TOKENS_PER_ROW = 20
_ROW_TYPES = {"reasoning": "reasoning-chunks", "text": "text-chunks", "tool-call": "tool-call-chunks"}


def add_step(log: SessionLog, rng: random.Random, prose: Prose, *, chinese: bool, agent_mode: bool) -> None:
    """Append a step to `log`. With `agent_mode`, its tool calls are nested in one call of `run_code`."""

    def draw_size(mean: int) -> int:
        return min(int(rng.expovariate(1 / mean)) + 20, 100_000)

    calls = [generate_tool_call(rng, draw_size(2300)) for _ in range(rng.choice((1, 1, 2)) if agent_mode else 1)]
    call = _build_program_call(calls) if agent_mode else calls[0]
    call_id, arguments = f"call_{rng.randbytes(12).hex()}", orjson.dumps(call.arguments).decode()
    blocks = [
        {"type": "reasoning", "text": prose.generate_text(rng, draw_size(430), chinese=chinese)},
        {"type": "text", "text": prose.generate_text(rng, draw_size(280), chinese=chinese)},
        {"type": "tool-call", "id": call_id, "name": call.name, "arguments": arguments},
    ]
    usage = {"inputTokens": draw_size(3000), "outputTokens": draw_size(300), "cacheReadTokens": draw_size(20_000)}
    log.step += 1
    step = {"turn": log.turn, "step": log.step}
    log.add_event("step/start", **step).flush()
    records = _build_stream_records(log, rng, blocks, usage)
    if not log.generation:
        _add_v0_stream(log, records, step)
    message = {"role": "assistant", "content": blocks, "source": {"kind": "model", "model": "deepseek-flash"}}
    stream = {"stream": records} if log.generation else {}
    log.add_event("assistant/message", **step, message=message, usage=usage, **stream).flush()
    log.add_event("tool/call", **step, callId=call_id, name=call.name, arguments=arguments).flush()
    for number, nested in enumerate(calls if agent_mode else (), 1):
        fields = {"rootCallId": call_id, "parentCallId": call_id, "subCallId": f"{call_id}:ptc:{number}"}
        dispatch = fields | {"name": nested.name, "arguments": nested.arguments}
        log.add_event("tool/ptc-dispatch-start", **dispatch)
        log.add_event("tool/ptc-dispatch", **dispatch, isError=False, content=build_text_blocks(nested.output)).flush()
    content: list[Any] = build_text_blocks(call.output)
    content = content if log.generation else [{"type": "tool-result", "content": content}]
    result = {"role": "tool", "toolCallId": call_id, "content": content, "id": rng.randbytes(16).hex()}
    log.add_event("tool/result", **step, message=result).flush()
    log.add_event("step/end", **step).flush()


def _build_program_call(calls: list[ToolCall]) -> ToolCall:
    code = "\n".join(f"inspect(await tools.{call.name}({orjson.dumps(call.arguments).decode()}))" for call in calls)
    arguments: dict[str, object] = {"description": f"Call {calls[0].name}", "code": code}
    return ToolCall("run_code", arguments, "\n".join(call.output for call in calls))


def _build_stream_records(
    log: SessionLog, rng: random.Random, blocks: list[dict[str, str]], usage: dict[str, int]
) -> list[dict[str, Any]]:
    """Return the records that stream `blocks`, and advance the time of `log`. From v2 on, a block has one row."""
    records: list[dict[str, Any]] = []

    def add_chunk(**chunk: object) -> None:
        records.append({"type": "chunk", "time": log.time, "chunk": chunk})

    for index, block in enumerate(blocks):
        add_chunk(type="block-start", index=index, blockType=block["type"])
        tokens = _TOKEN_PATTERN.findall(block.get("text") or block["arguments"])
        row_length = len(tokens) if log.generation else _V0_TOKENS_PER_ROW
        for start in range(0, len(tokens), row_length):
            pieces = tokens[start : start + row_length]
            delays = rng.choices(_DELAYS_MS, k=len(pieces) - 1)
            fields = (
                {"texts": pieces} if "text" in block else {"id": block["id"], "name": block["name"], "args": pieces}
            )
            records.append(
                {"type": _ROW_TYPES[block["type"]], "time0": log.time, "index": index, "dt": delays} | fields
            )
            log.time += sum(delays)
        add_chunk(type="block-end", index=index, block=block)
    add_chunk(type="usage", usage=usage)
    add_chunk(type="finish", reason={"kind": "tool-calls"})
    return records


def _add_v0_stream(log: SessionLog, records: list[dict[str, Any]], step: dict[str, int]) -> None:
    """Append `records` as generation 0 stores them: each on its own line, and a few lines to a frame."""
    for index, record in enumerate(records):
        if record["type"] == "chunk":
            log.add_event("assistant/chunk", **step, chunk=record["chunk"])
        else:
            envelope = {"type": record.pop("type"), "seq0": index, "time0": record.pop("time0")}
            log.add_line(orjson.dumps(envelope | {"data": step | record}))
        if index % 2:
            log.flush()
