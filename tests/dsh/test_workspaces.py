"""Pins and workspace membership under versions 2 and 3 of DSH's workspace.json."""

import json

import pytest

from pipeline.api import moves
from pipeline.archive.ownership import open_store
from pipeline.policy.layers import GlobalOptions
from tests.support.dsh_storage import build_workspace, read_memberships, write_storage, write_workspaces
from tests.support.home import KEEP_NOTHING, Home, edit_json

APP = "/work/app"


def freeze_under_version_2(home, log):
    """Freeze `log` from the workspace `w0`, whose directory is APP, and return its session id."""
    session_id = home.write_log(log)
    home.write_registry(workspaces={APP: [session_id]})
    home.run_sweep()
    return session_id


def prune_memberships(home):
    def clear_members(document):
        for row in document["tables"]["workspaces"].values():
            row["sessionIds"] = []

    edit_json(home.path / "storages" / "workspace.json", clear_members)


def test_pinned_session_stays_under_version_3(home):
    idle_id, pinned_id = home.add_session(), home.add_session()
    write_workspaces(home, pinned=[pinned_id], app=build_workspace(APP, members=[idle_id, pinned_id]))
    assert home.get_reasons() == {idle_id: None, pinned_id: "pinned"}


def test_session_frozen_under_version_2_rejoins_under_version_3(home):
    session_id = freeze_under_version_2(home, home.build_log())
    write_workspaces(home, w0=build_workspace("/work/moved"), other=build_workspace(APP))
    home.run("restore", session_id)
    assert read_memberships(home) == {session_id: "w0"}


def test_rows_of_both_versions_in_one_file_are_rejoined(home):
    old_id, new_id = home.add_session(), home.add_session()
    workspaces = {
        "old": {"path": "/work/old", "sessionIds": [old_id]},
        "new": {"defaultEnvironmentId": "e", "sessionIds": [new_id]},
    }
    write_storage(home, "workspace", 3, {"workspaces": workspaces, "environments": {"e": build_workspace(APP)[1]}})
    home.run_sweep()
    prune_memberships(home)
    home.run("restore", "--all")
    assert read_memberships(home) == {old_id: "old", new_id: "new"}


@pytest.mark.parametrize("pack_after_days", [None, 0])
def test_session_rejoins_the_second_of_two_workspaces_with_one_directory(home, pack_after_days):
    home.set_policy(packAfterDays=pack_after_days)
    session_id = home.add_session()
    write_workspaces(home, first=build_workspace(APP), second=build_workspace(APP, members=[session_id]))
    home.run_sweep()
    prune_memberships(home)
    home.run("restore", session_id)
    assert read_memberships(home) == {session_id: "second"}


def test_session_restored_from_the_trash_rejoins_by_workspace_id(home):
    session_id = home.add_session()
    write_workspaces(home, first=build_workspace(APP), second=build_workspace(APP, members=[session_id]))
    home.run("delete", session_id, "--yes")
    prune_memberships(home)
    home.run("trash", "restore", session_id)
    assert read_memberships(home) == {session_id: "second"}


def test_environment_in_the_log_decides_when_the_workspace_id_is_unknown(home):
    session_id = freeze_under_version_2(home, home.build_log().add_event("environment/change", id="environment-second"))
    write_workspaces(home, first=build_workspace(APP), second=build_workspace(APP))
    home.run("restore", session_id)
    assert read_memberships(home) == {session_id: "second"}


@pytest.mark.parametrize(
    ("other", "original"),
    [
        (build_workspace(APP, created_at="2999-01-01T00:00:00.000Z"), build_workspace(APP, "/work/docs", edited=True)),
        (build_workspace(APP, created_at="2019-01-01T00:00:00.000Z", edited=True), build_workspace(APP)),
        (build_workspace("/work/docs", APP, edited=True), build_workspace(APP, "/work/docs", edited=True)),
    ],
    ids=["created after the freeze", "edited to start there", "starts elsewhere"],
)
def test_directory_alone_selects_the_workspace_that_had_it_at_the_freeze(home, other, original):
    session_id = freeze_under_version_2(home, home.build_log())
    write_workspaces(home, other=other, original=original)
    home.run("restore", session_id)
    assert read_memberships(home) == {session_id: "original"}


def test_pending_membership_that_format_2_stored_as_a_path_is_applied(home):
    session_id = home.add_session(days=0)
    write_workspaces(home, app=build_workspace(APP))
    restored = {"version": 1, "restoredAt": {session_id: 1}, "workspacesOwed": {session_id: APP}}
    (home.cold / "restored.json").write_text(json.dumps(restored))
    home.run_sweep()
    assert read_memberships(home) == {session_id: "app"}


def test_plugin_of_a_running_dsh_is_given_the_workspace_id(home):
    session_id = home.add_session()
    write_workspaces(home, first=build_workspace(APP), second=build_workspace(APP, members=[session_id]))
    home.run_sweep()
    prune_memberships(home)
    with home.run_fake_dsh():
        home.run("restore", session_id)
    (restored_session,) = moves.list_restored_sessions(open_store(GlobalOptions(str(home.path))), 0)
    assert restored_session.workspace_id == "second"


@pytest.mark.parametrize("name", ["v4-0.4.1", "upgraded-0.2.1-to-0.4.1"])
def test_every_sample_session_rejoins_its_workspace_after_pruning(tmp_path, name):
    home = Home.from_sample(name, tmp_path)
    home.set_policy(**KEEP_NOTHING)
    sessions = home.expected["sessions"]
    home.run_installed("sweep")
    prune_memberships(home)
    home.run_installed("restore", *sessions)
    assert read_memberships(home) == {
        key: facts["workspaceId"] for key, facts in sessions.items() if facts["workspaceId"]
    }


def test_sample_sessions_frozen_before_the_upgrade_rejoin_their_workspaces(tmp_path):
    home = Home.from_sample("upgraded-0.2.1-to-0.4.1", tmp_path)
    workspace_ids = {workspace["directories"][0]: workspace["id"] for workspace in home.expected["workspaces"]}
    prune_memberships(home)
    home.run_installed("restore", "--all")
    expected = {key: workspace_ids[facts["cwd"]] for key, facts in home.expected["coldSessions"].items()}
    assert read_memberships(home) == expected
