"""Commands that only read reuse the validated policy until one of its inputs changes."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from pipeline.notices.errors import InvalidInputError
from pipeline.policy import layers
from pipeline.policy.cache import load_settings_for_read
from pipeline.policy.layers import GlobalOptions, load_settings
from tests.support.packs import find_files_containing

LIST_MODULES = """
import sys
from pipeline.cli.main import run_command_line
run_command_line(sys.argv[1:])
print(*sys.modules)
"""


@pytest.fixture
def options(home):
    """Options for `home`, whose settings are in the cache."""
    options = GlobalOptions(str(home.path))
    load_settings_for_read(options)
    return options


@pytest.mark.parametrize("command", ["list", "search", "show"])
def test_command_with_an_unchanged_policy_imports_no_validator(home, command):
    session_id = home.add_session("kestrel")
    home.run_sweep()
    arguments = {"list": [], "search": ["kestrel"], "show": [session_id]}[command]
    home.run(command, *arguments)
    output = subprocess.check_output([sys.executable, "-c", LIST_MODULES, command, *arguments, "--home", home.path])
    assert {b"pydantic", b"ruamel.yaml"}.isdisjoint(output.split())


def test_cached_settings_equal_the_validated_ones(home, options):
    home.set_policy(rules=[{"cwd": "/work/**", "keep": True}], maxLiveBytes="1 MiB")
    load_settings_for_read(options)
    assert load_settings_for_read(options) == load_settings(options)


def test_edited_policy_file_applies_at_once(home, options):
    home.set_policy(agentScope="all")
    assert load_settings_for_read(options).policy.agent_scope == "all"


def test_changed_variable_applies_at_once(options, monkeypatch):
    monkeypatch.setenv("COLDSTORE_INDEX_COLD", "false")
    assert load_settings_for_read(options).policy.index_cold is False


def test_legacy_config_in_a_configured_cold_root_applies_at_once(home, options, tmp_path):
    home.set_policy(coldRoot=str(tmp_path))
    load_settings_for_read(options)
    (tmp_path / "config.json").write_text('{"retainDays": 3}')
    assert load_settings_for_read(options).policy.retain_days == 3


def test_changed_value_of_a_lower_case_variable_applies_at_once(options, monkeypatch):
    monkeypatch.setenv("coldstore_agent_scope", "all")
    load_settings_for_read(options)
    monkeypatch.setenv("coldstore_agent_scope", "project")
    assert load_settings_for_read(options).policy.agent_scope == "project"


def test_legacy_config_that_names_another_cold_root_applies_at_once(home, options, tmp_path):
    for name in ("first", "first", "second"):
        (home.cold / "config.json").write_text(json.dumps({"coldRoot": str(tmp_path / name)}))
        assert load_settings_for_read(options).policy.cold_root == str(tmp_path / name)


def test_policy_that_was_read_during_a_save_is_not_cached(home, options, monkeypatch):
    def load_truncated_file(options):
        monkeypatch.setattr(layers, "load_settings", load_settings)
        home.policy_file.write_text("")
        settings = load_settings(options)
        home.set_policy()
        return settings

    home.set_policy(agentScope="all")
    monkeypatch.setattr(layers, "load_settings", load_truncated_file)
    load_settings_for_read(options)
    assert load_settings_for_read(options).policy.agent_scope == "all"


def test_second_command_with_a_configured_cold_root_uses_the_cache(home, options, tmp_path, monkeypatch):
    home.set_policy(coldRoot=str(tmp_path))
    expected = load_settings_for_read(options)
    monkeypatch.delattr(layers, "load_settings")
    assert load_settings_for_read(options) == expected


def test_policy_that_became_invalid_is_refused(home, options):
    home.set_policy(retainDay=3)
    with pytest.raises(InvalidInputError, match="retainDay"):
        load_settings_for_read(options)


def test_cache_holds_no_secret(home, options):
    home.set_policy(notifyUrls=["json://user:hunter2@localhost"], backupRepository="rest:http://u:hunter2@localhost/")
    load_settings_for_read(options)
    assert find_files_containing("localhost", Path.home()) == []


def test_damaged_cache_is_ignored(options):
    (cache_path,) = Path.home().rglob("policy-*.json")
    cache_path.write_text("{")
    assert load_settings_for_read(options) == load_settings(options)


def test_cache_with_a_changed_value_is_ignored(options):
    (cache_path,) = Path.home().rglob("policy-*.json")
    cache_path.write_bytes(cache_path.read_bytes().replace(b'"retainDays":7', b'"retainDays":6'))
    assert load_settings_for_read(options) == load_settings(options)
