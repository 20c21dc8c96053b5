"""Tests reading and exporting a session as a conversation."""

import json
from pathlib import Path

import orjson
import pytest
from hypothesis import given, settings, strategies as st
from markdown_it import MarkdownIt

from pipeline.api import read
from pipeline.api.markdown import escape_prose
from tests.support.home import open_home_store
from tools.logs import build_text_blocks


@pytest.fixture
def markup_session(home):
    """Return the id of a live session that has HTML in its title and prompt, and one tool call."""
    log = home.build_log("<img src=x> ``` question").add_title("<b>T</b>")
    return home.write_log(log.add_tool_call("bash", {"command": "ls"}, "listing").add_answer("the answer"))


@pytest.mark.parametrize("tier", ["live", "cold"])
def test_show_folds_tool_calls_unless_they_are_requested(home, markup_session, tier):
    if tier == "cold":
        home.run_sweep()
    folded = home.run("show", markup_session[:14]).out
    assert "the answer" in folded
    assert "1 tool call: bash" in folded
    assert "listing" not in folded
    assert "listing" in home.run("show", markup_session, "--tools").out


def test_show_as_json_omits_tool_output(home, markup_session):
    home.run_sweep()
    assert [role for role, *_ in show_messages(home, markup_session)] == ["user", "tool", "assistant"]


def test_export_keeps_markup_as_text(home, markup_session):
    home.run_sweep()
    markdown = home.run("export", markup_session).out
    assert markdown.startswith(r"# \<b\>T\</b\>")
    assert "<img" not in markdown
    assert "question" in markdown


def test_jsonl_export_has_the_metadata_and_then_every_message(home, markup_session):
    home.run_sweep()
    home.run("export", markup_session, "--out", "out.jsonl")
    roles = [json.loads(line).get("role") for line in Path("out.jsonl").read_text("utf-8").splitlines()]
    assert roles == [None, "user", "tool", "output", "assistant"]


def test_export_refuses_to_overwrite_a_cold_log(home, markup_session):
    home.run_sweep()
    log_path = home.get_log_file(markup_session, "cold")
    assert "could do damage" in home.run("export", markup_session, "--out", log_path, code=2).err


def test_id_in_both_tiers_needs_the_tier_option(home, markup_session):
    home.run_sweep()
    home.add_session("another", id=markup_session)
    assert "--tier" in home.run("show", markup_session, code=2).err
    assert "another" in home.run("show", markup_session, "--tier", "live").out


def test_export_that_fails_leaves_the_earlier_file_intact(home):
    log = home.build_log("the question").add_answer("the answer")
    path = home.get_log_file(home.write_log(log))
    home.run("export", log.id, "--out", "out.md")
    earlier = Path("out.md").read_text("utf-8")
    path.write_bytes(path.read_bytes() + b"not a frame")
    assert "cannot be read" in home.run("export", log.id, "--out", "out.md", code=1).err
    assert "the answer" in earlier
    assert [file.read_text("utf-8") for file in Path().glob("out.md*")] == [earlier]


def test_cold_log_that_is_truncated_is_reported(home):
    session = home.write_log(home.build_log("the question").add_answer("the answer"))
    home.run_sweep()
    path = home.get_log_file(session, "cold")
    path.write_bytes(path.read_bytes()[:-20])
    for verb in ("show", "export"):
        result = home.run(verb, session, code=1)
        assert "the question" in result.out
        assert "shorter than when it was stored" in result.err
    assert home.run_json("search", "--deep", "question")["unreadable"] == [session]
    assert session in home.run("doctor", code=1).out


def build_message(text, **source):
    return {"content": build_text_blocks(text), "source": source or {"kind": "user"}}


def add_replacement(log, kind, first, last, **data):
    change = {"op": "replace", "startSeq": first, "endSeq": last}
    return log.add_line(orjson.dumps({"type": kind, "seq": 1000, "time": log.time, "data": data, "surfaceOp": change}))


def show_messages(home, session, *flags):
    return [
        (message["role"], message["text"], message.get("withdrawn", False))
        for message in home.run_json("show", session, *flags)["messages"]
    ]


def add_long_session(home, steps=100):
    log = home.build_log("start")
    for step in range(steps):
        log.add_tool_call("bash", {"command": f"run{step}"}, f"noise\nprinted{step} here").add_answer(
            f"answer{step} done"
        )
    return home.write_log(log)


def test_every_user_message_is_in_the_conversation(home):
    log = home.build_log("typed").add_event("command/run", name="goal", args=" port it", source={"kind": "user"})
    log.add_event("user/message", **build_message("relayed", kind="plugin", plugin="anything", form="relay"))
    log.add_event("user/message", **build_message("bridged", kind="plugin:dsh-feishu"))
    log.add_event("user/message", **build_message("injected", kind="plugin", plugin="dsh-feishu", form="instructions"))
    log.add_event(
        "user/message", **build_message("reported", kind="subagent-report", form="relay", senderSessionId="x")
    )
    log.add_event("tool/call", callId="c", name="ask_user_question", arguments="{}")
    log.add_event("tool/result", message=build_message('{"answers":[{"selected":["chosen"]}]}', callId="c"))
    image = {"attachmentId": "sha256:ab", "name": "board.png", "mediaType": "image/png"}
    log.add_event("user/message", content=[{"type": "image", "attachment": image}], source={"kind": "user"})
    session = home.write_log(log)
    home.run_sweep()
    expected = ["typed", "/goal port it", "relayed", "bridged", "chosen", "[image: board.png]"]
    assert [text for role, text, _ in show_messages(home, session) if role == "user"] == expected
    assert (
        home.search_ids("port relayed bridged chosen board.png", "--role", "user")
        == home.search_ids("reported")
        == [session]
    )
    assert home.run_json("show", session)["messages"][-1]["attachments"] == [{"kind": "image", **image}]
    assert "## User (via anything)" in home.run("export", session).out
    assert home.search_ids("injected", "--deep") == []


def test_nested_tools_have_their_calls_and_output(home):
    nested = {"name": "bash", "arguments": {"command": "make"}, "content": build_text_blocks("symbol marmot")}
    session = home.write_log(home.build_log().add_event("tool/ptc-dispatch", **nested))
    home.run_sweep()
    assert [text for _, text, _ in show_messages(home, session, "--tools")[1:]] == [
        '{"command":"make"}',
        "symbol marmot",
    ]
    assert home.search_ids("marmot", "--deep") == home.search_ids("make") == [session]


def test_cancelled_prompt_is_marked_where_it_was_cancelled(home):
    splice_position = {"target": "next-turn", "start": 0}
    log = home.build_log("first").add_event(
        "agent/inbox/spliced", **splice_position, inserted=[build_message("walrus")]
    )
    log.add_event("agent/inbox/spliced", **splice_position, removedCount=1, inserted=[], outcome="canceled")
    session = home.write_log(log.add_prompt("last"))
    assert show_messages(home, session) == [("user", "first", False), ("user", "walrus", True), ("user", "last", False)]


def test_rewound_turns_are_marked_and_compacted_ones_are_not(home):
    log = home.build_log("tabs").add_answer("ok").add_prompt("otter").add_answer("dropped")
    add_replacement(log, "assistant/message", 6, 7, message={"content": []})
    add_replacement(log, "user/message", 2, 3, **build_message("In short", kind="compact-checkpoint"))
    session = home.write_log(log)
    home.run_sweep()
    for flags in ([], ["--last", 4], ["--around", 0]):
        assert [withdrawn for *_, withdrawn in show_messages(home, session, *flags)] == [False, False, True, True]
    assert "User (withdrawn)" in home.run("show", session).out
    assert "User (withdrawn)" in home.run("export", session).out
    for mode in ([], ["--deep"]):
        assert [home.run_json("search", word, *mode)["hits"][0]["withdrawn"] for word in ("tabs", "otter")] == [
            False,
            True,
        ]


def test_position_of_a_hit_means_the_same_with_and_without_tools(home):
    session = add_long_session(home)
    home.run_sweep()
    for term, mode in (("answer70", []), ("run70", []), ("printed70", ["--deep"])):
        position = home.run_json("search", term, *mode)["hits"][0]["message"]
        for tools in ([], ["--tools"]):
            messages = home.run_json("show", session, "--around", position, *tools)["messages"]
            assert len(messages) == 16
            assert messages[5]["position"] == position
            assert term in messages[5]["text"]
    assert "no message 301" in home.run("show", session, "--around", 301, code=2).err


def test_show_gives_the_last_messages_or_those_that_match(home):
    session = add_long_session(home)
    assert [text for _, text, _ in show_messages(home, session, "--last", 3)] == ["answer98 done", "", "answer99 done"]
    assert [text for _, text, _ in show_messages(home, session, "--grep", "DONE wer42")] == ["answer42 done"]
    matched = home.run("show", session, "--grep", "printed42").out
    assert "printed42 here" in matched
    assert "#128" in matched
    assert "noise" not in matched
    assert "No message" in home.run("show", session, "--grep", "absent").out
    assert "Choose one" in home.run("show", session, "--grep", "a", "--last", 1, code=2).err


def test_window_lists_every_match_and_finds_spans_in_any_text(home):
    transcript = read.open_transcript(open_home_store(home), add_long_session(home))
    window = read.read_window(transcript, at=3, before=1, after=2, query="the printed7 OR run9").data
    assert [message.position for message in window.messages] == [2, 3, 4]
    assert window.total == 301
    assert window.has_earlier
    assert window.has_later
    assert window.matches == [23, 28]
    exact = read.read_window(transcript, query="run9 done").data
    text = "Straße… ß RUN9 run99 e\u0301 done"
    assert [text[start:end] for start, end in exact.find_match_spans(text)] == ["RUN9", "done"]
    assert read.read_window(transcript, query="started absent").data.matches == [0]


@pytest.mark.parametrize("steps", [2, 1000])
def test_window_of_a_damaged_log_has_what_can_be_read_and_a_notice(home, steps):
    session = add_long_session(home, steps)
    path = home.get_log_file(session)
    path.write_bytes(path.read_bytes() + b"not a frame")
    result = read.read_window(read.open_transcript(open_home_store(home), session))
    assert result.data.total == 1 + 3 * steps
    assert [notice.code for notice in result.notices] == ["read-in-part"]


def test_snippet_never_cuts_its_term_off(home):
    phrase = " ".join(f"word{number}" for number in range(10, 42))
    home.add_session(f"{'lead ' * 100}{phrase} {'tail ' * 100}")
    home.run_sweep()
    (hit,) = home.run_json("search", f'"{phrase}"')["hits"]
    assert hit["snippet"][slice(*hit["highlights"][0])] == phrase


@pytest.mark.posix("it needs a pseudo-terminal")
def test_long_conversation_goes_through_the_pager(home, monkeypatch):
    long_id, short_id = add_long_session(home), home.add_session()
    monkeypatch.setenv("PAGER", "cat > paged.txt")
    assert "hello" in home.run_on_terminal("show", short_id).out
    assert "answer99" in home.run_on_terminal("show", long_id, "--no-pager").out
    assert not Path("paged.txt").exists()
    assert home.run_on_terminal("show", long_id).out == ""
    assert "answer99" in Path("paged.txt").read_text(encoding="utf-8")


def test_export_all_writes_every_session_that_can_be_read(home):
    home.set_policy(keepNamed=False)
    cold = home.add_session("cold one", id="../Job")
    home.run_sweep()
    live, broken = home.add_session("live one", days=0), home.add_session(days=0)
    home.get_log_file(broken).write_bytes(b"garbage")
    assert broken in home.run("export", "--all", "--out", "out", code=1).err
    assert {path.name for path in Path("out").iterdir()} == {"..~002FJob.md", f"{live}.md"}
    lines = home.run("export", "--all", "--tier", "cold", "--json").out.splitlines()
    assert [json.loads(line).get("id") for line in lines] == [cold, None, None]
    assert "--all" in home.run("export", code=2).err


def render_html(markdown):
    return MarkdownIt("commonmark", {"html": True}).enable("table").render(markdown)


def test_markdown_export_renders_as_a_conversation(home):
    answer_text = "# Plan\n\n1. Use **`Vec<T>`**:\n   ```rust\n   let a = 1 < 2;\n   ```\n\n"
    answer_text += "| a |\n|---|\n| <b> |\n\n```\nunclosed"
    session = home.write_log(
        home.build_log("see [docs](https://example.org)").add_answer(answer_text).add_prompt("next")
    )
    html = render_html(home.run("export", session).out)
    for expected in (
        "<h3>Plan</h3>",
        "<strong><code>Vec&lt;T&gt;</code></strong>",
        '<code class="language-rust">let a = 1 &lt; 2;',
        "<td>&lt;b&gt;</td>",
        '<a href="https://example.org">',
        "<h2>User</h2>\n<p>next</p>",
    ):
        assert expected in html


MARKDOWN_TOKENS = [
    *("<img src=x>", "![a](b)", "`", "`", "``", "```", "~~~", "\\", "\n", "\n", "\n\n", "> ", "- ", "    ", " ", "|"),
    *("\n-|-\n", "[a](", ")", "[a]: ", '"', "!", "[a]", "a", "# "),
]


@given(st.lists(st.sampled_from(MARKDOWN_TOKENS), max_size=14).map("".join))
@settings(max_examples=1500)
def test_no_message_gets_html_or_an_image_rendered_or_swallows_the_next(text):
    html = render_html(f"{escape_prose(text)}\n\n## Next\n")
    assert "<img" not in html
    assert html.endswith("<h2>Next</h2>\n")


@pytest.mark.posix("it makes a symlink")
def test_export_to_a_directory_follows_no_link_into_the_home(home):
    _, session = sorted([home.add_session(), home.add_session()])
    before = home.snapshot_dsh_files()
    Path("out").mkdir()
    Path("out", f"{session}.md").symlink_to(home.get_log_file(session))
    assert "could do damage" in home.run("export", "--all", "--out", "out", code=2).err
    assert "could do damage" in home.run("export", "--all", "--out", home.live / "out", code=2).err
    assert home.snapshot_dsh_files() == before


def test_interrupted_export_removes_only_its_own_temporary_files(home, monkeypatch):
    def simulate_killed_worker(store, form, staging_directory, job):
        Path(staging_directory, f"{job[1].name}.0123abcd.unfinished").touch()
        raise KeyboardInterrupt

    home.add_session()
    Path("out").mkdir()
    (unrelated_file := Path("out", "notes.md.0123abcd.unfinished")).touch()
    monkeypatch.setattr("pipeline.api.export._write_job", simulate_killed_worker)
    home.run("export", "--all", "--out", "out", code=130)
    assert list(Path("out").iterdir()) == [unrelated_file]
