"""Under DSH's SQLite back end nothing is frozen, and no stale log is shown as the session."""

import hashlib
import sqlite3
from contextlib import closing

import pytest

from pipeline.api import session_list
from pipeline.archive.ownership import open_store
from pipeline.policy.layers import GlobalOptions
from pipeline.search.listing import Filters, Page
from pipeline.util.errors import ColdstoreError
from tests.support.agent_tools import call_tool
from tests.support.home import KEEP_NOTHING, Home, snapshot_files

MESSAGE = "DSH keeps its sessions in SQLite"
DISABLE_LOG_BACKEND = "- {id: session-persistence-jsonl, disabled: true}\n"


def create_database(home, imported_ids=()):
    directory = home.live / ".segments"
    directory.mkdir(parents=True)
    with closing(sqlite3.connect(directory / "sessions.sqlite")) as database:
        database.execute("PRAGMA user_version = 3")
    for session_id in imported_ids:
        (directory / f"{hashlib.sha256(session_id.encode()).hexdigest()}.json").write_text("{}")


def run_command(home, command, session_id):
    return home.run(*command.replace("ID", session_id).split(), code=None)


@pytest.fixture
def stale_id(home):
    session_id = home.add_session("the stale wombat", title="Wombat")
    home.run("plan")
    create_database(home, [session_id])
    return session_id


@pytest.mark.parametrize("command", ["sweep", "plan", "commit last", "freeze ID --force", "delete ID --yes"])
def test_command_moves_nothing_and_says_why(home, stale_id, command):
    before = home.snapshot_dsh_files()
    result = run_command(home, command, stale_id)
    assert result.code != 0
    assert MESSAGE in result.err
    assert home.snapshot_dsh_files() == before


@pytest.mark.parametrize(
    "command",
    [
        *("list --live", "search stale --live", "show ID", "show ID --tier live", "export ID", "export --all"),
        *("export --all --format bundle --out all.zip", "status", "doctor", "usage"),
    ],
)
def test_command_shows_no_stale_log_and_says_why(home, stale_id, command):
    result = run_command(home, command, stale_id)
    assert "wombat" not in result.out.lower()
    assert MESSAGE in result.out + result.err


def test_usage_counts_no_stale_log(home, stale_id):
    assert home.run_json("usage")["totals"]["sessions"] == 0


def test_agent_finds_no_stale_log_and_is_told_why(home, stale_id):
    output = call_tool(home, "search", query="wombat")
    assert stale_id not in output
    assert MESSAGE in output


def test_agent_cannot_read_a_stale_log(home, stale_id):
    with pytest.raises(ColdstoreError, match=MESSAGE):
        call_tool(home, "read", id=stale_id)


@pytest.mark.parametrize("query", ["", "wombat"])
def test_page_drops_the_live_sessions_that_it_had_indexed(home, query):
    def browse_sessions():
        store = open_store(GlobalOptions(str(home.path)))
        return session_list.browse_sessions(
            store, query, Filters(set()), Page(20), tiers=session_list.BOTH_TIERS, sort=None, deep=False
        )

    home.add_session("wombat")
    assert browse_sessions().data.total == 1
    create_database(home)
    result = browse_sessions()
    assert result.data.total == 0
    assert "sqlite-backend" in [notice.code for notice in result.notices]


@pytest.fixture
def cold_id(home):
    session_id = home.add_session("the cold wombat")
    home.run_sweep()
    (home.path / "cordis.patch.yml").write_text(DISABLE_LOG_BACKEND)
    return session_id


def test_cold_session_is_still_found(home, cold_id):
    create_database(home)
    assert home.search_ids("wombat") == [cold_id]


def test_cold_session_is_restored_for_dsh_to_import(home, cold_id):
    create_database(home)
    home.run("restore", cold_id)
    assert home.get_live_ids() == {cold_id}


def test_cold_session_whose_id_is_in_the_database_stays_cold(home, cold_id):
    create_database(home, [cold_id])
    (row,) = home.run_json("restore", cold_id, code=1)["sessions"]
    assert row["notice"]["code"] == "exists-in-sqlite"
    assert home.get_cold_ids() == {cold_id}


def test_cold_session_can_be_deleted(home, cold_id):
    create_database(home)
    home.run("delete", cold_id, "--yes")
    assert home.get_cold_ids() == set()


@pytest.fixture(params=["with its patch file", "with --patch"])
def sample(request, tmp_path):
    home = Home.from_sample("sqlite-0.4.1", tmp_path)
    home.set_policy(**KEEP_NOTHING)
    if request.param == "with --patch":
        (home.path / "cordis.patch.yml").unlink()
    return home


def test_sweep_leaves_the_sample_unchanged(sample):
    before = snapshot_files(sample.live, sample.path / "storages")
    assert MESSAGE in sample.run_installed("sweep", code=2).err
    assert snapshot_files(sample.live, sample.path / "storages") == before


def test_stale_log_of_the_sample_is_not_shown(sample):
    (session_id,) = (key for key, facts in sample.expected["sessions"].items() if facts["label"] == "imported-resumed")
    result = sample.run_installed("show", session_id, code=1)
    assert result.out == ""
    assert MESSAGE in result.err
