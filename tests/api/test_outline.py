"""Tests the outline of a session."""

import json

from pipeline.api.outline import MAX_LINE_LENGTH, read_outline
from pipeline.api.read import open_transcript
from tests.support.home import corrupt_byte, open_home_store
from tools.logs import build_text_blocks

KEY = "sk-" + "A1b2" * 8


def read_log_outline(home, log, **options):
    return read_outline(open_transcript(open_home_store(home), home.write_log(log)), **options).data


def list_lines(outline):
    return [(entry.position, entry.kind, entry.text) for entry in outline.entries]


def test_outline_has_prompts_changed_files_and_commands_including_nested_calls(home):
    log = home.build_log("Fix\nthe  login").add_answer("Looking", reasoning="Hmm")
    log.add_tool_call("read", {"file_path": "a.py"}, "text").add_tool_call("edit", {"file_path": "/work/app/a.py"}, "")
    log.add_event("tool/ptc-dispatch", name="bash", arguments={"command": "make\ntest"}, content=[])
    log.add_tool_call("write", {"file_path": "/work/app2/b.py"}, "")
    assert list_lines(read_log_outline(home, log)) == [
        (0, "prompt", "Fix the login"),
        (5, "file", "a.py"),
        (7, "command", "make test"),
        (9, "file", "/work/app2/b.py"),
    ]


def test_windows_path_is_relative_to_the_cwd(home):
    log = home.build_log(cwd="D:\\项目").add_tool_call("edit", {"file_path": "D:/项目/src/a.py"}, "")
    assert read_log_outline(home, log).entries[1].text == "src/a.py"


def test_consecutive_changes_to_one_file_are_one_entry(home):
    log = home.build_log()
    for path in ("a.py", "a.py", "b.py", "a.py"):
        log.add_tool_call("edit", {"file_path": path}, "")
    entries = read_log_outline(home, log).entries[1:]
    assert [(entry.position, entry.count) for entry in entries] == [(1, 2), (5, 1), (7, 1)]


def test_failure_is_attributed_to_its_own_call_among_parallel_calls(home):
    log = home.build_log()
    for path in ("a.py", "b.py"):
        log.add_event("tool/call", callId=path, name="edit", arguments=json.dumps({"file_path": path}))
    for path in ("a.py", "b.py"):
        result = {"content": build_text_blocks("x"), "source": {"callId": path}, "isError": path == "a.py"}
        log.add_event("tool/result", message=result)
    assert [entry.text for entry in read_log_outline(home, log).entries if entry.failed] == ["a.py"]


def test_credential_is_masked_before_its_line_is_truncated(home):
    text = f"{'x' * (MAX_LINE_LENGTH - 15)} {KEY} and more text"
    outline = read_log_outline(home, home.build_log(text).add_tool_call("bash", {"command": text}, ""))
    assert {entry.text for entry in outline.entries} == {f"{'x' * (MAX_LINE_LENGTH - 15)} [masked] and …"}


def test_range_ends_at_the_limit_and_names_the_next_position(home):
    log = home.build_log()
    for number in range(5):
        log.add_tool_call("bash", {"command": f"run {number}"}, "")
    outline = read_log_outline(home, log, start=2, limit=2)
    assert ([entry.position for entry in outline.entries], outline.next_position, outline.total) == ([3, 5], 7, 11)


def test_damaged_log_gives_the_readable_entries_and_a_notice(home):
    session = home.write_log(home.build_log("first").add_prompt("lost " * 50))
    home.run_sweep()
    corrupt_byte(home.get_log_file(session, "cold"))
    result = read_outline(open_transcript(open_home_store(home), session))
    assert list_lines(result.data) == [(0, "prompt", "first")]
    assert "cannot be read" in result.notices[0].format_text()
