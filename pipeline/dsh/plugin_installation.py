"""Locates coldstore's DSH plugin in a home, and checks whether it matches this installation. Nothing is written."""

import os
import sys
from pathlib import Path
from typing import Any, Literal

import msgspec

from pipeline import __version__
from pipeline.documents import Document, read_cache
from pipeline.dsh.patches import PATCH_FILE, read_patch_rows
from pipeline.notices import Notice, plugin as notices
from pipeline.util import paths

SOURCE_DIRECTORY = Path(__file__).parents[1] / "plugin" / "js"
SETTINGS_FILE_NAME = "settings.json"
# DSH resolves the name relative to the patch file. The row is constant, and variable values go in the settings file.
PATCH_ROW = {"id": "cold-sessions", "name": "./coldstore-plugin/index.js"}


class PluginSettings(Document):
    """The settings with which the installed JavaScript starts coldstore."""

    version: str
    python: str
    # The package directory, which uninstalling coldstore removes although the interpreter remains.
    package: str
    home: str
    cold: str | None
    policy: str | None
    tools: list[dict[str, Any]]


class PluginState(Document):
    """The installation state of the plugin in a home. `problem` explains a stale state."""

    state: Literal["absent", "current", "stale"]
    directory: str = msgspec.field(name="folder")
    patch_file: str
    problem: Notice | None = None


def get_plugin_directory(home: Path) -> Path:
    """Return the directory in `home` that holds the plugin's files."""
    return (home / PATCH_ROW["name"]).parent


def get_deletion_queue_directory(home: Path) -> Path:
    """Return the directory in which `deletions.js` queues DSH's deletions."""
    return get_plugin_directory(home) / "deletions"


def is_plugin_row(row: object) -> bool:
    """Return whether the patch file `row` loads the plugin."""
    return isinstance(row, dict) and row.get("name") == PATCH_ROW["name"]


def has_patch_row(home: Path) -> bool:
    """Return whether the patch file of `home` has a row that loads the plugin."""
    return any(map(is_plugin_row, read_patch_rows(home, PATCH_ROW["name"])))


def is_installed(home: Path) -> bool:
    """Return whether the plugin appears installed, without parsing YAML or raising. Use it only to select messages."""
    try:
        return (home / PATCH_ROW["name"]).is_file() and PATCH_ROW["name"].encode() in (home / PATCH_FILE).read_bytes()
    except OSError:
        return False


def read_shipped_files() -> dict[str, bytes]:
    """Return the content of the plugin files in this package, keyed by file name."""
    return {path.name: path.read_bytes() for path in sorted(SOURCE_DIRECTORY.glob("*.js*"))}


def get_plugin_state(home: Path) -> PluginState:
    """Return whether the plugin in `home` is absent, current or stale."""
    state = PluginState("absent", str(get_plugin_directory(home)), str(home / PATCH_FILE))
    if has_patch_row(home):
        state.problem = _find_installation_problem(home)
        state.state = "stale" if state.problem else "current"
    return state


def _find_installation_problem(home: Path) -> Notice | None:
    directory, shipped_files = get_plugin_directory(home), read_shipped_files()
    settings = read_cache(directory / SETTINGS_FILE_NAME, PluginSettings)
    if settings is None or not (home / PATCH_ROW["name"]).is_file():
        return notices.FILES_MISSING(folder=directory)
    if missing_path := next((path for path in (settings.python, settings.package) if not os.path.exists(path)), None):
        return notices.COMMAND_GONE(path=missing_path)
    installed_files = {name: (directory / name).read_bytes() for name in shipped_files if (directory / name).is_file()}
    if (settings.version, installed_files) != (__version__, shipped_files):
        return notices.OTHER_VERSION()
    if not paths.is_same_path(settings.home, home):
        return notices.OTHER_HOME(home=settings.home)
    if not paths.is_same_path(settings.package, SOURCE_DIRECTORY.parent):
        return notices.OTHER_COLDSTORE(python=settings.python, ours=sys.executable)
    return None
