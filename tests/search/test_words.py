"""Words match as people type them: identifier parts, either Chinese script, half-width kana and Markdown."""

import pytest

from pipeline.search import tokenizer
from pipeline.search.word_forms import list_word_forms


@pytest.mark.parametrize("mode", [[], ["--deep"]], ids=["indexed", "deep"])
@pytest.mark.parametrize(
    ("query", "text", "highlighted"),
    [
        ("权限", "請檢查資料庫連線的設定與權限", "權限"),
        ("緩存隊列", "请优化缓存队列的调度", "缓存队列"),
        ("因为这里", "因為這裡很慢", "因為這裡"),
        ("データ", "古いﾃﾞｰﾀを消す", "ﾃﾞｰﾀ"),
        ("ﾃﾞｰﾀ", "古いデータを消す", "データ"),
        ("应该先把缓存清空再重新", "我们应该**先把缓存清空**再重新部署", "应该**先把缓存清空**再重新"),
    ],
)
def test_other_spelling_is_a_hit(home, mode, query, text, highlighted):
    home.add_session(text)
    home.run_sweep()
    (hit,) = home.run_json("search", query, *mode)["hits"]
    assert hit["snippet"][slice(*hit["highlights"][0])] == highlighted


@pytest.mark.parametrize(
    ("query", "text"),
    [("refresh tokens", "rename rotateRefreshToken"), ("rotateRefreshToken", "rename rotate_refresh_token")],
)
def test_identifier_parts_make_a_session_related(home, query, text):
    session_id = home.add_session(text)
    home.run_sweep()
    (result,) = home.run_json("search", query)["results"]
    assert (result["id"], result["isHit"]) == (session_id, False)
    assert result["highlights"]


def test_identifier_part_does_not_exclude_a_session(home):
    session_id = home.add_session("rename rotateRefreshToken")
    home.run_sweep()
    assert home.search_ids("rotaterefreshtoken", "-token") == [session_id]


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("call parseHTTPResponse()", ["parse", "http", "response"]),
        ("XMLParser 和 base64Encode", ["xml", "parser", "base", "encode"]),
        ("Plain words, URLs and CAPITALS", []),
        ("aBcd" * 20, []),
    ],
)
def test_identifier_is_split_at_its_capitals(text, parts):
    assert tokenizer.list_identifier_parts(text) == parts


def test_word_forms_omit_words_with_another_stem():
    assert {form.text for form in list_word_forms("hope")} & {"hoping", "hopping", "hop", "hops"} == {"hoping"}
