"""`usage` accounts for a period, and destroying sessions does not change its totals."""

import csv
import errno
import io
from datetime import date, datetime, timedelta

import pytest

from pipeline.archive import usage_history
from pipeline.archive.operations import purge
from pipeline.archive.usage_history import DailyUsage
from pipeline.documents import write_document
from tools.logs import SessionLog


def write_session(home, name, cwd, answers):
    """Write a session with one turn for each (date, model, input token count) of `answers`, and return its id."""
    log = SessionLog(f"session-{name}", cwd, int(datetime.fromisoformat(answers[0][0]).timestamp() * 1000))
    for day, model, token_count in answers:
        log.time = int(datetime.fromisoformat(f"{day} 23:30").timestamp() * 1000)
        log.add_prompt("private prompt").add_title("private title")
        log.add_answer("Done.", model=model, usage={"inputTokens": token_count})
    return home.write_log(log)


@pytest.fixture
def ids(home):
    """Write two sessions, of which the first spans two months and two models."""
    return [
        write_session(home, "first", "/work/private", [("2025-07-31", "flash", 1), ("2025-08-01", "=pro", 10)]),
        write_session(home, "second", "/work/blog", [("2025-08-31", "flash", 100), ("2025-09-01", "flash", 1000)]),
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--since 2025-08 --until 2025-08", 110),
        ("--since 2025/8/2", 1100),
        ("--until 2025-07-31", 1),
        ("--since 1d", 0),
    ],
)
def test_period_selects_the_tokens_of_its_days(home, ids, options, expected):
    assert home.run_json("usage", *options.split())["totals"]["input"] == expected


def test_several_groupings_give_a_row_for_each_combination(home, ids):
    report = home.run_installed("usage", "--since", "2025-08", "--by", "month", "--by", "model", "--json").json
    assert [(row["labels"], row["input"]) for row in report["rows"]] == [
        ({"month": "2025-08", "model": "flash"}, 100),
        ({"month": "2025-08", "model": "=pro"}, 10),
        ({"month": "2025-09", "model": "flash"}, 1000),
    ]


def test_csv_of_sessions_has_project_date_and_model(home, ids):
    text = home.run("usage", "--by", "session", "--since", "2025-08", "--format", "csv").out
    assert [(row["name"], row["project"], row["date"], row["model"]) for row in csv.DictReader(io.StringIO(text))] == [
        (ids[1], "/work/blog", "2025-09-01", "flash"),
        (ids[0], "/work/private", "2025-08-01", "'=pro"),
    ]


@pytest.mark.parametrize(
    "options", ["--since 2025-09 --until 2025-08", "--files --since 30d", "--by week", "--until x"]
)
def test_invalid_options_are_refused(home, options):
    assert home.run("usage", *options.split(), code=2).err


def read_rows(home):
    """Return the usage by day and model, without the sizes."""
    return [row | {"bytes": 0} for row in home.run_json("usage", "--by", "day", "--by", "model")["rows"]]


@pytest.mark.parametrize("pack_after_days", [None, 0])
def test_deleting_and_emptying_the_trash_change_no_total(home, ids, pack_after_days):
    home.set_policy(packAfterDays=pack_after_days)
    home.run_sweep()
    expected = read_rows(home)
    home.run("delete", ids[0], "--yes")
    assert read_rows(home) == expected
    home.run_installed("trash", "empty", "--yes")
    assert read_rows(home) == expected


def test_history_holds_no_text_path_or_id(home, ids):
    home.run("delete", ids[0], "--yes")
    home.run("trash", "empty", "--yes")
    content = (home.cold / "usage-history.json").read_text()
    assert [word for word in ("private", "first", usage_history.hash_name(ids[0])) if word in content] == []


def test_destroyed_session_counts_towards_its_project_while_that_has_another_session(home):
    deleted_id, _ = home.add_session(), home.add_session()
    home.run("delete", deleted_id, "--yes")
    home.run("trash", "empty", "--yes")
    assert [(row["name"], row["sessions"]) for row in home.run_json("usage")["rows"]] == [("/work/app", 2)]


@pytest.mark.parametrize(
    ("function_name", "next_command"),
    [("_commit_destruction", "trash empty --yes"), ("_remove_item_files", "trash restore session-first")],
)
def test_interrupted_emptying_neither_loses_nor_doubles_usage(home, ids, monkeypatch, function_name, next_command):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    expected = read_rows(home)
    home.run("delete", ids[0], "--yes")
    with monkeypatch.context() as patch:
        patch.setattr(purge, function_name, raise_interrupt)
        home.run("trash", "empty", "--yes", code=130)
    assert read_rows(home) == expected
    home.run(*next_command.split())
    assert read_rows(home) == expected


def test_usage_is_kept_if_the_disk_is_full_until_the_sessions_are_destroyed(home, ids, monkeypatch):
    def write_unless_full(*arguments):
        if any(home.cold.glob("trash/*")):
            raise OSError(errno.ENOSPC, "No space left on device")
        write_document(*arguments)

    expected = read_rows(home)
    home.run("delete", ids[0], "--yes")
    monkeypatch.setattr(usage_history, "write_document", write_unless_full)
    home.run("trash", "empty", "--yes")
    assert read_rows(home) == expected


def test_history_is_bounded_and_keeps_its_totals(monkeypatch):
    monkeypatch.setattr(usage_history, "MAX_ROW_COUNT", 100)
    days = [str(date(2025, 1, 1) + timedelta(offset)) for offset in range(730)]
    rows = usage_history.limit_rows([DailyUsage(day=day, project=day, model="flash", input=1) for day in days])
    assert len(rows) <= 100
    assert sum(row.input for row in rows if row.day < "2026") == 365


def test_reserve_does_not_count_as_sessions(home):
    session_id = home.add_session()
    home.set_policy(indexCold=False)
    home.run_sweep()
    home.run("restore", session_id)
    sizes = {row["kind"]: row["bytes"] for row in home.run_json("usage", "--files")["files"]}
    assert (sizes["cold tier"], sizes["reserve"]) == (0, (home.cold / "reserve").stat().st_size)
