"""A DSH file of an unsupported version stops every freeze and nothing else."""

import pytest

from pipeline.dsh import versions
from tests import ROOT
from tests.support.dsh_storage import build_workspace, read_memberships, write_storage, write_workspaces
from tests.support.home import edit_json

MESSAGE = "DSH is newer than this coldstore"


def write_next_version(home, file_name=versions.WORKSPACE, tables=None):
    """Write a file that is one version too new, and that by default decodes without an error."""
    return write_storage(
        home, file_name.removesuffix(".json"), versions.get_newest_version(file_name) + 1, tables or {}
    )


def set_workspace_version(home, version):
    edit_json(home.path / "storages" / versions.WORKSPACE, lambda document: document["unit"].update(version=version))


@pytest.mark.parametrize("file_name", versions.STORAGE_FILES)
@pytest.mark.parametrize("tables", [{}, ["another schema"]])
def test_sweep_freezes_nothing_and_says_that_dsh_is_newer(home, file_name, tables):
    session_id = home.add_session()
    write_next_version(home, file_name, tables)
    assert MESSAGE in home.run("sweep", code=2).err
    assert home.get_live_ids() == {session_id}


@pytest.mark.parametrize("command", ["freeze ID --force", "commit last", "delete ID --yes"])
def test_no_other_command_moves_a_live_session(home, command):
    session_id = home.add_session()
    home.run("plan")
    write_next_version(home)
    assert MESSAGE in home.run(*command.replace("ID", session_id).split(), code=2).err
    assert home.get_live_ids() == {session_id}


def test_store_with_one_file_per_record_is_unsupported(home):
    write_workspaces(home)
    (home.path / "storages" / "workspace" / "workspaces").mkdir(parents=True)
    assert MESSAGE in home.run("sweep", code=2).err


@pytest.mark.parametrize(
    "command", ["list --live", "search wombat --live", "show ID", "export ID", "usage --by session"]
)
def test_read_only_command_still_shows_a_live_session(home, command):
    session_id = home.add_session("wombat", id="nightly")
    write_next_version(home, tables=["another schema"])
    assert session_id in home.run(*command.replace("ID", session_id).split(), "--json").out


def test_status_says_that_dsh_is_newer(home):
    write_next_version(home, tables=["another schema"])
    assert MESSAGE in home.run("status").out


def test_status_predicts_no_freeze(home):
    home.add_session()
    write_next_version(home)
    assert {age["wouldFree"]["sessions"] for age in home.run_json("status")["ages"]} == {0}


def test_doctor_advises_upgrading_coldstore(home):
    write_next_version(home)
    (finding,) = home.run_json("doctor", code=1)["findings"]
    assert (finding["kind"], finding["remedy"].split(".")[0]) == ("dsh-too-new", "Upgrade coldstore")


def test_doctor_does_not_advise_removing_a_damaged_file_of_pins(home):
    write_workspaces(home).write_text("{")
    (finding,) = home.run_json("doctor", code=1)["findings"]
    assert finding["kind"] == "dsh-file"
    assert "remov" not in finding["detail"] + finding["remedy"]


@pytest.fixture
def restored_under_next_version(home):
    """Return the session's id, the result of its restore, and the bytes of workspace.json before that."""
    session_id = home.add_session()
    write_workspaces(home, app=build_workspace("/work/app", members=[session_id]))
    home.run_sweep()
    path = write_workspaces(home, app=build_workspace("/work/app"))
    set_workspace_version(home, versions.get_newest_version(versions.WORKSPACE) + 1)
    content = path.read_bytes()
    return session_id, home.run("restore", session_id), content


def test_restore_does_not_rewrite_the_file(home, restored_under_next_version):
    session_id, result, content = restored_under_next_version
    assert home.get_live_ids() == {session_id}
    assert MESSAGE in result.err
    assert (home.path / "storages" / versions.WORKSPACE).read_bytes() == content


def test_restored_session_rejoins_once_the_version_is_supported(home, restored_under_next_version):
    session_id, _, _ = restored_under_next_version
    set_workspace_version(home, 3)
    home.run_sweep()
    assert read_memberships(home) == {session_id: "app"}


def test_status_names_the_supported_versions(home):
    assert f"Supported DSH: {versions.OLDEST_DSH_VERSION} to {versions.NEWEST_DSH_VERSION}" in home.run("status").out


@pytest.mark.parametrize(
    ("file_name", "template"), [("README.md", "supports DSH {} to {}"), ("README.zh.md", "支持 DSH {} 至 {}")]
)
def test_readme_names_the_supported_versions(file_name, template):
    expected = template.format(versions.OLDEST_DSH_VERSION, versions.NEWEST_DSH_VERSION)
    assert expected in (ROOT / file_name).read_text("utf-8")
