"""Reads the files that the legacy plugin leaves in a cold root, and converts the form of the session ids in them."""

import re
from collections.abc import Collection, Container, Mapping
from pathlib import Path
from typing import Any

from pipeline.documents import read_document
from pipeline.dsh import names
from pipeline.util.filesystem import list_names

CONFIG_FILE_NAME = "config.json"

_TEMPORARY_FILE_NAME = re.compile(r"(?:manifest|stars|read|pending|config)\.json(?:\.\d+){1,2}\.tmp")


def read_config(path: Path) -> dict[str, Any]:
    """Return the plugin's settings at `path` as policy values, or an empty dict if the file does not exist."""
    return convert_to_policy(
        read_document(path, dict, "It holds the old plugin's settings: repair or remove it.") or {}
    )


def convert_to_policy(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` with each negative number replaced by 0, which is how the plugin interprets it."""
    return {key: 0 if isinstance(value, int | float) and value < 0 else value for key, value in values.items()}


def is_staged_batch(pending: Mapping[str, Any]) -> bool:
    """Return whether the plugin wrote the `pending` document. coldstore's own has no list of candidates."""
    return "candidates" in pending


def list_leftover_files(root: Path) -> list[Path]:
    """Return the paths of the plugin's temporary files and staged batch in `root`, which contain titles."""
    return [root / name for name in ("pending.json", *filter(_TEMPORARY_FILE_NAME.fullmatch, list_names(root)))]


_ID_PREFIX = "session-"


def to_plugin_id(session_id: str) -> str:
    """Return the directory name of `session_id`, prefixed with `session-` unless it already starts with that."""
    return _ID_PREFIX + names.get_directory_name(session_id).removeprefix(_ID_PREFIX)


def expand_marked_ids(stored_ids: Collection[str]) -> set[str]:
    """Return `stored_ids` and every session id whose plugin form is among them.

    The plugin form is ambiguous: `session-foo` is the form of both `foo` and `session-foo`, so it marks both.
    """
    session_ids = set(stored_ids)
    for stored_id in stored_ids:
        prefixed_id = names.parse_directory_name(stored_id)
        candidates = (prefixed_id, prefixed_id.removeprefix(_ID_PREFIX))
        session_ids.update(candidate for candidate in candidates if to_plugin_id(candidate) == stored_id)
    return session_ids


def list_id_forms(ids: Collection[str], existing: Container[str]) -> set[str]:
    """Return `ids` and their plugin forms, except a form that is the id of another session in `existing`."""
    return {*ids, *(plugin_id for plugin_id in map(to_plugin_id, ids) if plugin_id not in existing)}
