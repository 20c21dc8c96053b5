"""Bundles and `--map` with side conversations and with sessions that changed their directory."""

import json

import pytest

from pipeline.dsh import names
from pipeline.dsh.facts import read_cwd
from pipeline.dsh.log import LogReader
from tests.support.event_logs import WORKTREE, write_in_worktree, write_side_conversation
from tests.support.home import Home, edit_json


@pytest.fixture
def target(tmp_path):
    return Home(tmp_path / "target")


def transfer_session(source, target, session_id, *options):
    """Export `session_id` from `source` as a bundle, import it into `target`, and return the result."""
    bundle = source.path.parent / "bundle.zip"
    bundle.unlink(missing_ok=True)
    source.run("export", session_id, "--format", "bundle", "--out", bundle)
    return target.run("import", bundle, "--json", *options)


def read_directories(home, session_id):
    """Restore the session, and return its project directory, its header's cwd and its current directory."""
    home.run("restore", session_id)
    log = LogReader.from_file(str(home.get_log_file(session_id)))
    return home.get_directory(session_id).parent.name, log.header.cwd, read_cwd(log)


@pytest.mark.parametrize(
    ("directory", "mapping", "expected_header_cwd", "expected_cwd"),
    [
        (WORKTREE, "/work=/new", "/new/app", "/new/app/.worktrees/fix"),
        ("/trees/fix", "/trees=/new", "/work/app", "/new/fix"),
        ("/trees/fix", "/work=/new", "/new/app", "/trees/fix"),
    ],
)
def test_map_applies_to_the_header_and_the_last_directory(
    home, target, directory, mapping, expected_header_cwd, expected_cwd
):
    session_id = write_in_worktree(home, directory)
    transfer_session(home, target, session_id, "--map", mapping)
    expected = names.get_project_name(expected_header_cwd), expected_header_cwd, expected_cwd
    assert read_directories(target, session_id) == expected


def test_map_keeps_the_messages(home, target):
    session_id = write_in_worktree(home)
    transfer_session(home, target, session_id, "--map", "/work=/new")
    assert target.run_json("show", session_id)["messages"] == home.run_json("show", session_id)["messages"]


def test_map_applies_to_the_cached_working_directory(home, target):
    session_id = write_in_worktree(home)
    record = {"identity": {"cwd": "/work/app"}, "rows": {"workingDirectory": {"val": WORKTREE}}}
    edit_json(home.documents / f"{session_id}.json", lambda document: document.update(record=record))
    transfer_session(home, target, session_id, "--map", "/work=/new")
    target.run("restore", session_id)
    assert json.loads((target.documents / f"{session_id}.json").read_bytes())["record"] == {
        "identity": {"cwd": "/new/app"},
        "rows": {"workingDirectory": {"val": "/new/app/.worktrees/fix"}},
    }


def test_longer_copy_replaces_a_mapped_session_and_keeps_its_directories(home, target):
    log = home.build_log().add_event("workspace-root/change", cwd="/trees/fix").add_answer("Done.")
    session_id = home.write_log(log)
    transfer_session(home, target, session_id, "--map", "/work=/new", "--map", "/trees=/other")
    home.write_log(log.add_prompt("pelican"))
    transfer_session(home, target, session_id)
    assert target.search_ids("pelican") == [session_id]
    assert read_directories(target, session_id) == ("--new-app--", "/new/app", "/other/fix")


def test_bundle_of_a_live_source_holds_its_side_conversation(home, target):
    source_id = home.add_session()
    side_id = write_side_conversation(home, source_id)
    transfer_session(home, target, source_id)
    assert target.get_cold_ids() == {source_id, side_id}
