"""Builds the effective policy from layers.

Each overrides the previous: defaults, the legacy plugin's config.json, the policy file, environment variables, flags.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from pipeline.legacy_plugin import files as plugin_files
from pipeline.notices import policy as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.policy.model import KEYS_BY_FIELD_NAME, PATH_KEYS, SECRET_KEYS, Policy, redact_url
from pipeline.util import paths
from pipeline.util.diagnostics import suppress_and_log

VARIABLE_PREFIX = "COLDSTORE_"
POLICY_VARIABLE = VARIABLE_PREFIX + "POLICY"

# Matches `s3://bucket`, `sftp:host` and `me@host:path`. A single letter before the colon is a Windows drive.
_REMOTE_ADDRESS = re.compile(r"\s*[\w+.@-]{2,}:", re.ASCII)

# Each value and where it came from, by YAML key.
Layer = dict[str, tuple[Any, str]]


@dataclass(frozen=True)
class GlobalOptions:
    """The options that the caller passed, before any file is read."""

    home: str | None = None
    cold: str | None = None
    policy: str | None = None
    flags: Mapping[str, Any] = field(default_factory=dict)

    @property
    def home_path(self) -> Path:
        """Return the absolute path of the home, from the option, `DSH_HOME` or the default."""
        return to_absolute_path(self.home or os.environ.get("DSH_HOME", "").strip() or "~/.dsh")

    @property
    def explicit_policy_path(self) -> Path | None:
        """Return the policy path from the option or `COLDSTORE_POLICY`, or None if neither is set."""
        path = self.policy or os.environ.get(POLICY_VARIABLE)
        return to_absolute_path(path) if path else None

    @property
    def policy_path(self) -> Path:
        """Return the path of the policy file, which need not exist."""
        return self.explicit_policy_path or self.home_path / "coldstore" / "policy.yaml"

    def with_default_paths(self, cold: str | None, policy: str | None) -> "GlobalOptions":
        """Return these options with `cold` and `policy` in place of those that they omit."""
        return replace(self, cold=self.cold or cold, policy=self.policy if self.explicit_policy_path else policy)


@dataclass(frozen=True)
class Settings:
    """The effective policy, with the options that it was loaded for and the source of each value."""

    options: GlobalOptions
    policy: Policy
    # The source of each value, by YAML key. An absent key has its default value.
    sources: dict[str, str]


def to_absolute_path(path: str, base: Path | None = None) -> Path:
    """Expand `~` in `path` and make it absolute, relative to `base`. Raise InvalidInputError for a remote address."""
    if _REMOTE_ADDRESS.match(path):
        raise InvalidInputError(notices.NOT_A_PATH(path=redact_url(path)))
    return Path(paths.to_display_path(os.path.abspath(os.path.join(base or "", os.path.expanduser(path)))))


def load_settings(options: GlobalOptions, *, use_variables: bool = True, use_policy_file: bool = True) -> Settings:
    """Merge the policy layers for `options`. Set `use_variables` or `use_policy_file` to false to omit that layer."""
    path = options.policy_path
    flags = {key: value for key, value in {**options.flags, "coldRoot": options.cold}.items() if value is not None}
    overrides = (
        (_load_file_layer(path) if use_policy_file and (options.explicit_policy_path or os.path.lexists(path)) else {})
        | (_load_variable_layer() if use_variables else {})
        | _build_layer(flags, "the command line")
    )
    cold_root = overrides.get("coldRoot", (None,))[0] or options.home_path / "coldstore"
    layers = _load_plugin_layer(Path(cold_root, plugin_files.CONFIG_FILE_NAME)) | overrides
    return Settings(options, _build_policy(layers), {key: source for key, (_, source) in layers.items()})


def load_policy_file(path: str) -> Policy:
    """Load the policy at `path` alone, so that an audit does not depend on this machine's variables or home."""
    return _build_policy(_load_file_layer(to_absolute_path(path)))


def load_notification_policy(options: GlobalOptions) -> Policy:
    """Load the notification keys that are still valid, in order to report that the policy is invalid."""
    from pipeline.policy import yaml_file

    notification_keys = {key.lower() for key in ("notifyOnSweep", *SECRET_KEYS)}
    layer: Layer = {}
    with suppress_and_log(InvalidInputError):
        values = yaml_file.read_yaml(options.policy_path)
        layer = _build_layer({key: value for key, value in values.items() if str(key).lower() in notification_keys}, "")
    with suppress_and_log(InvalidInputError):
        layer |= _load_variable_layer()
    return _build_policy(layer)


def list_effective_variables(options: GlobalOptions) -> list[str]:
    """Return the names of the environment variables that change the effective policy."""
    settings = load_settings(options)
    values_without_variables = load_settings(options, use_variables=False).policy.to_dict()
    return [
        source.removeprefix("$")
        for key, value in settings.policy.to_dict().items()
        if (source := settings.sources.get(key, "")).startswith("$") and value != values_without_variables[key]
    ]


def list_set_variables() -> list[str]:
    """Return the sorted names of the non-empty `COLDSTORE_*` variables, except `COLDSTORE_POLICY`."""
    names = (name.upper() for name, value in os.environ.items() if value)
    return sorted(name for name in names if name.startswith(VARIABLE_PREFIX) and name != POLICY_VARIABLE)


def _build_policy(layer: Layer) -> Policy:
    return msgspec.convert({key: value for key, (value, _) in layer.items()}, Policy)


def _build_layer(values: Mapping[str, Any], source: str, base: Path | None = None) -> Layer:
    if not values:
        return {}
    from pipeline.policy.validation import validate_values

    layer = {key: (value, source) for key, value in validate_values(values, source).items()}
    for key, (value, _) in layer.items():
        is_local_repository = key == "backupRepository" and value and not _REMOTE_ADDRESS.match(value)
        if is_local_repository or (key in PATH_KEYS and value):
            layer[key] = str(to_absolute_path(value, base)), source
    return layer


def _load_file_layer(path: Path) -> Layer:
    from pipeline.policy import yaml_file

    # Paths are relative to the file, so that they resolve identically under cron.
    return _build_layer(yaml_file.read_yaml(path), str(path), path.parent)


def _load_plugin_layer(path: Path) -> Layer:
    layer = _build_layer(plugin_files.read_config(path), str(path), path.parent)
    # Switching tools must never start moving sessions by itself.
    layer.pop("dryRun", None)
    return layer


def _load_variable_layer() -> Layer:
    if not (set_names := list_set_variables()):
        return {}
    from pydantic import create_model
    from pydantic_settings import BaseSettings

    from pipeline.policy import yaml_file
    from pipeline.policy.validation import find_closest_key

    known_names = [VARIABLE_PREFIX + name.upper() for name in KEYS_BY_FIELD_NAME]
    for name in set_names:
        if name not in known_names:
            raise InvalidInputError(notices.UNKNOWN_VARIABLE(name=name, nearest=find_closest_key(name, known_names)))
    text_fields: dict[str, Any] = dict.fromkeys(KEYS_BY_FIELD_NAME, (str | None, None))
    variables = create_model("Variables", __base__=BaseSettings, **text_fields)(
        _env_prefix=VARIABLE_PREFIX, _env_ignore_empty=True
    )
    layer: Layer = {}
    for name, text in variables.model_dump(exclude_none=True).items():
        source = f"${VARIABLE_PREFIX}{name.upper()}"
        value = yaml_file.parse_yaml(text, source) if text.startswith("[") or text.lower() == "null" else text.strip()
        layer |= _build_layer({KEYS_BY_FIELD_NAME[name]: value}, source)
    return layer
