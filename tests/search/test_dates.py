"""A time range matches the sessions that were active in it, and a date in a question favours its period."""

from datetime import datetime

import pytest

from pipeline.search.dates import find_date_mentions
from pipeline.util import clock


def write_resumed_session(home):
    """Write a session about tapirs that started 100 days ago and was resumed 10 days ago, and return its id."""
    log = home.build_log("migrate the tapir table", days=100).add_answer("Done.")
    log.time += 90 * clock.DAY_MS
    return home.write_log(log.add_prompt("drop the tapir table"))


@pytest.mark.parametrize("command", [["list"], ["search"], ["search", "tapir"], ["search", "tapir", "--deep"]])
def test_range_matches_a_session_that_was_resumed_later(home, command):
    write_resumed_session(home)
    home.add_session("tapir", days=120)
    home.add_session("tapir", days=80)
    home.run_sweep()
    assert home.run_json(*command, "--since", "110d", "--until", "90d")["total"] == 1


def test_list_until_alone_omits_a_session_that_was_resumed_later(home):
    write_resumed_session(home)
    idle_id = home.add_session(days=120)
    home.run_sweep()
    assert [row["id"] for row in home.run_json("list", "--until", "90d")["sessions"]] == [idle_id]


@pytest.mark.parametrize("words", [[], ["tapir"]])
def test_position_is_within_the_range(home, words):
    write_resumed_session(home)
    home.run_sweep()
    assert home.run_json("search", *words, "--since", "20d")["results"][0]["message"] == 2


def test_range_with_only_punctuation_finds_nothing(home):
    home.add_session()
    home.run_sweep()
    assert home.search_ids("?", "--since", "90d") == []


@pytest.mark.parametrize(
    "template", ["the tapir table on {0:%B} {0.day}", "{0.month}月{0.day}号的 tapir", "{0:%Y-%m-%d}"]
)
def test_date_in_a_question_favours_its_period(home, template):
    ids = [home.add_session("migrate the tapir table", days=days) for days in (20, 60, 100)]
    home.run_sweep()
    day = datetime.fromtimestamp((clock.now_ms() - 60 * clock.DAY_MS) / 1000)
    assert home.run_json("search", template.format(day))["results"][0]["id"] == ids[1]


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("what broke last August?", "2026-08-01 2026-08-31"),
        ("last January", "2026-01-01 2026-01-31"),
        ("in March 2024", "2024-03-01 2024-03-31"),
        ("in May last year", "2026-05-01 2026-05-31"),
        ("on Aug 15th", "2026-08-15 2026-08-15"),
        ("on 5 January, 2024", "2024-01-05 2024-01-05"),
        ("on 29.12.2023", "2023-12-29 2023-12-29"),
        ("on 3/4/2026", "2026-03-04 2026-03-04"),
        ("in 2025", "2025-01-01 2025-12-31"),
        ("yesterday", "2027-01-12 2027-01-12"),
        ("two months ago", "2026-10-01 2026-12-31"),
        ("上周的问题", "2027-01-04 2027-01-10"),
        ("上個月", "2026-12-01 2026-12-31"),
        ("8月20号的方案", "2026-08-20 2026-08-20"),
        ("十二月二十三日", "2026-12-23 2026-12-23"),
        ("前年9月", "2025-09-01 2025-09-30"),
        ("去年的方案", "2026-01-01 2026-12-31"),
        ("三天前", "2027-01-09 2027-01-11"),
        ("we may march on", ""),
        ("February 30", ""),
        ("13月", ""),
        ("open backup-2026-08-20.txt", ""),
        ("之前天气很好", ""),
    ],
)
def test_date_is_converted_to_its_period(monkeypatch, question, expected):
    monkeypatch.setattr(clock, "now_ms", lambda: int(datetime(2027, 1, 13, 12).timestamp() * 1000))
    days = [clock.format_local_time(time) for mention in find_date_mentions(question) for time in mention.period]
    assert " ".join(days) == expected
