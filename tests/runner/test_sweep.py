"""A sweep moves only what qualifies, and refuses state that it cannot trust."""

import json
import os
import shutil
import stat
from pathlib import Path

import pytest

from pipeline.archive.operations import freeze
from stages import plan as plan_stage
from tests.support.dsh_storage import write_storage
from tests.support.home import run_coldstore, snapshot_files, strip_progress_bar


def test_with_no_policy_a_sweep_changes_nothing_outside_the_working_directory(home, tmp_path):
    home.add_session()
    home.add_session(generation=0)
    (home.documents / "session-0.json").write_text("{}")
    home.policy_file.unlink()

    def stat_external_files():
        paths = (path for path in tmp_path.rglob("*") if home.cold not in (path, *path.parents))
        return {path: (path.stat().st_mtime_ns, path.stat().st_ctime_ns) for path in paths}

    before = stat_external_files()
    out = home.run_installed("sweep").out
    assert stat_external_files() == before
    assert "Would freeze 2 sessions" in out
    assert "--no-dry-run" in out


def test_freezing_moves_directory_and_cache_document_and_records_them(any_home):
    home = any_home
    session = home.add_session(title="Kestrels")
    home.write_registry(workspaces={"/work/app": [session]})
    batch = home.run_json("sweep")["batch"]
    entry = json.loads((home.cold / "manifest.json").read_text("utf-8"))["entries"][session]
    plugins_fields = {
        "id",
        "projectDir",
        "dirName",
        "title",
        "cwd",
        "frozenAt",
        "lastPromptAt",
        "bytes",
        "sha256",
        "projcacheDoc",
    }
    assert plugins_fields <= entry.keys()
    assert entry["title"] == "Kestrels"
    assert len(entry["sha256"]) == 64
    assert entry["batch"] == batch
    assert entry["workspace"] == "/work/app"
    assert (home.cold / "projcache" / f"{session}.json").exists()
    assert home.get_log_file(session, "cold").exists()
    assert not home.snapshot_dsh_files()
    assert not list(home.live.glob("*/*"))
    assert home.run_json("plan")["sessions"] == []


def test_json_has_the_promised_fields(home):
    home.add_session("kestrel")
    swept = home.run_json("sweep")
    assert {"batch", "path", "dryRun", "totals", "sessions"} <= swept.keys()
    assert os.path.isfile(swept["path"])
    assert {"id", "title", "cwd", "lastPromptAt", "bytes", "action", "reason", "outcome"} <= swept["sessions"][0].keys()
    assert {"id", "title", "cwd", "lastPromptAt", "frozenAt", "bytes"} <= home.run_json("list")["sessions"][0].keys()
    assert {"id", "title", "cwd", "lastPromptAt", "snippet"} <= home.run_json("search", "kestrel")["hits"][0].keys()
    assert home.run_json("verify") == {"checked": 1, "problems": [], "repairs": [], "isBackupUnsearched": False}


@pytest.mark.posix("Windows has access lists in place of modes")
def test_what_we_create_is_private(home):
    home.add_session("kestrel")
    home.add_session(generation=0)
    old = os.umask(0)
    try:
        home.run_sweep()
        home.search_ids("kestrel")
        home.run("delete", home.search_ids("kestrel")[0], "--yes")
        home.run("plan")
    finally:
        os.umask(old)
    moved_documents = [*home.cold.glob("projcache/*"), *home.cold.glob("trash/*.json")]
    created_paths = [path for path in home.cold.rglob("*") if path not in (home.policy_file, *moved_documents)]
    assert len(created_paths) > 15
    assert [path for path in created_paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


def test_missing_home_exits_2_and_creates_nothing(tmp_path):
    assert "No DSH home" in run_coldstore("sweep", "--home", tmp_path / "absent", code=2).err
    assert not (tmp_path / "absent").exists()


def test_home_comes_from_the_variable_unless_that_is_blank(home, monkeypatch):
    home.add_session()
    monkeypatch.setenv("DSH_HOME", str(home.path))
    assert run_coldstore("sweep", "--json").json["totals"]["frozen"] == 1
    monkeypatch.setenv("DSH_HOME", " ")
    assert str(Path("user/.dsh")) in run_coldstore("sweep", code=2).err


@pytest.mark.parametrize(
    "file",
    [
        "storages/workspace.json",
        "storages/schedule.json",
        "coldstore/stars.json",
        "coldstore/read.json",
        "coldstore/manifest.json",
        "coldstore/journal.json",
        "coldstore/restored.json",
        "coldstore/config.json",
    ],
)
@pytest.mark.parametrize("content", ["", '{"version": 1, "ids": ["a"', "[]"])
def test_state_file_that_cannot_be_parsed_stops_the_run(home, file, content):
    home.add_session()
    (home.path / file).write_text(content)
    before = home.snapshot_dsh_files()
    error = home.run("sweep", code=2).err
    assert str(Path(file)) in error
    assert error.count("\n") == 1
    assert home.snapshot_dsh_files() == before
    assert (home.path / file).read_text("utf-8") == content


@pytest.mark.parametrize("key", ["coldRoot", "workdir"])
@pytest.mark.posix("Wine makes no symlinks")
def test_root_inside_the_live_root_is_refused_even_through_a_link(home, tmp_path, key):
    home.add_session()
    (tmp_path / "link").symlink_to(home.live)
    home.set_policy(**{key: str(tmp_path / "link" / ".cold")})
    assert "inside the live root" in home.run("sweep", code=2).err
    assert not (home.live / ".cold").exists()


def test_relocated_pins_are_not_taken_for_no_pins(home, tmp_path):
    session = home.add_session()
    home.write_registry(pinned=[session])
    (home.path / "storages").rename(tmp_path / "elsewhere")
    (home.path / "cordis.patch.yml").write_text("- id: storage-json\n  config:\n    root: !!js somewhere()\n")
    assert "Set storageRoot" in home.run("sweep", code=2).err
    home.set_policy(storageRoot=str(tmp_path / "elsewhere"))
    assert home.get_reasons() == {session: "pinned"}


def test_mistyped_storage_root_is_not_taken_for_no_pins(home):
    home.write_registry(pinned=[home.add_session()])
    home.set_policy(storageRoot=str(home.path))
    assert f"are in {home.path / 'storages'}" in home.run("sweep", code=2).err
    assert not home.get_cold_ids()


def test_external_cold_root_must_exist_and_belongs_to_one_home(home, tmp_path):
    home.add_session()
    disk = tmp_path / "disk"
    assert "does not exist" in home.run("sweep", "--cold", disk, code=2).err
    home.run("init", "--cold", disk)
    home.run("sweep", "--cold", disk)
    moved = home.path.rename(tmp_path / "moved")
    for verb in ("status", "sweep", "init"):
        assert "init --adopt" in run_coldstore(verb, "--home", moved, "--cold", disk, code=2).err
    run_coldstore("init", "--adopt", "--home", moved, "--cold", disk)
    assert "restored 1" in run_coldstore("restore", "--all", "--home", moved, "--cold", disk).out


def test_key_that_is_taken_in_any_letter_case_gets_a_suffix(home):
    home.set_policy(keepNamed=False)
    home.add_session(id="Report")
    home.add_session(id="report", cwd="/other")
    stray = home.cold / "sessions" / "REPORT-2"
    stray.mkdir(parents=True)
    (stray / "keep me").write_text("mine")
    (home.cold / "manifest.json").write_text('{"version": 1, "entries": {}}')
    before = home.snapshot_dsh_files()
    assert home.run_sweep() == {"Report", "report"}
    assert sorted(name.lower() for name in os.listdir(home.cold / "sessions")) == ["report", "report-2", "report-3"]
    home.run("restore", "--all")
    assert home.snapshot_dsh_files() == before
    assert (stray / "keep me").read_text("utf-8") == "mine"


def run_before_first_move(monkeypatch, action):
    """Run `action` after the journal is written, just before the first family is locked."""
    original, pending = freeze._lock_and_check_session, [action]

    def run_action_and_lock(*arguments):
        while pending:
            pending.pop()()
        return original(*arguments)

    monkeypatch.setattr(freeze, "_lock_and_check_session", run_action_and_lock)


def test_log_that_grows_at_the_last_moment_keeps_its_whole_family(home, monkeypatch):
    home.set_policy(keepSubagents=False)
    parent = home.add_session()
    child, log = home.add_session(parent=parent), home.build_log()
    run_before_first_move(
        monkeypatch, lambda: home.write_log(home.build_log(id=child, parent=parent).add_prompt("more"))
    )
    home.write_log(log)
    assert {row["id"]: row["reason"] or row["outcome"] for row in home.run_json("sweep")["sessions"]} == {
        parent: "family",
        child: "changed",
        log.id: "frozen",
    }
    assert home.get_live_ids() == {parent, child}


def test_session_pinned_while_the_batch_is_moving_stays(home, monkeypatch):
    first, second = home.add_session(days=40), home.add_session(days=30)
    run_before_first_move(monkeypatch, lambda: home.write_registry(pinned=[second]))
    assert home.run_sweep() == {first}


def test_session_pinned_between_scan_and_move_stays(home, monkeypatch):
    first, second = home.add_session(days=40), home.add_session(days=30)
    run_plan_stage = plan_stage.run

    def plan_and_pin(batch, store):
        run_plan_stage(batch, store)
        home.write_registry(pinned=[second])

    monkeypatch.setattr(plan_stage, "run", plan_and_pin)
    assert home.run_sweep() == {first}


def test_session_bound_to_a_chat_while_the_batch_is_moving_stays(home, monkeypatch):
    first_id, second_id = home.add_session(days=40), home.add_session(days=30)
    tables = {"sessions": {"chat": {"sessionId": second_id}}}
    run_before_first_move(monkeypatch, lambda: write_storage(home, "im_sessions", 2, tables))
    assert home.run_sweep() == {first_id}


def test_cold_directory_that_appears_in_the_way_moves_nothing(home, monkeypatch):
    session = home.add_session()
    before = home.snapshot_dsh_files()
    run_before_first_move(monkeypatch, lambda: (home.cold / "sessions" / session).write_text("mine"))
    assert "in the way" in home.run("sweep", code=1).err
    assert home.snapshot_dsh_files() == before
    assert (home.cold / "sessions" / session).read_text("utf-8") == "mine"


def test_leftover_cache_document_is_cleared_by_a_real_sweep_and_no_other(home):
    gone, just_gone, stays, frozen = (
        home.add_session(),
        home.add_session(),
        home.add_session(days=1),
        home.add_session(),
    )
    for session in (gone, just_gone):
        for file in home.get_directory(session).iterdir():
            file.unlink()
        home.get_directory(session).rmdir()
    for session in (gone, stays, frozen):
        os.utime(home.documents / f"{session}.json", (0, 0))
    assert home.run_json("sweep", "--dry-run")["leftovers"] == [gone]
    assert (home.documents / f"{gone}.json").exists()
    assert home.run_installed("sweep", "--json").json["totals"]["cleared"] == 1
    assert {path.stem for path in home.documents.iterdir()} == {just_gone, stays}
    home.run("trash", "restore", gone)
    assert (home.documents / f"{gone}.json").exists()


@pytest.mark.parametrize("condition", ["empty", "relocated"])
def test_no_cache_document_is_cleared_when_the_live_root_looks_wrong(home, condition):
    home.documents.mkdir(parents=True)
    home.live.mkdir()
    (home.documents / "session-1.json").write_text("{}")
    os.utime(home.documents / "session-1.json", (0, 0))
    if condition == "relocated":
        home.add_session(days=1)
        (home.path / "cordis.patch.yml").write_text("- id: session-persistence-jsonl\n  config: {root: /data}\n")
        home.set_policy(liveRoot=str(home.live))
    before = snapshot_files(home.documents)
    home.run("sweep")
    assert snapshot_files(home.documents) == before


def test_index_failure_is_reported_undoes_nothing_and_is_retried(home):
    session = home.add_session("kestrel")
    (home.cold / "index.sqlite").mkdir()
    assert "index was not updated" in home.run("sweep", code=1).err
    assert home.get_cold_ids() == {session}
    assert home.search_ids("kestrel") == [session]
    (home.cold / "index.sqlite").rmdir()
    assert json.loads(Path(home.run_json("sweep")["path"]).read_text("utf-8"))["index"] == {"added": 1, "errors": []}


@pytest.mark.posix("it needs a pseudo-terminal")
def test_long_work_shows_progress_on_a_terminal_only(home):
    padding = b'{"type":"x","data":"' + b"x" * 100_000 + b'"}\n'
    for _ in range(40):
        log = home.build_log()
        log.frames += [padding * 20] * 50
        home.write_log(log)
    screen = home.run_on_terminal("status").out
    assert "Reading logs" in screen
    assert "Live" in strip_progress_bar(screen)
    assert "\r" not in strip_progress_bar(screen)
    (home.cold / "cache" / "scan.json").unlink()
    assert home.run_installed("status").err == ""


def test_live_root_given_as_the_home_is_refused_and_gets_no_files(home):
    home.add_session()
    assert "not its home" in run_coldstore("sweep", "--home", home.live, code=2).err
    assert len(os.listdir(home.live)) == 1


def test_verbose_names_the_sessions_that_stay(home):
    session = home.add_session(days=1)
    assert session not in home.run("sweep").out
    assert session in home.run("sweep", "--verbose").out


def test_empty_mount_point_is_not_taken_for_no_stars(home, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    home.set_policy(coldRoot=str(disk))
    home.run("star", session := home.add_session())
    disk.rename(tmp_path / "unmounted")
    assert "may not be mounted" in home.run("init", code=2).err
    assert not disk.exists()
    disk.mkdir()
    assert "may not be mounted" in home.run("sweep", code=2).err
    assert home.get_live_ids() == {session}
    home.run("init", "--adopt")
    assert home.get_reasons() == {session: "starred"}


def test_cold_root_that_was_left_behind_is_named_until_it_has_been_moved(home, other_disk):
    session, starred = home.add_session(), home.add_session()
    home.run("star", starred)
    home.run_sweep()
    home.set_policy(coldRoot=str(other_disk))
    notice = f"{home.cold} also has 1 cold session"
    assert notice in home.run("init").out
    for line in ("list", "search hello", "verify", f"restore {session}"):
        assert notice in home.run(*line.split(), code=None).err, line
    assert notice in home.run("status").out
    for path in home.cold.iterdir():
        if path.name not in ("policy.yaml", "cold-roots.json", "stars.json", "read.json"):
            shutil.move(path, other_disk / path.name)
    assert home.run("verify").err == ""
    assert home.search_ids("hello") == [session]
    assert home.get_reasons() == {starred: "starred"}


def test_dry_run_names_a_rule_that_decides_nothing(home):
    home.add_session(cwd="/work/app")
    home.set_policy(rules=[{"cwd": "/work/app/*", "keep": True}, {"cwd": "/work/**", "retainDays": 1}])
    out = home.run("sweep", "--dry-run").out
    assert "Rule 1 is the first match for no live session" in out
    assert "Rule 2" not in out
