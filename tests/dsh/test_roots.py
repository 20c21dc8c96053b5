"""Commands refuse to operate on roots that DSH does not use."""

import os

import pytest

from tests.support.dsh_storage import write_home_file

SQLITE = "- insert: [{id: session-persistence-sqlite, name: '@deepseek-ai/dsh-session-persistence-sqlite'}]\n"
DISABLED = "- {id: session-persistence-jsonl, disabled: true}\n"


def build_root_patch(root):
    return f"- id: session-persistence-jsonl\n  config:\n    root: {root}\n"


@pytest.mark.parametrize("patch", [DISABLED + SQLITE, SQLITE])
@pytest.mark.parametrize("sets_live_root", [False, True])
def test_cache_document_of_a_session_in_another_back_end_is_no_leftover(home, patch, sets_live_root):
    home.add_session()
    write_home_file(home, "cordis.patch.yml", patch)
    (document := home.documents / "session-404.json").write_text("{}")
    os.utime(document, (0, 0))
    home.set_policy(liveRoot=str(home.live) if sets_live_root else None)
    home.run("sweep", code=2 if DISABLED in patch and not sets_live_root else 0)
    assert document.exists()


@pytest.mark.parametrize("patch_path", ["cordis.patch.yml", "profiles/web/cordis.patch.yml"])
@pytest.mark.parametrize("patch", [build_root_patch("!!js somewhere()"), build_root_patch("/data/sessions"), DISABLED])
def test_old_live_root_is_neither_restored_into_nor_swept(home, patch_path, patch):
    cold, trashed = home.add_session(), home.add_session()
    home.run_sweep()
    home.run("delete", trashed, "--yes")
    live = home.add_session()
    write_home_file(home, patch_path, patch)
    for arguments in (["restore", cold], ["trash", "restore", trashed], ["undo", "last"], ["sweep"], ["freeze", live]):
        assert "liveRoot" in home.run(*arguments, code=2).err
    assert home.get_live_ids() == {live}
    assert home.get_cold_ids() == {cold}


def test_live_root_in_the_policy_is_rejected_once_the_patch_names_another_directory(home):
    session = home.add_session()
    home.set_policy(liveRoot=str(home.live))
    home.run_sweep()
    (home.path / "moved").mkdir()
    write_home_file(home, "cordis.patch.yml", build_root_patch("!!js dshHomePath('moved')"))
    home.run("restore", session, code=2)
    assert not home.get_live_ids()


def test_patch_that_keeps_the_root_or_concerns_another_profile_stops_nothing(home):
    write_home_file(home, "profiles/web/cordis.patch.yml", build_root_patch("!!js dshHomePath('sessions')"))
    write_home_file(home, "profiles/sdk-minimal/cordis.patch.yml", build_root_patch("/data/plain"))
    session = home.add_session()
    assert home.run_sweep() == {session}


@pytest.mark.parametrize("address", ["s3://key:hunter2@bucket/x", "sftp:host:/x", "me@host:cold"])
def test_address_is_refused_wherever_a_path_is_expected(home, tmp_path, monkeypatch, address):
    before = sorted(os.listdir(tmp_path))
    errors = [home.run("init", option, address, code=2).err for option in ("--cold", "--policy")]
    for key in ("coldRoot", "liveRoot", "storageRoot", "workdir"):
        home.policy_file.write_text(f"{key}: {address}\n")
        errors.append(home.run("sweep", code=2).err)
    assert all("is an address" in error for error in errors)
    assert not any("hunter2" in error for error in errors)
    assert sorted(os.listdir(tmp_path)) == before
    assert os.listdir(home.cold) == ["policy.yaml"]


def test_patch_with_a_comment_in_another_encoding_is_read_as_dsh_reads_it(home):
    (home.path / "cordis.patch.yml").write_bytes("# 注释\n".encode("gbk") + build_root_patch("/data/sessions").encode())
    assert "Set liveRoot" in home.run("sweep", code=2).err
