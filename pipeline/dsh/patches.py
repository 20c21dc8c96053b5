"""Reads DSH's profiles and `cordis.patch.yml` files. Code in a patch file is never evaluated."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.documents import read_cache
from pipeline.dsh.log import get_nested
from pipeline.notices import sweep as notices
from pipeline.notices.errors import InvalidInputError, describe_error
from pipeline.util import paths
from pipeline.util.filesystem import list_names, read_bytes

SESSIONS_COMPONENT = "session-persistence-jsonl"
STORAGE_COMPONENT = "storage-json"
PATCH_FILE = "cordis.patch.yml"

_BACKEND_NAME = "session-persistence"
# The one expression that is common enough to be recognised.
_HOME_PATH_EXPRESSION = re.compile(r"""dshHomePath\(\s*(['"])([^'"\\]+)\1\s*\)""")


class RootOverride(NamedTuple):
    """A patch file that disables a DSH component or gives it another root."""

    patch: Path
    disabled: bool
    # The new root, or None if it cannot be determined without evaluating code.
    target: Path | None


def list_root_overrides(home: Path, component: str, root: Path) -> list[RootOverride]:
    """Return an override for each profile whose `component` does not use `root`.

    An override in the home's own patch file applies to every profile and comes first.
    """
    home_settings = _read_component_settings(home, component)
    overrides = []
    for directory in (home, *list_profiles(home)):
        settings = _read_component_settings(directory, component) | home_settings
        disabled, patch = settings.get("disabled", ("", None))
        if patch and str(disabled).lower() == "true":
            overrides.append(RootOverride(patch, True, None))
        elif "root" in settings:
            expression, patch = settings["root"]
            target = _resolve_root(str(expression), home)
            if target is None or not paths.is_same_path(target, root):
                overrides.append(RootOverride(patch, False, target))
    return overrides


def list_configured_roots(home: Path, component: str) -> list[Path | None]:
    """Return each root that a patch gives `component`, as spelled there, or None for one that is code."""
    all_settings = (_read_component_settings(directory, component) for directory in (home, *list_profiles(home)))
    return [_resolve_root(str(settings["root"][0]), home) for settings in all_settings if "root" in settings]


def _read_component_settings(directory: Path, component: str) -> dict[str, tuple[Any, Path]]:
    """Return the `root` and `disabled` values of `component`, each with its patch file. Later rows override."""
    return {
        key: (value, directory / PATCH_FILE)
        for row in read_patch_rows(directory, component)
        if row.get("id") == component
        for key, value in (("root", get_nested(row, "config", "root")), ("disabled", row.get("disabled")))
        if value
    }


def _resolve_root(expression: str, home: Path) -> Path | None:
    if match := _HOME_PATH_EXPRESSION.fullmatch(expression.strip()):
        return home / match[2]
    return Path(expression) if os.path.isabs(expression) else None


def has_custom_backend(home: Path) -> bool:
    """Return whether a profile loads a persistence back end that may store sessions outside the live root."""
    for directory in (home, *list_profiles(home)):
        names = [str(row.get("name")) for row in read_patch_rows(directory, _BACKEND_NAME)]
        names += map(str, get_nested(read_cache(directory / "package.json", dict), "dsh", "profile", "bundles") or ())
        if any(_BACKEND_NAME in name and SESSIONS_COMPONENT not in name for name in names):
            return True
    return False


def list_profiles(home: Path) -> list[Path]:
    """Return the profile directories of `home`, sorted by name."""
    profiles = (home / "profiles" / name for name in sorted(list_names(home / "profiles")))
    return [profile for profile in profiles if profile.is_dir()]


def read_patch_rows(directory: Path, required_text: str) -> Iterator[dict[str, Any]]:
    """Yield the rows of the patch file in `directory`, or nothing if it lacks the text `required_text`.

    Raises InvalidInputError if the file is not valid YAML.
    """
    path = directory / PATCH_FILE
    if not path.is_file() or required_text.encode() not in (content := read_bytes(path)):
        return
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        rows = YAML(typ="base").load(content.decode(errors="replace"))
    except YAMLError as error:
        raise InvalidInputError(
            notices.PATCH_UNREADABLE(path=path, cause=describe_error(error).splitlines()[0])
        ) from None
    yield from flatten_rows(rows)


def flatten_rows(rows: object) -> Iterator[dict[str, Any]]:
    """Yield each row of the parsed patch file `rows`, with an `insert` replaced by the rows that it inserts."""
    for row in rows if isinstance(rows, list) else ():
        inserted = get_nested(row, "insert")
        yield from (item for item in (inserted if isinstance(inserted, list) else [row]) if isinstance(item, dict))
