"""Decides which working directories belong to an agent's project. It reads git's files, and never runs git."""

import ntpath
import os
import posixpath
import re
from pathlib import PurePath, PurePosixPath, PureWindowsPath
from typing import NamedTuple

from pipeline.util import paths
from pipeline.util.diagnostics import suppress_and_log

_LOCAL_PATH_TYPE = type(PurePath())
# The home and temporary directories of any machine, since DSH can run a session on a remote host or under WSL.
_SHARED_DIRECTORY = re.compile(r"(?i)(?:[a-z]:|/mnt/[a-z])?(?:/(?:home|users)(?:/[^/]+)?|/root|/tmp)?")
_SHARED_DIRECTORY_NAME = re.compile(r"(?i)desktop|documents|downloads|onedrive(?: - .+)?|桌面|文档|下载")
_PROJECT_MARKERS = (
    *(".hg", ".svn", "AGENTS.md", "package.json", "pyproject.toml", "requirements.txt", "Cargo.toml", "go.mod"),
    *("pom.xml", "build.gradle", "build.gradle.kts", "CMakeLists.txt", "composer.json", "Gemfile"),
)
_MAX_GIT_FILE_BYTES = 1 << 16


class _Checkout(NamedTuple):
    root: PurePath
    # The git directory that all worktrees of the repository share.
    common_directory: PurePath


class ProjectScope:
    """The agent's directory, its subdirectories except other projects, and the same in other git worktrees."""

    def __init__(self, cwd: str) -> None:
        self._directory = _resolve_directory(cwd)
        shared_paths = filter(None, (os.path.expanduser("~"), *map(os.environ.get, ("TMPDIR", "TEMP", "TMP"))))
        self._shared_directories = {
            directory for path in map(_resolve_directory, shared_paths) for directory in (path, *path.parents)
        }
        self._results: dict[str, bool] = {}
        self._checkout = self._find_checkout(self._directory)

    def contains_cwd(self, cwd: str) -> bool:
        """Return whether a session that ran in `cwd` is in scope. The result is cached for each `cwd`."""
        if cwd not in self._results:
            self._results[cwd] = bool(cwd) and self._evaluate_cwd(cwd)
        return self._results[cwd]

    def _evaluate_cwd(self, cwd: str) -> bool:
        drive = _parse_directory(cwd).drive
        # Resolving a path on an unreachable server blocks until the network timeout.
        if drive.startswith("\\\\") and drive.lower() != self._directory.drive.lower():
            return False
        directory = _resolve_directory(cwd)
        if directory == self._directory:
            return True
        if self._is_shared_directory(self._directory):
            return False
        if self._checkout is None:
            return self._is_plain_subdirectory(directory)
        checkout = self._find_checkout(directory)
        return (
            checkout is not None
            and checkout.common_directory == self._checkout.common_directory
            and directory.relative_to(checkout.root).is_relative_to(self._directory.relative_to(self._checkout.root))
        )

    def _is_plain_subdirectory(self, directory: PurePath) -> bool:
        """Return whether `directory` is below the agent's, which is in no repository, and is not another project."""
        if self._directory not in directory.parents or self._find_checkout(directory):
            return False
        if _has_project_marker(self._directory) or not _is_existing_path(self._directory):
            return True
        # The agent's directory may be a collection of projects, and a removed subdirectory may have been one of them.
        depth = len(directory.parts) - len(self._directory.parts)
        return _is_existing_path(directory) and not any(
            map(_has_project_marker, (directory, *directory.parents)[:depth])
        )

    def _is_shared_directory(self, directory: PurePath) -> bool:
        """Return whether `directory` holds unrelated projects by convention, like a drive or a user's home."""
        return (
            directory == directory.parent
            or directory in self._shared_directories
            or bool(_SHARED_DIRECTORY.fullmatch(directory.as_posix()))
            or (bool(_SHARED_DIRECTORY_NAME.fullmatch(directory.name)) and self._is_shared_directory(directory.parent))
        )

    def _find_checkout(self, directory: PurePath) -> _Checkout | None:
        """Return the nearest checkout at or above `directory`, which need not exist any more."""
        for root in (directory, *directory.parents):
            if _is_existing_path(root / ".git"):
                # A repository of dotfiles in the home directory does not make one project of everything below it.
                return None if self._is_shared_directory(root) else _Checkout(root, _read_common_directory(root))
        return None


def _parse_directory(path: str) -> PurePath:
    """Return `path` in the syntax of the system that wrote it. Windows paths compare without regard to case."""
    if paths.WINDOWS_PATH_PATTERN.match(path):
        return PureWindowsPath(ntpath.normpath(paths.to_display_path(path)))
    return PurePosixPath(posixpath.normpath(path))


def _is_local_path(path: PurePath) -> bool:
    return isinstance(path, _LOCAL_PATH_TYPE) and path.is_absolute()


def _resolve_directory(path: str) -> PurePath:
    """Return `path` with its symlinks resolved, or only normalized if it is relative or of another system."""
    directory = _parse_directory(path)
    if _is_local_path(directory):
        with suppress_and_log(OSError, ValueError):
            return PurePath(paths.resolve_path(path))
    return directory


def _is_existing_path(path: PurePath) -> bool:
    return _is_local_path(path) and os.path.lexists(paths.to_extended_path(str(path)))


def _has_project_marker(directory: PurePath) -> bool:
    return any(_is_existing_path(directory / name) for name in _PROJECT_MARKERS)


def _read_common_directory(root: PurePath) -> PurePath:
    """Return the repository of the checkout at `root`. A submodule has a `gitdir` but no `commondir`."""
    git_directory = _read_path_file(root / ".git", "gitdir:") or _resolve_directory(str(root / ".git"))
    return _read_path_file(git_directory / "commondir") or git_directory


def _read_path_file(path: PurePath, prefix: str = "") -> PurePath | None:
    """Return the path that follows `prefix` in the file `path`, relative to the file's directory, or None."""
    file_name = paths.to_extended_path(str(path))
    if os.path.isfile(file_name):
        with suppress_and_log(OSError, ValueError), open(file_name, "rb") as file:
            text = os.fsdecode(file.read(_MAX_GIT_FILE_BYTES))
            if text.startswith(prefix) and (target := text.removeprefix(prefix).strip()):
                return _resolve_directory(str(path.parent / target))
    return None
