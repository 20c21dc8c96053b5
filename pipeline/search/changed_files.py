"""Compares the paths of the files that a session changed with a path that a user typed."""

import posixpath
import re
from collections.abc import Mapping, Sequence

from pipeline.search import tokenizer
from pipeline.util.credentials import mask_path

# The positions of the calls that changed each file, by normalized path.
FileChanges = Mapping[str, Sequence[int]]

_ABSOLUTE_PATH = re.compile(r"/|[a-z]:/")
_RELATIVE_PREFIX = re.compile(r"^(?:\.\./|~/)+")


def normalize_path(path: str) -> str:
    """Return `path` masked and folded, with forward slashes and without redundant components."""
    return posixpath.normpath(tokenizer.fold_text((mask_path(path) or "").replace("\\", "/")))


def find_change_positions(changes: FileChanges, cwd: str | None, typed_path: str) -> set[int]:
    """Return the positions in `changes` of the files whose last path components are `typed_path`.

    `typed_path` must be normalized. A relative path in `changes` is resolved against `cwd`.
    """
    suffix, positions = "/" + _RELATIVE_PREFIX.sub("", typed_path), set[int]()
    for path, path_positions in changes.items():
        if cwd and not _ABSOLUTE_PATH.match(path):
            path = posixpath.normpath(posixpath.join(normalize_path(cwd), path))
        if f"/{path}".endswith(suffix):
            positions.update(path_positions)
    return positions
