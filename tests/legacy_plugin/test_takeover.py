"""coldstore takes over a cold root that the legacy Node plugin wrote."""

import hashlib
import json
import os
import re

import pytest
from hypothesis import given, strategies as st

from pipeline.legacy_plugin.files import expand_marked_ids, to_plugin_id
from tests.support.home import Home, run_coldstore, snapshot_files
from tests.support.packs import find_files_containing


@pytest.fixture
def plugin_home(tmp_path):
    return Home.from_sample("plugin-0.1.2", tmp_path)


def get_expected_sessions(plugin_home, tier):
    return {key: session for key, session in plugin_home.expected["sessions"].items() if session["tier"] == tier}


def test_all_ten_cold_sessions_verify_are_found_and_restore_byte_for_byte(plugin_home):
    cold = get_expected_sessions(plugin_home, "cold")
    assert plugin_home.run_installed("verify").out == "all 10 cold sessions verify\n"
    for key, session in cold.items():
        for word in session["words"]["prompt"] + session["words"]["assistant"]:
            assert key in plugin_home.search_ids(word)
        for word in session["words"]["tool"]:
            assert key in plugin_home.search_ids(word, "--deep")
    assert plugin_home.search_ids("sandbox") == []
    documents = set(os.listdir(plugin_home.cold / "projcache"))
    assert plugin_home.run_installed("restore", "--all").out.endswith("\nrestored 10, failed 0\n")
    for key, session in cold.items():
        files = {
            path.name: hashlib.sha256(path.read_bytes()).hexdigest()
            for path in (plugin_home.path / session["originalDir"]).iterdir()
        }
        assert files == session["files"]
        assert (plugin_home.documents / f"{key}.json").exists() == (f"{key}.json" in documents)
        if workspace := session["workspaceBeforeFreeze"]:
            assert plugin_home.read_workspace_members()[workspace].count(key) == 1


def test_plugin_marks_and_config_apply_and_its_pending_batch_is_ignored(plugin_home):
    plugin_home.policy_file.unlink()
    report = plugin_home.run("sweep", "--json")
    assert report.json["dryRun"]
    assert "pending.json. It is ignored" in report.err
    assert (
        "not pending" in plugin_home.run("commit", plugin_home.expected["pendingBatchId"], "--no-dry-run", code=2).err
    )
    labels_by_id = {key: session["label"] for key, session in get_expected_sessions(plugin_home, "live").items()}
    for days, reason in ((13, "too-new"), (15, None)):
        plan = plugin_home.run_json("plan", "--now", plugin_home.expected["writtenAt"] + days * 86_400_000)
        reasons = {labels_by_id[row["id"]]: row["reason"] for row in plan["sessions"]}
        assert reasons["fork-source"] == "starred"
        assert reasons["created-after-install-unopened"] == "unread"
        assert reasons["created-after-install-opened"] == reason
    assert plugin_home.run_json("list", "--starred")["total"] == 1


def test_new_manifest_entries_leave_the_plugins_entries_unchanged(plugin_home):
    before = json.loads((plugin_home.cold / "manifest.json").read_bytes())["entries"]
    plugin_home.set_policy(retainDays=0, minIdleMs=0)
    assert plugin_home.run_sweep()
    after = json.loads((plugin_home.cold / "manifest.json").read_bytes())["entries"]
    assert all(entry.items() <= after[key].items() for key, entry in before.items())
    plugin_home.run("verify")


def test_plugin_command_lines_keep_their_output_and_exit_codes(plugin_home, monkeypatch):
    monkeypatch.setenv("DSH_HOME", str(plugin_home.path))
    *rows, blank, total = run_coldstore("--cold", plugin_home.cold).out.splitlines()
    assert len(rows) == 10
    assert blank == ""
    assert re.fullmatch(r"10 cold sessions, [\d.]+ KB", total)
    assert all(re.fullmatch(r"session-\S+  \d{4}-\d\d-\d\d  [ \d.KB]{9}  \S.*", row) for row in rows)
    first = rows[0].split()[0]
    assert run_coldstore("restore", first, "--cold", plugin_home.cold, "--dry-run").out.startswith(
        f"would restore {first} -> "
    )
    result = run_coldstore("restore", first, "session-absent", code=1)
    assert result.out == f"restored {first}\n\nrestored 1, failed 1\n"
    assert result.err.splitlines() == [
        "not cold: session-absent",
        'No cold session goes by "session-absent". See `coldstore list` or `trash list`.',
    ]
    run_coldstore("restore", "--all", "--force")
    run_coldstore("restore", "--all", code=1)
    run_coldstore("restore", code=1)
    run_coldstore("-h")
    assert run_coldstore("list").out == "coldstore: empty\n"


def test_plugin_trash_can_be_restored(plugin_home):
    (key,) = get_expected_sessions(plugin_home, "trash")
    plugin_home.run("trash", "restore", key)
    assert plugin_home.search_ids("harpsichord") == [key]
    plugin_home.run("restore", key)
    assert (plugin_home.documents / f"{key}.json").exists()


def test_emptying_the_plugin_trash_purges_its_temporary_files(plugin_home):
    (key,) = get_expected_sessions(plugin_home, "trash")
    (plugin_home.cold / "manifest.json.12.34.tmp").write_text(f'{{"{key}": "harpsichord"')
    plugin_home.run("trash", "empty", "--yes")
    assert find_files_containing("harpsichord", plugin_home.cold) == []


SESSION_IDS = st.lists(st.sampled_from(["session-", "a", ".", ":", "~003A", "报"]), min_size=1, max_size=3).map("".join)


@given(SESSION_IDS, SESSION_IDS)
def test_stored_mark_applies_to_exactly_the_ids_with_that_form(marked_id, other_id):
    for stored_id in (marked_id, to_plugin_id(marked_id)):
        for session_id in (marked_id, other_id):
            expected = stored_id in (session_id, to_plugin_id(session_id))
            assert (session_id in expand_marked_ids([stored_id])) == expected


def test_entry_without_a_directory_name_or_digest_is_restored(home):
    session = home.add_session(id="job:1")
    directory, before = home.get_directory(session), snapshot_files(home.live)
    key = to_plugin_id(session)
    (home.cold / "sessions").mkdir()
    directory.rename(home.cold / "sessions" / key)
    (home.cold / "manifest.json").write_text(
        json.dumps({"version": 1, "entries": {key: {"id": key, "projectDir": directory.parent.name}}})
    )
    assert to_plugin_id("session-1") == to_plugin_id("1") == "session-1"
    assert key == "session-job~003A1"
    assert home.get_cold_ids() == {session}
    home.run("restore", key)
    assert snapshot_files(home.live) == before


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("package.json", '{"dsh": {"profile": {"bundles": ["@deepseek-ai/dsh-base", "dsh-session-coldstore"]}}}'),
        ("cordis.patch.yml", "- insert:\n    - {id: session-coldstore, name: dsh-session-coldstore}\n"),
    ],
)
def test_writers_refuse_while_a_profile_loads_the_plugin(plugin_home, file, content):
    profile = plugin_home.path / "profiles" / "web"
    profile.mkdir(parents=True)
    (profile / file).write_text(content)
    before = snapshot_files(plugin_home.path)
    for command_line in (
        "sweep",
        "plan",
        "restore --all",
        "star session-abc",
        "verify --repair",
        "reindex",
        "trash empty --yes",
    ):
        assert (
            "dsh plugin --profile web remove dsh-session-coldstore"
            in plugin_home.run(*command_line.split(), code=2).err
        )
    assert plugin_home.search_ids("kestrels")
    assert plugin_home.get_reasons()
    assert before.items() <= snapshot_files(plugin_home.path).items()
    (plugin_home.path / "cordis.patch.yml").write_text("- {id: session-coldstore, disabled: true}\n")
    plugin_home.run("restore", "--all")


def test_rows_that_merely_have_coldstore_in_their_names_are_not_the_plugin(home):
    (home.path / "profiles" / "web").mkdir(parents=True)
    (home.path / "profiles" / "web" / "package.json").write_text(
        '{"dsh": {"profile": {"bundles": ["dsh-coldstore", "dsh-session-coldstore-viewer"]}}}'
    )
    (home.path / "cordis.patch.yml").write_text(
        "- insert:\n"
        "    - {id: mcp-coldstore, name: '@deepseek-ai/dsh-mcp-client', config: {serverName: coldstore, args: [mcp]}}\n"
        "    - {id: coldstore, name: ./my-coldstore/index.js, config: {retainDays: 1}}\n"
    )
    session = home.add_session()
    assert home.run_sweep() == {session}
    home.policy_file.unlink()
    assert "retainDays" not in home.run_json("init")["reasons"]


@pytest.mark.parametrize("name", ["dsh-session-coldstore", r"C:\plugins\dsh-session-coldstore\lib\index.js"])
def test_plugin_under_another_id_counts_until_that_very_row_is_disabled(home, name):
    (home.path / "profiles" / "web").mkdir(parents=True)
    (home.path / "profiles" / "web" / "cordis.patch.yml").write_text(f"- insert: [{{id: cs, name: '{name}'}}]\n")
    for disabled, code in (("mcp-coldstore", 2), ("cs", 0)):
        (home.path / "cordis.patch.yml").write_text(f"- {{id: {disabled}, disabled: true}}\n")
        home.run("sweep", code=code)
