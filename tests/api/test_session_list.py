"""Tests that a family is one row of a list or a search, with its totals."""

import pytest

from pipeline.api.session_list import BOTH_TIERS, browse_sessions
from pipeline.search.listing import Filters, Page
from tests.support.home import open_home_store


def browse_home(home, query="", *, limit=25, offset=0, sort=None, deep=False):
    store, page = open_home_store(home), Page(limit, offset)
    return browse_sessions(store, query, Filters(set()), page, tiers=BOTH_TIERS, sort=sort, deep=deep).data


@pytest.mark.parametrize("deep", [False, True])
def test_matching_subagents_are_one_row_however_small_the_page(home, deep):
    parent = home.add_session(title="Parent")
    children = {home.add_session(f"wombat {index}", parent=parent) for index in range(5)}
    other = home.add_session("a wombat", days=50)
    first, second = (browse_home(home, "wombat", limit=1, offset=offset, sort="recent", deep=deep) for offset in (0, 1))
    (row,) = first.rows
    assert (first.total, first.count) == (2, 6)
    assert row.unlisted_root.title == "Parent"
    assert {subagent.id for subagent in row.subagents} == children
    assert all("wombat" in subagent.snippet for subagent in row.subagents)
    assert (row.count, row.size) == (5, sum(subagent.size for subagent in row.subagents))
    assert [row.session.id for row in second.rows] == [other]


def test_members_join_their_root_through_an_ancestor_that_does_not_match(home):
    root = home.add_session("wombat root")
    grandchild = home.add_session("wombat leaf", parent=home.add_session(parent=root))
    (row,) = browse_home(home, "wombat").rows
    assert row.session.id == root
    assert [subagent.id for subagent in row.subagents] == [grandchild]
    assert row.count == 3


@pytest.mark.parametrize("query", ["", "wombat"])
def test_largest_first_uses_the_total_size_of_a_family(home, query):
    single = home.add_session("wombat " + " ".join(map(str, range(100))))
    parent = home.add_session("wombat")
    for _ in range(4):
        home.add_session(parent=parent)
    family_row, single_row = browse_home(home, query, sort="size").rows
    assert (family_row.session.id, single_row.session.id) == (parent, single)
    assert family_row.session.size < single_row.size < family_row.size


def test_sessions_whose_parents_form_a_cycle_are_listed_once(home):
    home.add_session(id="first", parent="second")
    home.add_session(id="second", parent="first")
    (row,) = browse_home(home).rows
    assert sorted(subagent.id for subagent in row.subagents) == ["first", "second"]


def test_each_position_loses_markdown_syntax_only_in_an_answer(home):
    log = home.build_log("Is `a | b` a wombat?")
    for step in range(20):
        log.add_answer(f"step {step}")
    home.write_log(log.add_prompt("And now?").add_answer("**Yes**, a `wombat`, a **wombat**."))
    (row,) = browse_home(home, "wombat").rows
    assert {position.role: (position.snippet, position.highlights) for position in row.session.positions} == {
        "user": ("Is `a | b` a wombat?", [(13, 19)]),
        "assistant": ("Yes, a wombat, a wombat.", [(7, 13), (17, 23)]),
    }
