"""Compares the disk usage of the cold tier with the size that its sessions had when they were live."""

import os

from pipeline.archive.store import RESERVED_NAMES, Store
from pipeline.documents import Document
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import list_names


class DiskUsage(Document, kw_only=True):
    """The disk usage of one cold root, as `status` reports it."""

    # The size of the cold and trashed sessions' files as DSH wrote them.
    original_bytes: int
    # Plain sessions, packs, parity, copied attachments, the index, records and batches. The cache directory is left
    # out, because its size follows the live tier and changes with every scan and search.
    used_bytes: int
    # The difference. It is negative while little is packed, since the index adds to the logs.
    saved_bytes: int
    index_bytes: int
    packed_sessions: int


def measure_disk_usage(store: Store) -> DiskUsage:
    """Return the disk usage of the cold root. Cache documents count on neither side, unless they are in a pack."""
    cold_entries = store.catalog.get_entries().values()
    entries = [*cold_entries, *(item.entry for item in store.catalog.read_manifest().trash.values())]
    root_file_sizes = _read_file_sizes(store.root)
    index_bytes = sum(size for name, size in root_file_sizes.items() if name.startswith(store.index_path.name))
    record_bytes = sum(
        size for name, size in root_file_sizes.items() if name in RESERVED_NAMES and name != store.index_path.name
    )
    directory_bytes = sum(
        sum(_read_file_sizes(directory).values()) for directory in (store.packs_directory, store.batches.directory)
    )
    directory_bytes += _measure_unshared_bytes(store.attachments_directory)
    original_bytes = sum([entry.size for entry in entries])
    used_bytes = (
        sum([entry.size for entry in entries if not entry.packed]) + index_bytes + record_bytes + directory_bytes
    )
    return DiskUsage(
        original_bytes=original_bytes,
        used_bytes=used_bytes,
        saved_bytes=original_bytes - used_bytes,
        index_bytes=index_bytes,
        packed_sessions=sum([entry.packed is not None for entry in cold_entries]),
    )


def _measure_unshared_bytes(directory: str) -> int:
    """Return the total size of the files in `directory`, excluding hard links, which use no extra space."""
    total_bytes = 0
    for name in list_names(directory):
        with suppress_and_log(OSError):
            status = os.stat(os.path.join(directory, name))
            total_bytes += status.st_size if status.st_nlink < 2 else 0
    return total_bytes


def _read_file_sizes(directory: str | os.PathLike[str]) -> dict[str, int]:
    sizes = {}
    with suppress_and_log(OSError), os.scandir(directory) as listing:
        for entry in listing:
            with suppress_and_log(OSError):
                sizes[entry.name] = entry.stat().st_size if entry.is_file() else 0
    return sizes
