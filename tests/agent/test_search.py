"""Tests the parameters and the messages of the agent's `search`."""

from pipeline.agent.tools import TOOLS
from tests.support.agent_tools import call_tool, parse_hit_ids


def search_ids(home, **arguments):
    return parse_hit_ids(call_tool(home, "search", **arguments))


def test_schemas_declare_exactly_the_arguments_that_the_tools_accept():
    assert {tool.name: (set(tool.schema["properties"]), tool.schema["required"]) for tool in TOOLS} == {
        "search": ({"query", "queries", "since", "until", "role", "file", "page"}, []),
        "read": ({"id", "around", "grep", "outline", "offset", "length", "tier"}, ["id"]),
        "restore": ({"id"}, ["id"]),
    }


def test_several_queries_find_each_session_once(home):
    expected = [home.add_session(prompt) for prompt in ("wombat burrow", "袋熊的洞穴", "wombat 袋熊")]
    home.add_session("unrelated")
    assert sorted(search_ids(home, query="wombat", queries=["袋熊"])) == sorted(expected)


def test_pages_of_several_queries_reach_each_session_once(home):
    expected = [home.add_session(f"{word} number{number}") for word in ("wombat", "ocelot") for number in range(4)]
    pages = [search_ids(home, queries=["wombat", "ocelot"], page=number) for number in (1, 2)]
    assert sorted(pages[0] + pages[1]) == sorted(expected)


def test_time_range_needs_no_words(home):
    _, expected_id, _ = (home.add_session(f"day {days}", days=days) for days in (100, 50, 10))
    assert search_ids(home, since="60d", until="40d") == [expected_id]


def test_role_selects_the_messages(home):
    home.add_session("wombat")
    expected_id = home.add_session(answer="a wombat")
    assert search_ids(home, query="wombat", role="assistant") == [expected_id]


def test_empty_scope_is_reported_in_place_of_other_words(home):
    home.add_session("wombat", cwd="/work/other")
    text = call_tool(home, "search", caller_id=home.add_session("wombat"), query="wombat burrow")
    assert text.startswith("Nothing is in scope")
    assert "Try" not in text


def test_no_match_names_the_filters_to_remove(home):
    home.add_session("wombat")
    assert "Try without `since`." in call_tool(home, "search", query="wombat", since="1d")


def test_file_finds_the_change_and_not_a_mention(home):
    home.add_session("what is app.toml for?")
    writer_id = home.write_log(home.build_log().add_tool_call("write", {"file_path": "conf/app.toml"}, "written"))
    text = call_tool(home, "search", file="app.toml")
    assert parse_hit_ids(text) == [writer_id]
    assert "around=1 (tool)" in text
