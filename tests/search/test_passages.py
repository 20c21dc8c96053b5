"""Sessions rank by their best passage, results give its position, and copies of a passage collapse."""

import pytest

pytestmark = pytest.mark.parametrize("mode", [[], ["--deep"]], ids=["indexed", "deep"])

QUESTION = "why did the payment webhook retry twice"
ANSWER = "The webhook retry fires because the payment handler answers late."


def search_results(home, *arguments):
    return home.run_json("search", *arguments)["results"]


def add_filler_turns(log, count):
    for number in range(count):
        log.add_prompt(f"step {number}").add_answer("fine")
    return log


def write_scattered_session(home):
    """Write a long session that has every word of QUESTION many times, each in a different turn."""
    log = home.build_log(days=10)
    for index, word in enumerate(QUESTION.split() * 10):
        log.add_prompt("go on").add_answer(f"{word} {log.id[-8:]}x{index} " + "plain filler text " * 20)
    return home.write_log(log)


def test_focused_related_session_precedes_long_hits(home, mode):
    focused_id = home.add_session("payment webhook is delivered two times", answer=ANSWER)
    scattered_ids = {write_scattered_session(home) for _ in range(3)}
    home.run_sweep()
    report = home.run_json("search", QUESTION, *mode)
    assert [(result["id"] == focused_id, result["isHit"]) for result in report["results"]] == [
        (True, False),
        *[(False, True)] * 3,
    ]
    assert {hit["id"] for hit in report["hits"]} == scattered_ids
    assert home.run("search", QUESTION, *mode).out.startswith(focused_id)


def test_short_page_of_a_question_has_the_focused_session(home, mode):
    focused_id = home.add_session("payment webhook is delivered two times", answer=ANSWER)
    for _ in range(3):
        write_scattered_session(home)
    home.run_sweep()
    report = home.run_json("search", QUESTION, "--limit", 1, *mode)
    assert [row["id"] for row in report["hits"] + report["related"]] == [focused_id]


def test_pages_of_keywords_have_every_hit(home, mode):
    home.add_session("payment webhook is delivered two times", answer=ANSWER)
    scattered_ids = {write_scattered_session(home) for _ in range(3)}
    home.run_sweep()
    pages = [
        home.run_json("search", "payment webhook twice", "--limit", 1, "--offset", offset, *mode) for offset in range(3)
    ]
    assert {hit["id"] for page in pages for hit in page["hits"]} == scattered_ids


def test_stop_words_do_not_decide_the_order(home, mode):
    home.add_session("why did the kestrel, when it was there, do what it did", days=20)
    focused_id = home.add_session("kestrel")
    home.run_sweep()
    assert search_results(home, "why did the kestrel do it", *mode)[0]["id"] == focused_id


def test_result_lists_separate_positions_with_the_best_first(home, mode):
    log = add_filler_turns(home.build_log("a kestrel nests"), 4).add_prompt("the kestrel nests on the tower")
    home.write_log(log.add_answer("yes, the kestrel"))
    home.run_sweep()
    (result,) = search_results(home, "kestrel nests tower", *mode)
    assert [(position["message"], position["role"]) for position in result["positions"]] == [(9, "user"), (0, "user")]
    assert result["message"] == 9


@pytest.mark.parametrize(
    ("question", "position"),
    [("what command rotated the certificate with certbot", 3), ("where did we edit nginx.conf", 5)],
)
def test_question_about_an_action_has_the_position_of_the_call(home, mode, question, position):
    plan = "Rotate the certificate with the certbot command, then edit nginx.conf."
    log = home.build_log().add_answer("ok", reasoning=plan)
    log.add_tool_call("bash", {"command": "certbot renew", "description": "Rotate the certificate"}, "ok")
    log.add_tool_call("edit", {"file_path": "/etc/nginx.conf", "old_string": "a", "new_string": "b"}, "ok")
    home.write_log(log.add_tool_call("read", {"file_path": "/etc/nginx.conf"}, "b"))
    home.run_sweep()
    assert search_results(home, question, *mode)[0]["message"] == position


@pytest.mark.parametrize("names_source", [True, False])
def test_forks_collapse_into_their_source(home, mode, names_source):
    def build_history(**options):
        return home.build_log("rotate the quokka certificate", **options).add_answer("The quokka certificate is new.")

    source_id = home.write_log(build_history(days=50))
    header = {"parentSession": source_id, "isSeeded": True} if names_source else {}
    fork_ids = {home.write_log(build_history(**header).add_prompt(f"other work {number}")) for number in range(4)}
    other_id = home.add_session("the deploy failed", answer="The quokka certificate had expired.", days=60)
    home.run_sweep()
    report = home.run_json("search", "quokka certificate", *mode)
    duplicates_by_id = {result["id"]: set(result["duplicates"]) for result in report["results"]}
    assert duplicates_by_id == {source_id: fork_ids, other_id: set()}
    assert report["total"] == len(report["hits"]) == 6
    assert "Also in 4 other sessions" in home.run("search", "quokka certificate", *mode).out


def test_subagents_with_the_same_task_collapse(home, mode):
    home.set_policy(keepSubagents=False)
    parent_id = home.add_session()
    for number in range(3):
        home.add_session("Review the quokka module and report every defect.", answer=f"{number}", parent=parent_id)
    home.run_sweep()
    assert [len(result["duplicates"]) for result in search_results(home, "quokka", *mode)] == [2]


def test_sessions_that_share_only_a_short_prompt_stay_separate(home, mode):
    for answer in ("It was the proxy.", "It was the cache."):
        home.write_log(home.build_log("fix the quokka").add_answer(answer).add_prompt("thanks"))
    home.run_sweep()
    assert len(search_results(home, "quokka", *mode)) == 2


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("coldstore_search", {"query": QUESTION}),
        ("mcp__coldstore__search", {"query": QUESTION}),
        ("bash", {"command": f"coldstore search {QUESTION}"}),
    ],
)
def test_session_that_only_asked_coldstore_follows_the_original(home, mode, tool, arguments):
    original_id = home.add_session("the webhook is delivered two times", answer=ANSWER, days=60)
    log = home.build_log(QUESTION).add_title("Payment webhook retry").add_tool_call(tool, arguments, ANSWER)
    asking_id = home.write_log(log.add_answer(f"An earlier session says: {ANSWER}"))
    home.run_sweep()
    assert [result["id"] for result in search_results(home, QUESTION, *mode)] == [original_id, asking_id]


def test_pages_of_results_cover_each_session_once(home, mode):
    ids = [home.add_session("kestrel" + "s" * (number % 4 == 0), days=10 + number) for number in range(34)]
    home.run_sweep()
    pages = [home.run_json("search", "kestrel", "--limit", 17, "--offset", offset, *mode) for offset in (0, 17)]
    assert sorted(result["id"] for page in pages for result in page["results"]) == sorted(ids)
    assert [page["hasMore"] for page in pages] == [True, False]
