"""Compares coldstore's results with DSH's own, on homes that real DSH builds wrote."""

import json
import re
import subprocess
import sys
from itertools import takewhile

import pytest

from pipeline.dsh.log import LogReader
from pipeline.dsh.tokens import count_tokens, read_usage_events
from pipeline.util import clock
from tests import ROOT
from tests.support.home import KEEP_NOTHING, Home, snapshot_files
from tests.support.isolation import ORIGINAL_ENVIRONMENT
from tests.support.sample_homes import DSH_SAMPLES, INSTALLED_DSH_SAMPLES, UPGRADED_SAMPLE

FILE_SAMPLES = [*DSH_SAMPLES, UPGRADED_SAMPLE]


@pytest.fixture(params=FILE_SAMPLES)
def sample(request, tmp_path):
    return Home.from_sample(request.param, tmp_path)


def get_expected_reason(session):
    flags = {
        "pinned": session["pinned"],
        "goal": session["openGoal"],
        "todo": session["openTodo"],
        "scheduled": session["scheduled"] or session.get("scheduleStatus") == "paused",
        "subagent": session["origin"] == "subagent",
        "named": session["label"] == "odd-id",
    }
    return next((reason for reason, applies in flags.items() if applies), None)


def get_expected_facts(session):
    # DSH 0.4 gives a subagent no title, so coldstore shows the label in its descriptor.
    title = session["title"] or ("Count specimens" if session["origin"] == "subagent" else None)
    return title, session.get("workingDirectory", session["cwd"]), session["lastPromptAt"], get_expected_reason(session)


def get_session_id(sample, label):
    return next(key for key, session in sample.expected["sessions"].items() if session["label"] == label)


def test_facts_and_reasons_agree_with_dsh(sample):
    later = max(session["createdAt"] for session in sample.expected["sessions"].values()) + 30 * clock.DAY_MS
    rows = sample.run_installed("plan", "--now", later, "--json").json["sessions"]
    assert {row["id"]: (row["title"], row["cwd"], row["lastPromptAt"], row["reason"]) for row in rows} == {
        key: get_expected_facts(session) for key, session in sample.expected["sessions"].items()
    }


def test_sweep_then_restore_gives_back_every_file(sample):
    sample.set_policy(**KEEP_NOTHING)
    before = snapshot_files(sample.live, sample.path / "storages")
    assert sample.run_installed("sweep", "--json").json["totals"]["frozen"] == len(sample.expected["sessions"])
    assert not snapshot_files(sample.live)
    assert sample.run_installed("sweep", "--json").json["totals"]["frozen"] == 0
    sample.run_installed("verify")
    sample.run_installed("restore", *sample.expected["sessions"])
    assert snapshot_files(sample.live, sample.path / "storages") == before


def test_every_known_word_finds_its_session_and_boilerplate_finds_none(sample):
    sample.set_policy(**KEEP_NOTHING)
    sample.run_sweep()
    for key, session in (sample.expected["sessions"] | sample.expected.get("coldSessions", {})).items():
        for word in session["words"]["prompt"] + session["words"]["assistant"]:
            assert key in sample.search_ids(word), word
        for word in session["words"]["tool"]:
            assert key in sample.search_ids(word, "--deep"), word
    assert sample.search_ids("sandbox") == []


def compare_tokens(sample):
    """Assert that the tokens counted up to each cache row's `seq` equal that row, and return the row count."""
    row_count = 0
    single_file = sample.path / "storages" / "session_projcache.json"
    records = json.loads(single_file.read_text("utf-8"))["tables"]["sessions"] if single_file.exists() else {}
    records |= {path.stem: json.loads(path.read_text("utf-8"))["record"] for path in sample.documents.glob("*.json")}
    for key, record in records.items():
        if row := record["rows"].get("tokenUsage"):
            log = LogReader.from_file(str(sample.get_log_file(key)))
            counted = count_tokens(
                log.header, takewhile(lambda event, row=row: event["seq"] <= row["seq"], read_usage_events(log))
            )
            for token_usage in (token_usage for models in counted.own.values() for token_usage in models.values()):
                counted.inherited.add(token_usage)
            total, expected = counted.inherited, row["val"]["totals"]
            assert (total.input, total.output, total.cache_read) == (
                expected["uncachedInputTokens"],
                expected["outputTokens"],
                expected["cacheReadTokens"],
            ), key
            row_count += 1
    return row_count


# The two that are left out have no cache.
@pytest.mark.parametrize("name", [name for name in DSH_SAMPLES if name not in ("uncompressed", "v0-0.1.1rc1")])
def test_tokens_up_to_the_cache_rows_seq_equal_that_row(name, tmp_path):
    assert compare_tokens(Home.from_sample(name, tmp_path))


def test_tokens_agree_in_at_least_sixty_rows_of_all_samples(tmp_path):
    assert sum(compare_tokens(Home.from_sample(name, tmp_path / name)) for name in DSH_SAMPLES) >= 60


@pytest.mark.parametrize("name", [*FILE_SAMPLES, "plugin-0.1.2"])
def test_doctor_finds_no_error_in_an_untouched_sample(name, tmp_path):
    sample = Home.from_sample(name, tmp_path)
    before = snapshot_files(sample.path)
    findings = sample.run_installed("doctor", "--secrets", "--json").json["findings"]
    assert {finding["kind"] for finding in findings} <= {"plugin-batch", "no-backup"}
    assert snapshot_files(sample.path) == before


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("subagent-child", ("user", "Count the tardigrades.", "agent-message")),
        ("made-by-schedule", ("user", "Read the barometer.", "schedule")),
    ],
)
def test_session_without_a_typed_prompt_starts_with_its_task(label, expected, tmp_path):
    sample = Home.from_sample("v4-0.4.1", tmp_path)
    message = sample.run_installed("show", get_session_id(sample, label), "--json").json["messages"][0]
    assert (message["role"], message["text"], message["via"]) == expected


def test_agent_mode_output_is_shown_once_under_the_nested_tool(tmp_path):
    sample = Home.from_sample("v4-0.4.1", tmp_path)
    messages = sample.run_installed("show", get_session_id(sample, "tool-read"), "--tools", "--json").json["messages"]
    assert [message["tool"] for message in messages if "marzipan" in message["text"]] == ["read"]


def test_cold_entries_name_the_parent_of_subagents_and_side_conversations_only(tmp_path):
    sample = Home.from_sample("v4-0.4.1", tmp_path)
    sample.set_policy(**KEEP_NOTHING)
    sample.run_installed("sweep")
    assert {row["id"]: row["parent"] for row in sample.run_installed("list", "--json").json["sessions"]} == {
        key: session["parent"] if session["origin"] in ("subagent", "side") else None
        for key, session in sample.expected["sessions"].items()
    }


@pytest.mark.parametrize("label", ["fork", "side", "rewind"])
def test_usage_counts_inherited_tokens_separately(label, tmp_path):
    sample = Home.from_sample("v4-0.4.1", tmp_path)
    rows = {row["name"]: row for row in sample.run_installed("usage", "--by", "session", "--json").json["rows"]}
    row = rows[get_session_id(sample, label)]
    # Each has one inherited and one new answer, of 120 input and 30 output tokens.
    assert (row["turns"], row["input"], row["output"], row["inherited"]) == (1, 120, 30, 150)


def test_sessions_frozen_before_the_dsh_upgrade_keep_their_facts(tmp_path):
    sample = Home.from_sample(UPGRADED_SAMPLE, tmp_path)
    rows = sample.run_installed("list", "--json").json["sessions"]
    assert {row["id"]: (row["title"], row["cwd"], row["lastPromptAt"]) for row in rows} == {
        key: get_expected_facts(session)[:3] for key, session in sample.expected["coldSessions"].items()
    }


def test_relocated_root_asks_for_live_root(tmp_path):
    sample = Home.from_sample("custom-root", tmp_path)
    sample.set_policy(liveRoot=None)
    assert "Set liveRoot" in sample.run("sweep", code=2).err


@pytest.mark.slow
@pytest.mark.linux("DSH runs there")
def test_without_the_shared_directory_dsh_writes_its_own_samples(tmp_path):
    selection = f"({' or '.join(INSTALLED_DSH_SAMPLES)} or relocated) and not upgraded"
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "-m",
        "not slow",
        "-k",
        selection,
        "tests",
    ]
    environment = ORIGINAL_ENVIRONMENT | {"TESTS_SHARED": str(tmp_path)}
    output = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True).stdout
    assert re.match(r"[2-9]\d passed(, \d+ deselected)? in", output.splitlines()[-1]), output
