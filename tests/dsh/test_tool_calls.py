"""The files and the command of a tool call."""

import json

import pytest

from pipeline.dsh.tool_calls import NO_ACTIVITY, ToolActivity, parse_tool_call

PATCH = (
    "*** Begin Patch\r\n*** Add File: new.py\r\n+*** Delete File: content.py\r\n*** Update File: old.py\r\n"
    "*** Move to: moved.py\r\n@@\r\n-a\r\n+b\r\n*** Delete File: unused.py\r\n*** End Patch"
)


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("read", {"file_path": "src/a.py", "limit": 5}, ToolActivity(read_paths=("src/a.py",))),
        ("document_render", {"input": "a.docx"}, ToolActivity(read_paths=("a.docx",))),
        ("edit", {"file_path": "D:\\项目\\a.py", "old_string": "x"}, ToolActivity(changed_paths=("D:\\项目\\a.py",))),
        ("write", {"file_path": "a.py", "content": "x"}, ToolActivity(changed_paths=("a.py",))),
        ("str_replace_editor", {"command": "view", "path": "/a.py"}, ToolActivity(read_paths=("/a.py",))),
        ("str_replace_editor", {"command": "insert", "path": "/a.py"}, ToolActivity(changed_paths=("/a.py",))),
        ("apply_patch", {"input": PATCH}, ToolActivity(changed_paths=("new.py", "old.py", "moved.py", "unused.py"))),
        ("bash", {"command": "make test\n", "description": "Test"}, ToolActivity(command="make test")),
        ("pwsh", {"command": "Get-Date"}, ToolActivity(command="Get-Date")),
        ("terminal_send", {"text": "ls"}, ToolActivity(command="ls")),
        ("terminal_send", {"text": "\x03", "submit": False}, NO_ACTIVITY),
        ("run_code", {"code": "await tools.bash({command: 'ls'})"}, NO_ACTIVITY),
        ("grep", {"pattern": "x", "path": "src"}, NO_ACTIVITY),
    ],
)
def test_call_reports_its_files_and_command(tool, arguments, expected):
    assert parse_tool_call(tool, json.dumps(arguments)) == expected


@pytest.mark.parametrize("tool", ["read", "edit", "bash", "apply_patch", "str_replace_editor"])
@pytest.mark.parametrize(
    "arguments", ["", '{"file_path": "a', "[]", '{"file_path": 1, "path": "a\\nb", "command": [], "input": null}']
)
def test_malformed_arguments_have_no_activity(tool, arguments):
    assert parse_tool_call(tool, arguments) == NO_ACTIVITY
