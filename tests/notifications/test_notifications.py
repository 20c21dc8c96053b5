"""Sweeps notify with counts and causes, and never with session text or secret URLs."""

import errno
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from base64 import b64encode
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from platform import node
from types import SimpleNamespace

import pytest

from pipeline.archive.packs import writer
from pipeline.archive.transaction import transfer
from pipeline.notices.errors import describe_error
from pipeline.notifications import delivery, messages
from pipeline.search.index import update
from pipeline.util import clock, system_causes
from stages import scan
from tests.support.batches import advance_clock
from tests.support.disks import mount_tmpfs
from tests.support.home import snapshot_files


@pytest.fixture
def received(home):
    """Yield the messages that reach a loopback server, whose URL in the policy contains a secret."""
    messages = []

    class RecordingHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["message"])
            self.send_response(500 if "broken" in self.path else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

        def do_GET(self):
            messages.append((self.path, self.headers["Authorization"]))
            self.send_response(500 if "broken" in self.path else 200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), RecordingHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        home.url = f"json://user:hunter2@127.0.0.1:{server.server_port}/hook"
        home.set_policy(notifyOnSweep=True, notifyUrls=[home.url])
        yield messages
        server.shutdown()


def test_one_summary_of_counts_when_something_moved_and_none_otherwise(home, received):
    home.add_session(title="private")
    home.add_session()
    home.run("sweep", "--dry-run")
    home.run_installed("sweep")
    home.run("sweep")
    home.run("run", "notify")
    assert len(received) == 1
    assert received[0].startswith("Froze 2 sessions (")
    assert "private" not in received[0]


def test_failed_sweep_is_notified_and_shown_by_status(home, received):
    home.add_session()
    (home.cold / "stars.json").write_text("{")
    result = home.run("sweep", "--quiet", code=2)
    (home.cold / "stars.json").unlink()
    (message,) = received
    assert message.startswith(f"The sweep on {node()} failed: a file or directory")
    assert "stars.json" not in message
    assert "stars.json" in result.err
    assert "FAILED" in home.run("status").out


def test_undelivered_notification_fails_nothing_and_no_url_leaks(home, received):
    home.add_session()
    home.set_policy(notifyUrls=[home.url + "/broken", "nonsense://hunter2"])
    results = [home.run_installed("sweep"), home.run("status"), home.run("status", "--json")]
    assert "entry 1 did not take" in results[0].err
    assert "entry 2 did not take" in results[0].err
    for text in (
        "notifyUrls: [[{0}]]",
        "rules:\n#notifyUrls:\n  - {0}",
        "notifyUrls: {0}\nnotifyUrls: {0}",
        "notifyUrls: [{0}",
        "notifyUrls:\n{0}: x",
    ):
        home.policy_file.write_text(text.format(home.url))
        results.append(home.run("sweep", code=2))
    home.policy_file.unlink()
    assert "hunter2" not in repr(results) + repr(snapshot_files(home.cold))


@pytest.mark.posix("the stand-in for the desktop is a shell script")
def test_desktop_gets_the_text_as_one_argument(home, tmp_path, monkeypatch):
    program = tmp_path / "bin" / delivery.build_notification_command(sys.platform, "", "")[0][0]
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\nprintf '%s\\n' \"$@\" > {tmp_path}/arguments\n")
    program.chmod(0o700)
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)
    (tmp_path / "user" / "bus").touch()
    home.set_policy(notifyOnSweep=True)
    home.add_session()
    home.run_sweep()
    assert (tmp_path / "arguments").read_text().splitlines()[-1].startswith("Froze 1 session (")
    hostile = '" & do shell script "x" \\ \n'
    for platform in ("darwin", "linux"):
        *program_and_script, text = delivery.build_notification_command(platform, "title", hostile)[0]
        assert text == hostile
        assert program_and_script == delivery.build_notification_command(platform, "title", "")[0][:-1]


def test_summary_reads_well_for_none_one_and_many():
    assert [messages.format_sweep_summary(number, 2048, 0) for number in (0, 1, 1200)] == [
        f"Froze no sessions on {node()}.",
        f"Froze 1 session (2.0 KB) on {node()}.",
        f"Froze 1,200 sessions (2.0 KB) on {node()}.",
    ]


def test_scheduled_sweep_without_its_cold_disk_tells_once_leaves_a_trace_and_catches_up(home, received, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    home.set_policy(coldRoot=str(disk))
    home.run_sweep()
    session = home.add_session()
    disk.rename(tmp_path / "unmounted")
    disk.mkdir()
    for _ in range(2):
        home.run("sweep", "--if-due", "--quiet", code=2)
    (message,) = received
    assert node() in message
    assert "unmounted disk" in message
    assert not os.listdir(disk)
    with advance_clock(clock.DAY_MS):
        home.run("sweep", "--if-due", "--quiet", code=2)
    assert received == [message] * 2
    disk.rmdir()
    (tmp_path / "unmounted").rename(disk)
    assert "FAILED" in home.run("status").out
    assert "errors.log" in home.run("status").out
    assert home.run_sweep("--if-due") == {session}
    assert "FAILED" not in home.run("status").out


def test_scheduled_sweep_with_a_bad_policy_tells_those_whom_it_still_names(home, received):
    home.set_policy(retainDays="soon")
    home.run("sweep", code=2)
    assert received == []
    home.run("sweep", "--if-due", "--quiet", code=2)
    assert received == [f"The sweep on {node()} failed: the policy cannot be read. See `coldstore status`."]


def test_failure_stands_in_status_and_doctor_until_a_real_sweep_succeeds(home):
    home.add_session()
    (home.path / "storages" / "workspace.json").write_text("{")
    with advance_clock(-200 * clock.DAY_MS):
        home.run("sweep", code=2)
    home.run("sweep", "--dry-run", code=2)
    home.write_registry()
    home.run("sweep", "--dry-run")
    assert "FAILED" in home.run("status").out
    assert "failed-sweep" in home.run("doctor", code=1).out
    home.run_sweep()
    assert "FAILED" not in home.run("status").out
    assert "failed-sweep" not in home.run("doctor").out


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), "/private"), "a disk is full"),
        (OSError(errno.EACCES, "拒绝访问。", "/private"), "access to a file was denied"),
        (OSError(errno.ENOENT, "No such file", "/permission denied"), "a file could not be read or written"),
        (KeyError("private"), "an unexpected error"),
    ],
)
def test_notice_names_the_kind_of_cause_and_nothing_private(home, received, monkeypatch, error, cause):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(scan, "run", raise_error)
    with suppress(KeyError):
        home.run("sweep", code=1)
    assert received == [f"The sweep on {node()} failed: {cause}. See `coldstore status`."]


def test_heartbeat_follows_each_scheduled_sweep_that_succeeded_and_stays_secret(home, received):
    home.set_policy(notifyOnSweep=False, heartbeatUrl=home.url.replace("json:", "http:"))
    home.run_installed("sweep", "--if-due", "--quiet")
    home.run("sweep", "--if-due")
    home.run("sweep")
    assert received == [("/hook", "Basic " + b64encode(b"user:hunter2").decode())]
    home.add_session()
    (home.path / "storages" / "workspace.json").write_text("{")
    with advance_clock(clock.DAY_MS):
        home.run("sweep", "--if-due", code=2)
    assert len(received) == 1
    home.write_registry()
    home.set_policy(heartbeatUrl=home.url.replace("json:", "http:") + "/broken")
    results = [home.run("sweep", "--if-due", "--quiet"), home.run("status"), home.run("status", "--json")]
    assert results[0].err == "heartbeatUrl answered with status 500.\n"
    home.set_policy(heartbeatUrl="file:///hunter2")
    results.append(home.run("sweep", code=2))
    home.policy_file.unlink()
    assert "hunter2" not in repr(results) + repr(snapshot_files(home.cold))


@pytest.mark.isolated
@pytest.mark.parametrize("configuration", ["coldRoot", "link"])
def test_trace_of_a_sweep_without_its_disk_is_in_the_home_and_not_under_the_mount_point(home, tmp_path, configuration):
    disk = mount_tmpfs(tmp_path / "disk")
    if configuration == "link":
        shutil.rmtree(home.cold)
        home.cold.symlink_to(disk)
    home.set_policy(coldRoot=str(disk) if configuration == "coldRoot" else None)
    home.add_session()
    home.run_sweep()
    subprocess.run(["umount", disk], check=True)
    home.run_installed("sweep", "--if-due", "--quiet", code=2)
    directory = home.cold if configuration == "coldRoot" else home.path / "coldstore-local"
    assert all("mounted" in (directory / name).read_text("utf-8") for name in ("failed-sweep.json", "errors.log"))
    assert os.listdir(disk) == []


@pytest.mark.posix("Windows has no owners of this kind")
def test_scheduled_sweep_leaves_no_trace_in_another_users_home(home, monkeypatch):
    if os.geteuid() == 0:
        os.chown(home.path, 1234, 1234)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: 0)
    before = snapshot_files(home.path)
    home.run("sweep", "--if-due", "--quiet", code=2)
    assert snapshot_files(home.path) == before


def build_failing_function(error):
    def raise_error(*_, **__):
        raise error

    return raise_error


def test_lasting_failure_notifies_once_a_day_and_once_when_it_clears(home, received, monkeypatch):
    home.add_session()
    message_counts = []
    with monkeypatch.context() as patch:
        patch.setattr(transfer, "execute_move", build_failing_function(OSError(errno.EIO, "输入/输出错误")))
        for hours in (0, 12, 24, 36):
            with advance_clock(hours * clock.HOUR_MS):
                home.run("sweep", code=1)
            message_counts.append(len(received))
    home.run("sweep")
    home.run("sweep")
    assert message_counts == [1, 1, 2, 2]
    assert "1 failure: a disk reported an error." in received[0]
    assert [message.partition(" (")[0] for message in received[2:]] == [
        f"Sweeps on {node()} work again. Froze 1 session"
    ]


def test_failure_with_another_cause_is_notified_at_once(home, received, monkeypatch):
    for code in (errno.ENOSPC, errno.EACCES, errno.ENOSPC):
        monkeypatch.setattr(scan, "run", build_failing_function(OSError(code, "failed")))
        home.run("sweep", code=1)
    assert len(received) == 2


def test_failure_notification_that_was_not_delivered_is_sent_again(home, received):
    home.set_policy(notifyUrls=[home.url + "/broken"], retainDays="soon")
    for _ in range(2):
        home.run("sweep", "--if-due", "--quiet", code=2)
    assert len(received) == 2


@pytest.mark.parametrize("dry_run", [False, True])
def test_typo_in_the_policy_prints_and_notifies_once_and_then_clears(home, received, dry_run):
    home.set_policy(dryRun=dry_run, retainDays="soon")
    results = [home.run_installed("sweep", "--if-due", "--quiet", code=2), home.run("sweep", "--if-due", "-q", code=2)]
    with advance_clock(clock.DAY_MS):
        results.append(home.run("sweep", "--if-due", "--quiet", code=2))
    home.set_policy(retainDays=7)
    home.run("sweep", "--if-due", "--quiet")
    assert [bool(result.err) for result in results] == [True, False, True]
    assert received[2:] == [f"Sweeps on {node()} work again."]


def fill_database(*_, **__):
    sqlite3.connect(":memory:").executescript("PRAGMA max_page_count = 1; CREATE TABLE words (text)")


@pytest.mark.parametrize(
    ("module", "name", "replacement"),
    [
        (update, "add_sessions", fill_database),
        (writer, "_add_plain_sessions", build_failing_function(OSError(errno.ENOSPC, "磁盘空间不足。"))),
    ],
)
def test_full_disk_is_recognized_by_its_code_in_any_language(home, received, monkeypatch, module, name, replacement):
    home.set_policy(packAfterDays=0)
    home.add_session()
    monkeypatch.setattr(module, name, replacement)
    home.run("sweep", code=1)
    assert "1 failure: a disk is full." in received[0]


def test_denial_on_macos_names_full_disk_access(monkeypatch):
    monkeypatch.setattr(system_causes, "sys", SimpleNamespace(platform="darwin"))
    error = PermissionError(errno.EPERM, "Operation not permitted", "/Volumes/disk/owner.json")
    assert "Full Disk Access" in describe_error(error)
    assert "Full Disk Access" in messages.describe_cause(system_causes.get_system_cause(error), "")
