"""Tests the `status`, `usage` and `doctor` reports."""

import csv
import io
import json
import os
import shutil

import pytest

from pipeline.dsh import plugin_installation
from pipeline.live import scanner
from pipeline.reports import doctor
from pipeline.util import clock
from tests.support.home import corrupt_byte
from tools.logs import compress_frame


def test_status_counts_the_tiers_and_predicts_another_retain_days(home):
    home.add_session(days=40)
    batch = home.run_json("sweep")["batch"]
    home.run("delete", home.add_session(), "--yes")
    for days in (0.5, 2, 5, 5):
        home.add_session(days=days)
    home.write_registry(pinned=[home.add_session(days=100)])
    pending = home.run_json("plan")["batch"]
    status = home.run_json("status")
    assert [status[tier]["sessions"] for tier in ("live", "cold", "trash")] == [5, 1, 1]
    assert status["pending"]["id"] == pending
    assert status["lastSweep"]["batch"] == batch
    assert [age["live"]["sessions"] for age in status["ages"]] == [1, 1, 2, 0, 0, 0, 1]
    for age in status["ages"]:
        totals = home.run_json("sweep", "--dry-run", "--retain-days", age["fromDays"])["totals"]
        assert age["wouldFree"] == {"sessions": totals["freeze"], "bytes": totals["bytes"]}
    home.set_policy(dryRun=True)
    assert "█" in home.run("status").out
    assert "still in dry run" in home.run("status").out


def build_usage(tokens, cached=0):
    return {"inputTokens": tokens, "outputTokens": 1, "cacheReadTokens": cached}


def test_usage_counts_retries_cache_reads_compaction_and_no_inherited_event(home):
    log = home.build_log()
    for tokens in (1000, 10):  # the second figure for a step replaces the first
        log.add_event(
            "assistant/attempt",
            turn=1,
            step=1,
            stream=[{"type": "chunk", "chunk": {"type": "usage", "usage": build_usage(tokens)}}],
        )
    log.add_event("llm/retry-started", turn=1, step=1).add_answer("retried", usage=build_usage(200, cached=5000))
    log.add_event("compaction/summary", summary=[], usage=build_usage(70))
    home.write_log(log)
    home.run_sweep()
    fork = (
        home.build_log(days=1, cwd="=cmd()")
        .add_answer("copied", usage=build_usage(900))
        .add_event("session/end-seed", inherited=True)
    )
    home.write_log(fork.add_prompt("own").add_answer("own", usage=build_usage(3), model="other"))
    by_session = {row.pop("name"): row for row in home.run_installed("usage", "--by", "session", "--json").json["rows"]}
    figures = ("turns", "input", "output", "cacheRead", "compaction", "inherited")
    assert [by_session[log.id][key] for key in figures] == [1, 210, 2, 5000, 71, 0]
    assert [by_session[fork.id][key] for key in figures] == [1, 3, 1, 0, 0, 901]
    for by in ("project", "month", "model"):
        report = home.run_json("usage", "--by", by)
        assert [sum(row[key] for row in report["rows"]) for key in ("sessions", "input")] == [2, 213]
        assert [report["totals"][key] for key in ("sessions", "input")] == [2, 213]
    assert clock.format_local_time(fork.time, "%Y-%m") in home.run("usage", "--by", "month").out
    assert [row["name"] for row in csv.DictReader(io.StringIO(home.run("usage", "--format", "csv").out))] == [
        "/work/app",
        "'=cmd()",
    ]


def test_usage_files_accounts_for_every_file_once(home):
    home.add_session()
    home.run_sweep()
    home.add_session()
    (home.path / "attachments").mkdir()
    (home.path / "attachments" / "image").write_text("12345")
    (home.path / "settings.yaml").write_text("123")
    rows_by_kind = {row["kind"]: row for row in home.run_json("usage", "--files")["files"]}
    assert sum(row["bytes"] for row in rows_by_kind.values()) == sum(
        path.stat().st_size for path in home.path.rglob("*") if path.is_file()
    )
    assert [
        (rows_by_kind[kind]["files"], rows_by_kind[kind]["rebuilt"])
        for kind in ("configuration", "logs", "caches", "locks", "attachments")
    ] == [
        (1, False),
        (1, False),
        (1, True),
        (2, True),
        (1, False),
    ]


def write_file(path, content=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def replace_with_symlink(home, session):
    directory = home.get_directory(session)
    directory.symlink_to(directory.rename(home.path / "away"))


def write_single_frame_log(home, _):
    log = home.build_log()
    log.frames = [b"".join(log.frames)]
    home.write_log(log)


def freeze_session_and_delete_image(home, _):
    image = {"type": "image", "attachment": {"attachmentId": "sha256:" + "ab" * 32}}
    home.write_log(home.build_log().add_event("user/message", content=[image], source={"kind": "user"}))
    home.run_sweep()
    present = write_file(home.path / "attachments/v1/objects/ab" / ("ab" * 32))
    assert list_finding_kinds(home) == []
    present.unlink()


def append_bytes(path, content):
    path.write_bytes(path.read_bytes() + content)


def duplicate_in_both_tiers(home, session):
    home.run_sweep()
    home.add_session(id=session)


def sweep_and_change_cold_root(home, _):
    home.run_sweep()
    home.set_policy(coldRoot=str(home.path / "other"))


def sweep_and_clear_manifest(home, _):
    home.run_sweep()
    write_file(home.cold / "manifest.json", b'{"version": 1, "entries": {}}')


FAULTS = [
    (
        "misplaced-log",
        lambda home, session: home.get_directory(session).rename(home.get_directory(session).with_name("renamed")),
    ),
    (
        "misplaced-log",
        lambda home, session: shutil.move(home.get_directory(session), write_file(home.live / ".cold" / "x").parent),
    ),
    ("loose-log", lambda home, session: write_file(home.get_directory(session).with_name("old.jsonl.zstd"))),
    ("mixed-compression", lambda home, _: home.write_log(home.build_log(), compressed=False)),
    ("unlisted", write_single_frame_log),
    (
        "unresumable",
        lambda home, session: append_bytes(
            home.get_log_file(session), b"\x50\x2a\x4d\x18\x01\0\0\0x" + compress_frame(b"{}\n")
        ),
    ),
    ("unreadable", lambda home, session: corrupt_byte(home.get_log_file(session))),
    ("unreadable", lambda home, session: write_file(home.get_log_file(session))),
    pytest.param(
        "unreadable",
        lambda home, session: os.mkfifo(home.get_directory(session) / "pipe"),
        marks=pytest.mark.posix("Windows has no FIFOs"),
        id="special-file",
    ),
    pytest.param("symlink", replace_with_symlink, marks=pytest.mark.posix("Wine makes no symlinks")),
    ("orphan-subagent", lambda home, _: home.add_session(parent="session-404")),
    ("both-tiers", duplicate_in_both_tiers),
    ("leftover-cache", lambda home, _: write_file(home.documents / "session-404.json")),
    (
        "oversized-cache",
        lambda home, _: os.truncate(write_file(home.path / "storages/session_projcache.json"), 60 << 20),
    ),
    pytest.param(
        "readable-by-others",
        lambda home, session: home.get_log_file(session).chmod(0o644),
        marks=pytest.mark.posix("Windows has access lists in place of modes"),
    ),
    ("missing-attachment", freeze_session_and_delete_image),
    (
        "plugin",
        lambda home, _: write_file(
            home.path / "profiles/web/cordis.patch.yml", b"- insert: [{name: dsh-session-coldstore}]"
        ),
    ),
    (
        "stale-plugin",
        lambda home, _: write_file(
            home.path / "cordis.patch.yml", json.dumps([{"insert": [plugin_installation.PATCH_ROW]}]).encode()
        ),
    ),
    ("plugin-batch", lambda home, _: write_file(home.cold / "pending.json", b'{"id": "b1", "candidates": []}')),
    (
        "desktop-home",
        lambda home, _: write_file(home.path.parent / "user/Library/Application Support/dsh-desktop/harness/x"),
    ),
    (
        "relocated",
        lambda home, _: write_file(
            home.path / "cordis.patch.yml", b"- {id: session-persistence-jsonl, config: {root: /x}}"
        ),
    ),
    ("dsh-file", lambda home, _: write_file(home.path / "storages/workspace.json", b"{")),
    ("state-file", lambda home, _: write_file(home.cold / "trash.json", b"[")),
    ("other-cold-root", sweep_and_change_cold_root),
    ("out-of-sight", sweep_and_clear_manifest),
    ("secret", lambda home, _: home.add_session("sk-" + "0a" * 16)),
]


@pytest.mark.parametrize(("kind", "inject_fault"), FAULTS, ids=lambda value: value if isinstance(value, str) else "")
def test_doctor_finds_an_injected_fault_and_gives_a_remedy(home, kind, inject_fault):
    session = home.add_session()
    home.add_session(days=1)
    assert home.run("doctor", "--secrets").out == "Nothing is wrong.\n"
    inject_fault(home, session)
    result = home.run("doctor", "--secrets", "--json", code=None)
    (finding,) = [finding for finding in result.json["findings"] if finding["kind"] != "no-backup"]
    assert finding["kind"] == kind
    assert finding["remedy"]
    assert result.code == (finding["severity"] == "error")


@pytest.mark.parametrize("continued", [False, True])
def test_usage_counts_the_seed_of_a_v0_fork_once_though_no_marker_ends_it(home, continued):
    def build_seeded_log(**header):
        return (
            home.build_log(generation=0, **header).add_answer("x", usage=build_usage(110)).add_event("session/end-seed")
        )

    fork = build_seeded_log(parentSession=home.write_log(build_seeded_log()), seedLength=5)
    home.write_log(fork.add_prompt("own").add_answer("y", usage=build_usage(55)) if continued else fork)
    totals = home.run_json("usage")["totals"]
    assert (totals["input"], totals["turns"], totals["inherited"]) == (110 + 55 * continued, 1 + continued, 111)


def list_finding_kinds(home):
    return [
        finding["kind"] for finding in home.run_json("doctor", code=None)["findings"] if finding["kind"] != "no-backup"
    ]


def test_doctor_finds_a_header_that_contradicts_its_files_name_in_either_tier(home):
    log = home.get_log_file(home.add_session(generation=0))
    log.rename(log.with_name("session.v3.jsonl.zstd"))
    assert "says v0" in home.run("doctor", code=1).out
    assert home.run_sweep()
    assert list_finding_kinds(home) == ["version-mismatch"]


@pytest.mark.parametrize(("block", "relative_path"), [("image", "objects/ab/{}"), ("file", "files/ab/{}/notes.pdf")])
def test_doctor_remembers_a_missing_attachment_after_a_restore_whichever_event_names_it(home, block, relative_path):
    content = [{"type": block, "attachment": {"attachmentId": "sha256:" + "ab" * 32}}]
    home.add_session(json.dumps({"attachment": {"attachmentId": "sha256:" + "cd" * 32}}))
    session = home.write_log(home.build_log().add_event("some-plugin/event", nested={"content": content}))
    home.run_sweep()
    home.run("restore", session, code=None)
    assert list_finding_kinds(home) == ["missing-attachment"]
    write_file(home.path / "attachments/v1" / relative_path.format("ab" * 32))
    assert list_finding_kinds(home) == []


def test_doctor_has_one_line_for_each_missing_parent(home):
    orphans = [home.add_session(parent=f"session-{number % 2}") for number in range(10)]
    findings = home.run_json("doctor")["findings"]
    assert [finding["sessions"] for finding in findings] == [sorted(orphans[::2]), sorted(orphans[1::2])]


def test_doctor_takes_no_session_for_damaged_because_a_sweep_moved_it_meanwhile(home, monkeypatch):
    home.add_session()
    corrupt_byte(home.get_log_file(damaged := home.add_session()))

    def scan_then_sweep(*arguments, **options):
        live_scan = scanner.scan_live_tier(*arguments, **options)
        home.run_installed("sweep")
        return live_scan

    monkeypatch.setattr(doctor, "scan_live_tier", scan_then_sweep)
    findings = home.run_json("doctor", code=1)["findings"]
    assert [(finding["kind"], finding["id"]) for finding in findings] == [
        ("unreadable", damaged),
        ("no-backup", None),
        ("moving", None),
    ]


def test_status_leads_with_the_failure_and_then_the_changed_keys(home):
    home.set_policy(retainDays=3, keepPinned=True)
    (home.cold / "stars.json").write_text("{")
    home.run("sweep", code=2)
    (home.cold / "stars.json").unlink()
    attention, policy, *_ = home.run_installed("status").out.split("\n\n")
    assert attention.startswith("Needs attention:")
    assert "stars.json" in attention
    keys = {line.split()[0] for line in policy.splitlines()[2:-1]}
    assert keys == {"dryRun", "retainDays", "notifyOnSweep", "packAfterDays"}


def test_status_lists_the_default_keys_on_request(home):
    assert "keepPinned" in home.run("status", "--verbose").out
