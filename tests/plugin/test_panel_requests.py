"""The panel's requests list families, read sessions, and say why a session cannot be continued."""

import base64
import json

import pytest

from tests.support.corruption import flip_bit
from tests.support.packs import generate_random_text, list_packs
from tests.support.plugin_requests import send_request


@pytest.fixture(autouse=True)
def freeze_subagents(home):
    home.set_policy(keepSubagents=False)


def test_root_without_a_match_names_the_row_of_its_matching_subagents(home):
    parent = home.add_session(title="Survey")
    children = {home.add_session(f"Count {word} wombats", parent=parent) for word in ("red", "grey")}
    home.run_sweep()
    (row,) = send_request(home, type="list", query="wombats")["data"]["rows"]
    assert row["familyTitle"] == "Survey"
    assert {member["id"] for member in row["members"]} == children


def test_snippet_fragments_alternate_between_plain_and_highlighted_text(home):
    home.add_session(answer="😀 wombats <b>")
    home.run_sweep()
    (row,) = send_request(home, type="list", query="wombats")["data"]["rows"]
    assert row["snippet"] == ["😀 ", "wombats", " <b>"]


def test_snippet_of_an_answer_has_no_markdown_syntax(home):
    home.add_session(answer="## Result\n\n**Two** `wombats`\n\n| a | b |\n|---|---|\n| 1 | 2 |\n\nend")
    home.run_sweep()
    (row,) = send_request(home, type="list", query="wombats")["data"]["rows"]
    assert row["snippet"] == ["Result Two ", "wombats", " · a · b · 1 · 2 · end"]


@pytest.mark.parametrize("prompt", ["wombats <img src=x>", "<img src=x> wombats"])
@pytest.mark.parametrize("position", [0, 1])
def test_markup_in_the_hit_message_is_escaped(home, prompt, position):
    session_id = home.add_session(prompt, answer=prompt)
    reply = send_request(home, type="read", id=session_id, around=position, query="wombats", passage=prompt)
    assert "&lt;img" in reply["data"]["messages"][position]["html"]


def test_adjacent_windows_join_without_a_gap_or_an_overlap(home):
    log = home.build_log()
    for number in range(200):
        log.add_answer(f"step {number}")
    session_id = home.write_log(log)
    middle = send_request(home, type="read", id=session_id, around=101)["data"]
    earlier, later = (
        send_request(home, type="read", id=session_id, **middle[side])["data"] for side in ("earlier", "later")
    )
    positions = [message["position"] for window in (earlier, middle, later) for message in window["messages"]]
    assert positions == list(range(31, 201))


def test_garbled_pack_gives_an_error_and_no_text(home):
    log = home.build_log()
    for seed in range(12):
        log.add_answer(generate_random_text(60_000, seed))
    session_id = home.write_log(log)
    home.run_sweep()
    home.run("pack", "--all")
    (pack,) = list_packs(home)
    flip_bit(pack, pack.stat().st_size * 3 // 4)
    assert "its pack is damaged" in send_request(home, type="read", id=session_id)["error"]


def test_continuing_a_subagent_opens_its_root_and_restores_the_family(home, tmp_path):
    parent = home.add_session(cwd=str(tmp_path))
    child = home.add_session(parent=parent, cwd=str(tmp_path))
    home.run_sweep()
    reply = send_request(home, type="continue", id=child)
    assert reply["data"] == {"id": parent}
    assert {move["id"]: move["workspace"] for move in reply["moves"]} == {parent: str(tmp_path), child: None}


def test_continuing_a_live_subagent_opens_its_root(home, tmp_path):
    parent = home.add_session(cwd=str(tmp_path))
    assert send_request(home, type="continue", id=home.add_session(parent=parent))["data"] == {"id": parent}


def test_missing_directory_gives_a_warning_and_restores_nothing(home, tmp_path):
    session_id = home.add_session(cwd=str(tmp_path / "gone"))
    home.run_sweep()
    assert str(tmp_path / "gone") in send_request(home, type="continue", id=session_id)["data"]["warning"]
    assert home.get_cold_ids() == {session_id}


def test_missing_worktree_gives_no_warning_if_the_initial_directory_exists(home, tmp_path):
    log = home.build_log(cwd=str(tmp_path)).add_event("workspace-root/change", cwd=str(tmp_path / "gone"))
    session_id = home.write_log(log.add_answer("Done."))
    home.run_sweep()
    assert send_request(home, type="continue", id=session_id)["data"] == {"id": session_id}


def test_subagent_of_a_deleted_session_cannot_be_continued(home):
    child = home.add_session(parent="session-deleted")
    home.run_sweep()
    assert "no longer exists" in send_request(home, type="continue", id=child)["error"]


def test_unknown_session_is_reported_in_the_language_of_the_request(home):
    assert "它不在冷存储中" in send_request(home, "zh", type="continue", id="absent")["error"]


@pytest.mark.parametrize("request_type", ["continue", "read", "references"])
def test_session_in_the_trash_is_reported_as_such(home, request_type):
    session_id = home.add_session(title="Wombats")
    home.run("delete", session_id, "--yes")
    encoded = base64.urlsafe_b64encode(json.dumps(session_id).encode()).decode()
    reply = send_request(home, type=request_type, id=session_id, encoded=[encoded])
    assert "“Wombats” is in coldstore's trash" in (reply.get("error") or reply["data"])
