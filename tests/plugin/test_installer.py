"""Tests installing and removing the plugin. tests/real_dsh checks that DSH loads the same files."""

import json

import pytest

from pipeline.util import filesystem
from tests.support.home import edit_json, snapshot_files
from tests.support.patch_files import PATCH_FILES, ROWS, WITH_A_LIST, WITHOUT_A_LIST


@pytest.fixture
def patch(home):
    return home.path / "cordis.patch.yml"


def get_plugin_state(home, code=0):
    return home.run_json("plugin", "status", code=code)["state"]


@pytest.mark.parametrize("name", PATCH_FILES)
def test_patch_file_is_restored_exactly_or_left_loadable_by_dsh(home, patch, name):
    patch.write_bytes(original := PATCH_FILES[name])
    home.run("plugin", "install")
    installed = patch.read_bytes()
    home.run("plugin", "install")
    assert patch.read_bytes() == installed
    assert get_plugin_state(home) == "current"
    assert b"\r" not in original or b"\n" not in installed.replace(b"\r\n", b"")
    home.run("plugin", "remove")
    assert get_plugin_state(home) == "absent"
    assert not (home.path / "coldstore-plugin").exists()
    if name == "empty":
        assert not patch.exists()
    else:
        assert patch.read_bytes().replace(b"[]\n", b"", name in WITHOUT_A_LIST) == original
        assert name in WITH_A_LIST or b"[]\n" in patch.read_bytes()


@pytest.mark.parametrize("original", [None, b"[]\n"])
def test_rows_that_the_user_added_after_install_survive_removal(home, patch, original):
    if original:
        patch.write_bytes(original)
    home.run("plugin", "install")
    patch.write_bytes(patch.read_bytes() + ROWS)
    home.run("plugin", "remove")
    assert patch.read_bytes() == ROWS
    assert home.run_json("plugin", "remove") == {"removed": False}


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"- [open", "Cannot read"), (b"id: hmr\n", "not a list"), ("- id: hmr".encode("utf-16"), "UTF-16")],
)
def test_file_that_dsh_cannot_read_is_refused_and_nothing_is_written(home, patch, content, cause):
    patch.write_bytes(content)
    original = snapshot_files(home.path)
    assert cause in home.run("plugin", "install", code=2).err
    assert snapshot_files(home.path) == original


def test_row_that_the_user_rewrote_is_neither_duplicated_nor_left_without_its_files(home, patch):
    patch.write_bytes(rewritten := b"- insert:\n  - id: cold-sessions\n    name: ./coldstore-plugin/index.js\n")
    home.run("plugin", "install")
    assert "Delete it by hand" in home.run("plugin", "remove", code=2).err
    assert patch.read_bytes() == rewritten
    assert get_plugin_state(home) == "current"


@pytest.mark.posix("it makes a symlink")
def test_linked_patch_file_stays_a_link_with_its_mode(home, patch, tmp_path):
    (target := tmp_path / "dotfile").write_bytes(ROWS)
    target.chmod(0o640)
    patch.symlink_to(target)
    home.run("plugin", "install")
    home.run("plugin", "remove")
    assert patch.is_symlink()
    assert target.read_bytes() == ROWS
    assert target.stat().st_mode & 0o777 == 0o640


def test_install_interrupted_at_any_write_leaves_the_users_file_or_a_complete_plugin(home, patch, monkeypatch):
    patch.write_bytes(ROWS)
    replace, interrupt_count = filesystem.replace_file, 0
    while patch.read_bytes() == ROWS:
        allowed = iter(range(interrupt_count := interrupt_count + 1))

        def replace_or_interrupt(source, target, allowed=allowed):
            if next(allowed, None) is None:
                raise KeyboardInterrupt
            replace(source, target)

        monkeypatch.setattr(filesystem, "replace_file", replace_or_interrupt)
        home.run("plugin", "install", code=None)
    assert interrupt_count > 5
    assert get_plugin_state(home) == "current"


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"python": "/gone/python"}, "plugin-command-gone"),
        ({"version": "0.0.1"}, "plugin-other-version"),
        ({"home": "/elsewhere"}, "plugin-other-home"),
        ({"package": "."}, "plugin-other-coldstore"),
        ({"tools": None}, "plugin-files-missing"),
    ],
)
def test_stale_plugin_is_detected_and_reinstall_repairs_it(home, change, code):
    home.run("plugin", "install")
    edit_json(home.path / "coldstore-plugin" / "settings.json", lambda settings: settings.update(change))
    assert home.run_json("plugin", "status", code=1)["problem"]["code"] == code
    home.run("plugin", "install")
    assert get_plugin_state(home) == "current"


def test_init_mentions_the_plugin_until_installed_and_doctor_detects_changed_code(home):
    def get_output(command):
        result = home.run(command, code=None)
        return result.out + result.err

    assert "plugin install" in get_output("init")
    home.run("plugin", "install")
    assert "plugin install" not in get_output("init") + get_output("doctor")
    (home.path / "coldstore-plugin" / "host.js").write_bytes(b"")
    assert "another version" in get_output("doctor")


def test_installed_plugin_stops_no_sweep_and_is_removed_despite_a_broken_policy(home):
    home.run("plugin", "install")
    session = home.add_session()
    assert home.run_sweep() == {session}
    home.policy_file.write_text("retainDay: [")
    assert home.run_json("plugin", "remove") == {"removed": True}


def test_reinstall_keeps_the_earlier_cold_root_and_policy(home, tmp_path):
    (cold_root := tmp_path / "disk").mkdir()
    policies = [tmp_path / "first.yaml", tmp_path / "second.yaml"]
    for policy in policies:
        policy.write_text("retainDays: 3")
    home.run("plugin", "install", "--cold", cold_root, "--policy", policies[0])
    home.run("plugin", "install", "--policy", policies[1])
    home.run_installed("plugin", "install")
    settings = json.loads((home.path / "coldstore-plugin" / "settings.json").read_bytes())
    assert (settings["cold"], settings["policy"]) == (str(cold_root), str(policies[1]))
