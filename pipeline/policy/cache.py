"""Caches the validated policy for commands that only read, since validation is a third of their start-up time.

The cache is in the user's cache directory, so that reading writes nothing to a home. It holds no secrets, and no
command that moves or destroys a session uses it.
"""

import hashlib
import os
import sys
from pathlib import Path

import msgspec

from pipeline import __version__
from pipeline.documents import Document, read_cache, write_cache
from pipeline.legacy_plugin.files import CONFIG_FILE_NAME
from pipeline.policy import layers
from pipeline.policy.model import KEYS_BY_FIELD_NAME, SECRET_KEYS, Policy
from pipeline.util.credentials import MASK
from pipeline.util.filesystem import read_bytes

_MAX_INPUT_BYTES = 1 << 20


class _CachedSettings(Document):
    """The validated policy and its sources, with the digest of everything that they were derived from."""

    inputs_digest: str
    policy: Policy
    sources: dict[str, str]


def load_settings_for_read(options: layers.GlobalOptions) -> layers.Settings:
    """Return the settings for `options`, validating them only if an input changed. Secret values are masked."""
    cache_path = _get_cache_path(options.home_path)
    cached = read_cache(cache_path, _CachedSettings)
    if cached and cached.inputs_digest == _hash_inputs(options, cached.policy):
        return layers.Settings(options, cached.policy, cached.sources)
    settings = layers.load_settings(options)
    policy = _mask_secrets(settings.policy)
    is_cacheable = os.path.isfile(options.policy_path) and _is_owned_by_this_user(cache_path)
    # The second load detects an edit between the first one and the digest.
    if is_cacheable and (digest := _hash_inputs(options, policy)) and layers.load_settings(options) == settings:
        write_cache(cache_path, _CachedSettings(digest, policy, settings.sources))
    return layers.Settings(options, policy, settings.sources)


def _get_cache_path(home_path: Path) -> Path:
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    home_digest = hashlib.sha256(os.fsencode(home_path)).hexdigest()[:16]
    return Path(base or os.path.expanduser("~/.cache"), "coldstore", f"policy-{home_digest}.json")


def _is_owned_by_this_user(path: Path) -> bool:
    """Return false where a write would leave a file of root's in another user's directory, as under sudo."""
    if sys.platform == "win32":
        return path.is_absolute()
    parent = next(parent for parent in path.parents if os.path.exists(parent))
    return path.is_absolute() and parent.stat().st_uid == os.geteuid()


def _hash_inputs(options: layers.GlobalOptions, policy: Policy) -> str | None:
    """Return the digest of `policy` and its files, variables and flags, or None if a file is unreadable."""
    # The config.json of the default root can name another cold root.
    roots = filter(None, (str(options.home_path / "coldstore"), policy.cold_root))
    paths = (options.policy_path, *(Path(root, CONFIG_FILE_NAME) for root in roots))
    variables = sorted(item for item in os.environ.items() if item[0].upper().startswith(layers.VARIABLE_PREFIX))
    try:
        # A relative path in a flag or a variable depends on the working directory.
        working_directory = os.getcwd() if variables or options.cold else None
        contents = [(path, _read_small_file(path)) for path in paths]
    except (OSError, ValueError):
        return None
    inputs = (__version__, Policy(), policy, options, variables, working_directory, os.path.expanduser("~"), contents)
    return hashlib.sha256(ascii(inputs).encode()).hexdigest()


def _read_small_file(path: Path) -> bytes | None:
    """Return the content of `path`, or None if it is absent. Raise ValueError for a pipe or a large file."""
    if not os.path.lexists(path):
        return None
    if not path.is_file() or path.stat().st_size > _MAX_INPUT_BYTES:
        raise ValueError(f"{path} is not a regular file of at most {_MAX_INPUT_BYTES} bytes")
    return read_bytes(path)


def _mask_secrets(policy: Policy) -> Policy:
    masked_values = {
        name: [MASK] if isinstance(value, list) else MASK
        for name, key in KEYS_BY_FIELD_NAME.items()
        if key in SECRET_KEYS and (value := getattr(policy, name))
    }
    return msgspec.structs.replace(policy, **masked_values)
