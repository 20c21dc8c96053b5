"""Detects running DSH processes from the process table, since an idle DSH leaves no trace on disk."""

import logging
import os
import re
import sys
import time
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pipeline.documents import read_cache
from pipeline.dsh import patches
from pipeline.notices.errors import InvalidInputError
from pipeline.util import paths
from pipeline.util.diagnostics import log_suppressed, suppress_and_log

if TYPE_CHECKING:
    import psutil

logger = logging.getLogger(__name__)

_PROGRAM = re.compile(
    r"(?:^|/)(?:dsh|dsh[- ]desktop|deepseek harness|deepseek-harness[^/]*)(?:\.(?:exe|cmd|[cm]?js))?$", re.IGNORECASE
)
_PACKAGE = re.compile(r"/@deepseek-ai/dsh(?:-cli|-desktop-host)?(?:/|$)")
# Other projects have this layout too, so a match is confirmed by the name in the package's manifest.
_SOURCE_ENTRY_POINT = re.compile(r"(?:^|/)apps/cli/(?:lib/bin\.js|src/bin\.ts)$")
_PACKAGE_NAME = "@deepseek-ai/dsh"
_NODE_OPTIONS_WITH_VALUE = ("--import", "--require", "-r", "--loader")
_INTERPRETER = re.compile(r"(?:^|/)(?:node|nodejs|bun|electron|python[0-9.]*)(?:\.exe)?$", re.IGNORECASE)
_CACHE_TTL_SECONDS = 2


class DshProcess(NamedTuple):
    """A running DSH process."""

    pid: int
    # The home path as that process spells it, or None if it cannot be determined.
    home: str | None


class _ProcessCache:
    """A cache of the running DSH processes, since reading the process table for each lock is too slow."""

    def __init__(self) -> None:
        self._processes: list[DshProcess] = []
        self._expires_at = 0.0
        self._spellings: dict[str, set[str]] = {}

    def read_processes(self) -> list[DshProcess]:
        """Read the process table again, and return the DSH processes."""
        import psutil

        self._processes = [dsh for process in psutil.process_iter() if (dsh := _inspect_process(process))]
        self._expires_at, self._spellings = time.monotonic() + _CACHE_TTL_SECONDS, {}
        logger.debug("Running DSH processes: %s", self._processes)
        return self._processes

    def list_path_spellings(self, live_root: str) -> set[str]:
        """Return every path by which a running DSH may refer to `live_root`."""
        if time.monotonic() > self._expires_at:
            self.read_processes()
        if (spellings := self._spellings.get(live_root)) is None:
            # Our own environment covers an unrecognised DSH that was started with the same variables.
            homes = {*(dsh.home for dsh in self._processes), _resolve_home(dict(os.environ), "")}
            candidate_roots = (root for home in homes if home for root in _list_live_roots(home) if root)
            spellings = {
                live_root,
                paths.resolve_path(live_root),
                *(root for root in candidate_roots if paths.is_same_path(root, live_root)),
            }
            self._spellings[live_root] = spellings
        return spellings


_process_cache = _ProcessCache()
list_path_spellings = _process_cache.list_path_spellings


def is_dsh_command(arguments: list[str]) -> bool:
    """Return whether the command line `arguments` starts an installed DSH, directly or through an interpreter."""
    program = _get_program(arguments)
    return bool(_PROGRAM.search(program) or _PACKAGE.search(program))


def _get_program(arguments: list[str]) -> str:
    """Return the executable in `arguments`, or the script if that is an interpreter, with `/` separators."""
    program = arguments[0].replace("\\", "/") if arguments else ""
    if not _INTERPRETER.search(program):
        return program
    for previous, argument in pairwise(arguments):
        if not argument.startswith("-") and previous not in _NODE_OPTIONS_WITH_VALUE:
            return argument.replace("\\", "/")
    return ""


def _is_source_checkout(process: "psutil.Process", arguments: list[str]) -> bool:
    """Return whether `process`, whose command line is `arguments`, runs DSH from a source checkout."""
    script = _get_program(arguments)
    if _SOURCE_ENTRY_POINT.search(script):
        with suppress_and_log(Exception):
            path = Path(script) if os.path.isabs(script) else Path(process.cwd(), script)
            manifest = read_cache(path.parents[1] / "package.json", dict) or {}
            return manifest.get("name") == _PACKAGE_NAME
    return False


def list_running_pids(home: Path) -> list[int]:
    """Return the ids of the DSH processes that use `home` or whose home is unknown."""
    return [dsh.pid for dsh in _list_home_processes(home)]


def has_hidden_locks(home: Path, *, writes_locks: bool) -> bool:
    """Return whether a DSH on `home` may have open sessions whose locks this process cannot detect.

    `writes_locks` is False for a DSH version that takes no locks.
    """
    if not writes_locks:
        return bool(_list_home_processes(home))
    if sys.platform == "win32":
        from pipeline.util.win32 import get_logon_session

        # A lock is named after its path as DSH spells it, and is seen in one logon session only.
        return any(
            dsh.home is None
            or None in _list_live_roots(dsh.home)
            or get_logon_session(dsh.pid) != get_logon_session(os.getpid())
            for dsh in _list_home_processes(home)
        )
    return False


def list_desktop_homes() -> list[Path]:
    """Return the DSH Desktop homes that exist for this user."""
    config_directories = (
        Path.home() / "Library" / "Application Support",
        os.environ.get("APPDATA"),
        Path.home() / ".config",
    )
    homes = (Path(base, "dsh-desktop", "harness") for base in config_directories if base)
    return [home for home in homes if home.is_dir()]


def _list_home_processes(home: Path) -> list[DshProcess]:
    return [dsh for dsh in _process_cache.read_processes() if dsh.home is None or paths.is_same_path(dsh.home, home)]


def _list_live_roots(home: str) -> list[str | None]:
    """Return the live roots that a DSH on `home` may use, as it spells them. None stands for an unknown root."""
    try:
        configured_roots = patches.list_configured_roots(Path(home), patches.SESSIONS_COMPONENT)
    except (InvalidInputError, OSError):
        configured_roots = [None]
    return [os.path.normpath(root) if root else None for root in (Path(home, "sessions"), *configured_roots)]


def _inspect_process(process: "psutil.Process") -> DshProcess | None:
    import psutil

    arguments = _read_command_line(process)
    if not (is_dsh_command(arguments) or _is_source_checkout(process, arguments)):
        return None
    # An exiting process loses its environment and command line first, so a failure is retried once.
    for delay_seconds in (0, 0.05):
        time.sleep(delay_seconds)
        try:
            if process.status() == psutil.STATUS_ZOMBIE or _read_command_line(process) != arguments:
                return None
            if environment := process.environ():
                return DshProcess(process.pid, _resolve_home(environment, process.cwd()))
        except psutil.NoSuchProcess:
            return None
        except Exception as error:
            log_suppressed(error)
    return DshProcess(process.pid, None)


def _read_command_line(process: "psutil.Process") -> list[str]:
    """Return the command line of `process`, or else its name. psutil can raise undocumented errors here."""
    with suppress_and_log(Exception):
        if arguments := process.cmdline():
            return arguments
    with suppress_and_log(Exception):
        return [process.name()]
    return []


def _resolve_home(environment: dict[str, str], cwd: str) -> str | None:
    home_setting = environment.get("DSH_HOME", "").strip() or "~/.dsh"
    if home_setting.startswith("~"):
        if not (user_directory := environment.get("USERPROFILE" if sys.platform == "win32" else "HOME")):
            return None
        home_setting = user_directory + home_setting[1:]
    home = os.path.abspath(os.path.join(cwd, home_setting))
    # A drive letter may be mapped for that process only, and may point to our home.
    return None if sys.platform == "win32" and not os.path.isdir(os.path.splitdrive(home)[0] + os.sep) else home
