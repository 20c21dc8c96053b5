"""Finds the sessions that a plugin's settings name, such as the session that a chat bridge relays to.

DSH keeps those settings in `settings.yaml`. Since 0.1.7 it moves each section to a row of `cordis.patch.yml` at start.
"""

from collections.abc import Iterator
from pathlib import Path

from pipeline.dsh import names, patches
from pipeline.dsh.home import DshHome
from pipeline.dsh.storage import UnreadableStorageError
from pipeline.live.references import find_id_candidates
from pipeline.notices import dsh as notices
from pipeline.notices.errors import describe_error
from pipeline.util import formatting
from pipeline.util.filesystem import read_bytes

# DSH's own sections name no session, but a key or value such as `default` can equal an id that a caller chose.
_DSH_SECTIONS = {
    *("agent-default-model", "agent-loop", "agent-presets", "llm-deepseek", "llm-pi-ai", "locale", "permission"),
    *("shell", "subagent-model-selection", "ui-chat", "ui-conversation", "ui-onboarding", "ui-theme"),
    *("web-search-deepseek", patches.SESSIONS_COMPONENT, patches.STORAGE_COMPONENT),
}


def find_settings_references(home: DshHome, live_ids: set[str]) -> dict[str, str]:
    """Return the relative path of a settings file that names the session, for each such id in `live_ids`."""
    patch_files = [directory / patches.PATCH_FILE for directory in (home.path, *patches.list_profiles(home.path))]
    references: dict[str, str] = {}
    for path in filter(Path.is_file, (*patch_files, home.path / "settings.yaml")):
        try:
            text = read_bytes(path).decode("utf-8-sig", "replace")
        except OSError as error:
            raise UnreadableStorageError(notices.SETTINGS_UNREADABLE(path=path, cause=describe_error(error))) from None
        if candidate_ids := find_id_candidates(text, is_yaml=True) & live_ids:
            relative_path = formatting.replace_surrogates(str(path.relative_to(home.path)))
            references |= dict.fromkeys(_filter_plugin_ids(text, candidate_ids), relative_path)
    return references


def _filter_plugin_ids(text: str, candidate_ids: set[str]) -> set[str]:
    """Return the `candidate_ids` that a plugin's section of `text` names, or all of them if `text` is invalid YAML."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        document = YAML(typ="base").load(text)
    except (YAMLError, RecursionError):
        return candidate_ids
    scalars = _collect_scalars(
        [config for section, config in _iterate_sections(document) if section not in _DSH_SECTIONS]
    )
    # A generated id cannot occur by accident, so it counts even as part of a longer scalar.
    generated_ids = {match for scalar in scalars for match in names.GENERATED_ID.findall(scalar)}
    return candidate_ids & (scalars | generated_ids)


def _iterate_sections(document: object) -> Iterator[tuple[str, object]]:
    """Yield the name and content of each section of `settings.yaml`, or the id and config of each row of a patch."""
    if isinstance(document, dict):
        yield from document.items()
    else:
        yield from ((str(row.get("id")), row.get("config")) for row in patches.flatten_rows(document))


def _collect_scalars(root: object) -> set[str]:
    """Return every key and scalar value below `root`. A node that YAML aliases repeat is visited once."""
    scalars, visited, stack = set(), set(), [root]
    while stack:
        node = stack.pop()
        if isinstance(node, str):
            scalars.add(node)
        elif isinstance(node, dict | list) and id(node) not in visited:
            visited.add(id(node))
            stack += [*node, *node.values()] if isinstance(node, dict) else node
    return scalars
