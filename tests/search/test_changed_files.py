"""`search --file` finds the sessions that changed a file, at the call that changed it."""

import pytest

from tools.logs import build_text_blocks

pytestmark = pytest.mark.parametrize("mode", [[], ["--deep"]], ids=["indexed", "deep"])


def search_positions(home, *arguments):
    return [(result["id"], result["message"]) for result in home.run_json("search", *arguments)["results"]]


def test_only_the_session_that_wrote_the_file_matches(home, mode):
    log = home.build_log("fix app.toml").add_tool_call("read", {"file_path": "/srv/conf/app.toml"}, "x = 0")
    writer_id = home.write_log(
        log.add_tool_call("write", {"content": "x = 1", "file_path": "/srv/conf/app.toml"}, "ok")
    )
    home.write_log(home.build_log("what is app.toml for?").add_tool_call("read", {"file_path": "app.toml"}, "x = 1"))
    home.run_sweep()
    assert search_positions(home, "--file", "app.toml", *mode) == [(writer_id, 3)]


def test_path_matches_by_its_last_components_with_either_slash(home, mode):
    log = home.build_log(cwd="C:\\Work\\Shop")
    session_id = home.write_log(log.add_tool_call("edit", {"file_path": ".\\conf\\App.toml"}, "ok"))
    home.run_sweep()
    matching = ["app.toml", "conf/app.toml", ".\\conf\\App.toml", "c:/work/shop/conf/app.toml", "../shop/conf/app.toml"]
    others = ["pp.toml", "app", "conf", "src/app.toml", "/conf/app.toml", "/", "\udcff"]
    assert [path for path in matching + others if home.search_ids("--file", path, *mode) == [session_id]] == matching


def test_nested_call_counts(home, mode):
    log = home.build_log().add_event("tool/ptc-dispatch", name="write", arguments={"file_path": "app.toml"}, content=[])
    session_id = home.write_log(log)
    home.run_sweep()
    assert search_positions(home, "--file", "app.toml", *mode) == [(session_id, 1)]


def test_failed_edit_does_not_count(home, mode):
    log = home.build_log()
    for call_id in ("failed", "applied"):
        log.add_event("tool/call", callId=call_id, name="edit", arguments=f'{{"file_path": "{call_id}.toml"}}')
    for call_id in ("failed", "applied"):
        result = {"source": {"callId": call_id}, "content": build_text_blocks("-"), "isError": call_id == "failed"}
        log.add_event("tool/result", message=result)
    home.write_log(log)
    home.run_sweep()
    assert [len(home.search_ids("--file", name, *mode)) for name in ("failed.toml", "applied.toml")] == [0, 1]


def test_words_select_among_the_edits(home, mode):
    log = home.build_log()
    for content in ("port = 80", "timeout = 5", "debug = true"):
        log.add_tool_call("write", {"file_path": "app.toml", "content": content}, "ok")
    session_id = home.write_log(log)
    home.add_session("timeout")
    home.run_sweep()
    assert search_positions(home, "timeout", "--file", "app.toml", *mode) == [(session_id, 3)]


def test_unknown_file_suggests_removing_the_option(home, mode):
    home.add_session()
    home.run_sweep()
    assert "--file" in home.run("search", "hello", "--file", "absent.toml", *mode).err
