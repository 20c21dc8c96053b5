"""Tests the options of `show` and `list` that shorten their output."""

import pytest

from tests.support.event_logs import write_side_conversation


@pytest.fixture
def coding_session(home):
    """Return the id of a session with reasoning, two edits and a command."""
    log = home.build_log("Fix the login").add_answer("Looking", reasoning="first thought")
    for _ in range(2):
        log.add_tool_call("edit", {"file_path": "/work/app/src/login.py"}, "edited")
    log.add_tool_call("bash", {"command": "make \x1b[2Jtest"}, "passed")
    return home.write_log(log.add_answer("Fixed", reasoning="second thought"))


def test_outline_prints_a_line_for_each_entry(home, coding_session):
    assert home.run("show", coding_session, "--outline").out.splitlines()[3:] == [
        " #0  prompt: Fix the login",
        " #3  file (2 changes): src/login.py",
        " #7  command: make test",
    ]


def test_outline_as_json_has_positions_that_show_accepts(home, coding_session):
    home.run_sweep()
    position = home.run_json("show", coding_session, "--outline")["outline"][-1]["position"]
    messages = home.run_json("show", coding_session, "--around", position)["messages"]
    assert [message["tool"] for message in messages if message["position"] == position] == ["bash"]


def test_outline_is_refused_with_another_selector(home, coding_session):
    assert "Choose one of" in home.run("show", coding_session, "--outline", "--last", 3, code=2).err


@pytest.mark.parametrize("selector", [(), ("--around", 1), ("--grep", "thought"), ("--json",)])
def test_no_reasoning_omits_reasoning(home, coding_session, selector):
    assert "first thought" in home.run("show", coding_session, *selector).out
    assert "thought" not in home.run("show", coding_session, "--no-reasoning", *selector).out


def test_last_does_not_count_omitted_reasoning(home, coding_session):
    messages = home.run_json("show", coding_session, "--no-reasoning", "--last", 2)["messages"]
    assert [message["position"] for message in messages] == [7, 10]


def test_list_without_subagents_keeps_side_conversations(home):
    parent = home.add_session()
    home.add_session(parent=parent)
    side = write_side_conversation(home, parent)
    listing = home.run_json("list", "--live", "--no-subagents")
    assert ({row["id"] for row in listing["sessions"]}, listing["total"]) == ({parent, side}, 2)
