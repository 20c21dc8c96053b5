"""One Python process handles many of the plugin's requests, concurrently."""

import json
import subprocess
import sys

import psutil
import pytest

from pipeline.archive.transaction.lock import hold_run_lock
from tests.support.home import open_home_store


class WorkerClient:
    """Exchanges JSON lines with a running worker."""

    def __init__(self, home, process):
        self._home, self.process = home, process

    def write_message(self, **message):
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()

    def write_request(self, request_id, **request):
        options = {"home": str(self._home.path), "cold": None, "policy": None}
        self.write_message(id=request_id, language="en", startedAt=0, request=request, **options)

    def read_reply(self):
        return json.loads(self.process.stdout.readline())

    def call_tool(self, name, cwd="/work/app", **arguments):
        self.write_request(1, type="tool", name=f"coldstore_{name}", arguments=arguments, cwd=cwd)
        return self.read_reply()


@pytest.fixture
def session_id(home):
    session_id = home.add_session("Wombats dig")
    home.run_sweep()
    return session_id


@pytest.fixture
def worker(home, session_id):
    command = [sys.executable, "-P", "-m", "pipeline.plugin"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield WorkerClient(home, process)


def test_policy_edit_applies_to_the_next_request(home, worker, session_id):
    assert session_id not in worker.call_tool("search", cwd="/elsewhere", query="wombats")["data"]
    home.set_policy(agentScope="all")
    assert session_id in worker.call_tool("search", cwd="/elsewhere", query="wombats")["data"]


def test_session_frozen_between_two_requests_is_found(home, worker):
    worker.call_tool("search", query="voles")
    frozen_id = home.add_session("Voles graze")
    home.run_sweep()
    assert frozen_id in worker.call_tool("search", query="voles")["data"]


def test_search_is_answered_while_a_restore_waits_for_the_lock(home, worker, session_id):
    with hold_run_lock(open_home_store(home)):
        worker.write_request(7, type="command", line=f"restore {session_id}")
        assert worker.call_tool("search", query="wombats")["id"] == 1
    assert worker.read_reply()["id"] == 7


def test_pending_restore_completes_after_standard_input_closes(home, worker, session_id):
    worker.write_request(1, type="command", line=f"restore {session_id}")
    worker.process.stdin.close()
    assert worker.process.wait() == 0
    assert home.get_live_ids() == {session_id}


def test_unexpected_error_is_reported_and_the_next_request_succeeds(worker, session_id):
    assert "error" in worker.call_tool("absent")
    assert session_id in worker.call_tool("search", query="wombats")["data"]


def test_cancelling_a_completed_request_has_no_effect(worker, session_id):
    worker.call_tool("search", query="wombats")
    worker.write_message(id=1, cancel=True)
    worker.write_request(2, type="command", line="search wombats")
    assert session_id in worker.read_reply()["data"]["text"]


@pytest.mark.linux("it lists the open files of a process")
@pytest.mark.parametrize("is_packed", [False, True])
def test_idle_worker_has_no_file_of_the_home_open(home, worker, session_id, is_packed):
    if is_packed:
        home.run("pack", "--all")
    home.add_session("Live wombats")
    worker.call_tool("search", query="wombats")
    worker.call_tool("read", id=session_id)
    process = psutil.Process(worker.process.pid)
    paths = [file.path for file in (*process.open_files(), *process.memory_maps())]
    assert [path for path in paths if path.startswith(str(home.path))] == []
