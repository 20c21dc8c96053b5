"""Finds the sessions that other plugins' files refer to. A chat bridge whose session is missing starts an empty one."""

import os
import re
from collections.abc import Iterator

from pipeline.dsh import names, patches, plugin_installation
from pipeline.dsh.log import parse_json
from pipeline.dsh.versions import STORAGE_FILES
from pipeline.live.context import HomeContext
from pipeline.util import formatting, paths
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import read_bytes

# A file that names more sessions than this is an inventory of all sessions, and keeps none live.
MAX_SESSIONS_PER_FILE = 20
MAX_FILE_BYTES = 16 << 20
MAX_DEPTH = 6

_DSH_HOME_ENTRIES = ("sessions", "attachments", "cache", "llm-deepseek", "settings.yaml", ".credentials.yaml")
# The registry reads the first group by its schema. The others hold ratings and receipts, which keep no session live.
_DSH_STORAGE_FILES = (*STORAGE_FILES, "message_feedback.json", "im_receipts.json", "im_session_commands.json")
_EXCLUDED_NAMES = {
    "node_modules",
    "site-packages",
    ".git",
    patches.PATCH_FILE,
    "session_projcache",
    "session_projcache.json",
}
# A batch, or what a command printed about one, that was saved in the home.
_BATCH_JSON = re.compile(r'\s*\{\s*(?:"version":\s*\d+,\s*"id"|"batch"):\s*"\d{8}-\d{6}-\d{3}-')
_GENERATED_ID = re.compile(rf"(?<![0-9a-z])(?:{names.GENERATED_ID.pattern})(?![0-9a-z])", re.IGNORECASE)
_QUOTED_STRING = re.compile(r'"((?:[^"\\\n]|\\.)*+)"?')
_YAML_SCALAR_SEPARATOR = re.compile(r"[\[\]{},\n]|:\s| #")


def find_referenced_sessions(context: HomeContext, live_ids: set[str], cold_ids: set[str]) -> dict[str, str]:
    """Return the relative path of the first plugin file that names each referenced id in `live_ids`."""
    references: dict[str, str] = {}
    for path in _iterate_plugin_files(context):
        with suppress_and_log(OSError):
            text = read_bytes(path).decode("utf-8-sig", "replace")
            # Sessions that are no longer live count too, or an inventory would keep its last 20 live.
            referenced_ids = {
                candidate
                for candidate in find_id_candidates(text, is_yaml=not path.lower().endswith(".json"))
                if candidate in live_ids
                or candidate in cold_ids
                or (candidate.startswith("session-") and not names.is_caller_chosen_id(candidate))
            }
            if len(referenced_ids) <= MAX_SESSIONS_PER_FILE and not _BATCH_JSON.match(text):
                relative_path = formatting.replace_surrogates(path.removeprefix(f"{context.home.path}{os.sep}"))
                references = dict.fromkeys(referenced_ids & live_ids, relative_path) | references
    return references


def find_id_candidates(text: str, *, is_yaml: bool) -> set[str]:
    """Return the strings in `text` that could be session ids.

    The text is not parsed, so that a file that is partly written or has comments still counts. An id that DSH generated
    matches anywhere. A caller-chosen id could be any word, so it must be a whole value.
    """
    candidates = set(_GENERATED_ID.findall(text))
    for quoted in set(_QUOTED_STRING.findall(text)):
        with suppress_and_log(ValueError):
            candidates.add(parse_json(f'"{quoted}"') if "\\" in quoted else quoted)
    if is_yaml:
        candidates.update(
            scalar.strip().removeprefix("- ").strip(" '") for scalar in _YAML_SCALAR_SEPARATOR.split(text)
        )
    return candidates


def _iterate_plugin_files(context: HomeContext) -> Iterator[str]:
    home = context.home
    non_plugin_paths = {
        *(home.path / name for name in _DSH_HOME_ENTRIES),
        *(root / name for root in (home.storage_root, home.path / "storages") for name in _DSH_STORAGE_FILES),
        *(context.default_root, context.state_directory, context.root, *context.find_former_roots(), context.workdir),
        *(home.live_root, plugin_installation.get_plugin_directory(home.path), context.settings.options.policy_path),
    }
    # Each root is walked on its own, which also follows one that is a link.
    roots = [str(home.path), str(home.storage_root)]
    excluded_paths = {*map(str, non_plugin_paths), *map(paths.resolve_path, non_plugin_paths), *roots}
    for root in roots:
        yield from _walk_data_files(root, excluded_paths, MAX_DEPTH)


def _walk_data_files(directory: str, excluded_paths: set[str], depth: int) -> Iterator[str]:
    try:
        with os.scandir(directory) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError:
        return
    for entry in entries:
        if entry.name in _EXCLUDED_NAMES or entry.path in excluded_paths:
            continue
        with suppress_and_log(OSError):
            if depth and entry.is_dir(follow_symlinks=depth == MAX_DEPTH):
                yield from _walk_data_files(entry.path, excluded_paths, depth - 1)
            elif (
                entry.name.lower().endswith((".json", ".yaml", ".yml"))
                and entry.is_file()
                and entry.stat().st_size <= MAX_FILE_BYTES
            ):
                yield entry.path
