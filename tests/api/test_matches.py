"""Tests which matches a reader shows, and at which of them it opens."""

import re

import pytest

from pipeline.api import matches, read
from pipeline.api.html import render_markdown
from tests.support.home import open_home_store

SENTENCE = "上线之前要把 Redis 的过期时间改成十分钟。"
FILLER = "".join(f"第 {index} 段。\n\n" for index in range(60))


def read_answers(home, query, *answers):
    log = home.build_log("hello")
    for answer in answers:
        log.add_answer(answer)
    return read.read_window(read.open_transcript(open_home_store(home), home.write_log(log)), query=query).data


def list_marks(html):
    return re.findall(r'<mark(?: class="(\w+)")?>([^<]*)</mark>', html)


@pytest.mark.parametrize(
    ("query", "expected"),
    [("to be or to do", [2]), ("cache expiry", [2]), ("expiry cache", [1, 2, 3]), ("cache OR expiry", [1, 2, 3])],
)
def test_find_prefers_the_whole_phrase(home, query, expected):
    assert read_answers(home, query, "The cache", "Cache expiry: to be or to do", "No expiry to do").matches == expected


def test_only_the_phrase_is_marked_in_a_message_that_has_it(home):
    answer = f"先说 Redis 的安装。\n\n{FILLER}{SENTENCE}"
    window = read_answers(home, SENTENCE, answer)
    assert list_marks(render_markdown(answer, window.find_match_spans, SENTENCE)) == [("opening", SENTENCE[:-1])]


def test_phrase_is_marked_across_emphasis_and_code(home):
    answer = "Set the **cache** `expiry` <now>"
    html = render_markdown(answer, read_answers(home, "the cache expiry", answer).find_match_spans)
    assert list_marks(html) == [("", "the "), ("continued", "cache"), ("continued", " "), ("continued", "expiry")]


def test_reader_opens_at_the_match_that_the_snippet_shows(home):
    answer = f"Install Redis.\n\n{FILLER}Then **restart** Redis twice.\n\n{FILLER}Redis is done."
    find_spans = read_answers(home, "redis", answer).find_match_spans
    html = render_markdown(answer, find_spans, "…Then **restart** Redis twice.")
    assert [class_name for class_name, _ in list_marks(html)] == ["", "opening", ""]


@pytest.mark.parametrize(
    ("positions", "requested", "has_snippet", "expected"),
    [([2, 9], 5, True, 5), ([2, 9], 5, False, 9), ([2, 9], 9, False, 9), ([2, 9], 12, False, 2), ([], 5, False, 5)],
)
def test_opening_position_is_the_snippets_message_or_the_next_match(positions, requested, has_snippet, expected):
    assert matches.select_opening_position(positions, requested, has_snippet=has_snippet) == expected


@pytest.mark.parametrize(
    ("query", "expected"), [("wombats", "title"), ("zoo", "cwd"), ("91e6ab", "id"), ("numbat", None), ("", None)]
)
def test_matching_heading_field_is_named(query, expected):
    assert matches.find_matching_heading(query, "session-91e6ab00", "A wombat", "/work/zoo") == expected
