"""The headers and events of DSH 0.2.2 to 0.4.1: senders, families, nested calls, directories, tokens and ids."""

import json

import pytest

from pipeline.notices.errors import ColdstoreError
from pipeline.util import clock
from tests.support.agent_tools import call_tool
from tests.support.event_logs import WORKTREE, append_message, write_in_worktree, write_side_conversation
from tools.logs import build_text_blocks

UUID = "3b7beb22-dd8d-4ad8-886b-c23ad337c910"
ANSWERS = '{"answers":[{"id":"q1","selected":["pelican"],"custom":"by Friday"}]}'
LATE_REPLY = '{"kind":"answer_to_pending_question","questions":[{"id":"q1","question":"Which?"}],' + ANSWERS[1:]
PERSON_SOURCES = [
    {"kind": "im", "form": "relay"},
    {"kind": "user-question-reply", "callId": "c", "outcome": "answered"},
    {"kind": "plugin", "plugin": "anything", "form": "relay"},
    {"kind": "plugin:dsh-feishu"},
]


def list_messages(home, session_id):
    return [(message["role"], message["text"]) for message in home.run_json("show", session_id, "--tools")["messages"]]


def list_outputs(home, session_id):
    return [text for role, text in list_messages(home, session_id) if role == "output"]


def create_log_resumed_today(home):
    log = home.build_log()
    log.time = clock.now_ms() - 180 * clock.MINUTE_MS
    return log


def append_program(log, nested_calls, printed, *, failed=False):
    """Append a `run_code` call. Each of `nested_calls` is a tool's name, its output and whether it failed."""
    log.add_event("tool/call", callId="c", name="run_code", arguments='{"code":"main()"}')
    for name, output, is_error in nested_calls:
        fields = {"rootCallId": "c", "parentCallId": "c", "name": name, "arguments": {"path": "notes.txt"}}
        log.add_event("tool/ptc-dispatch-start", **fields)
        log.add_event("tool/ptc-dispatch", **fields, isError=is_error, content=build_text_blocks(output))
    result = {"source": {"kind": "tool", "callId": "c"}, "content": build_text_blocks(printed), "isError": failed}
    return log.add_event("tool/result", message=result)


@pytest.mark.parametrize(
    "source", [*PERSON_SOURCES, {"kind": "retry", "rpcId": "r"}], ids=lambda source: source["kind"]
)
def test_message_from_a_person_counts_as_use(home, source):
    session_id = home.write_log(append_message(create_log_resumed_today(home), "and today?", **source))
    assert home.get_reasons() == {session_id: "too-new"}


@pytest.mark.parametrize(
    "source",
    [
        {"kind": "schedule"},
        {"kind": "webhook", "form": "notice"},
        {"kind": "agent-message", "form": "relay", "senderSessionId": UUID},
        {"kind": "time-context"},
    ],
    ids=lambda source: source["kind"],
)
def test_automatic_message_does_not_count_as_use(home, source):
    session_id = home.write_log(append_message(create_log_resumed_today(home), "and today?", **source))
    assert home.get_reasons() == {session_id: None}


@pytest.mark.parametrize("is_nested", [False, True])
def test_answer_to_the_agents_question_counts_as_use(home, is_nested):
    log = create_log_resumed_today(home)
    if is_nested:
        append_program(log, [("ask_user_question", ANSWERS, False)], "")
    else:
        log.add_tool_call("ask_user_question", {}, ANSWERS)
    session_id = home.write_log(log)
    assert home.get_reasons() == {session_id: "too-new"}


@pytest.mark.parametrize("source", PERSON_SOURCES, ids=lambda source: source["kind"])
def test_message_from_a_person_is_searched_as_a_prompt(home, source):
    session_id = home.write_log(append_message(home.build_log(), "use the pelican schema", **source))
    home.run_sweep()
    assert home.search_ids("pelican", "--role", "user") == [session_id]


def test_late_reply_shows_only_the_answers(home):
    session_id = home.write_log(append_message(home.build_log(), LATE_REPLY, kind="user-question-reply"))
    assert list_messages(home, session_id)[-1] == ("user", "pelican\nby Friday")


def test_question_that_timed_out_is_not_shown_as_an_answer(home):
    pending = '{"pending":true,"callId":"c"}'
    log = home.build_log().add_event("tool/call", callId="c", name="ask_user_question", arguments="{}")
    log.add_event("tool/result", message={"source": {"callId": "c"}, "content": build_text_blocks(pending)})
    assert list_messages(home, home.write_log(log))[-1] == ("output", pending)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('[SCHEDULE REMINDER]\nschedule_id_json: "s"\nreminder_prompt_json: "浇花\\nnow"', "浇花\nnow"),
        ('[SCHEDULE REMINDER BATCH]\nreminders_json: [{"reminder_prompt":"a"},{"reminder_prompt":"b"}]', "a\nb"),
        ("reminder_prompt_json: not JSON", "reminder_prompt_json: not JSON"),
    ],
)
def test_reminder_shows_its_question(home, text, expected):
    session_id = home.write_log(append_message(home.build_log(), text, kind="schedule"))
    assert list_messages(home, session_id)[-1] == ("user", expected)


@pytest.mark.parametrize(("sender_id", "expected_role"), [("session-1", "user"), (UUID, "assistant")])
def test_only_the_parents_message_is_a_subagents_prompt(home, sender_id, expected_role):
    log = append_message(home.build_log(parent="session-1"), "Count.", kind="agent-message", senderSessionId=sender_id)
    assert list_messages(home, home.write_log(log))[-1] == (expected_role, "Count.")


def test_subagents_label_replaces_an_inherited_title(home):
    log = (
        home.build_log(parent="session-1")
        .add_title("Inherited")
        .add_event("subagent/descriptor", label="Count specimens")
    )
    assert home.run_json("show", home.write_log(log))["title"] == "Count specimens"


@pytest.mark.parametrize(
    ("nested_outputs", "printed", "expected"),
    [
        (["one\ntwo"], "one\ntwo\n", []),
        (["one", "one\ntwo"], "one\none\ntwo\ntotal: 2\n", ["total: 2"]),
        (["1"], "21 files\n", ["21 files\n"]),
        (["a long line of the tool's output"], "got a long line of the tool's output\n", ["got […]"]),
    ],
)
def test_program_result_omits_the_nested_output_that_it_repeats(home, nested_outputs, printed, expected):
    log = append_program(home.build_log(), [("bash", output, False) for output in nested_outputs], printed)
    assert list_outputs(home, home.write_log(log)) == [*nested_outputs, *expected]


def test_export_has_nested_output_once(home):
    session_id = home.write_log(append_program(home.build_log(), [("read", "marzipan", False)], "marzipan\n"))
    assert home.run("export", session_id, "--tools").out.count("marzipan") == 1


def test_error_in_a_file_that_a_program_read_is_not_an_error_line(home):
    home.write_log(
        append_program(home.build_log(), [("read", "error: quoted wombat", False)], "error: quoted wombat\n")
    )
    home.run_sweep()
    assert home.search_ids("wombat") == []


def test_failure_of_a_nested_call_is_an_error_line(home):
    session_id = home.write_log(append_program(home.build_log(), [("read", "Error: no wombat", True)], "handled"))
    home.run_sweep()
    assert home.search_ids("wombat") == [session_id]


@pytest.mark.parametrize("keep_subagents", [True, False])
@pytest.mark.parametrize(("source_days", "side_days"), [(30, 1), (1, 30)])
def test_side_conversation_and_source_keep_each_other_live(home, keep_subagents, source_days, side_days):
    home.set_policy(keepSubagents=keep_subagents)
    write_side_conversation(home, home.add_session(days=source_days), days=side_days)
    assert sorted(home.get_reasons().values()) == ["family", "too-new"]


def test_side_conversation_freezes_with_its_source_and_the_subagent_stays(home):
    source_id = home.add_session()
    side_id = write_side_conversation(home, source_id)
    home.add_session(parent=source_id)
    home.run("freeze", source_id)
    assert home.get_cold_ids() == {source_id, side_id}


def test_commit_skips_a_source_whose_side_conversation_was_not_reviewed(home):
    source_id = home.add_session()
    batch_id = home.run_json("plan")["batch"]
    write_side_conversation(home, source_id)
    assert home.run_json("commit", batch_id)["sessions"][0]["outcome"] == "skipped"


@pytest.mark.parametrize(("origin", "is_family"), [("side", True), ("rewind", False)])
def test_only_a_side_conversation_is_restored_with_its_source(home, origin, is_family):
    source_id = home.add_session()
    child_id = write_side_conversation(home, source_id, origin=origin)
    home.run_sweep()
    home.run("restore", source_id)
    assert (child_id in home.get_live_ids()) == is_family


@pytest.mark.parametrize("tier", ["live", "cold"])
@pytest.mark.parametrize(("origin", "is_family"), [("side", True), ("rewind", False)])
def test_only_a_side_conversation_is_deleted_with_its_source(home, origin, is_family, tier):
    source_id = home.add_session()
    child_id = write_side_conversation(home, source_id, origin=origin)
    if tier == "cold":
        home.run_sweep()
    home.run("delete", source_id, "--yes")
    assert home.get_live_ids() | home.get_cold_ids() == (set() if is_family else {child_id})


def test_rule_matches_the_last_directory(home):
    home.set_policy(rules=[{"cwd": WORKTREE, "keep": True}])
    moved_id = write_in_worktree(home)
    log = (
        home.build_log()
        .add_event("workspace-root/change", cwd=WORKTREE)
        .add_event("workspace-root/change", cwd="/work/app")
    )
    returned_id = home.write_log(log)
    assert home.get_reasons() == {moved_id: "rule", returned_id: None}


@pytest.fixture(params=["live", "cold"])
def worktree_session_id(request, home):
    session_id = write_in_worktree(home)
    home.add_session("wombats")
    if request.param == "cold":
        home.run_sweep()
    return session_id


def test_project_filter_matches_the_last_directory(home, worktree_session_id):
    assert home.search_ids("wombats", "--live", "--project", WORKTREE) == [worktree_session_id]


def test_show_prints_the_last_directory(home, worktree_session_id):
    assert home.run_json("show", worktree_session_id)["cwd"] == WORKTREE


def test_usage_groups_by_the_last_directory(home, worktree_session_id):
    assert {row["name"] for row in home.run_json("usage", "--by", "project")["rows"]} == {WORKTREE, "/work/app"}


def test_agent_cannot_read_a_session_that_left_its_directory(home):
    with pytest.raises(ColdstoreError, match="No session in this directory"):
        call_tool(home, "read", id=write_in_worktree(home, "/work/other"))


def test_agent_scope_follows_its_own_directory_change(home):
    caller_id, session_id = (write_in_worktree(home, "/work/other") for _ in range(2))
    assert "> wombats" in call_tool(home, "read", caller_id=caller_id, id=session_id)


def test_restore_returns_to_the_project_directory_of_the_header(home):
    session_id = write_in_worktree(home)
    expected = home.get_directory(session_id)
    home.run_sweep()
    home.run("restore", session_id)
    assert home.get_directory(session_id) == expected


def test_fractional_token_counts_are_rounded(home):
    home.write_log(
        home.build_log().add_answer("a", usage={"inputTokens": 7000.4, "outputTokens": 299.6, "cacheReadTokens": 2.5})
    )
    totals = home.run_json("usage")["totals"]
    assert (totals["input"], totals["output"], totals["cacheRead"]) == (7000, 300, 3)


@pytest.mark.parametrize(
    ("session_id", "expected_reason"),
    [
        (f"im-{'a1' * 16}", None),
        (f"webhook-{UUID}", None),
        (f"cua-mcp-{UUID}", None),
        (f"session-schedule-{'a1' * 32}", None),
        ("im-family-chat", "named"),
        ("webhook-deploy", "named"),
        ("session-schedule-daily", "named"),
    ],
)
def test_keep_named_holds_only_ids_that_a_caller_chose(home, session_id, expected_reason):
    home.add_session(id=session_id)
    assert home.get_reasons() == {session_id: expected_reason}


def test_plugin_file_keeps_a_session_with_a_prefixed_id(home):
    session_id = home.add_session(id=f"webhook-{UUID}")
    (home.path / "hooks.json").write_text(json.dumps({"last": f"deploy:{session_id}"}))
    assert home.get_reasons() == {session_id: "referenced"}


@pytest.mark.parametrize("tier", ["live", "cold"])
def test_side_conversation_is_not_labelled_as_a_subagent(home, tier):
    write_side_conversation(home, home.add_session())
    if tier == "cold":
        home.run_sweep()
    assert "[side] " in home.run("search", "collimation", "--live").out
