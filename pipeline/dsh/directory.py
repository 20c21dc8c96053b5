"""Reads a session directory in any tier: its files, their digests and the facts in its log."""

import os
import stat
from collections.abc import Callable
from functools import partial

import msgspec

from pipeline.documents import Document
from pipeline.dsh import names
from pipeline.dsh.facts import LogFacts, describe_newer_generation, read_facts
from pipeline.dsh.log import LogHeader, LogReader, UnreadableSessionError, describe_read_error
from pipeline.util import formatting, paths
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import hash_file, is_link, list_names


class FileState(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """The `stat` fields that show whether a file has changed."""

    size: int
    mode: int
    mtime_ns: int
    ctime_ns: int


FileStates = dict[str, FileState]


class DirectorySnapshot(Document, gc=False):
    """The digests and log facts of a directory, which are valid while its files match `files`."""

    files: FileStates
    digests: dict[str, str]
    facts: LogFacts
    log: str
    # Whether the read failed for a reason outside the log's content, so that a retry may succeed.
    retry: bool = False

    @property
    def size(self) -> int:
        """Return the total size of the files in bytes."""
        return get_total_size(self.files)


def list_files(directory: str, prefix: str = "") -> FileStates:
    """Return the state of every file under `directory`, keyed by its relative path with `/` separators.

    Raises OSError, or UnreadableSessionError for a link, a special file or a name that is not UTF-8.
    """
    files: FileStates = {}
    with os.scandir(directory) as entries:
        for entry in entries:
            name, status = prefix + entry.name, entry.stat(follow_symlinks=False)
            if name != formatting.replace_surrogates(name):
                raise UnreadableSessionError("a file name is not valid UTF-8")
            if stat.S_ISREG(status.st_mode):
                files[name] = FileState(
                    status.st_size, stat.S_IMODE(status.st_mode), status.st_mtime_ns, status.st_ctime_ns
                )
            elif stat.S_ISDIR(status.st_mode) and not is_link(entry):
                files |= list_files(entry.path, name + "/")
            else:
                raise UnreadableSessionError(f"{name} is a symlink or a special file")
    return files


def get_total_size(files: FileStates) -> int:
    """Return the total size of `files` in bytes."""
    return sum([state.size for state in files.values()])


def exclude_lock_file(files: FileStates) -> FileStates:
    """Return `files` without DSH's lock file."""
    return {name: state for name, state in files.items() if name != names.LOCK_FILE}


def has_log(directory: str) -> bool:
    """Return whether `directory` exists and contains a session log."""
    return os.path.isdir(directory) and bool(names.filter_log_names(list_names(directory)))


def find_newest_log(directory: str) -> str:
    """Return the path of the log that DSH would read. Raises UnreadableSessionError or OSError."""
    logs = names.filter_log_names(os.listdir(directory))
    if not logs:
        raise UnreadableSessionError("the directory holds no log")
    return os.path.join(directory, logs[-1])


def find_version_mismatch(log_name: str, header: LogHeader) -> str | None:
    """Describe a difference between the versions in `log_name` and `header`, which breaks DSH's session list."""
    generation = names.parse_generation(os.path.basename(log_name))
    if generation == header.version:
        return None
    return f"its header says v{header.version}, but its name, {os.path.basename(log_name)}, says v{generation}"


def build_unreadable_snapshot(directory: str, cause: str, files: FileStates | None = None) -> DirectorySnapshot:
    """Return a snapshot whose problem is `cause`.

    It includes the header if that is readable, because an unreadable subagent must keep its parent live.
    """
    facts = LogFacts(problem=formatting.replace_surrogates(cause))
    with suppress_and_log(Exception):
        facts.header = LogReader.from_file(log).header if os.path.isfile(log := find_newest_log(directory)) else None
    return DirectorySnapshot(files=files or {}, digests={}, facts=facts, log="", retry=True)


def read_directory(
    directory: str, files: FileStates, consume_log: Callable[[LogReader], object] | None = None
) -> DirectorySnapshot:
    """Return a snapshot of `directory`. `consume_log` is passed to `read_facts`.

    The caller lists `files` first, so that a concurrent write shows as a change at the next comparison.
    """
    logs = names.filter_log_names(files)
    if not logs:
        return build_unreadable_snapshot(directory, "the directory holds no log", files)
    try:
        facts = read_facts(partial(LogReader.from_file, os.path.join(directory, logs[-1])), consume_log)
        digests = {name: hash_file(paths.join_record_path(directory, name)) for name in exclude_lock_file(files)}
    except Exception as error:
        return build_unreadable_snapshot(directory, describe_read_error(error), files)
    if (generation := names.parse_generation(logs[-1]) or 0) > names.NEWEST_GENERATION:
        facts.problem = describe_newer_generation(generation)
    return DirectorySnapshot(files=files, digests=digests, facts=facts, log=logs[-1])
