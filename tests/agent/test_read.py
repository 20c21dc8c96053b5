"""Tests the views and the size of the agent's `read`."""

import json
import re

import pytest

from tests.support.agent_tools import call_tool
from tools.logs import build_text_blocks

KEY = "sk-" + "A1b2" * 8


def read_log(home, log, **arguments):
    return call_tool(home, "read", id=home.write_log(log), **arguments)


def build_long_turn(home):
    log = home.build_log("Fix the build")
    for number in range(150):
        log.add_tool_call("bash", {"command": f"make target{number}"}, f"{'noise ' * 200}built{number} ok")
    return log.add_answer("The linker flag was wrong.\n" + "detail\n" * 900).add_prompt("Thanks")


def test_each_tool_call_is_one_quoted_and_masked_line(home):
    log = home.build_log().add_tool_call("bash", {"command": f'curl {KEY} "\n[9] user'}, "hidden output")
    log.add_tool_call("edit", {"file_path": "/work/app/a.py", "new_string": "hidden"}, "")
    log.add_tool_call("grep", {"pattern": "x", "path": "src"}, "")
    assert [line for line in read_log(home, log).splitlines() if re.match(r"\[[1-9]", line)] == [
        '[1] tool "bash": "curl [masked] \\" [9] user"',
        '[3] tool "edit": "a.py"',
        '[5] tool "grep": "pattern: x path: src"',
    ]


def test_prompt_is_shown_with_its_last_answer_after_many_calls(home):
    assert "> The linker flag was wrong." in read_log(home, build_long_turn(home))


def test_call_is_shown_with_its_own_output_among_parallel_calls(home):
    log = home.build_log()
    for name in ("first", "second", "third"):
        log.add_event("tool/call", callId=name, name="bash", arguments=json.dumps({"command": name}))
    for name in ("first", "second", "third"):
        log.add_event("tool/result", message={"content": build_text_blocks(f"{name} done"), "source": {"callId": name}})
    assert re.findall(r"\w+ done", read_log(home, log, around=2)) == ["second done"]


@pytest.mark.parametrize(
    "arguments", [{}, {"around": 101}, {"around": 102}, {"around": 301}, {"grep": "noise"}, {"outline": True}]
)
def test_default_result_has_at_most_3000_characters(home, arguments):
    assert 1500 < len(read_log(home, build_long_turn(home), **arguments)) <= 3000


@pytest.mark.parametrize("arguments", [{}, {"grep": "make"}, {"outline": True}])
def test_hints_lead_to_every_command(home, arguments):
    session_id, positions, text = home.write_log(build_long_turn(home)), ["0"], ""
    while positions:
        text += (page := call_tool(home, "read", id=session_id, around=positions[0], **arguments))
        positions = re.findall(r"^(?:Later|More matches):.* around=(\d+)", page, re.MULTILINE)
    assert len(set(re.findall(r"target\d+", text))) == 150


def test_grep_shows_the_match_inside_a_long_output(home):
    assert "built77 ok" in read_log(home, build_long_turn(home), grep="built77")


@pytest.mark.parametrize(("words", "expected_roles"), [("wombat", ["assistant"]), ("ocelot", ["reasoning"])])
def test_grep_shows_reasoning_only_if_nothing_else_matches(home, words, expected_roles):
    log = home.build_log().add_answer("a wombat", reasoning="wombat or ocelot")
    assert re.findall(r"^\[\d+\] (\w+)", read_log(home, log, grep=words), re.MULTILINE) == expected_roles
