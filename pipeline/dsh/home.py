"""Describes the layout of a DSH home, and lists the sessions in its live root."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import msgspec

from pipeline.dsh import names, patches, sqlite_backend, versions
from pipeline.notices import sweep as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.util import formatting, paths
from pipeline.util.filesystem import is_link, list_names


class LiveDirectory(msgspec.Struct, gc=False):
    """A directory in a project of the live root. `problem` is set if it cannot be read as a session."""

    project: str
    name: str
    path: str
    problem: str | None = None
    # Whether the directory or its project is a symlink, which also sets `problem`.
    is_linked: bool = False

    @property
    def key(self) -> str:
        """Return `<project>/<name>`, which is unique even if two projects have the same session id."""
        return f"{self.project}/{self.name}"

    @property
    def id(self) -> str:
        """Return the session id that the directory name encodes."""
        return formatting.replace_surrogates(names.parse_directory_name(self.name))


class DshHome(msgspec.Struct, frozen=True, dict=True):
    """A DSH home, with the roots that the policy overrides."""

    path: Path
    configured_live_root: Path | None = None
    configured_storage_root: Path | None = None

    @cached_property
    def live_root(self) -> Path:
        """Return the directory that holds the project directories."""
        return self.configured_live_root or self.path / "sessions"

    @cached_property
    def storage_root(self) -> Path:
        """Return the directory that holds DSH's storage files."""
        return self.configured_storage_root or self.path / "storages"

    @cached_property
    def cache_directory(self) -> str:
        """Return the directory of DSH's per-session cache documents, as an extended path."""
        return paths.to_extended_path(self.storage_root / "session_projcache" / "sessions")

    @cached_property
    def workspace_file(self) -> Path:
        """Return the path of `workspace.json`."""
        return self.storage_root / versions.WORKSPACE

    @property
    def single_file_cache(self) -> Path:
        """Return the path of the cache file that DSH used for all sessions before 0.2."""
        return self.storage_root / "session_projcache.json"

    def get_cache_document(self, session_id: str) -> str | None:
        """Return the path of the cache document of `session_id`, or None if DSH cannot cache that id."""
        return f"{self.cache_directory}{os.sep}{session_id}.json" if names.has_cache_document(session_id) else None

    def list_cached_ids(self) -> set[str]:
        """Return the ids of the sessions that have a cache document."""
        stems = (name.removesuffix(".json") for name in list_names(self.cache_directory) if name.endswith(".json"))
        return set(filter(names.has_cache_document, stems))

    def has_storage_files(self) -> bool:
        """Return whether the storage root has any of the files that can keep a session live."""
        return any(os.path.exists(self.storage_root / file_name) for file_name in versions.STORAGE_FILES)

    def require_home(self) -> None:
        """Raise InvalidInputError if `path` is not a directory, or is a live root rather than a home."""
        if not self.path.is_dir():
            raise InvalidInputError(notices.NO_HOME(path=self.path))
        if not (self.path / "sessions").exists() and any(map(names.is_project_name, list_names(self.path))):
            raise InvalidInputError(notices.NOT_THE_HOME(path=self.path))

    def require_roots(self) -> None:
        """Raise InvalidInputError if DSH uses other roots, since these would appear to have no sessions or pins."""
        self.require_home()
        for key, configured_root in (
            ("liveRoot", self.configured_live_root),
            ("storageRoot", self.configured_storage_root),
        ):
            if configured_root and not configured_root.is_dir():
                raise InvalidInputError(notices.ROOT_IS_ABSENT(key=key, path=configured_root))
        session_overrides = patches.list_root_overrides(self.path, patches.SESSIONS_COMPONENT, self.live_root)
        if sqlite_backend.detect_backend(self.live_root):
            # The SQLite back end replaces the default one on the same root, and still imports the logs there.
            session_overrides = [override for override in session_overrides if not override.disabled]
        web_profile = self.path / "profiles" / "web"
        if web_profile.is_dir() and self.live_root.is_dir():
            # The session list that users see comes from the web profile, so other profiles may have their own roots.
            session_overrides = [
                override for override in session_overrides if override.patch.parent in (self.path, web_profile)
            ]
        storage_overrides = patches.list_root_overrides(self.path, patches.STORAGE_COMPONENT, self.storage_root)
        if override := self._find_conflicting_override(session_overrides, self.configured_live_root):
            template = notices.OTHER_BACK_END if override.disabled else notices.SESSIONS_ELSEWHERE
            raise InvalidInputError(
                template(
                    patch=override.patch, root=self.live_root, key="liveRoot", component=patches.SESSIONS_COMPONENT
                )
            )
        if override := self._find_conflicting_override(storage_overrides, self.configured_storage_root):
            template = notices.OTHER_BACK_END if override.disabled else notices.PINS_ELSEWHERE
            raise InvalidInputError(
                template(
                    patch=override.patch, root=self.storage_root, key="storageRoot", component=patches.STORAGE_COMPONENT
                )
            )
        default_home = DshHome(self.path)
        if (
            default_home.has_storage_files()
            and not self.has_storage_files()
            and not patches.list_root_overrides(self.path, patches.STORAGE_COMPONENT, default_home.storage_root)
        ):
            raise InvalidInputError(notices.PINS_MISSED(chosen=self.storage_root, usual=default_home.storage_root))

    def _find_conflicting_override(
        self, overrides: list[patches.RootOverride], configured_root: Path | None
    ) -> patches.RootOverride | None:
        """Return the first override that conflicts with the root in use.

        A `configured_root` is trusted unless the home's own patch moves every profile to an existing directory.
        """
        for override in overrides:
            if not configured_root or (
                override.patch.parent == self.path and override.target and override.target.is_dir()
            ):
                return override
        return None

    def has_all_sessions(self) -> bool:
        """Return whether every profile of this home stores its sessions in the default live root."""
        return not (
            patches.list_root_overrides(self.path, patches.SESSIONS_COMPONENT, DshHome(self.path).live_root)
            or patches.has_custom_backend(self.path)
        )

    def list_directories(self) -> Iterator[LiveDirectory]:
        """Yield every `<project>/<directory>`, with or without a log, except those that DSH is deleting."""
        root = paths.to_extended_path(self.live_root)
        for project in sorted(list_names(root)):
            path = os.path.join(root, project)
            if not os.path.isdir(path):
                continue
            problem = "its project directory is a symlink" if os.path.islink(path) else None
            try:
                with os.scandir(path) as listing:
                    entries = sorted((entry.name, entry.path, is_link(entry)) for entry in listing if entry.is_dir())
            except OSError as error:
                yield LiveDirectory(project, project, path, f"the project directory cannot be listed: {error.strerror}")
                continue
            for name, directory, linked in entries:
                if not names.is_deletion_residue(name):
                    link_problem = "the directory is a symlink" if linked else problem
                    yield LiveDirectory(project, name, directory, link_problem, is_linked=link_problem is not None)

    def list_sessions(self) -> Iterator[LiveDirectory]:
        """Yield the directories that contain a log or that cannot be read."""
        for directory in self.list_directories():
            try:
                if directory.problem or names.filter_log_names(list_names(directory.path)):
                    yield directory
            except OSError as error:
                yield msgspec.structs.replace(directory, problem=error.strerror)
