"""Resolves the directories that coldstore uses for one DSH home under one policy."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.documents import read_document
from pipeline.dsh.home import DshHome
from pipeline.policy import layers
from pipeline.util.filesystem import is_within
from pipeline.util.paths import resolve_path

if TYPE_CHECKING:
    from pipeline.batch.directory import BatchDirectory

CLAIMS_FILE_NAME = "cold-roots.json"


class HomeContext:
    """A DSH home with its policy, cold root, state directory and working directory."""

    def __init__(self, settings: layers.Settings, *, is_foreign: bool = False) -> None:
        self.settings = settings
        # A foreign cold root belongs to another home, and is read-only.
        self.is_foreign = is_foreign
        self.policy = policy = settings.policy
        live_root, storage_root = (Path(root) if root else None for root in (policy.live_root, policy.storage_root))
        self.home = DshHome(settings.options.home_path, live_root, storage_root)
        self.default_root = self.home.path / "coldstore"
        self.root = Path(policy.cold_root or self.default_root)
        # The state directory is inside the home, so that it is available while the cold disk is unmounted.
        local_directory = self.home.path / "coldstore-local"
        self.state_directory = (
            local_directory
            if local_directory.exists() or self.is_on_external_storage(self.default_root)
            else self.default_root
        )
        # Readers keep caches only in a working directory that exists, and this one never does.
        self.workdir = self.state_directory / "no-workdir" if is_foreign else Path(policy.workdir or self.root)
        self.last_sweep_path = self.workdir / "last-sweep.json"
        self.cache_directory = self.workdir / "cache"

    @cached_property
    def batches(self) -> "BatchDirectory":
        """Return the batch files of the working directory. The import is deferred, since a search needs none."""
        from pipeline.batch.directory import BatchDirectory

        return BatchDirectory(self.workdir)

    def is_on_external_storage(self, directory: Path) -> bool:
        """Return whether `directory` resolves to a path outside the home, or is on another device."""
        home = self.home.path
        return not is_within(directory, home) or (directory.exists() and directory.stat().st_dev != home.stat().st_dev)

    def read_claimed_roots(self) -> set[str]:
        """Return the cold roots that this home has used, except a plain directory at the default path."""
        directories = {self.state_directory, self.default_root}
        return {
            root
            for directory in directories
            for root in read_document(directory / CLAIMS_FILE_NAME, set[str], "Remove it.") or ()
        }

    def find_former_roots(self) -> list[Path]:
        """Return the reachable directories that were the cold root before `coldRoot` changed."""
        return [root for root in self._list_former_roots() if self._is_reachable(root)]

    def find_unreachable_roots(self) -> list[Path]:
        """Return the former cold roots that cannot be read now, as on an unmounted disk."""
        return [root for root in self._list_former_roots() if not self._is_reachable(root)]

    def _list_former_roots(self) -> list[Path]:
        default_roots = [str(self.default_root)] if self.default_root.is_dir() else []
        roots = set(map(resolve_path, (*self.read_claimed_roots(), *default_roots)))
        return [Path(root) for root in sorted(roots - {resolve_path(self.root)})]

    def _is_reachable(self, root: Path) -> bool:
        """Return whether `root` is the state directory or has an owner file, unlike an empty mount point."""
        return str(root) == resolve_path(self.state_directory) or os.access(root / "owner.json", os.R_OK)
