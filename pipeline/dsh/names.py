"""Encodes and parses the names of DSH's directories and logs."""

import re
from collections.abc import Iterable

from pipeline.dsh import versions

LOCK_FILE = "session.lock"
NEWEST_GENERATION = versions.get_newest_version(versions.SESSION_LOG)
FIRST_LOCKING_GENERATION = 3

_LOG_NAME = re.compile(r"session(?:\.v([0-9]{1,9}))?\.jsonl(?:\.zstd)?")
_NEEDS_ESCAPE = re.compile(r"[^A-Za-z0-9._-]")
_ESCAPES = re.compile(r"(?:~[0-9A-F]{4})+")
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# DSH derives `im-` and `session-schedule-` ids by hashing, but reuses one only while a chat binding or a reminder
# names it, and those keep the session live on their own.
_PREFIXED_ID = (
    rf"(?:session|webhook|cua-mcp)-{_UUID}|session-(?:[0-9a-f]{{8,}}|[0-9]+|schedule-[0-9a-f]{{64}})|im-[0-9a-f]{{32}}"
)
GENERATED_ID = re.compile(rf"{_UUID}|{_PREFIXED_ID}", re.IGNORECASE)
_BARE_UUID = re.compile(_UUID, re.IGNORECASE)
_RANDOM_UUID = re.compile(r".{14}4.{4}[89ab].{16}", re.IGNORECASE)
_CACHEABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,250}")


def _escape_name(text: str) -> str:
    """Replace each unsafe character with `~XXXX` for each of its UTF-16 code units."""
    return _NEEDS_ESCAPE.sub(
        lambda match: "~" + match[0].encode("utf-16-be", "surrogatepass").hex("~", 2).upper(), text
    )


def get_directory_name(session_id: str) -> str:
    """Return the name of the directory in which DSH stores `session_id`."""
    return "~002E" * len(session_id) if session_id in (".", "..") else _escape_name(session_id)


def parse_directory_name(name: str) -> str:
    """Return the session id that the directory `name` encodes."""
    if "~" not in name:
        return name
    return _ESCAPES.sub(lambda run: bytes.fromhex(run[0].replace("~", "")).decode("utf-16-be", "replace"), name)


def is_deletion_residue(name: str) -> bool:
    """Return whether DSH has renamed the session directory `name` in order to delete it.

    No session id gives such a name, because a `~` in an id is escaped as `~007E`.
    """
    return "~deleting-" in name


def get_project_name(cwd: str | None) -> str:
    """Return the name of the project directory for sessions that start in `cwd`."""
    if cwd is None:
        return "_no-cwd"
    flattened_path = _escape_name(re.sub(r"[/\\:]+", "-", cwd)).lstrip("-") or "root"
    return f"--{flattened_path[:251]}--"


def is_project_name(name: str) -> bool:
    """Return whether `name` has the form of a project directory's name."""
    return name == "_no-cwd" or (name.startswith("--") and name.endswith("--"))


def is_caller_chosen_id(session_id: str, *, subagent: bool = False) -> bool:
    """Return whether a caller, rather than DSH, chose `session_id` and so may request it again."""
    if not GENERATED_ID.fullmatch(session_id):
        return True
    # A bot hashes its chat's name into the shape of a UUID. DSH's own are random, which is version 4.
    return bool(_BARE_UUID.fullmatch(session_id)) and not (subagent or _RANDOM_UUID.fullmatch(session_id))


def has_cache_document(session_id: str) -> bool:
    """Return whether DSH can store a cache document under `session_id`."""
    return bool(_CACHEABLE_ID.fullmatch(session_id))


def parse_generation(file_name: str) -> int | None:
    """Return the format version in `file_name`, or None if it is not the name of a log."""
    match = _LOG_NAME.fullmatch(file_name)
    return int(match[1] or 0) if match else None


def is_compressed(log_name: str) -> bool:
    """Return whether `log_name` is the name of a zstd-compressed log."""
    return log_name.endswith(".zstd")


def filter_log_names(file_names: Iterable[str]) -> list[str]:
    """Return the log names among `file_names` in ascending generation. DSH reads the last."""
    logs = [name for name in file_names if _LOG_NAME.fullmatch(name)]
    return logs if len(logs) < 2 else sorted(logs, key=lambda name: (parse_generation(name), name))
