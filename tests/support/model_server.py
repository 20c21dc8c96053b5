"""A scripted model server on loopback, which records the requests that it receives."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ANSWER = "Kestrels hover over verges"


def build_tool_step(tool, **arguments):
    """Return a script step that calls `tool` with `arguments`."""
    return {"name": tool, "arguments": arguments}


def build_subagent_step(prompt):
    """Return a script step that starts a subagent. Its `prompt` may have a script of its own."""
    return build_tool_step("subagent", description="Look into it", prompt=prompt)


def _extract_text(content):
    """Return all text in a message's `content`, including tool results."""
    if isinstance(content, str):
        return content
    return "\n".join(block.get("text") or _extract_text(block.get("content", [])) for block in content)


class ScriptedModel(ThreadingHTTPServer):
    """An HTTP server that answers DSH's model requests from scripts."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _MessagesHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        # Each request's messages, as JSON. The request also carries a copy of the log, which no model reads.
        self.conversations = []
        self.tool_results = []
        self._scripts = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def add_script(self, prompt, *steps):
        """Register `steps` as the replies to `prompt`, and return `prompt`.

        A step is a string, a result of `build_tool_step`, or a function that builds either from the newest tool result.
        Unscripted requests, including those for a title, receive `ANSWER`.
        """
        self._scripts[prompt] = steps
        return prompt

    def was_sent(self, *parts):
        """Return whether a single request contained all of `parts`."""
        return any(all(part in conversation for part in parts) for conversation in self.conversations)

    def select_step(self, request):
        """Record `request`, and return the next step of the script for its newest scripted prompt."""
        self.conversations.append(json.dumps(request["messages"], ensure_ascii=False))
        reply_count = 0
        for message in reversed(request["messages"] if request.get("tools") else []):
            blocks = [] if isinstance(message["content"], str) else message["content"]
            if not reply_count:
                self.tool_results += [_extract_text([block]) for block in blocks if block["type"] == "tool_result"]
            reply_count += message["role"] == "assistant"
            message_text = _extract_text(
                [block for block in blocks if block["type"] == "text"] if blocks else message["content"]
            )
            for prompt, steps in list(self._scripts.items()) if message["role"] == "user" else ():
                if prompt in message_text:
                    step = steps[reply_count] if reply_count < len(steps) else ANSWER
                    return step(self.tool_results[-1]) if callable(step) else step
        return ANSWER


def _build_stream_events(step):
    if isinstance(step, str):
        block, delta, stop_reason = {"type": "text", "text": ""}, {"type": "text_delta", "text": step}, "end_turn"
    else:
        block = {"type": "tool_use", "id": f"call_{uuid.uuid4().hex}", "name": step["name"], "input": {}}
        delta, stop_reason = {"type": "input_json_delta", "partial_json": json.dumps(step["arguments"])}, "tool_use"
    message = {"id": "m", "role": "assistant", "content": [], "usage": {"input_tokens": 9, "output_tokens": 0}}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 4}},
        {"type": "message_stop"},
    ]


class _MessagesHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if not self.path.endswith("/messages"):
            self.send_error(404)
            return
        events = _build_stream_events(self.server.select_step(json.loads(body)))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write("".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode())

    def log_message(self, *_):
        pass
