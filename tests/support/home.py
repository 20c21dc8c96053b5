"""A scratch home to run real commands on."""

import io
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import uuid
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from pipeline.archive.ownership import open_store
from pipeline.cli.main import run_command_line
from pipeline.dsh import lock, names
from pipeline.policy.layers import GlobalOptions
from pipeline.util import clock
from pipeline.util.checksum import append_checksum
from tests.support.sample_homes import get_sample_directory
from tools.logs import SessionLog

WINDOWS = sys.platform == "win32"
COLDSTORE = shutil.which("coldstore", path=sysconfig.get_path("scripts"))
NO_RETENTION = {"retainDays": 0, "minIdleMs": 0}
KEEP_NOTHING = NO_RETENTION | {
    f"keep{suffix}": False
    for suffix in ("Pinned", "Starred", "Unread", "Goals", "Todos", "Scheduled", "Subagents", "Named")
}


@dataclass
class CommandResult:
    """The exit code, standard output and standard error of a command."""

    code: int
    out: str
    err: str

    @property
    def json(self):
        """Return the standard output, parsed as JSON."""
        return json.loads(self.out)


def run_coldstore(*arguments, code=0):
    """Run a command in this process, and assert that it exits with `code`. None accepts any exit code."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        result = CommandResult(
            run_command_line([str(argument) for argument in arguments]), out.getvalue(), err.getvalue()
        )
    assert code in (None, result.code), result
    return result


def require_program(program):
    """Return the path of `program`, or skip the test if it is not installed."""
    return shutil.which(program) or pytest.skip(f"`{program}` is not installed")


def find_unused_drive(first_choice):
    """Return the first unused Windows drive, starting at the letter `first_choice`."""
    drives = (f"{chr(letter)}:" for letter in range(ord(first_choice), ord("Z") + 1))
    return next(drive for drive in drives if not os.path.exists(drive + "\\"))


def snapshot_files(*roots):
    """Return the bytes, mode and mtime of each file under `roots`, keyed by path."""
    files = (path for root in roots for path in Path(root).rglob("*") if path.is_file())
    return {str(path): (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns) for path in files}


def edit_json(path, change):
    """Apply `change` to the JSON object at `path`. If it has a checksum, the result has a valid one."""
    document = json.loads(Path(path).read_text("utf-8"))
    has_checksum = isinstance(document, dict) and document.pop("checksum", None) is not None
    change(document)
    if has_checksum:
        Path(path).write_bytes(append_checksum(json.dumps(document, separators=(",", ":")).encode()))
    else:
        Path(path).write_text(json.dumps(document))


def corrupt_byte(path, position=-20):
    """Invert the byte at `position` in the file."""
    content = bytearray(Path(path).read_bytes())
    content[position] ^= 0xFF
    Path(path).write_bytes(content)


@contextmanager
def hold_flock(path):
    """Hold an exclusive `flock` on `path`, as DSH does on POSIX systems."""
    import fcntl

    with open(path, "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextmanager
def hold_semaphore(path):
    """Hold the semaphore for this exact spelling of `path`, as DSH does on Windows."""
    from pipeline.util import win32

    handle = win32.acquire_semaphore(lock.get_semaphore_name(str(path)))
    assert handle
    try:
        yield
    finally:
        win32.release_semaphore(handle)


class Home:
    """A scratch DSH home. Its initial policy disables dry runs, notifications and packing."""

    def __init__(self, path, cold=None):
        self.path, self.live, self.cold = path, path / "sessions", cold or path / "coldstore"
        self.documents = path / "storages" / "session_projcache" / "sessions"
        self.policy_file = path / "coldstore" / "policy.yaml"
        for directory in (path, self.cold, self.policy_file.parent):
            directory.mkdir(0o700, parents=True, exist_ok=True)
        self._policy, self._session_count = {}, 0
        self.set_policy(
            dryRun=False, notifyOnSweep=False, packAfterDays=None, **({"coldRoot": str(cold)} if cold else {})
        )

    @classmethod
    def from_sample(cls, name, tmp_path):
        """Return a writable copy of the sample home `name`, with its `expected.json` as the attribute `expected`."""
        sample_directory = get_sample_directory(name)
        path = shutil.copytree(sample_directory / "home", tmp_path / "sample")
        for entry in [path, *path.rglob("*")]:
            entry.chmod(0o700 if entry.is_dir() else 0o600)
        home = cls(path)
        home.expected = json.loads((sample_directory / "expected.json").read_text("utf-8"))
        if (root := home.expected.get("sessionsRoot", "sessions")) != "sessions":
            home.live = path / root
            home.set_policy(liveRoot=str(home.live))
        return home

    def set_policy(self, **keys):
        """Merge `keys` into the policy, and rewrite the policy file."""
        self._policy |= keys
        self.policy_file.write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in self._policy.items()))

    def build_log(self, prompt="hello", *, id=None, days=30, cwd="/work/app", parent=None, web=True, **options):
        """Return an unwritten log with one prompt that is `days` days old. With `parent`, it is a subagent's."""
        self._session_count += 1
        generated_id = str(uuid.uuid5(uuid.NAMESPACE_OID, str(self._session_count)))
        parent_fields = {"parentSession": parent, "origin": "subagent"} if parent else {}
        session_id = id or (generated_id if parent else f"session-{generated_id}")
        log = SessionLog(session_id, cwd, clock.now_ms() - int(days * clock.DAY_MS) - 1000, **parent_fields, **options)
        return log.add_prompt(prompt, web=web and not parent)

    def add_session(self, prompt="hello", *, answer="Done.", title="A title", **options):
        """Write a session with a prompt, a title and an answer, and return its id."""
        return self.write_log(self.build_log(prompt, **options).add_title(title).add_answer(answer))

    def write_log(self, log, **options):
        """Write `log` to the live tier, and return its session id."""
        log.write(self.path, **options)
        return log.id

    def get_directory(self, session_id):
        """Return the directory of a live session."""
        return next(self.live.glob(f"*/{names.get_directory_name(session_id)}"))

    def get_log_file(self, session_id, tier="live"):
        """Return the path of the session's newest log generation in `tier`, which is "live" or "cold"."""
        directory = (
            self.get_directory(session_id)
            if tier == "live"
            else self.cold / "sessions" / names.get_directory_name(session_id)
        )
        return directory / names.filter_log_names(os.listdir(directory))[-1]

    def write_registry(self, pinned=(), archived=(), workspaces=None):
        """Write DSH's workspace.json. `workspaces` maps each workspace path to its session ids."""
        tables = {
            f"w{index}": {"path": path, "sessionIds": ids}
            for index, (path, ids) in enumerate((workspaces or {}).items())
        }
        marks = {"initialized": True, "pinnedSessionIds": list(pinned), "archivedSessionIds": list(archived)}
        (self.path / "storages").mkdir(exist_ok=True)
        (self.path / "storages" / "workspace.json").write_text(
            json.dumps({"global": marks, "tables": {"workspaces": tables}})
        )

    def read_workspace_members(self):
        """Return the session ids of each workspace, keyed by workspace path."""
        tables = json.loads((self.path / "storages" / "workspace.json").read_text("utf-8"))["tables"]["workspaces"]
        return {workspace["path"]: workspace["sessionIds"] for workspace in tables.values()}

    @contextmanager
    def open_in_dsh(self, session_id):
        """Hold the session's lock, as DSH does while the session is open."""
        path = self.get_directory(session_id) / "session.lock"
        with hold_semaphore(path) if WINDOWS else hold_flock(path):
            yield

    @contextmanager
    def run_fake_dsh(self, home_spelling=None):
        """Run a process that is detected as an idle DSH on this home. `home_spelling` overrides its `DSH_HOME`."""
        environment = os.environ | {"DSH_HOME": str(home_spelling or self.path)}
        with tempfile.TemporaryDirectory() as directory:
            (script := Path(directory, "dsh")).write_bytes(b"import sys; print(flush=True); sys.stdin.read()")
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            with subprocess.Popen([sys.executable, "-IS", script], env=environment, **pipes) as process:
                process.stdout.readline()
                yield

    def run(self, *arguments, code=0):
        """Run a command on this home in this process, and assert that it exits with `code`."""
        return run_coldstore(*arguments, "--home", self.path, code=code)

    def run_json(self, *arguments, code=0):
        """Run a command with `--json`, and return the parsed output."""
        return self.run(*arguments, "--json", code=code).json

    def start_process(self, *arguments, **options):
        """Start the installed command on this home, and return the process. `options` are passed to `Popen`."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        return subprocess.Popen([COLDSTORE, *map(str, arguments), "--home", self.path], **pipes | options)

    def run_installed(self, *arguments, code=0):
        """Run the installed command on this home, and assert that it exits with `code`."""
        process = self.start_process(*arguments)
        out, err = process.communicate()
        assert code in (None, process.returncode), (process.returncode, out, err)
        return CommandResult(process.returncode, out, err)

    def run_on_terminal(self, *arguments, columns=80, typed=""):
        """Run the installed command on a pseudo-terminal with the input `typed`. The test must be marked `posix`."""
        import pty
        import termios

        controller_fd, terminal_fd = pty.openpty()
        termios.tcsetwinsize(terminal_fd, (24, columns))
        environment = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "NO_COLOR")}
        process = self.start_process(
            *arguments, stdin=terminal_fd, stdout=terminal_fd, stderr=terminal_fd, env=environment | {"TERM": "xterm"}
        )
        os.close(terminal_fd)
        os.write(controller_fd, typed.encode())
        screen = b""
        with suppress(OSError):
            while chunk := os.read(controller_fd, 1 << 16):
                screen += chunk
        os.close(controller_fd)
        return CommandResult(process.wait(), screen.decode().replace("\r\n", "\n"), "")

    def run_sweep(self, *arguments):
        """Run a sweep, and return the ids of the sessions that it froze."""
        return {row["id"] for row in self.run_json("sweep", *arguments)["sessions"] if row["outcome"] == "frozen"}

    def get_reasons(self):
        """Run a dry sweep, and return the reason for each decision, keyed by session id."""
        return {row["id"]: row["reason"] for row in self.run_json("sweep", "--dry-run")["sessions"]}

    def get_cold_ids(self):
        """Return the session ids that `list` prints."""
        return {row["id"] for row in self.run_json("list")["sessions"]}

    def get_live_ids(self):
        """Return the ids of the sessions that have a log in the live root."""
        logs = (path for path in self.live.glob("*/*/session*") if names.parse_generation(path.name) is not None)
        return {names.parse_directory_name(path.parent.name) for path in logs}

    def search_ids(self, *words):
        """Return the session ids of all hits for `words`, in rank order."""
        return [hit["id"] for hit in self.run_json("search", *words, "--limit", 0)["hits"]]

    def snapshot_dsh_files(self):
        """Return a snapshot of the live root and the cache documents."""
        return snapshot_files(self.live, self.documents)


def strip_progress_bar(screen):
    """Return the terminal output that remains after the progress bar, which only slow runs draw, is erased."""
    return screen.rpartition("\r\x1b[1A\x1b[2K")[2]


def open_home_store(home):
    """Open the cold store of `home` with its policy."""
    return open_store(GlobalOptions(str(home.path), None, None, {}))
