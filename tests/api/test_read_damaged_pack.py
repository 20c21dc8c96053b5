"""Tests that no reader gives the garbled text of a damaged pack."""

import pytest

from pipeline.util.errors import ColdstoreError
from tests.support.agent_tools import call_tool
from tests.support.corruption import flip_bit
from tests.support.packs import generate_random_text, list_packs


@pytest.fixture
def session_ids(home):
    """Return the ids of a damaged and an intact session in one pack, which still decompresses up to its checksum."""
    damaged_id = home.add_session(answer=generate_random_text(40_000), days=30)
    intact_id = home.add_session(answer="The intact answer", days=40)
    home.run_sweep()
    home.run("pack", "--all")
    (pack,) = list_packs(home)
    flip_bit(pack, pack.stat().st_size // 2)
    return damaged_id, intact_id


@pytest.mark.parametrize(
    "arguments",
    [
        ["show"],
        ["show", "--json"],
        ["show", "--grep", "hello"],
        ["show", "--last", "1"],
        ["show", "--outline"],
        ["export"],
        ["export", "--format", "jsonl"],
    ],
    ids=" ".join,
)
def test_command_prints_the_error_and_no_text(home, session_ids, arguments):
    result = home.run(*arguments, session_ids[0], code=1)
    assert "its pack is damaged" in result.err
    assert "hello" not in result.out


def test_export_of_all_sessions_omits_only_the_damaged_one(home, session_ids):
    result = home.run("export", "--all", "--format", "jsonl", code=1)
    assert session_ids[0] not in result.out
    assert "The intact answer" in result.out


def test_deep_search_finds_no_text_of_the_damaged_session(home, session_ids):
    result = home.run("search", "--deep", "hello", "--json")
    assert [hit["id"] for hit in result.json["hits"]] == [session_ids[1]]


def test_agent_gets_an_error_for_the_start_of_the_session(home, session_ids):
    with pytest.raises(ColdstoreError, match="its pack is damaged"):
        call_tool(home, "read", id=session_ids[0])
