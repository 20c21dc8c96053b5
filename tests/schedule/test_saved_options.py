"""Tests that installing the schedule again keeps the options of the installed entry."""

import plistlib
import shutil
from pathlib import Path

import pytest

from tests.support.home import Home

pytestmark = pytest.mark.posix("it stands in for launchctl with a shell script")


@pytest.fixture
def path_options(home, tmp_path, monkeypatch):
    """Install the schedule in launchd with relative paths, and return the options that its entry must have."""
    (launchctl := tmp_path / "launchctl").write_text('#!/bin/sh\n[ "$1" != print ]\n')
    launchctl.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "冷 root").mkdir()
    (tmp_path / "first.yaml").write_text("dryRun: false\n")
    home.run("schedule", "install", "--scheduler", "launchd", "--cold", "冷 root", "--policy", "first.yaml")
    monkeypatch.chdir(home.path)
    return ["--policy", str(tmp_path / "first.yaml"), "--cold", str(tmp_path / "冷 root")]


def parse_path_options(agent):
    arguments = plistlib.loads(agent)["ProgramArguments"]
    return arguments[arguments.index("--home") + 2 :]


def read_installed_agent():
    (path,) = Path.home().glob("Library/LaunchAgents/*.plist")
    return path.read_bytes()


def test_second_installation_keeps_the_scheduler_the_cold_root_and_the_policy(home, tmp_path, path_options):
    (tmp_path / "first.yaml").write_text("sweepIntervalMinutes: 5\n")
    home.run("schedule", "install")
    assert plistlib.loads(read_installed_agent())["StartInterval"] == 300
    assert parse_path_options(read_installed_agent()) == path_options


def test_installation_names_the_policy_and_the_cold_root(home, path_options):
    _, policy, _, cold_root = path_options
    assert f"the policy {policy} and the cold root {cold_root}." in home.run("schedule", "install").out


def test_show_prints_the_entry_with_the_kept_options(home, path_options):
    assert parse_path_options(home.run("schedule", "show").out.encode()) == path_options


def test_new_policy_replaces_the_earlier_one_and_keeps_the_cold_root(home, path_options):
    home.run("schedule", "install", "--policy", home.policy_file)
    home.run("schedule", "install")
    assert parse_path_options(read_installed_agent()) == ["--policy", str(home.policy_file), *path_options[2:]]


def test_removal_resets_the_options(home, path_options):
    home.run("schedule", "remove")
    home.run("schedule", "install", "--scheduler", "launchd")
    home.run("schedule", "install")
    assert parse_path_options(read_installed_agent()) == []


def test_copied_home_does_not_inherit_the_options(home, tmp_path, path_options):
    copy = Home(shutil.copytree(home.path, tmp_path / "copy"))
    assert parse_path_options(copy.run("schedule", "show", "--scheduler", "launchd").out.encode()) == []


def test_missing_earlier_policy_is_an_error_that_leaves_the_entry(home, tmp_path, path_options):
    (tmp_path / "first.yaml").unlink()
    assert "`coldstore schedule remove` first" in home.run("schedule", "install", code=2).err
    assert parse_path_options(read_installed_agent()) == path_options
