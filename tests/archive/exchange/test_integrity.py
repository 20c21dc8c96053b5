"""Tests that an incomplete export or import is reported, and that a killed export leaves no files."""

import json
import shutil
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import zstandard

from pipeline.util.filesystem import remove_tree
from tests.support.home import Home, corrupt_byte

# Runs a command that pauses before it publishes its output, until its standard input is closed.
PAUSED_COMMAND = """
import sys
from pipeline.util import filesystem
replace_file = filesystem.replace_file
def pause_and_replace(source, target):
    if str(target).endswith((".zip", ".md")):
        print("paused", flush=True)
        sys.stdin.read()
    replace_file(source, target)
filesystem.replace_file = pause_and_replace
from pipeline.cli.main import run_command_line
sys.exit(run_command_line(sys.argv[1:]))
"""


@pytest.fixture
def target_home(tmp_path):
    return Home(tmp_path / "target")


def export_bundle(home, code=0):
    return home.run("export", "--all", "--out", "all.zip", code=code)


def list_bundled_ids(path):
    with zipfile.ZipFile(path) as bundle:
        return set(json.loads(bundle.read("manifest.json"))["entries"])


def add_to_bundle(name, content):
    with zipfile.ZipFile("all.zip", "a") as bundle:
        bundle.writestr(name, content)


def list_outcomes(home, code=0):
    return [session["outcome"] for session in home.run_json("import", "all.zip", code=code)["sessions"]]


def create_stale_manifest(home):
    """Freeze two sessions into separate packs, and put back the records from before the second."""
    home.set_policy(packAfterDays=0)
    home.add_session()
    home.run_sweep()
    records = {path: path.read_bytes() for path in home.cold.iterdir() if path.name.startswith(("manifest", "records"))}
    packs = {path: path.read_bytes() for path in (home.cold / "packs").iterdir()}
    home.add_session()
    home.run_sweep()
    for path, content in (records | packs).items():
        path.write_bytes(content)


@contextmanager
def start_paused_export(home, *arguments):
    command = [sys.executable, "-c", PAUSED_COMMAND, "export", *arguments, "--home", home.path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().strip() == b"paused"
        yield process
        process.communicate()


def kill_export(home, *arguments):
    with start_paused_export(home, *arguments) as process:
        process.kill()
        process.wait()


@pytest.mark.parametrize(
    "command",
    [
        "export --all --out all.zip",
        "export --all --out out",
        "export --all",
        "restore --all",
        "pack --all",
        "unpack --all",
    ],
)
def test_command_on_all_sessions_fails_with_a_stale_manifest(home, command):
    create_stale_manifest(home)
    result = home.run(*command.split(), code=None)
    assert result.code != 0
    assert "verify --repair" in result.out + result.err


def test_export_of_the_live_tier_ignores_a_stale_manifest(home):
    create_stale_manifest(home)
    home.add_session()
    assert home.run("export", "--all", "--tier", "live", code=None).code == 0


def test_import_of_a_cold_root_with_a_stale_manifest_fails(home, target_home):
    create_stale_manifest(home)
    assert "were not imported" in target_home.run("import", home.cold, code=1).err


def test_incomplete_bundle_is_written_beside_the_existing_one(home):
    damaged_id, intact_id = home.add_session(), home.add_session()
    home.run_sweep()
    export_bundle(home)
    corrupt_byte(home.get_log_file(damaged_id, "cold"))
    assert "all.incomplete.zip" in export_bundle(home, code=1).err
    assert list_bundled_ids("all.zip") == {damaged_id, intact_id}
    assert list_bundled_ids("all.incomplete.zip") == {intact_id}


def test_complete_bundle_replaces_the_existing_one(home):
    first_id = home.add_session()
    export_bundle(home)
    second_id = home.add_session()
    export_bundle(home)
    assert list_bundled_ids("all.zip") == {first_id, second_id}


@pytest.mark.parametrize(
    ("pack_after_days", "pattern", "corrupt"),
    [
        (None, "sessions/*", remove_tree),
        (None, "sessions/*/*.zstd", Path.unlink),
        (None, "sessions/*/*.zstd", corrupt_byte),
        (0, "packs/*.zst", Path.unlink),
        (0, "packs/*", lambda path: path.write_bytes(b"")),
    ],
    ids=["missing directory", "missing log", "corrupt log", "missing pack", "empty pack"],
)
def test_import_replaces_lost_cold_files(home, pack_after_days, pattern, corrupt):
    home.set_policy(packAfterDays=pack_after_days)
    session_id = home.add_session()
    expected = home.get_log_file(session_id).read_bytes()
    home.run_sweep()
    export_bundle(home)
    for path in list(home.cold.glob(pattern)):
        corrupt(path)
    assert list_outcomes(home) == ["replaced"]
    assert home.run_json("verify")["problems"] == []
    home.run("restore", session_id)
    assert home.get_log_file(session_id).read_bytes() == expected


def test_import_quarantines_the_damaged_directory(home):
    session_id = home.add_session()
    home.run_sweep()
    export_bundle(home)
    log_path = home.get_log_file(session_id, "cold")
    corrupt_byte(log_path)
    log_path.with_name("notes.txt").write_bytes(b"only copy")
    home.run("import", "all.zip")
    home.run("trash", "empty", "--yes", code=None)
    assert [path.read_bytes() for path in home.cold.glob("trash/*/notes.txt")] == [b"only copy"]


def test_import_does_not_replace_a_damaged_session_with_another_version(home):
    log = home.build_log().add_answer("One.")
    session_id = home.write_log(log)
    export_bundle(home)
    home.write_log(log.add_prompt("more").add_answer("Two."))
    home.run_sweep()
    corrupt_byte(home.get_log_file(session_id, "cold"))
    assert "is damaged" in home.run("import", "all.zip", code=1).err


@pytest.mark.parametrize("name", ["{id}/extra.txt", "{id}/session.v9.jsonl.zstd", "session-other/session.jsonl"])
def test_bundle_with_an_unlisted_file_is_refused(home, target_home, name):
    session_id = home.add_session()
    export_bundle(home)
    add_to_bundle(f"sessions/{name.format(id=session_id)}", b"x")
    assert "does not list" in target_home.run("import", "all.zip", code=2).err


def test_session_with_an_unlisted_log_is_not_imported_from_a_cold_root(home, target_home):
    session_id = home.add_session()
    home.run_sweep()
    log_path = home.get_log_file(session_id, "cold")
    shutil.copy(log_path, log_path.with_name("session.v1.jsonl.zstd"))
    assert "was not there" in target_home.run("import", home.cold, code=1).err


def test_bundle_with_a_very_deep_path_is_refused(home, target_home):
    session_id = home.add_session()
    export_bundle(home)
    add_to_bundle(f"sessions/{session_id}/{'d/' * 1100}x", b"x")
    assert "limit of 100 directories" in target_home.run("import", "all.zip", code=2).err


def test_bundle_whose_logs_exceed_the_limit_in_total_is_refused(home, target_home):
    session_ids = [home.add_session(), home.add_session()]
    export_bundle(home)
    frame = zstandard.compress(b"\n" * (1 << 20))
    for session_id in session_ids:
        add_to_bundle(f"sessions/{session_id}/session.v1.jsonl.zstd", frame * 600)
    assert "decompress to more than the limit" in target_home.run("import", "all.zip", code=2).err


def test_unzipped_bundle_can_be_imported(home, target_home):
    session_id = home.add_session()
    export_bundle(home)
    shutil.unpack_archive("all.zip", "unzipped")
    target_home.run("import", "unzipped")
    assert target_home.get_cold_ids() == {session_id}


@pytest.mark.parametrize("arguments", ["--all --out out/all.zip", "--all --out out", "session- --out out/one.md"])
def test_sweep_removes_the_files_of_a_killed_export(home, arguments):
    home.add_session()
    kill_export(home, *arguments.split(), "--unmasked")
    home.run_sweep()
    assert list(Path("out").iterdir()) == []
    assert list(home.path.rglob("unfinished-export-*")) == []


def test_export_removes_the_files_of_another_homes_killed_export(home, target_home):
    home.add_session()
    target_home.add_session()
    kill_export(home, "--all", "--out", "out/all.zip")
    target_home.run("export", "--all", "--out", "out/other.zip")
    assert [path.name for path in Path("out").iterdir()] == ["other.zip"]


def test_sweep_leaves_a_running_export_alone(home):
    session_id = home.add_session()
    with start_paused_export(home, "--all", "--out", "all.zip"):
        home.run_sweep()
    assert list_bundled_ids("all.zip") == {session_id}
