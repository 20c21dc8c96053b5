"""Starts the real DSH on a scratch home, with telemetry off and the model on loopback."""

import base64
import json
import os
import re
import shutil
import socket
import subprocess
import time
import uuid
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import HTTPCookieProcessor, Request, build_opener

import pytest

from tests.support.model_server import ScriptedModel

# A wait that exceeds this timeout fails the test.
TIMEOUT_SECONDS = float(os.environ.get("TESTS_TIMEOUT_SECONDS", 180))


def wait_until(predicate):
    """Poll `predicate`, and return its first truthy result. Fail the test after `TIMEOUT_SECONDS`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        if value := predicate():
            return value
        time.sleep(0.1)
    return pytest.fail(f"{predicate.__qualname__} was still false after {TIMEOUT_SECONDS} seconds")


def get_projection_values(row):
    """Return the values that DSH has derived for `row`, an item of its session list."""
    return row.get("projections", {}).get("values", {})


def get_title(row):
    """Return the title in `row`, or None if DSH has not derived one yet."""
    return get_projection_values(row).get("title")


def format_reference(session_id):
    """Return the text by which a prompt references `session_id`."""
    return f"@[old](dsh-session:{base64.urlsafe_b64encode(json.dumps(session_id).encode()).decode().rstrip('=')})"


def _build_plugin_entry(name):
    return {"id": f"test-{name}", "name": str(Path(__file__).with_name(f"{name}.mjs"))}


class DshDriver:
    """Runs the real DSH on `home`, in the new directory `project`. The test must be marked `isolated`."""

    def __init__(self, home, project):
        self._sdk = pytest.importorskip("deepseek_harness", reason="the DSH test dependency is not installed")
        assert Path("/proc/net/route").read_text().count("\n") <= 1, "mark the test `isolated`"
        self.home, self.project, self.model = home, project, ScriptedModel()
        project.mkdir()
        self._environment = {
            "PATH": os.defpath,
            "HOME": os.environ["HOME"],
            "DSH_HOME": str(home.path),
            "DSH_TELEMETRY_DISABLED": "1",
            "DSH_TELEMETRY_MODE": "DISABLED",
            "DEEPSEEK_BASE_URL": self.model.url,
            "DEEPSEEK_API_KEY": "none",
        }

    def open_sdk(self, cwd=None, **options):
        """Return a context manager that runs DSH through its Python SDK."""
        return self._sdk.DeepSeekHarness(
            dsh_home=str(self.home.path),
            cwd=str(cwd or self.project),
            profile="sdk",
            env=self._environment,
            initialize_timeout_seconds=120,
            **options,
        )

    def start_process(self, *arguments, **options):
        """Start DSH with `arguments`, and return the process. `options` are passed to `Popen`."""
        from deepseek_harness_runtime import resolve_bundled_launch_args

        command = [*resolve_bundled_launch_args(), *map(str, arguments)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, cwd=self.project, env=self._environment, text=True, **pipes | options)

    @contextmanager
    def start_web(self, *, page=False):
        """Start DSH's web profile, and yield a client. With `page`, also load what a browser needs, which is slower."""
        patch, output_path = self.project.with_name("patch.yml"), self.project.with_name("printed.txt")
        names = ["workspaces", "deletion", *(["missing_module"] if page else [])]
        patch.write_text(json.dumps([{"insert": [_build_plugin_entry(name) for name in names]}]))
        # The controller must load after missing_module.mjs has redirected its import, so it is enabled later.
        profile_patch = self.home.path / "profiles" / "web" / "cordis.patch.yml"
        if page:
            profile_patch.parent.mkdir(parents=True, exist_ok=True)
            profile_patch.write_text("- {id: workspace-controller, disabled: true}\n")
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        with (
            output_path.open("w") as output,
            self.start_process(
                "--profile", "web", "--patch", patch, "--port", port, "--no-open", stdout=output
            ) as process,
        ):

            def search_output(pattern):
                assert process.poll() is None, output_path.read_text()
                return re.search(pattern, output_path.read_text())

            try:
                login_url = wait_until(lambda: search_output(rf"(http://127\.0\.0\.1:{port}\S*)\s"))[1]
                workspaces_port = wait_until(lambda: search_output(r"workspaces on port (\d+)\s"))[1]
                web = DshWebClient(login_url, port, workspaces_port, self.project, output_path)
                if page:
                    profile_patch.write_text("[]\n")
                    wait_until(web.has_controller)
                yield web
            finally:
                process.terminate()


class DshWebClient:
    """An authenticated client of a running DSH's web API."""

    def __init__(self, login_url, port, workspaces_port, project, output_path):
        self._api_url, self._workspaces_url = f"http://127.0.0.1:{port}/api/", f"http://127.0.0.1:{workspaces_port}/"
        self._login_url, self._project = login_url, str(project)
        self.read_output = output_path.read_text
        self._opener = build_opener(HTTPCookieProcessor())
        self._opener.open(login_url).close()
        self._is_notice_dismissed = False

    def get_bytes(self, path):
        """Send a GET request to the API, and return the response body."""
        with self._opener.open(self._api_url + path) as reply:
            return reply.read()

    def post_json(self, path, body):
        """Send `body` to the API as JSON, and return the decoded response."""
        request = Request(self._api_url + path, json.dumps(body).encode(), {"Content-Type": "application/json"})
        with self._opener.open(request) as reply:
            return json.load(reply)

    def _call_rpc(self, method, **arguments):
        body = {"type": "client-request", "rpcId": uuid.uuid4().hex, "method": method, "payload": {"args": arguments}}
        result = self.post_json(method, body)["result"]
        assert result["ok"], result
        return result.get("value")

    def has_controller(self):
        """Return a truthy value once DSH's workspace controller handles requests."""
        try:
            return self._call_rpc("workspace/create", request={"path": self._project})
        except (HTTPError, AssertionError):
            return False

    def get_workspace(self):
        """Return the id and the sessions of the project's workspace, which is created if necessary."""
        with self._opener.open(f"{self._workspaces_url}?create={quote(self._project)}") as reply:
            return json.load(reply)[self._project]

    def pin_session(self, session_id):
        """Pin the session in DSH's workspace registry."""
        self._opener.open(f"{self._workspaces_url}?pin={quote(session_id)}").close()

    def archive_session(self, session_id):
        """Archive the session in DSH's workspace registry."""
        self._opener.open(f"{self._workspaces_url}?archive={quote(session_id)}").close()

    def list_sessions(self):
        """Return the rows of DSH's session list, keyed by session id."""
        return {item["sessionId"]: item for item in self._call_rpc("session/list", _request={})["items"]}

    def send_prompt(self, session_id, text):
        """Queue the prompt `text` in the session."""
        content = [{"type": "text", "text": text}]
        request = {"requestId": uuid.uuid4().hex, "sessionId": session_id, "mode": "queue", "content": content}
        self._call_rpc("session/prompt", request=request)

    def create_session(self):
        """Create a session in the project's workspace, and return its id."""
        return self._call_rpc("session/create", request={"workspaceId": self.get_workspace()["id"]})["sessionId"]

    def run_chat(self, prompt, until):
        """Send `prompt` in a new session, and return its id once it is idle and `until` is true of its row."""
        session_id = self.create_session()
        self.send_prompt(session_id, prompt)
        wait_until(lambda: until(row := self.list_sessions()[session_id]) and not row["running"])
        return session_id

    def run_command(self, session_id, line):
        """Run the slash command `line` in the session, and return its result."""
        return self._call_rpc("commands/execute", agentId=session_id, line=line, submittedAttachments=[])["result"]

    @contextmanager
    def open_tab(self, locale="en-GB", **options):
        """Yield DSH's page in Chromium. Fail the test on exit if a script raised an error."""
        from playwright.sync_api import expect, sync_playwright

        expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
        chromium = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("there is no Chromium")
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=chromium)
            context = browser.new_context(locale=locale, **options)
            errors = []
            context.set_default_timeout(TIMEOUT_SECONDS * 1000)
            context.on("weberror", lambda error: errors.append(error.error))
            # With only loopback the browser reports that it is offline, and DSH would not connect.
            context.add_init_script("Object.defineProperty(navigator, 'onLine', {get: () => true, configurable: true})")
            page = context.new_page()
            page.goto(self._login_url)
            # A first visit opens on a notice about the preview.
            if not self._is_notice_dismissed:
                page.get_by_role("dialog").get_by_role("button").last.click()
                self._is_notice_dismissed = True
            yield page
            browser.close()
            assert not errors, errors
