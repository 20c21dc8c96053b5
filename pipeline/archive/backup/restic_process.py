"""Starts restic and classifies its failures. Secrets are passed in the environment and masked in its output."""

import io
import json
import os
import re
import shutil
import subprocess
import sysconfig
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from urllib.parse import unquote

from pipeline.notices import Notice, NoticeTemplate, backup as notices
from pipeline.notices.errors import InvalidInputError, describe_error
from pipeline.policy.model import Policy, strip_url_credentials
from pipeline.util.credentials import MASK, mask_credentials
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.errors import ColdstoreError
from pipeline.util.filesystem import read_bytes
from pipeline.util.formatting import to_single_line
from pipeline.util.paths import AnyPath, to_display_path
from pipeline.util.subprocesses import NO_WINDOW

# Newer releases of restic retry an unreachable server for 15 minutes.
CONNECT_TIMEOUT_SECONDS = 60
# An upload that times out is not wasted, because the next one reuses its data.
TRANSFER_TIMEOUT_SECONDS = 6 * 3600
# A scheduler's PATH lacks most directories in which users install programs.
_FALLBACK_DIRECTORIES = (sysconfig.get_path("scripts"), "~/.local/bin", "~/bin", "/usr/local/bin", "/opt/homebrew/bin")
_SECRET_VARIABLE_NAME = re.compile("KEY|SECRET|PASS|TOKEN|SAS", re.IGNORECASE)


class BackupError(ColdstoreError):
    """A failed backup operation, with the notice that states its cause."""

    def __init__(self, why: Notice) -> None:
        super().__init__(why)
        self.cause = why


class ResticOutput(NamedTuple):
    """The exit code and the output of one restic process."""

    exit_code: int
    stdout: bytes
    stderr: str


class ResticProcess:
    """The restic executable, with the environment for the repository that `policy` names."""

    def __init__(self, policy: Policy) -> None:
        if not policy.backup_repository:
            raise InvalidInputError(notices.NOT_SET_UP())
        self.display_address = strip_url_credentials(policy.backup_repository)
        self._environment = environment = {**os.environ, **_read_env_file(policy.backup_env_file)}
        environment.pop("RESTIC_REPOSITORY_FILE", None)
        environment["RESTIC_REPOSITORY"] = policy.backup_repository
        secrets = {
            value for name, value in environment.items() if _SECRET_VARIABLE_NAME.search(name) and len(value) > 5
        }
        if login := re.search(r"//[^/]*?:(.+)@", policy.backup_repository):
            secrets |= {login[1], unquote(login[1])}
        self._secrets = sorted(secrets, key=len, reverse=True)
        search_path = [environment.get("PATH", os.defpath), *map(os.path.expanduser, _FALLBACK_DIRECTORIES)]
        if not (program := shutil.which("restic", path=os.pathsep.join(search_path))):
            raise BackupError(notices.NO_RESTIC())
        self._program = os.path.abspath(program)
        if policy.backup_password_file:
            for name in ("RESTIC_PASSWORD", "RESTIC_PASSWORD_COMMAND"):
                environment.pop(name, None)
            environment["RESTIC_PASSWORD_FILE"] = policy.backup_password_file

    @property
    def has_password(self) -> bool:
        """Return whether a password is configured and, if it is a file, exists."""
        if path := self._environment.get("RESTIC_PASSWORD_FILE"):
            return os.path.exists(path)
        return any(self._environment.get(name) for name in ("RESTIC_PASSWORD", "RESTIC_PASSWORD_COMMAND"))

    def execute_command(
        self,
        arguments: Sequence[str],
        timeout: int = TRANSFER_TIMEOUT_SECONDS,
        *,
        cwd: AnyPath | None = None,
        stdin: bytes = b"",
    ) -> ResticOutput:
        """Run a command, and run it again after clearing stale locks if the repository is locked."""
        if not self.has_password:
            path = self._environment.get("RESTIC_PASSWORD_FILE")
            raise BackupError(notices.PASSWORD_FILE_GONE(path=path) if path else notices.NO_PASSWORD())
        output = self._start_process(arguments, timeout, cwd, stdin)
        if output.exit_code and self.describe_error(output).code == notices.LOCKED.code:
            # This removes only the locks of dead processes, such as ours after a power failure.
            self._start_process(["unlock"], CONNECT_TIMEOUT_SECONDS, None, b"")
            output = self._start_process(arguments, timeout, cwd, stdin)
        return output

    def _start_process(self, arguments: Sequence[str], timeout: int, cwd: AnyPath | None, stdin: bytes) -> ResticOutput:
        try:
            process = subprocess.run(
                [self._program, *arguments],
                input=stdin,
                capture_output=True,
                timeout=timeout,
                cwd=cwd and to_display_path(str(cwd)),
                env=self._environment,
                creationflags=NO_WINDOW,
            )
        except subprocess.TimeoutExpired:
            raise BackupError(notices.TOO_SLOW(repository=self.display_address, minutes=timeout // 60)) from None
        except OSError as error:
            raise BackupError(
                notices.RESTIC_FAILED(repository=self.display_address, cause=describe_error(error))
            ) from None
        stderr = process.stderr.decode(errors="replace")
        return ResticOutput(process.returncode, process.stdout, "\n".join(map(_unwrap_json_error, stderr.splitlines())))

    def describe_error(self, output: ResticOutput, *paths: AnyPath) -> Notice:
        """Return the notice for a failed command. `paths` are those besides the repository that it may quote."""
        text = output.stderr or output.stdout.decode(errors="replace")
        quoted_paths = [self._environment["RESTIC_REPOSITORY"], *(to_display_path(str(path)) for path in paths)]
        template = classify_error(output.exit_code, text, quoted_paths)
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        cause = (
            to_single_line(mask_credentials(strip_url_credentials(find_error_line(text))))
            .removeprefix("Fatal: ")[:400]
            .rstrip(". ")
        )
        return template(repository=self.display_address, cause=cause)


def _unwrap_json_error(line: str) -> str:
    """Return the message of an error that `--json` made restic print as JSON, or else `line` itself."""
    with suppress_and_log(ValueError, KeyError, TypeError):
        error = json.loads(line)
        return str(error.get("message") or f"{error['item']}: {error['error']['message']}") if line[:1] == "{" else line
    return line


def _read_env_file(path: str | None) -> dict[str, str]:
    from dotenv import dotenv_values

    if path is None:
        return {}
    try:
        content = read_bytes(path)
        text = content.decode(json.detect_encoding(content))
    except (OSError, ValueError) as error:
        cause = describe_error(error) if isinstance(error, OSError) else "it is not UTF-8"
        raise BackupError(notices.ENV_FILE_UNREADABLE(path=path, cause=cause)) from None
    values = dotenv_values(stream=io.StringIO(text, newline=None), interpolate=False)
    return {name: value for name, value in values.items() if value}


# restic 0.17 introduced these exit codes. Older releases exit 1 for every failure.
_EXIT_CODES = {10: notices.NO_REPOSITORY, 11: notices.LOCKED, 12: notices.WRONG_PASSWORD}
# The first matching pattern decides. Each is a phrase, because a host or bucket name can be any single word.
_PATTERNS = (
    (notices.WRONG_PASSWORD, r"wrong password|no key found"),
    (notices.REPOSITORY_UNUSABLE, r"config or key \w+ is damaged|config cannot be loaded"),
    (notices.LOCKED, r"already locked"),
    (
        notices.UNREACHABLE,
        r"dial tcp|no such host|connection (refused|reset|closed)|(i/o|handshake) timeout|timeout (exceeded|awaiting)"
        r"|timed out|deadline exceeded|is unreachable|ssh: |x509: ",
    ),
    (
        notices.ACCESS_REFUSED,
        r"access denied|access key|request signature|\(40[13]\)|(40[13]|:) (forbidden|unauthorized)\b",
    ),
    (
        notices.REPOSITORY_DAMAGED,
        r"ciphertext verification failed|invalid data returned|not found in (repository|index)",
    ),
    (notices.NO_REPOSITORY, r"is there a repository|repository does not exist"),
)
_PATH_TOKEN = re.compile(r"\S*[/\\]\S*")


def classify_error(exit_code: int, output: str, paths: Iterable[str]) -> NoticeTemplate:
    """Return the notice template for a failure. Text inside `paths`, which restic may quote, is not evidence."""
    if exit_code in _EXIT_CODES:
        return _EXIT_CODES[exit_code]
    spellings = {spelling for path in paths for spelling in (path, os.path.normpath(path), path.partition(":")[2])}
    for spelling in sorted((spelling for spelling in spellings if " " in spelling), key=len, reverse=True):
        output = output.replace(spelling, "/")
    output = _PATH_TOKEN.sub(lambda token: token[0] if token[0] == "i/o" else "PATH", output)
    matches = (template for template, pattern in _PATTERNS if re.search(pattern, output, re.IGNORECASE))
    return next(matches, notices.RESTIC_FAILED)


def find_error_line(output: str) -> str:
    """Return the line of `output` that states the cause."""
    lines = [line for line in output.splitlines() if line.strip()] or ["it gave no reason"]
    # These two summaries follow the lines that name the damaged files.
    causes = (line for line in lines if not re.search(r"There were \d+ errors|contains errors$", line))
    return next((line for line in causes if "Fatal:" in line or "already locked" in line), lines[0])
