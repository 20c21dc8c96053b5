"""Injects a kill or ENOSPC into every write of an import, an export, a backup recovery, a freeze and an uninstall."""

import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.attachments import add_session_with_attachment
from tests.support.backups import Repository, replay_restic
from tests.support.bundles import export_bundle, read_home_contents
from tests.support.faults import inject_fault_at_every_write
from tests.support.home import Home, snapshot_files

pytestmark = [pytest.mark.isolated, pytest.mark.slow]
PARAMETRIZE_FAULTS = pytest.mark.parametrize("fault", ["kill", "ENOSPC"])


def assert_cold_tier_is_valid(home, code, required_ids, allowed_ids):
    """Check the cold ids before and after `resume`. With exit `code` 0, all of `allowed_ids` are required."""
    for _ in range(2):
        ids = [row["id"] for row in home.run_json("list")["sessions"]]
        assert (allowed_ids if code == 0 else required_ids) <= set(ids) <= allowed_ids
        assert len(ids) == len(set(ids))
        home.run("resume")
    assert home.run_json("verify")["problems"] == []


@PARAMETRIZE_FAULTS
def test_no_fault_in_an_import_loses_anything(home, tmp_path, fault):
    other_home = Home(tmp_path / "other")
    home.set_policy(indexCold=False)
    image_session_id, _ = add_session_with_attachment(other_home)
    plain, packed = logs = [other_home.build_log().add_answer("One.") for _ in range(2)]
    for log in logs:
        home.write_log(log)
    home.run_sweep()
    home.run("pack", packed.id)
    for log in logs:
        other_home.write_log(log.add_answer("Two."))
    line = f"import {export_bundle(other_home)}"
    for code in inject_fault_at_every_write(home, tmp_path, line, fault):
        assert_cold_tier_is_valid(home, code, {plain.id, packed.id}, {plain.id, packed.id, image_session_id})
        home.run(*line.split())
        home.run("restore", "--all")
        assert read_home_contents(home) == read_home_contents(other_home)


@PARAMETRIZE_FAULTS
def test_no_fault_in_a_recovery_loses_anything(home, tmp_path, fault, monkeypatch):
    other_home, repository = Home(tmp_path / "other"), Repository(tmp_path)
    packed, _ = add_session_with_attachment(other_home)
    plain, deleted = other_home.add_session(), other_home.add_session()
    expected = read_home_contents(other_home)
    other_home.set_policy(indexCold=False)
    home.set_policy(indexCold=False)
    other_home.run_sweep()
    other_home.run("pack", packed)
    other_home.run("star", plain)
    other_home.run("delete", deleted, "--yes")
    other_home.run("backup", "init", *repository.options)
    other_home.run("backup", "run")
    replay_restic(other_home, tmp_path, monkeypatch)
    line = " ".join(map(str, ("backup", "recover", *repository.options)))
    for code in inject_fault_at_every_write(home, tmp_path, line, fault):
        assert_cold_tier_is_valid(home, code, set(), {packed, plain})
        home.run(*line.split())
        assert [row["id"] for row in home.run_json("list", "--starred")["sessions"]] == [plain]
        home.run("trash", "restore", deleted)
        home.run("restore", "--all")
        assert read_home_contents(home) == expected


@PARAMETRIZE_FAULTS
def test_no_fault_in_a_freeze_loses_an_attachment(any_home, tmp_path, fault):
    home = any_home
    home.set_policy(indexCold=False)
    session, _ = add_session_with_attachment(home)
    expected = read_home_contents(home)
    for _ in inject_fault_at_every_write(home, tmp_path, f"freeze {session}", fault):
        home.run_sweep()
        shutil.rmtree(home.path / "attachments")
        home.run("restore", session)
        assert read_home_contents(home) == expected


@PARAMETRIZE_FAULTS
def test_no_fault_in_an_export_corrupts_an_existing_bundle(home, tmp_path, fault):
    first = home.add_session()
    # An absent manifest may be cached from an earlier run, which would change the number of system calls.
    home.run_sweep()
    second = add_session_with_attachment(home)[0]
    home.run("export", first, "--out", bundle := home.path / "sessions.zip")
    for code in inject_fault_at_every_write(home, tmp_path, f"export --all --out {bundle}", fault):
        other_home = Home(Path(tempfile.mkdtemp(dir=tmp_path)))
        other_home.run("import", bundle)
        assert other_home.get_cold_ids() in ([{first, second}] if code == 0 else [{first}, {first, second}])


def test_no_kill_in_the_import_of_a_home_changes_it_or_loses_anything(home, tmp_path):
    old_home = Home(tmp_path / "old")
    home.set_policy(indexCold=False)
    session_id, _ = add_session_with_attachment(old_home)
    old_files = snapshot_files(old_home.path)
    for code in inject_fault_at_every_write(home, tmp_path, f"import {old_home.path}", "kill"):
        assert_cold_tier_is_valid(home, code, set(), {session_id})
        home.run("import", old_home.path)
        home.run("restore", "--all")
        assert read_home_contents(home) == read_home_contents(old_home)
        assert snapshot_files(old_home.path) == old_files


def test_no_kill_in_an_uninstall_loses_anything_or_removes_the_plugin_early(home, tmp_path):
    home.set_policy(indexCold=False)
    session_id, _ = add_session_with_attachment(home)
    expected = read_home_contents(home)
    home.run_sweep()
    home.run("plugin", "install")
    for _ in inject_fault_at_every_write(home, tmp_path, "uninstall --yes", "kill"):
        assert (home.path / "cordis.patch.yml").exists() or home.get_live_ids() == {session_id}
        assert home.run_json("uninstall", "--yes")["deletable"] == [str(home.cold)]
        assert read_home_contents(home) == expected
        assert not (home.path / "coldstore-plugin").exists()
