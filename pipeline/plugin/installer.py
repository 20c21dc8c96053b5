"""Installs and removes the plugin: its files, and its row in `cordis.patch.yml`.

The write order ensures that the row never exists without the files. Adding the row only inserts text, so that
removing it restores the file byte for byte. It comes first, where the user's rows can override it by its id. Nothing
is written unless it parses to the expected rows.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

import msgspec
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from pipeline import __version__
from pipeline.agent import tools
from pipeline.archive.store import Store
from pipeline.documents import read_cache
from pipeline.dsh import plugin_installation
from pipeline.dsh.patches import PATCH_FILE
from pipeline.dsh.plugin_installation import PATCH_ROW, PluginSettings, PluginState, is_plugin_row
from pipeline.notices import ApiResult, plugin as notices
from pipeline.notices.errors import InvalidInputError, describe_error
from pipeline.plugin.context import TOOL_PREFIX
from pipeline.policy import layers
from pipeline.util import filesystem, formatting, paths


def inherit_options(options: layers.GlobalOptions) -> layers.GlobalOptions:
    """Return `options` with the installed plugin's cold root and policy file in place of those that they omit."""
    path = plugin_installation.get_plugin_directory(options.home_path) / plugin_installation.SETTINGS_FILE_NAME
    installed = read_cache(path, PluginSettings)
    # The plugin of a copied home names the paths of the original.
    if installed is None or not paths.is_same_path(installed.home, options.home_path):
        return options
    return options.with_default_paths(installed.cold, installed.policy)


def install_plugin(store: Store) -> ApiResult[PluginState]:
    """Write the plugin's files into the home, add its row to the patch file, and return the plugin's state."""
    store.home.require_home()
    home, options = store.home.path, store.settings.options
    patched_content = add_row(home / PATCH_FILE)
    settings = PluginSettings(
        version=__version__,
        python=sys.executable,
        package=str(plugin_installation.SOURCE_DIRECTORY.parent),
        home=str(home),
        cold=str(layers.to_absolute_path(options.cold)) if options.cold else None,
        policy=str(options.explicit_policy_path) if options.explicit_policy_path else None,
        tools=[
            {
                "name": TOOL_PREFIX + tool.name,
                "description": tool.description,
                "parameters": tool.schema,
                "readOnly": tool.read_only,
            }
            for tool in tools.TOOLS
        ],
    )
    contents = {plugin_installation.SETTINGS_FILE_NAME: msgspec.json.format(msgspec.json.encode(settings))}
    for name, content in (contents | plugin_installation.read_shipped_files()).items():
        filesystem.write_atomically(plugin_installation.get_plugin_directory(home) / name, content)
    if patched_content:
        filesystem.write_atomically(home / PATCH_FILE, patched_content)
    variables = layers.list_set_variables()
    return ApiResult(
        plugin_installation.get_plugin_state(home),
        [notices.VARIABLES_UNSEEN(names=", ".join(variables))] if variables else [],
    )


def remove_plugin(options: layers.GlobalOptions) -> bool:
    """Remove the plugin's row and files, and return whether any existed.

    The policy is not loaded, so that an invalid one cannot prevent the removal.
    """
    had_row = remove_row(options.home_path / PATCH_FILE)
    if had_files := (directory := plugin_installation.get_plugin_directory(options.home_path)).is_dir():
        filesystem.remove_tree(directory)
    return had_row or had_files


_PLUGIN_ROW = {"insert": [PATCH_ROW]}
_ROW_TEXT = json.dumps(_PLUGIN_ROW)
_MARKER_COMMENT = " # added by `coldstore plugin install`"
_REPLACEMENT_MARKER = " in place of "
_BOM = "\ufeff"
_LINE_END = r"[ \t]*(?:\r\n?|\n|\Z)"
_ADDED_ROW = re.compile(
    rf"(?:^ *- {re.escape(_ROW_TEXT)}|{re.escape(_ROW_TEXT)},){re.escape(_MARKER_COMMENT)}{_LINE_END}", re.MULTILINE
)
_ADDED_TO_EMPTY_LIST = re.compile(
    rf"^- {re.escape(_ROW_TEXT + _MARKER_COMMENT + _REPLACEMENT_MARKER)}(.*\n?)", re.MULTILINE
)
_EMPTY_LIST = re.compile(rf"^[ \t]*\[[ \t]*\](?:[ \t]+#.*?)?{_LINE_END}", re.MULTILINE)
_DOCUMENT_START = re.compile(r"^---.*\n", re.MULTILINE)


def add_row(path: Path) -> bytes | None:
    """Return the content of `path` with the plugin's row added, or None if it already has the row.

    Raises InvalidInputError if the file is invalid or its layout does not allow the insertion.
    """
    bom, text = _read_text(path)
    rows = _parse_rows(path, text)
    if any(map(_inserts_plugin, rows)):
        return None
    offset, insertion = _find_insertion(text, rows)
    edited = text[:offset] + insertion + text[offset:]
    if not _matches_rows(edited, [_PLUGIN_ROW, *rows]):
        raise InvalidInputError(
            f"Cannot add a row to {path} as it is laid out. Add `- {_ROW_TEXT}` to its list by hand."
        )
    return _encode_text(bom + edited)


def remove_row(path: Path) -> bool:
    """Remove the plugin's row from `path`, and return whether it had one.

    Raises InvalidInputError if the file is invalid or the user has edited the row.
    """
    bom, text = _read_text(path)
    rows = _parse_rows(path, text)
    user_rows = [row for row in rows if row != _PLUGIN_ROW]
    if not any(map(_inserts_plugin, rows)):
        return False
    # An empty list followed by rows stops DSH from starting, and so does a file without a list.
    edited = _ADDED_TO_EMPTY_LIST.sub("" if user_rows else r"\1", _ADDED_ROW.sub("", text))
    if any(map(_inserts_plugin, user_rows)) or not _matches_rows(edited, user_rows):
        raise InvalidInputError(
            f'The row "{PATCH_ROW["id"]}" in {path} has been edited. Delete it by hand, then run this again.'
        )
    if not (bom + edited or path.is_symlink()):
        filesystem.remove_file(path)
        filesystem.sync_directory(path.parent)
        return True
    if _load_yaml(edited) is None:
        edited = _insert_empty_list(edited, _detect_line_end(text))
    filesystem.write_atomically(path, _encode_text(bom + edited))
    return True


def _find_insertion(text: str, rows: list[Any]) -> tuple[int, str]:
    """Return the offset in `text` at which the plugin's row belongs, and the text to insert there."""
    line_end, root = _detect_line_end(text), YAML(typ="base").compose(formatting.replace_surrogates(text))
    if not rows and (empty_list := _EMPTY_LIST.search(text)):
        return empty_list.start(), f"- {_ROW_TEXT}{_MARKER_COMMENT}{_REPLACEMENT_MARKER}"
    is_list = root is not None and root.id == "sequence"
    if is_list and root.flow_style:
        return root.start_mark.index + 1, f"{_ROW_TEXT},{_MARKER_COMMENT}{line_end}"
    start = _DOCUMENT_START.search(text)
    return (
        start.end() if start else 0,
        f"{' ' * root.start_mark.column if is_list else ''}- {_ROW_TEXT}{_MARKER_COMMENT}{line_end}",
    )


def _insert_empty_list(text: str, line_end: str) -> str:
    start = _DOCUMENT_START.search(text)
    offset = start.end() if start else 0
    return f"{text[:offset]}[]{line_end}{text[offset:]}"


def _inserts_plugin(row: Any) -> bool:
    return (
        isinstance(row, dict) and isinstance(inserted := row.get("insert"), list) and any(map(is_plugin_row, inserted))
    )


def _read_text(path: Path) -> tuple[str, str]:
    """Return the file's byte order mark and its text.

    Invalid UTF-8 is preserved, because DSH ignores it in comments.
    """
    text = path.read_bytes().decode(errors="surrogateescape") if path.exists() else ""
    return (_BOM, text[1:]) if text.startswith(_BOM) else ("", text)


def _encode_text(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _detect_line_end(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _load_yaml(text: str) -> Any:
    """Parse `text` with every scalar as a string, so that `!!js` is never evaluated. Returns None if it is empty."""
    return None if (loaded := YAML(typ="base").load(formatting.replace_surrogates(text))) == "" else loaded


def _parse_rows(path: Path, text: str) -> list[Any]:
    if "\0" in text:
        raise InvalidInputError(
            f"{path} seems to be UTF-16. Save it as UTF-8, which DSH needs too. Nothing was changed."
        )
    try:
        rows = _load_yaml(text)
    except YAMLError as error:
        cause = formatting.to_single_line(describe_error(error))
        raise InvalidInputError(
            f"Cannot read {path}: {cause}. Repair it; DSH needs it too. Nothing was changed."
        ) from None
    if not isinstance(rows, list | None):
        raise InvalidInputError(f"{path} is not a list of rows, which DSH needs it to be. Nothing was changed.")
    return rows or []


def _matches_rows(text: str, expected_rows: list[Any]) -> bool:
    try:
        return bool((_load_yaml(text) or []) == expected_rows)
    except YAMLError:
        return False
