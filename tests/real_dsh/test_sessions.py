"""Freezing, packing and restoring sessions of the real DSH, also while it runs."""

import json
import random
import time

import pytest
import zstandard

from pipeline.dsh import frames
from tests.support.dsh_driver import DshDriver
from tests.support.home import NO_RETENTION
from tests.support.model_server import ANSWER

pytestmark = [pytest.mark.isolated, pytest.mark.slow]


def test_dsh_resumes_a_restored_session_with_its_history(any_home, tmp_path):
    home, dsh = any_home, DshDriver(any_home, tmp_path / "project")
    home.set_policy(**NO_RETENTION)
    with dsh.open_sdk() as harness:
        locked_id, frozen_id = (
            harness.run(prompt).session_id for prompt in ("About albatrosses", "关于数据库索引 and wombats")
        )
    with dsh.open_sdk() as harness:
        harness.resume_session(locked_id)
        rows = home.run_installed("sweep", "--json").json["sessions"]
    assert {row["id"]: row["reason"] or row["outcome"] for row in rows} == {locked_id: "live", frozen_id: "frozen"}
    for word in ("wombats", "索引"):
        assert [hit["id"] for hit in home.run_installed("search", word, "--json").json["hits"]] == [frozen_id]
    home.run_installed("restore", frozen_id)
    with dsh.open_sdk() as harness:
        assert harness.resume_session(frozen_id).run("Go on").finish_reason == "completed"
    assert dsh.model.was_sent("wombats", ANSWER, "Go on")


def test_dsh_resumes_a_packed_session_also_when_another_compressor_has_restored_it(home, tmp_path, monkeypatch):
    dsh = DshDriver(home, tmp_path / "project")
    home.set_policy(**NO_RETENTION)
    with dsh.open_sdk() as harness:
        sessions = {word: harness.run(f"About {word}").session_id for word in ("wombats", "voles")}
    before = {word: home.get_log_file(session_id).read_bytes() for word, session_id in sessions.items()}
    home.run_installed("sweep")
    home.run_installed("pack", "--all")
    assert home.get_cold_ids() == set(sessions.values())
    assert not list((home.cold / "sessions").iterdir())
    home.run_installed("restore", sessions["wombats"])
    monkeypatch.setattr(
        frames.Recompressor, "compress_frame", lambda _, content, _has_size: zstandard.compress(content, 9)
    )
    home.run("restore", sessions["voles"])
    with dsh.open_sdk() as harness:
        for word, session_id in sessions.items():
            assert (home.get_log_file(session_id).read_bytes() == before[word]) == (word == "wombats")
            assert harness.resume_session(session_id).run("Go on").finish_reason == "completed"
            assert dsh.model.was_sent(word, ANSWER, "Go on")


def test_restored_session_is_listed_with_its_title_in_its_workspace(home, tmp_path):
    def has_title(row):
        return ANSWER in json.dumps(row)

    def has_cached_title(row):
        """Check the cache document, which DSH writes up to 5 s late and does not flush on exit."""
        document = home.documents / f"{row['sessionId']}.json"
        return document.exists() and json.loads(document.read_text())["record"]["rows"]["title"]["val"] == ANSWER

    dsh = DshDriver(home, tmp_path / "project")
    home.set_policy(**NO_RETENTION)
    with dsh.start_web() as web:
        session_id = web.run_chat("First", has_cached_title)
    home.run_installed("freeze", session_id)
    with dsh.start_web() as web:
        other_id = web.run_chat("Second", has_title)
    assert home.read_workspace_members() == {str(dsh.project): [other_id]}
    home.run_installed("restore", session_id)
    with dsh.start_web() as web:
        assert has_title(web.list_sessions()[session_id])
        assert set(web.get_workspace()["sessions"]) == {session_id, other_id}


def test_workspace_file_is_not_modified_while_dsh_is_running(home, tmp_path):
    dsh = DshDriver(home, tmp_path / "project")
    home.set_policy(**NO_RETENTION)
    with dsh.start_web() as web:
        session_id = web.run_chat("First", lambda row: ANSWER in json.dumps(row))
    home.run_installed("sweep")
    with dsh.start_web() as web:
        web.run_chat("Second", bool)
        assert "DSH is running" in home.run_installed("restore", session_id).err
        assert session_id not in home.read_workspace_members()[str(dsh.project)]
    home.run_installed("sweep", "--dry-run")
    assert session_id in home.read_workspace_members()[str(dsh.project)]


def test_no_accepted_prompt_is_lost_in_100_races(any_home, tmp_path):
    home = any_home
    dsh, rng = DshDriver(home, tmp_path / "project"), random.Random(7)
    home.set_policy(keepUnread=False, **NO_RETENTION)
    with dsh.open_sdk() as harness:
        directories = {
            session_id: home.get_directory(session_id)
            for session_id in (harness.run("Hello").session_id for _ in range(100))
        }
    for session_id, directory in directories.items():
        directory.rename(tmp_path / session_id)
    accepted = set()
    delay = 0.2
    with dsh.open_sdk() as harness:
        for session_id, directory in directories.items():
            (tmp_path / session_id).rename(directory)
            with home.start_process("sweep") as sweep:
                time.sleep(delay * rng.uniform(0.97, 1.03))
                try:
                    harness.resume_session(session_id).run(f"Prompt for {session_id}")
                    accepted.add(session_id)
                except Exception as error:
                    print(error)
                assert sweep.communicate()[1] == ""
                assert sweep.returncode == 0
            # Converge on the delay at which DSH and the sweep contend for the lock.
            delay *= 1.06 if session_id in accepted else 0.94
    print(f"DSH won {len(accepted)} races")
    assert 10 <= len(accepted) <= 90
    assert home.get_cold_ids() == directories.keys() - accepted
    home.run_installed("restore", "--all")
    for session_id in directories:
        assert (f"Prompt for {session_id}" in home.run("show", session_id).out) == (session_id in accepted)
    with dsh.start_web() as web:
        assert web.list_sessions().keys() == directories.keys()
