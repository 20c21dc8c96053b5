"""Converts a session's messages to the JSON objects that the reader view displays."""

from urllib.parse import urlencode

import msgspec

from pipeline.api import html
from pipeline.dsh.conversation import Message, extract_argument_values
from pipeline.dsh.log import parse_json
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.formatting import strip_control_characters

_PREVIEW_LENGTH = 160
# Rendering can take a second at this length, so longer text is shown verbatim.
_MAX_MARKDOWN_LENGTH = 100_000


def render_message(message: Message, find_spans: html.SpanFinder, passage: str | None = None) -> dict[str, object]:
    """Return the fields of `message` with its text as HTML, in which `html.highlight_texts` marks the matches."""
    text = strip_control_characters(message.text)
    is_tool_call = message.role == "tool"
    arguments = _parse_arguments(text) if is_tool_call else []
    plain_text = strip_control_characters(extract_argument_values(text)) if is_tool_call else text
    is_markdown = message.role in ("assistant", "summary", "reasoning") and len(text) <= _MAX_MARKDOWN_LENGTH
    # The separators keep a word from extending over two values.
    values = html.highlight_texts([part for _, value in arguments for part in (value, "\n")], find_spans, passage)[::2]
    return {
        **{name: getattr(message, name) for name in ("role", "position", "time", "tool", "via", "failed", "withdrawn")},
        "html": ""
        if is_tool_call
        else html.render_markdown(text, find_spans, passage)
        if is_markdown
        else html.highlight_texts([text], find_spans, passage)[0],
        "markdown": is_markdown,
        "arguments": [(name, value) for (name, _), value in zip(arguments, values, strict=True)],
        "gist": " ".join(plain_text[:_PREVIEW_LENGTH].split()),
        "images": [
            {"name": attachment.name, "address": f"/api/image?{urlencode({'id': attachment.attachment_id})}"}
            for attachment in message.attachments
            if attachment.kind == "image" and attachment.attachment_id
        ],
    }


def _parse_arguments(text: str) -> list[tuple[str, str]]:
    """Return the (name, value) pairs of a tool call, or one unnamed pair if `text` is not a JSON object."""
    with suppress_and_log(ValueError, RecursionError):
        if isinstance(parsed := parse_json(text), dict):
            return [
                (strip_control_characters(name), strip_control_characters(_format_argument(value)))
                for name, value in parsed.items()
            ]
    return [("", text)]


def _format_argument(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.format(msgspec.json.encode(value)).decode()
