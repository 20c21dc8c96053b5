"""Manages free space, so that sessions can be restored, deleted and repaired on a full disk."""

import errno
import logging
import os
import shutil
from pathlib import Path

from pipeline.live.context import HomeContext
from pipeline.util import formatting
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import list_names, open_private, remove_file
from pipeline.util.paths import to_extended_path

logger = logging.getLogger(__name__)

_CATALOG_FILE_NAMES = ("manifest.json", "journal.json", "trash.json", "packs/packs.json")
# For new directories and small files, each of which takes a block.
_BLOCK_OVERHEAD_BYTES = 128 << 10
_MIN_FREE_BYTES = 1 << 20
_RESERVE_FILE_NAME = "reserve"
# Below this much free space, the reserve also covers rewriting a pack, which emptying the trash requires.
_LOW_DISK_BYTES = 1 << 30
# A larger pack holds a single session, and is removed rather than rewritten.
_MAX_REWRITTEN_PACK_BYTES = 48 << 20
_MIN_PARITY_BYTES = 32 << 10


def get_available_bytes(directory: str) -> int:
    """Return the bytes that may be written to `directory`.

    Space for the catalog is excluded, since every restore must commit.
    """
    return shutil.disk_usage(directory).free - _MIN_FREE_BYTES - _estimate_commit_bytes(os.path.dirname(directory))


def require_space(size: int, directory: str) -> None:
    """Raise OSError with ENOSPC unless `size` bytes may be written to `directory`."""
    if (missing_bytes := size - get_available_bytes(directory)) > 0:
        raise OSError(
            errno.ENOSPC, f"Not enough space ({formatting.format_size(missing_bytes)} more is needed)", directory
        )


def free_space_for_records(context: HomeContext, extra_bytes: int = 0) -> None:
    """Remove disposable files until the catalog fits, and `extra_bytes` too if that is achievable."""
    required_bytes, groups = (
        _estimate_commit_bytes(context.root) + _BLOCK_OVERHEAD_BYTES,
        _list_disposable_groups(context),
    )
    if (
        extra_bytes
        and shutil.disk_usage(context.root).free + sum(map(_sum_file_sizes, groups))
        >= required_bytes + extra_bytes + _MIN_FREE_BYTES
    ):
        required_bytes += extra_bytes + _MIN_FREE_BYTES
    _release_disposable_files(context, required_bytes)


def release_for_purge(context: HomeContext, required_bytes: int) -> int:
    """Return the bytes available for rewriting packs, after removing disposable files if that yields `required_bytes`.

    Unlike `get_available_bytes`, this keeps space only for the commit, after which the old packs are removed.
    """
    commit_bytes = _estimate_commit_bytes(context.root)
    disposable_bytes = sum(map(_sum_file_sizes, _list_disposable_groups(context)))
    if shutil.disk_usage(context.root).free + disposable_bytes >= commit_bytes + required_bytes:
        _release_disposable_files(context, commit_bytes + required_bytes)
    return shutil.disk_usage(context.root).free - commit_bytes


def add_parity_overhead(pack_bytes: int) -> int:
    """Return an upper bound of the disk space for a pack of `pack_bytes` and its parity file."""
    return pack_bytes + pack_bytes // 20 + _MIN_PARITY_BYTES


def _release_disposable_files(context: HomeContext, required_bytes: int) -> None:
    for group in _list_disposable_groups(context):
        if shutil.disk_usage(context.root).free >= required_bytes:
            return
        logger.debug("Removing %d disposable files to have %d bytes free", len(group), required_bytes)
        for path in group:
            with suppress_and_log(OSError):
                remove_file(path)


def maintain_reserve(context: HomeContext) -> None:
    """Size the reserve file to cover what removing the index and the caches would not free, if space permits."""
    if not (context.root / "manifest.json").exists():
        return
    reserve_paths, *other_groups = _list_disposable_groups(context)
    target_bytes = (
        _estimate_commit_bytes(context.root) + _BLOCK_OVERHEAD_BYTES - sum(map(_sum_file_sizes, other_groups))
    )
    with suppress_and_log(OSError):
        free_bytes = shutil.disk_usage(context.root).free
        rewrite_bytes = _estimate_largest_rewrite(context) if free_bytes < _LOW_DISK_BYTES else 0
        # Where both do not fit, the space for the records has priority.
        if free_bytes > 2 * (target_bytes + rewrite_bytes - _sum_file_sizes(reserve_paths)):
            target_bytes += rewrite_bytes
        if target_bytes <= 0:
            remove_file(reserve_paths[0], missing_ok=True)
        elif (missing_bytes := target_bytes - _sum_file_sizes(reserve_paths)) > 0 and free_bytes > 2 * missing_bytes:
            with open(reserve_paths[0], "ab", opener=open_private) as file:
                # The content is random, so that a compressing file system also allocates the space.
                file.writelines([os.urandom(1 << 20)] * (missing_bytes >> 20))
                file.write(os.urandom(missing_bytes % (1 << 20) + 4096))


def _estimate_largest_rewrite(context: HomeContext) -> int:
    packs_directory = to_extended_path(context.root / "packs")
    largest_bytes = max(
        (_sum_file_sizes([Path(packs_directory, name)]) for name in list_names(packs_directory)), default=0
    )
    return add_parity_overhead(min(largest_bytes, _MAX_REWRITTEN_PACK_BYTES)) if largest_bytes else 0


def _estimate_commit_bytes(root: str | Path) -> int:
    """Return the bytes needed for a journal of every session and a new catalog beside the old one."""
    return 3 * _sum_file_sizes([Path(root, name) for name in _CATALOG_FILE_NAMES])


def _list_disposable_groups(context: HomeContext) -> list[list[Path]]:
    """Return the groups of files that can be regenerated, in removal order. A group is removed as a whole."""
    cache_paths = [
        context.root / "cache" / name
        for name in ("scan.json", "usage.json", "live.sqlite-wal", "live.sqlite-shm", "live.sqlite")
    ]
    index_paths = sorted(
        (context.root / name for name in list_names(context.root) if name.startswith("index.sqlite")), reverse=True
    )
    return [[context.root / _RESERVE_FILE_NAME], cache_paths, index_paths]


def _sum_file_sizes(paths: list[Path]) -> int:
    total_bytes = 0
    for path in paths:
        with suppress_and_log(OSError):
            total_bytes += path.stat().st_size if path.is_file() else 0
    return total_bytes
