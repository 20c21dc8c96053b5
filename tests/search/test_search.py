"""Tests the query language, filters, snippets and credential masking of `search` and `list`."""

import os
import re
import subprocess
import tempfile
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st
from wcwidth import wcswidth

from pipeline.search.index import extract, shard
from pipeline.util import clock
from tests.support.home import COLDSTORE, Home, run_coldstore, snapshot_files, strip_progress_bar

SECRETS = {
    "sk-": "sk-" + "a1B2" * 8,
    "after a colour code": "KEY\x1b[01;31m\x1b[Ksk-" + "a1B2" * 8 + "\x1b[m",
    "around a colour code": "\x1b[01;31m\x1b[Ksk-\x1b[m\x1b[K" + "a1B2" * 8,
    "in a URL": "next%3Dsk-" + "a1B2" * 8,
    "aws": "AKIA" + "Q7" * 8,
    "github": "ghp_" + "x9Y" * 12,
    "gitlab": "glpat-" + "z3" * 10,
    "key block": "-----BEGIN RSA PRIVATE KEY-----\n" + "MIIEowq7" * 8 + "\n-----END RSA PRIVATE KEY-----",
    "cut key block": "-----BEGIN PRIVATE KEY-----\n" + "MIIEowq7" * 8,
}


def test_every_role_is_indexed_and_boilerplate_is_not(home):
    log = (
        home.build_log("prompted", cwd="/work/located").add_title("titled").add_answer("answered", reasoning="reasoned")
    )
    log.add_tool_call("bash", {"schemakey": {"nested": ["first\nargued"]}}, "printed")
    log.add_event("compaction/summary", summary=[{"type": "text", "text": "summarised"}])
    log.add_event(
        "agent/inbox/spliced", inserted=[{"content": [{"type": "text", "text": "queued"}], "source": {"kind": "user"}}]
    )
    log.add_event("user/message", content=[{"type": "text", "text": "injected"}], source={"kind": "runtime-context"})
    log.add_event("system/message", message={"content": [{"type": "text", "text": "systemic"}]}).add_event(
        "assistant/chunk", text="streamed"
    )
    home.write_log(log)
    home.run_sweep()
    roles = {
        "prompted": "user",
        "queued": "user",
        "located": "cwd",
        "titled": "title",
        "answered": "assistant",
        "reasoned": "reasoning",
        "argued": "tool",
        "summarised": "summary",
    }
    for word, role in roles.items():
        (hit,) = home.run_json("search", word, "--role", role)["hits"]
        assert hit["role"] == role
        assert hit["snippet"][slice(*hit["highlights"][0])] == word
        assert home.search_ids(word, "--role", "title" if role == "user" else "prompt") == []
    for word in ("schemakey", "injected", "systemic", "streamed"):
        assert home.search_ids(word) == home.search_ids(word, "--deep") == []
    assert "--deep" in home.run("search", "printed").err
    assert home.search_ids("printed", "--deep") == [log.id]


@pytest.mark.parametrize(
    ("query", "matches"),
    [
        ("CAFE strasse", True),
        ("naïve", True),
        ("Redis", True),
        ("用redis做", True),
        ("缓", True),
        ("存很", True),
        ("数据库", False),
        ("数据，库存", True),
        ("タワー", True),
        ("タワ 東京", True),
        ("국어", True),
        ("ｒｅｄｉｓ", True),
        ('"cold tier"', True),
        ('"tier cold"', False),
        ("tier cold", True),
        ("“cold tier”", True),
        ('"cold ti"*', True),
        ("kestr*", True),
        ("kestr", False),
        ("redis -kafka", True),
        ("redis -缓存", False),
        ('redis -"tier cold"', True),
        ("src/app/main.py", True),
        ("app/src", False),
        ("os.path.join", True),
        ('"kestrels second"', False),
        ("redis AND kestrels", True),
        ('"redis', True),
        ("-kafka", True),
        ("🎉", True),
        ("😀", False),
    ],
)
def test_query_language(home, query, matches):
    text = "Café Straße naive 用Redis做缓存很快。数据,库存 東京タワー 한국어를"
    text += " the cold tier src/app/main.py os.path.join 🎉 kestrels"
    session = home.write_log(home.build_log().add_answer(text).add_answer("second message"))
    home.run_sweep()
    hits = home.run_json("search", query)["hits"]
    assert [hit["id"] for hit in hits] == ([session] if matches else [])
    assert not matches or query.startswith("-") or hits[0]["highlights"]


@pytest.mark.parametrize("query", ["", '"', "( ) [ ] { } ^ : * - +", "AND OR NOT NEAR", "\x00", "'; --"])
def test_query_without_a_word_finds_nothing_and_says_why(home, query):
    home.add_session()
    home.run_sweep()
    for mode in ([], ["--deep"]):
        assert home.search_ids(query, *mode) == []
    assert "no word" in home.run("search", query).err


def test_not_excludes(home):
    plain, both = home.add_session("sourdough"), home.add_session("sourdough starter, NOT NULL")
    home.run_sweep()
    assert home.search_ids("sourdough", "NOT", "starter") == home.search_ids("--deep", 'dough NOT "starter"') == [plain]
    assert home.search_ids('"NOT NULL"') == [both]


def test_no_input_is_a_syntax_error(home):
    home.add_session("title: near(a b) {x}")
    home.run_sweep()

    @given(st.text(), st.booleans())
    @settings(max_examples=60)
    def check_query(query, deep):
        # Whatever follows it, the first of two alternatives is enough.
        typed = 'x OR "{}"'.format(re.sub('["“”]', "", query))
        flags = ["--deep"] if deep else []
        assert home.run("search", *flags, "--json", typed).json["total"] == 1
        assert home.run("search", *flags, "--json", "absent " + query.replace("OR", "")).json["total"] == 0

    check_query()
    assert home.search_ids("title:near(a", "{x}")
    assert home.search_ids("字" * 5000) == home.search_ids("ab " * 2000) == home.search_ids("\udcff x y") == []


WORDS = [
    "redis",
    "Redis",
    "café",
    "cafe",
    "cache",
    "v2",
    "数",
    "据",
    "库",
    "索",
    "引",
    "の",
    "한",
    " ",
    " ",
    "，",
    "—",
    ".",
    "-",
]


def contains_term(messages, term):
    """Return whether `term` occurs, without the product's code: Latin by whole words, the rest by characters."""

    def split_tokens(text):
        bare = "".join(char for char in unicodedata.normalize("NFD", text.lower()) if not unicodedata.combining(char))
        bare = re.sub(r"(?<=[数据库索引の한])[ ，—.-]+(?=[数据库索引の한])", "|", unicodedata.normalize("NFC", bare))
        return re.findall(r"[a-z0-9]+|[数据库索引の한|]", bare)

    term_tokens = split_tokens(term)
    return any(
        tokens[start : start + len(term_tokens)] == term_tokens
        for tokens in map(split_tokens, messages)
        for start in range(len(tokens))
    )


texts = st.lists(st.sampled_from(WORDS), min_size=1, max_size=12).map("".join)
terms = st.lists(st.sampled_from(WORDS), min_size=1, max_size=3).map("".join).filter(lambda term: term.strip(" ，—.-"))


@given(
    st.lists(st.lists(texts, min_size=1, max_size=4), min_size=3, max_size=8),
    st.lists(st.tuples(st.lists(terms, min_size=1, max_size=2), st.lists(terms, max_size=1)), min_size=8, max_size=8),
)
@settings(max_examples=40)
def test_indexed_search_agrees_with_a_plain_scan(monkeypatch, sessions, queries):
    monkeypatch.setattr(extract, "_PART_LENGTH", 90)  # so that sessions span several parts
    monkeypatch.setattr(shard, "_MAX_SESSION_COUNT", 3)
    with tempfile.TemporaryDirectory() as scratch:
        home, messages_by_id = Home(Path(scratch)), {}
        for messages in sessions:
            log = home.build_log()
            messages_by_id[home.write_log([log.add_answer(message) for message in messages][-1])] = messages
        home.run_sweep()
        for required, excluded in queries:
            expected = {
                session
                for session, messages in messages_by_id.items()
                if all(contains_term(messages, term) for term in required)
                and not any(contains_term(messages, term) for term in excluded)
            }
            typed = " ".join([*(f'"{term}"' for term in required), *(f'-"{term}"' for term in excluded)])
            assert set(home.search_ids(typed)) == expected <= set(home.search_ids(typed, "--deep"))


def test_or_takes_either_term(home):
    mysql, sqlite, neither = (
        home.add_session("mysql backup"),
        home.add_session("sqlite backup", days=40),
        home.add_session("redis backup"),
    )
    home.add_session("mysql alone")
    home.run_sweep()
    for mode in ([], ["--deep"]):
        assert set(home.search_ids("backup", "mysql", "OR", "sqlite", *mode)) == {mysql, sqlite}
        assert home.search_ids("backup OR OR", "redis -sqlite OR", "backup", "-mysql", *mode) == [neither]


@pytest.mark.parametrize("mode", [[], ["--deep"]])
def test_id_or_its_start_finds_its_session_first(home, mode):
    session = home.add_session(id="session-5e55ab01-7c1d-4b6a-9f20-000000000001", days=50)
    mention = home.add_session(f"see {session}")
    home.add_session(id="session-face0000-7c1d-4b6a-9f20-000000000002")
    home.run_sweep()
    assert home.search_ids(session, *mode) == [session, mention]
    for start in ("session-5e5", "5E55A", "5e55ab01-7c"):
        assert home.search_ids(start, *mode)[0] == session
    assert home.search_ids("face", *mode) == []
    assert home.search_ids("session", *mode) == [mention]


def test_exclusion_that_removed_sessions_is_reported(home):
    session = home.add_session("I ran rm -rf build")
    home.run_sweep()
    result = home.run("search", "rm -rf")
    assert session not in result.out
    assert "-rf left out 1 session" in result.err
    assert home.search_ids('"rm -rf"') == [session]
    assert "left out" not in home.run("search", "rm -kafka").err


def test_unknown_flag_is_an_error_and_can_still_be_searched_for(home):
    session = home.add_session("git push --force")
    home.run_sweep()
    assert "--force" in home.run("search", "push", "--force", code=2).err
    assert session in run_coldstore("search", "--home", home.path, "--", "--force").out


def test_deep_never_finds_less(home):
    session = home.write_log(home.build_log("the index rebuild - in testing").add_tool_call("bash", {}, "a test"))
    home.run_sweep()
    for typed in ("index-rebuild", "index -> rebuild", "rebuild?", "index -test", "(index)", "c++ OR index++"):
        assert home.search_ids(typed) == home.search_ids(typed, "--deep") == [session], typed


def test_search_before_the_first_freeze_suggests_only_live_sessions(home):
    home.add_session()
    assert home.run("search", "absent", "too").err == "Nothing is cold yet. --live searches the live sessions.\n"


def test_search_without_hits_says_what_would_widen_it(home):
    home.add_session()
    home.run_sweep()
    hints = home.run("search", "absent", "too", "--since", "90d").err
    assert all(hint in hints for hint in ("--live", "--deep", "--since", "OR"))
    assert home.run("search", "absent", "--live").err == home.run("search", "hello").err == ""


def test_project_accepts_a_directory_name(home):
    shop, windows = home.add_session(cwd="/work/shop/api"), home.add_session(cwd="C:\\Work\\Shop", days=40)
    home.add_session(cwd="/work/workshop")
    home.run_sweep()
    assert home.search_ids("hello", "--project", "shop") == [shop, windows]


def test_error_lines_are_indexed_within_bounds(home):
    noise = "compiling something\n" * 500
    flood = "".join(f"error: flood{number} {'x ' * 400}far{number}\n" for number in range(40))
    log = home.build_log().add_tool_call("bash", {}, f"{noise}ModuleNotFoundError: No module named 'quokka'\n{noise}")
    log.add_tool_call("bash", {}, f"{noise}the wombat is upset\n[exit code: 2]").add_tool_call(
        "bash", {}, "连接数据库失败：超时"
    )
    log.add_tool_call("bash", {}, flood).add_event("tool/call", callId="c", name="read", arguments="{}")
    file = {"source": {"callId": "c"}, "content": [{"type": "text", "text": "raise Error: 'quoted'"}]}
    session = home.write_log(log.add_event("tool/result", message=file))
    home.run_sweep()
    (hit,) = home.run_json("search", "ModuleNotFoundError: No module named 'quokka'")["hits"]
    assert hit["role"] == "output"
    assert hit["message"] == 2
    assert "quokka" in home.run("show", session, "--around", 2).out
    for typed in ("wombat", "数据库失败", "flood0 flood39"):
        assert home.search_ids(typed) == [session], typed
    assert home.search_ids("flood20") == home.search_ids("far0") == home.search_ids("quoted") == []


def test_key_in_a_directory_is_masked_everywhere(home):
    key = SECRETS["sk-"]
    session = home.add_session(cwd=f"/work/{key}/app")
    lines = ["list --live", "search hello --live", f"show {session}", f"export {session}"]
    for _ in ("live", "cold"):
        printed = "".join(home.run(*line.split(), *json).out for line in lines for json in ([], ["--json"]))
        assert key[3:] not in printed
        assert "/work/[masked]/app" in printed
        home.run_sweep()
        lines.append("search hello")
    assert key[3:].lower().encode() not in (home.cold / "index.sqlite").read_bytes().lower()


def test_list_shows_live_sessions_only_when_asked(home):
    cold = home.add_session()
    home.run_sweep()
    live = home.add_session(days=1)
    assert [(row["id"], row["tier"]) for row in home.run_json("list", "--live")["sessions"]] == [
        (live, "live"),
        (cold, "cold"),
    ]
    assert "[live]" in home.run("list", "--live").out
    assert live not in home.run("list").out


def test_words_from_both_ends_of_a_very_long_session(home):
    log = home.build_log("aardvark")
    for number in range(300):
        log.add_answer(f"filler{number} " * 3000)
    home.write_log(log.add_answer("and at the very end a zebra 斑马"))
    home.run_sweep()
    assert home.run_installed("search", "aardvark", "zebra", "--json").json["total"] == 1
    assert "very end" in home.run_json("search", "斑马")["hits"][0]["snippet"]
    assert home.search_ids("aardvark", "-zebra") == []


def test_huge_token_is_cut_to_240_characters(home):
    home.add_session("ß" * 300 + " kestrel " + "x" * 5000)
    home.run_sweep()
    (hit,) = home.run_json("search", "kestrel")["hits"]
    assert len(hit["snippet"]) == 240
    assert hit["snippet"][0] == hit["snippet"][-1] == "…"
    assert hit["snippet"][slice(*hit["highlights"][0])] == "kestrel"


@pytest.mark.parametrize("command", [["list"], ["search", "hello"], ["search", "hello", "--deep"]])
def test_filters_and_paging(home, command):
    ids = [home.add_session(days=days, cwd=cwd) for days, cwd in ((10, "/a"), (20, "/a/b"), (30, "/ab"))]
    home.run_sweep()
    home.run("star", ids[1])
    middle = home.run_json("list")["sessions"][1]["lastPromptAt"]
    day = clock.format_local_time(middle)

    def list_indexes(*flags):
        results = home.run_json(*command, *flags)
        return results["total"], [ids.index(row["id"]) for row in results.get("hits", results.get("sessions"))]

    assert (
        list_indexes("--project", "/a/")
        == list_indexes("--since", day)
        == list_indexes("--since", "25d")
        == (2, [0, 1])
    )
    assert list_indexes("--until", day.replace("-", "/")) == list_indexes("--until", middle) == (2, [1, 2])
    assert list_indexes("--since", middle, "--until", middle) == list_indexes("--starred", "--since", day) == (1, [1])
    assert list_indexes("--since", "5d", "--until", "50d") == (0, [])
    assert list_indexes("--limit", 1, "--offset", 1) == (3, [1])
    assert list_indexes("--offset", 99) == (3, [])
    assert (
        list_indexes("--limit", 0) == list_indexes("--limit", -1) == list_indexes("--limit", 10**30) == (3, [0, 1, 2])
    )
    home.run("reindex")
    assert list_indexes("--no-starred") == (2, [0, 2])
    assert "year first" in home.run(*command, "--since", "01/02/2027", code=2).err


def test_list_sorts(home):
    small, large = home.add_session(title="b", days=10), home.add_session(os.urandom(500).hex(), title="A", days=20)
    home.run_sweep()
    firsts = {
        order: home.run_json("list", "--sort", order)["sessions"][0]["id"]
        for order in ("recent", "oldest", "size", "title")
    }
    assert firsts == {"recent": small, "oldest": large, "size": large, "title": large}


def test_deep_takes_substrings_regexes_and_live_sessions(home):
    cold = home.write_log(home.build_log().add_tool_call("bash", {}, "Échec: error E1234 in module"))
    home.run_sweep()
    live = home.add_session("error E99", days=0)
    assert home.search_ids("--deep", "CHEC", "1234") == home.search_ids("--regex", r"e\d{4}\b") == [cold]
    assert home.search_ids("--live", "error") == [live, cold]
    assert home.search_ids("--live", "error", "-module") == [live]
    assert "regular expression" in home.run("search", "--regex", "(", code=2).err


@pytest.mark.parametrize("kind", SECRETS)
def test_credentials_reach_no_index_snippet_batch_or_table(home, kind):
    secret = SECRETS[kind]
    core = max(re.findall(r"\w+", secret), key=len).removeprefix("K")
    session = home.write_log(
        home.build_log(f"deploy with {secret} please")
        .add_title(f"key {secret}")
        .add_tool_call("bash", {"command": f"echo\n{secret}"}, secret)
    )
    log = home.get_log_file(session).read_bytes()
    lines = ["sweep", "list", "search deploy", f"search --deep {core}", f"show {session} --tools", f"export {session}"]
    printed = "".join(home.run(*line.split(), *json).out for line in lines for json in ([], ["--json"]))
    assert core not in printed
    assert "[masked]" in printed
    assert home.search_ids(core) == []
    assert not [
        path
        for path, (content, *_) in snapshot_files(home.cold).items()
        if core.encode() in content and "/sessions/" not in path and "projcache" not in path
    ]
    assert home.get_log_file(session, "cold").read_bytes() == log
    assert core in home.run("export", session, "--unmasked").out
    findings = home.run("doctor", "--secrets", code=1).out
    assert session in findings
    assert core not in findings


def test_ordinary_words_are_not_masked(home):
    text = "task-scheduler-for-windows-2024 uses sk-learn-compatible-estimators, high_water_mark_of_the_day_1"
    session = home.add_session(text)
    assert text in home.run("show", session).out


@pytest.mark.posix("it makes a symbolic link")
def test_live_session_is_shown_whatever_lies_beside_its_log(home):
    session = home.add_session("the question")
    (home.get_directory(session) / "link").symlink_to("nowhere")
    assert "the question" in home.run("show", session).out


@pytest.mark.posix("it needs a pseudo-terminal")
def test_tables_line_up_fit_and_carry_no_escape_sequence(home):
    hostile = "\x1b]0;owned\x07\x1b[2J\x9b31m\rkestrel\u202e"
    for title in ("数据库索引优化" * 9, "plain", hostile):
        session = home.add_session(hostile, title=title, cwd="/work/项目")
    for number in range(210):
        home.add_session(title="标题" * (number % 5), cwd="/work/项目")
    for line in ("sweep", "list", "search kestrel", f"show {session}", "status", "usage"):
        screen = strip_progress_bar(home.run_on_terminal(*line.split()).out)
        assert not re.search("[\x07\r\x9b\u202e\x1b]", re.sub(r"\x1b\[(1;33|0)m", "", screen)), line
    rows = home.run_on_terminal("list", columns=72).out.splitlines()[2:-2]
    assert len(rows) == 213
    assert max(map(wcswidth, rows)) <= 72
    assert len({wcswidth(row[: row.index("/work")]) for row in rows}) == 1


def test_piping_into_head_is_quiet(home):
    session = home.add_session(answer="line\n" * 100_000)
    with home.start_process("show", session) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == ""
        assert process.wait() == 0


def test_completion_covers_commands_and_session_ids(home):
    cold = home.add_session()
    home.run_sweep()
    home.add_session()

    def complete_line(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(len(line.split()) - 1), "_COLDSTORE_COMPLETE": "complete_bash"}
        return subprocess.check_output(
            [COLDSTORE], env=os.environ | words | {"DSH_HOME": str(home.path)}, text=True
        ).split()

    assert set(complete_line("coldstore re")) == {"resume", "replay", "reindex", "restore"}
    assert complete_line("coldstore restore sess") == [cold]
    assert len(complete_line("coldstore show sess")) == 2


@pytest.mark.parametrize("command", [["list"], ["search", "inherited"], ["search", "inherited", "--deep"]])
def test_yesterdays_fork_was_last_active_yesterday(home, command):
    home.set_policy(retainDays=0)
    fork = home.build_log(days=1, parentSession="session-1")
    fork.time -= 90 * clock.DAY_MS
    home.write_log(fork.add_prompt("inherited"))
    assert home.run_json("sweep")["sessions"][0]["activeAt"] > clock.now_ms() - 2 * clock.DAY_MS
    assert home.run_json(*command, "--since", "7d")["total"] == 1
