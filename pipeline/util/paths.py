"""Converts paths between their system and display forms, and matches a cwd that any system may have written."""

import fnmatch
import os
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from urllib.parse import quote

AnyPath = str | Path
CwdMatcher = Callable[[str], bool]

_EXTENDED_PREFIX, _EXTENDED_UNC_PREFIX = "\\\\?\\", "\\\\?\\UNC\\"
WINDOWS_PATH_PATTERN = re.compile(r"[A-Za-z]:(?:$|[/\\])|\\\\|//[^/]")
_BARE_NAME = re.compile(r"(?![A-Za-z]:|~$|\.\.?$)[^/\\]+")


def to_extended_path(path: AnyPath) -> str:
    """Return `path` in Windows' extended-length form, or unchanged on other systems.

    That form has no limit of 260 characters and no reserved names, and DSH writes through it too. Windows does not
    normalize it, so append with `os.path.join`, `os.sep` or `join_record_path`, and never with a `/`.
    """
    text = os.fspath(path)
    if sys.platform == "win32":
        if text.startswith(_EXTENDED_PREFIX):
            return text.replace("/", "\\")
        text = os.path.abspath(text)
        if not text.startswith((_EXTENDED_PREFIX, "\\\\.\\")):
            return _EXTENDED_UNC_PREFIX + text[2:] if text.startswith("\\\\") else _EXTENDED_PREFIX + text
    return text


def to_display_path(text: AnyPath) -> str:
    """Remove Windows' extended-length prefixes from `text`, which is a path or a message that contains paths."""
    return os.fspath(text).replace(_EXTENDED_UNC_PREFIX, "\\\\").replace(_EXTENDED_PREFIX, "")


def join_record_path(directory: str, name: str) -> str:
    """Join `directory` and a stored relative `name`, which uses `/` as separator or is `.` for the directory."""
    return directory if name == "." else f"{directory}{os.sep}{name.replace('/', os.sep)}"


def resolve_path(path: AnyPath) -> str:
    """Return the absolute form of `path` with symlinks, junctions and substituted drives resolved."""
    return to_display_path(os.path.realpath(to_extended_path(path)))


def is_same_path(first_path: AnyPath, second_path: AnyPath) -> bool:
    """Return whether both paths refer to the same file or directory."""
    if os.path.normcase(resolve_path(first_path)) == os.path.normcase(resolve_path(second_path)):
        return True
    try:
        first_status, second_status = os.stat(to_extended_path(first_path)), os.stat(to_extended_path(second_path))
    except OSError:
        return False
    # Some network drives report inode 0 for every file.
    return first_status.st_ino != 0 and os.path.samestat(first_status, second_status)


def build_sqlite_uri(path: AnyPath, mode: str) -> str:
    """Return the SQLite URI that opens `path` in `mode`.

    `Path.as_uri` would turn the server of a UNC path into an authority, which SQLite rejects.
    """
    return f"file:{quote(os.fsencode(to_extended_path(path)), safe='')}?mode={mode}"


def compile_glob_matcher(pattern: str, user_home: str | None) -> CwdMatcher:
    """Return a predicate that matches a cwd against the glob `pattern`. `dir/**` also matches `dir`."""
    if user_home and re.match(r"~($|[/\\])", pattern):
        pattern = re.sub(r"([*?[])", r"[\1]", to_display_path(user_home)) + pattern[1:]
    pattern = pattern.rstrip("/\\") or pattern
    variants = [pattern, pattern[:-3]] if pattern.endswith(("/**", "\\**")) else [pattern]
    return _compile_cwd_matcher(
        lambda normalize: "|".join(fnmatch.translate(normalize(variant)) for variant in variants)
    )


def compile_project_matcher(project: str, *, match_name: bool = False) -> CwdMatcher:
    """Return a predicate that matches a cwd in or below `project`, as typed or made absolute.

    With `match_name`, a bare name also matches every directory of that name, which is too broad for a deletion.
    """
    expanded_path = os.path.expanduser(project)
    variants = {path.rstrip("/\\") for path in (project, os.path.abspath(expanded_path), resolve_path(expanded_path))}
    name = project.rstrip("/\\")
    any_parent = r"(?s:.*[/\\])?" if match_name and _BARE_NAME.fullmatch(name) else ""

    def build_regex(normalize: Callable[[str], str]) -> str:
        prefixes = [any_parent + re.escape(normalize(name)), *(re.escape(normalize(path)) for path in variants)]
        return rf"(?:{'|'.join(prefixes)})(?:$|[/\\])"

    return _compile_cwd_matcher(build_regex)


def _normalize_windows_path(path: str) -> str:
    return to_display_path(path).replace("\\", "/").lower()


def _compile_cwd_matcher(build_regex: Callable[[Callable[[str], str]], str]) -> CwdMatcher:
    """Return a cached predicate. On every system, it matches a Windows cwd with either slash and in any case."""
    exact_regex, windows_regex = re.compile(build_regex(str)), re.compile(build_regex(_normalize_windows_path))

    @cache
    def matches_cwd(cwd: str) -> bool:
        if WINDOWS_PATH_PATTERN.match(cwd):
            return bool(
                windows_regex.match(_normalize_windows_path(cwd))
                or windows_regex.match(_normalize_windows_path(cwd).rstrip("/"))
            )
        return bool(exact_regex.match(cwd))

    return matches_cwd
