"""Defines the kinds of messages that ranking distinguishes: the roles, with tool calls divided by what they did."""

import re

from pipeline.dsh.tool_calls import ToolActivity

# The index stores these numbers. A LOOKUP is a call that asked coldstore about other sessions.
TITLE, CWD, USER, ASSISTANT, REASONING, SUMMARY, OUTPUT, TOOL, READ, CHANGE, COMMAND, LOOKUP = range(12)
ROLE_BY_KIND = ("title", "cwd", "user", "assistant", "reasoning", "summary", "output", *["tool"] * 5)
KIND_BY_ROLE = {role: ROLE_BY_KIND.index(role) for role in ROLE_BY_KIND}
HEADING_KINDS = (TITLE, CWD)

_LOOKUP_COMMAND = re.compile(r"""\bcoldstore(?:\.exe)?["']?\s+(?:search|show)\b""")


def classify_tool_call(tool: str | None, activity: ToolActivity) -> int:
    """Return the kind of a call of `tool` that has `activity`."""
    if activity.changed_paths:
        return CHANGE
    if activity.read_paths:
        return READ
    if command := activity.command:
        return LOOKUP if "coldstore" in command and _LOOKUP_COMMAND.search(command) else COMMAND
    return LOOKUP if tool and "coldstore" in tool else TOOL


def classify_length(text: str) -> int:
    """Return the class of the length of `text` in UTF-8."""
    return encode_length(len(text) if text.isascii() else len(text.encode()))


def encode_length(length: int) -> int:
    """Return the class of `length`: a number below 256 that increases by 2 when `length` doubles."""
    return (length * length).bit_length()


def decode_length(length_class: int) -> float:
    """Return the approximate length that `length_class` stands for."""
    return float(2 ** ((length_class - 0.5) / 2))
