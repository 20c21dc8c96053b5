"""Writes session logs in DSH's format, for the demo, the benchmark and the tests."""

import os
from pathlib import Path
from typing import Any, Self

import orjson
import zstandard

from pipeline.dsh import names

_COMPRESSOR = zstandard.ZstdCompressor(level=3, write_checksum=True)


def compress_frame(content: bytes, has_content_size: bool = False) -> bytes:
    """Compress `content` as DSH does. Its frames have a content size under Node 26 only."""
    stream = _COMPRESSOR.compressobj(size=len(content) if has_content_size else -1)
    return stream.compress(content) + stream.flush()


def build_text_blocks(text: str) -> list[dict[str, str]]:
    """Return message content that consists of one text block."""
    return [{"type": "text", "text": text}]


class SessionLog:
    """A builder for a session log. Its `add_*` methods and `flush` return the builder, so that calls chain."""

    def __init__(self, session_id: str, cwd: str | None, time: int, *, generation: int = 4, **header: Any) -> None:
        self.id, self.cwd, self.time, self.generation = session_id, cwd, time, generation
        self.frames: list[bytes] = []
        self.title = ""
        self._seq = self.turn = self.step = 0
        cwd_field = {} if cwd is None else {"cwd": cwd}
        if generation >= 4:
            # DSH does not list a session without these.
            header = {"isSeeded": False, "delegationDepth": int(header.get("origin") == "subagent")} | header
        self._lines = [
            orjson.dumps(
                {"type": "session", "version": generation, "id": session_id, "createdAt": time, **cwd_field, **header}
            )
        ]
        self.flush()

    def add_line(self, line: bytes) -> Self:
        """Append `line` verbatim to the current frame."""
        self._lines.append(line)
        return self

    def add_event(self, kind: str, **data: Any) -> Self:
        """Append an event of type `kind` with the next sequence number, and advance the log's time."""
        self._seq += 1
        self.time += 3
        return self.add_line(orjson.dumps({"type": kind, "seq": self._seq - 1, "time": self.time, "data": data}))

    def flush(self) -> Self:
        """End the current frame, unless it is empty."""
        if self._lines:
            self.frames.append(b"\n".join(self._lines) + b"\n")
            self._lines = []
        return self

    def add_prompt(self, text: str, *, web: bool = True) -> Self:
        """Start a turn with a user message. With `web`, the message has an `rpcId`, as in DSH's web interface."""
        self.turn, self.step = self.turn + 1, 0
        source = {"kind": "user", "rpcId": f"{self.time:032x}"} if web else {"kind": "user"}
        message = {"content": build_text_blocks(text), "source": source, "role": "user", "id": f"{self.time:x}"}
        self.add_event("agent/inbox/spliced", target="next-turn", start=0, inserted=[message])
        return self.add_event("turn/start", turn=self.turn).add_event("user/message", **message).flush()

    def add_title(self, title: str) -> Self:
        """Append a title that the model generated."""
        self.title = title
        return self.add_event("session/title", title=title, source={"kind": "provider"})

    def add_answer(self, text: str, *, reasoning: str = "", model: str = "deepseek-flash", **extra_fields: Any) -> Self:
        """Start a step with an assistant message. `extra_fields` are added to the event's data."""
        self.step += 1
        content = build_text_blocks(text)
        if reasoning:
            content.insert(0, {"type": "reasoning", "text": reasoning})
        message = {"role": "assistant", "content": content, "source": {"kind": "model", "model": model}}
        fields = {"usage": {"inputTokens": 120, "outputTokens": 30}} | extra_fields
        return self.add_event("assistant/message", turn=self.turn, step=self.step, message=message, **fields).flush()

    def add_tool_call(self, name: str, arguments: dict[str, Any], output: str, **extra_fields: Any) -> Self:
        """Append a tool call and its result. `extra_fields` are added to the result's data."""
        step_fields = {"turn": self.turn, "step": self.step}
        self.add_event(
            "tool/call",
            **step_fields,
            callId=f"call_{self.time:x}",
            name=name,
            arguments=orjson.dumps(arguments).decode(),
        )
        blocks: list[Any] = build_text_blocks(output)
        content = blocks if self.generation >= 4 else [{"type": "tool-result", "content": blocks}]
        return (
            self.flush().add_event("tool/result", **step_fields, message={"content": content}, **extra_fields).flush()
        )

    def write(
        self, home: Path, *, compressed: bool = True, cache: bool = True, first_sized_frame: int | None = None
    ) -> Path:
        """Write the log to `home` and return its path. With `cache`, also write its projection cache document.

        The frames from the index `first_sized_frame` on have a content size in their header.
        """
        directory = home / "sessions" / names.get_project_name(self.cwd) / names.get_directory_name(self.id)
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        version = f".v{self.generation}" if self.generation else ""
        path = directory / f"session{version}.{'jsonl.zstd' if compressed else 'jsonl'}"
        path.touch(0o600)
        self.flush()
        flags = (first_sized_frame is not None and index >= first_sized_frame for index in range(len(self.frames)))
        path.write_bytes(b"".join(map(compress_frame, self.frames, flags) if compressed else self.frames))
        os.utime(path, ns=(self.time * 10**6,) * 2)
        if self.generation >= names.FIRST_LOCKING_GENERATION:
            (directory / names.LOCK_FILE).touch(0o600)
        if cache and names.has_cache_document(self.id):
            document = home / "storages" / "session_projcache" / "sessions" / f"{self.id}.json"
            document.parent.mkdir(parents=True, exist_ok=True)
            document.write_bytes(orjson.dumps({"version": 7, "record": {"rows": {"title": {"val": self.title}}}}))
        return path
