"""Determines from a tool call's name and arguments which files it read or changed, and which command it ran."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from pipeline.dsh.log import parse_json


class ToolActivity(NamedTuple):
    """What one tool call asked for. Paths are as the model wrote them: absolute or relative, with either slash."""

    read_paths: tuple[str, ...] = ()
    changed_paths: tuple[str, ...] = ()
    command: str | None = None


NO_ACTIVITY = ToolActivity()

_Arguments = dict[str, Any]
# A longer value is not a path on any file system, and is usually file content in the wrong argument.
_MAX_PATH_LENGTH = 4096
_PATCH_HEADER = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)", re.MULTILINE)


def parse_tool_call(tool: str | None, arguments: str) -> ToolActivity:
    """Return the activity of a call of `tool` with the JSON `arguments`, or NO_ACTIVITY if it has none or is malformed.

    These are the `tool` and `text` of a Message with the role "tool". A call that an Agent Mode program made is a
    Message of its own, so `run_code` has no activity. The arguments of other tools are not parsed.
    """
    if (parse_activity := _PARSERS.get(tool)) is None:
        return NO_ACTIVITY
    try:
        parsed = parse_json(arguments)
    except (ValueError, RecursionError):
        return NO_ACTIVITY
    return parse_activity(parsed) if type(parsed) is dict else NO_ACTIVITY


def _select_paths(*values: Any) -> tuple[str, ...]:
    """Return the distinct `values` that can be paths, in their order."""
    stripped = (value.strip() for value in values if type(value) is str and len(value) <= _MAX_PATH_LENGTH)
    return tuple(dict.fromkeys(path for path in stripped if path and "\n" not in path))


def _parse_read(arguments: _Arguments) -> ToolActivity:
    return ToolActivity(read_paths=_select_paths(arguments.get("file_path")))


def _parse_document_read(arguments: _Arguments) -> ToolActivity:
    return ToolActivity(read_paths=_select_paths(arguments.get("input")))


def _parse_write(arguments: _Arguments) -> ToolActivity:
    return ToolActivity(changed_paths=_select_paths(arguments.get("file_path")))


def _parse_editor_call(arguments: _Arguments) -> ToolActivity:
    paths = _select_paths(arguments.get("path"))
    return ToolActivity(read_paths=paths) if arguments.get("command") == "view" else ToolActivity(changed_paths=paths)


def _parse_patch(arguments: _Arguments) -> ToolActivity:
    patch = arguments.get("input")
    return ToolActivity(changed_paths=_select_paths(*_PATCH_HEADER.findall(patch)) if type(patch) is str else ())


def _parse_shell_call(arguments: _Arguments) -> ToolActivity:
    return _build_command_activity(arguments.get("command"))


def _parse_terminal_input(arguments: _Arguments) -> ToolActivity:
    # Text that is not submitted is a control character or an incomplete line.
    return NO_ACTIVITY if arguments.get("submit") is False else _build_command_activity(arguments.get("text"))


def _build_command_activity(command: Any) -> ToolActivity:
    return ToolActivity(command=command.strip() or None) if type(command) is str else NO_ACTIVITY


_PARSERS: dict[str | None, Callable[[_Arguments], ToolActivity]] = {
    **dict.fromkeys(("read", "read_image", "lsp"), _parse_read),
    **dict.fromkeys(("document_convert", "document_recalculate", "document_render"), _parse_document_read),
    **dict.fromkeys(("write", "edit"), _parse_write),
    **dict.fromkeys(("bash", "pwsh"), _parse_shell_call),
    "str_replace_editor": _parse_editor_call,
    "apply_patch": _parse_patch,
    "terminal_send": _parse_terminal_input,
}
