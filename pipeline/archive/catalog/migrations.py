"""The named steps that bring a cold root to the current format.

Each step detects from the disk whether it is pending and can be repeated, so an interrupted migration resumes.
"""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from pipeline.archive.catalog import entry_log, legacy, manifest
from pipeline.archive.catalog.model import FORMAT_VERSION

logger = logging.getLogger(__name__)


class MigrationStep(NamedTuple):
    """One step. Both functions take the cold root."""

    name: str
    is_pending: Callable[[Path], bool]
    apply: Callable[[Path], None]


def _has_legacy_manifest(root: Path) -> bool:
    if manifest.read_header(root):
        return False
    has_catalog = (root / manifest.FILE_NAME).exists() or legacy.has_files(root)
    return has_catalog and manifest.load_manifest(root).version < FORMAT_VERSION


def _merge_catalog(root: Path) -> None:
    merged = manifest.load_manifest(root).copy()
    merged.generation = 1
    manifest.write_manifest(root, merged)


def _is_entry_log_behind(root: Path) -> bool:
    header = manifest.read_header(root)
    return header is not None and not entry_log.ends_at_generation(root, header.generation)


def _rewrite_entry_log(root: Path) -> None:
    entry_log.rewrite_log(root, manifest.load_manifest(root))


def _remove_merged_files(root: Path) -> None:
    if manifest.load_manifest(root).version == FORMAT_VERSION:
        legacy.remove_files(root)


MIGRATION_STEPS = (
    MigrationStep("merge-catalog", _has_legacy_manifest, _merge_catalog),
    # Also pending after a commit that was interrupted between the manifest and the log.
    MigrationStep("rewrite-entry-log", _is_entry_log_behind, _rewrite_entry_log),
    MigrationStep("remove-merged-files", legacy.has_files, _remove_merged_files),
)


def run_pending_steps(root: Path) -> None:
    """Apply each pending step in order. The caller holds the run lock and has checked that the manifest is current."""
    for step in MIGRATION_STEPS:
        if step.is_pending(root):
            logger.debug("Running the migration step %s", step.name)
            step.apply(root)
