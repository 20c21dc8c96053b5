"""Detects whether DSH still loads the legacy plugin, and reads the plugin's settings."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeline.documents import read_cache
from pipeline.dsh.log import get_nested
from pipeline.dsh.patches import PATCH_FILE, list_profiles, read_patch_rows
from pipeline.notices.errors import InvalidInputError

PLUGIN_NAME = "dsh-session-coldstore"

_ROW_ID = "session-coldstore"
# Matches the package name alone, in a scope or as a path component. Other packages may contain "coldstore" too.
_PACKAGE_PATTERN = re.compile(rf"(?:^|[/\\]){PLUGIN_NAME}(?:$|[/\\@])")


def require_plugin_unloaded(home: Path) -> None:
    """Raise InvalidInputError if a profile of `home` loads the plugin."""
    if profiles := list_loading_profiles(home):
        raise InvalidInputError(
            f"DSH still loads the {PLUGIN_NAME} plugin, which would overwrite the manifest from memory. "
            + describe_removal_steps(profiles)
        )


def list_loading_profiles(home: Path) -> list[str]:
    """Return the names of the profiles of `home` that list the plugin and do not disable it."""
    profile_names = []
    for profile in list_profiles(home) or [home]:
        bundles = get_nested(read_cache(profile / "package.json", dict), "dsh", "profile", "bundles")
        is_listed = isinstance(bundles, list) and any(_PACKAGE_PATTERN.search(str(bundle)) for bundle in bundles)
        is_disabled = False
        for row in _iterate_plugin_rows(profile, home):
            is_listed |= "name" in row
            is_disabled = str(row.get("disabled", is_disabled)).lower() == "true"
        if is_listed and not is_disabled:
            profile_names.append(profile.name)
    return profile_names


def describe_removal_steps(profiles: list[str]) -> str:
    """Return the instructions for removing the plugin from `profiles`."""
    commands = " and ".join(f"`dsh plugin --profile {profile} remove {PLUGIN_NAME}`" for profile in profiles)
    return f"Stop DSH, run {commands}, and delete the plugin's row from {PATCH_FILE} if it has one."


def read_plugin_settings(home: Path) -> dict[str, Any]:
    """Return the merged `config` of the plugin's patch rows, with values as text. Later rows override."""
    configs = (row.get("config") for row in _iterate_plugin_rows(*list_profiles(home), home))
    return {key: value for config in configs if isinstance(config, dict) for key, value in config.items()}


def _iterate_plugin_rows(*directories: Path) -> Iterator[dict[str, Any]]:
    """Yield the patch rows that load the plugin, and the later rows that modify one of them by its id."""
    row_ids = {_ROW_ID}
    for directory in directories:
        for row in read_patch_rows(directory, _ROW_ID if row_ids == {_ROW_ID} else ""):
            row_id = str(row.get("id"))
            if row_id in row_ids or _PACKAGE_PATTERN.search(str(row.get("name"))):
                row_ids |= {row_id} if "id" in row else set()
                yield row
