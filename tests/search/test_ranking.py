"""Hits and related sessions are ranked alike by the index and by a deep search."""

import shutil
from types import SimpleNamespace

import pytest

from pipeline.api.search import list_projects, list_sessions, search_sessions
from pipeline.search import scoring
from pipeline.search.index import shard
from pipeline.search.listing import Filters, Page, fold_families
from pipeline.util import progress
from tests.support.home import Home, open_home_store
from tools import demo
from tools.bench.search import QUESTIONS_DIRECTORY, measure_recall

indexed_and_deep = pytest.mark.parametrize("mode", [[], ["--deep"]])


def search_hit_and_related_ids(home, *words):
    results = home.run_json("search", *words)
    return [hit["id"] for hit in results["hits"]], [hit["id"] for hit in results["related"]]


@pytest.mark.parametrize("mode", [[], ["--deep"]])
def test_title_and_prompt_rank_first_then_recency(home, mode):
    in_old_answer, in_new_answer = (
        home.add_session(answer="kestrel", days=20),
        home.add_session(answer="kestrel", days=10),
    )
    in_title, in_prompt = home.add_session(title="Kestrel", days=50), home.add_session("kestrel", days=40)
    home.run_sweep()
    assert home.search_ids("kestrel", *mode) == [in_prompt, in_title, in_new_answer, in_old_answer]


@indexed_and_deep
@pytest.mark.parametrize(("typed", "chat"), [("数据库的索引", 3), ("商品页很慢", 1), ("expired certificate", 4)])
def test_demo_session_is_related_to_an_inexact_query(home, mode, typed, chat):
    demo.write_sample_home(home.path)
    home.run_sweep()
    hits, related = search_hit_and_related_ids(home, typed, *mode)
    assert hits == []
    assert related[0] == demo.get_chat_id(chat)
    assert "[related]" in home.run("search", typed, *mode).out


@indexed_and_deep
@pytest.mark.parametrize("word", ["kestrel", "索引"])
def test_fifty_older_mentions_outrank_a_passing_one(home, mode, word):
    passing, some = (
        home.add_session(answer=f"{word} in passing", days=10),
        home.add_session(answer=f"{word} and " * 4, days=20),
    )
    about_it = home.add_session(answer=f"{word} and more words " * 50, days=90)
    home.run_sweep()
    assert home.search_ids(word, *mode) == [about_it, some, passing]


def test_order_does_not_depend_on_the_size_of_shards(home, monkeypatch):
    monkeypatch.setattr(shard, "_MAX_SESSION_COUNT", 2)
    ids = [home.add_session(answer="kestrel " * count, days=100 - count) for count in (20, 9, 4, 2, 1)]
    home.run_sweep()
    assert home.search_ids("kestrel") == ids


def test_matchers_beyond_the_estimate_still_count(home, monkeypatch):
    monkeypatch.setattr(scoring, "_MAX_ESTIMATED_MATCH_COUNT", 1)
    monkeypatch.setattr(scoring, "_MIN_CANDIDATE_COUNT", 1)
    both, rare_only = home.add_session("kestrels nests", days=20), home.add_session("kestrels only", days=10)
    for _ in range(3):
        home.add_session("nests")
    home.run_sweep()
    assert search_hit_and_related_ids(home, "kestrel nest")[1][:2] == [both, rare_only]


@indexed_and_deep
def test_literal_text_comes_first(home, mode):
    for _ in range(35):
        home.add_session("vitamin c, plan c and the rebuild of an index", days=10)
    literal = home.write_log(
        home.build_log(days=90).add_answer("a c compiler").add_answer("written in C++ after the index rebuild")
    )
    home.run_sweep()
    for typed, marked in (("c++", "C++"), ("index rebuild", "index rebuild")):
        results = home.run_json("search", typed, *mode)
        first = results["hits"][0]
        assert results["total"] == 36
        assert first["id"] == literal
        assert first["message"] == 2
        assert first["snippet"][slice(*first["highlights"][0])] == marked


@indexed_and_deep
def test_rare_words_count_for_more_and_related_fills_the_page(home, mode):
    common = [home.add_session("deploy the service", days=10 + number) for number in range(6)]
    rare, full_match = home.add_session("the quokka", days=80), home.add_session("deploy quokka", days=90)
    home.add_session("the weather")
    home.run_sweep()
    assert search_hit_and_related_ids(home, "deploy quokka", "--limit", 3, *mode) == ([full_match], [rare, common[0]])
    assert search_hit_and_related_ids(home, "deploy quokka", "--limit", 1, *mode) == ([full_match], [])
    assert search_hit_and_related_ids(home, "deploy quokka", "--limit", 1, "--offset", 1, *mode) == ([], [rare])
    assert search_hit_and_related_ids(home, "deploy quokka -service", *mode) == ([full_match], [rare])
    assert search_hit_and_related_ids(home, "the absent", *mode) == ([], [])


@pytest.mark.parametrize(
    ("typed", "text"),
    [("running", "ran"), ("stopped", "stops"), ("queries", "query"), ("try", "tried"), ("caching", "cache"),
     ("migration", "migrated"), ("file", "files"), ("class", "classes"), ("wrote", "writing")],
)  # fmt: skip
def test_english_words_match_their_other_forms(home, typed, text):
    session = home.add_session(text)
    home.add_session("category filet")
    home.run_sweep()
    assert search_hit_and_related_ids(home, typed)[1][0] == session


@indexed_and_deep
def test_adjacent_words_outrank_scattered_words(home, mode):
    filler = "We talked about other things for a good while. " * 60
    scattered_log = home.build_log(days=10)
    for word in ("timeout", "proxy", "upload") * 3:
        scattered_log.add_answer(f"{filler} {word}. {filler}")
    home.write_log(scattered_log)
    log = home.build_log(days=50)
    for _ in range(9):
        log.add_answer(filler * 2)
    expected_id = home.write_log(log.add_answer("The proxy cut each upload off, so I raised its timeout."))
    home.run_sweep()
    first = home.run_json("search", "why did uploads hit a timeout at the proxy", *mode)["related"][0]
    assert first["id"] == expected_id
    assert first["message"] == 10


def test_subagents_are_labelled_and_fold_under_their_parent(home):
    home.set_policy(keepSubagents=False)
    parent = home.add_session("plan", title="The big job", answer="kestrel")
    child = home.add_session("kestrel wombat", parent=parent)
    grandchild = home.add_session("dig", parent=child)
    home.run_sweep()
    hits = home.run_json("search", "kestrel")["hits"]
    assert [(hit["id"], hit["parent"], hit["parentTitle"]) for hit in hits] == [
        (child, parent, "The big job"),
        (parent, None, None),
    ]
    lines = home.run("search", "kestrel").out.splitlines()
    assert lines[0].startswith(child)
    assert "[subagent]" in lines[0]
    assert lines[2] == f"    Subagent of {parent}  The big job"
    assert f"subagent of {parent}" in home.run("show", child).out
    assert "subagent" not in home.run("list").out
    folded = list_sessions(open_home_store(home), Filters(set()), Page(), fold=True)
    assert [(row.id, {item.id for item in row.subagents}) for row in folded.sessions] == [(parent, {child, grandchild})]


@pytest.mark.parametrize(
    ("parents", "expected_roots", "expected_descendants"),
    [
        ({"c": "b", "a": None, "b": "a"}, ["a"], {"a": ["c", "b"]}),
        ({"a": "absent", "b": "a"}, ["a"], {"a": ["b"]}),
        ({"a": "b", "b": "a", "c": "a"}, ["a", "b", "c"], {}),
    ],
    ids=["input order", "absent parent", "cycle"],
)
def test_folding_lists_each_session_once(parents, expected_roots, expected_descendants):
    roots, descendants = fold_families([SimpleNamespace(id=key, parent=parent) for key, parent in parents.items()])
    assert [root.id for root in roots] == expected_roots
    assert {key: [row.id for row in rows] for key, rows in descendants.items()} == expected_descendants


@indexed_and_deep
def test_hits_can_be_sorted(home, mode):
    ids = [
        home.add_session("kestrel " * days, title=title, days=days) for title, days in (("b", 10), ("c", 20), ("a", 30))
    ]
    home.run_sweep()
    orders = {
        order: [*map(ids.index, home.search_ids("kestrel", "--sort", order, *mode))]
        for order in ("relevance", "recent", "title")
    }
    assert orders == {"relevance": [2, 1, 0], "recent": [0, 1, 2], "title": [2, 0, 1]}


@pytest.mark.parametrize("deep", [False, True])
def test_scope_is_one_exact_directory_in_both_tiers(home, deep):
    home.set_policy(keepSubagents=False)
    own_cwd, other_cwd = (f"/work/sk-{letter * 8}B2B2B2B2B2" for letter in "ab")
    parent = home.add_session("kestrel", title="Elsewhere", cwd=other_cwd)
    cold = home.add_session("kestrel", cwd=own_cwd, parent=parent)
    home.add_session("kestrel", cwd=f"{own_cwd}/below")
    home.add_session("kestrel", cwd=None)
    home.run_sweep()
    live, caller, _ = (home.add_session("kestrels", cwd=cwd, days=0) for cwd in (own_cwd, own_cwd, other_cwd))
    filters = Filters(set(), cwds=frozenset([own_cwd]), excluded_ids=frozenset([caller]))
    results = search_sessions(
        open_home_store(home), ["kestrel"], filters, Page(), tiers=("cold", "live"), deep=deep
    ).data
    actual = {(hit.id, hit.tier, hit.parent_title) for hit in results.hits + results.related}
    assert actual == {(cold, "cold", None), (live, "live", None)}


@pytest.mark.parametrize("deep", [False, True])
@pytest.mark.parametrize("selected_count", [0, 1, 4])
def test_id_filter_selects_exactly_those_sessions(home, deep, selected_count):
    selected_ids = frozenset([home.add_session("kestrel") for _ in range(4)][:selected_count])
    home.run_sweep()
    filters = Filters(set(), ids=selected_ids)
    results = search_sessions(open_home_store(home), ["kestrel"], filters, Page(), deep=deep).data
    assert {hit.id for hit in results.results} == selected_ids


@pytest.mark.posix("it needs a path that is not UTF-8")
def test_deep_search_reports_a_missing_log_below_a_path_that_is_not_utf_8(home, tmp_path):
    session_id = home.add_session("kestrel")
    home.run_sweep()
    shutil.rmtree(home.cold / "sessions" / session_id)
    renamed_home = Home(home.path.rename(tmp_path / "caf\udce9"))
    results = search_sessions(open_home_store(renamed_home), ["kestrel"], Filters(set()), Page(), deep=True).data
    assert results.unreadable == [session_id]


def test_projects_are_listed_with_the_last_used_first(home):
    home.add_session(cwd="/work/shop")
    home.add_session(cwd="/work/shop")
    home.add_session(cwd=None)
    home.run_sweep()
    home.add_session(cwd="C:\\blog\\", days=1)
    assert [(item.name, item.sessions) for item in list_projects(open_home_store(home), ("cold", "live"))] == [
        ("blog", 1),
        ("shop", 2),
    ]


def test_deep_search_stops_when_its_progress_reporter_raises(home):
    home.add_session()
    home.add_session()
    home.add_session()
    home.run_sweep()
    steps = []

    def cancel_search(label, done, total):
        steps.append(done)
        if done == 1:
            raise TimeoutError

    token = progress.reporter.set(cancel_search)
    with pytest.raises(TimeoutError):
        search_sessions(open_home_store(home), ["hello"], Filters(set()), Page(), deep=True)
    progress.reporter.reset(token)
    assert 2 not in steps


@pytest.mark.slow
@pytest.mark.parametrize("language", ["en", "zh"])
def test_questions_find_their_passage(tmp_path, language):
    if not QUESTIONS_DIRECTORY.is_dir():
        pytest.skip(f"the questions are not at {QUESTIONS_DIRECTORY}")
    assert measure_recall(tmp_path, language) >= 0.98
