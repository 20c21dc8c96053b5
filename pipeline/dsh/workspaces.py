"""Reads DSH's `workspace.json`, and adds restored sessions to their workspaces."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec

from pipeline.documents import Document
from pipeline.dsh import versions
from pipeline.dsh.home import DshHome
from pipeline.dsh.log import UnreadableSessionError, get_nested
from pipeline.dsh.session import SessionDirectory
from pipeline.dsh.storage import read_storage_file
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import write_atomically


class WorkspaceReference(Document, omit_defaults=True):
    """The workspace that a session belonged to. A record from before DSH 0.4 has only its directory."""

    path: str | None = None
    id: str | None = None
    frozen_at: int | None = None


class _Workspace(Document):
    # A version 2 row has `path`, and a version 3 row has `defaultEnvironmentId`. One file can hold both.
    path: str | None = None
    default_environment_id: str | None = None
    session_ids: list[str] = []
    created_at: str = ""


class _Resource(Document):
    path: str | None = None


class _Environment(Document):
    resources: list[_Resource] = []
    created_at: str = ""
    updated_at: str = ""


class _Marks(Document):
    pinned_session_ids: set[str] = set()
    archived_session_ids: set[str] = set()


class _Tables(Document):
    workspaces: dict[str, _Workspace] = {}
    environments: dict[str, _Environment] = {}


class WorkspaceFile(Document):
    """The pins, archive marks and workspaces of a home."""

    stored_marks: _Marks | None = msgspec.field(name="global")
    tables: _Tables = msgspec.field(default_factory=_Tables)

    @property
    def marks(self) -> _Marks:
        """Return the pins and archive marks, which are empty if the file has none."""
        return self.stored_marks or _Marks()

    def get_memberships(self) -> dict[str, WorkspaceReference]:
        """Return the workspace of each session that has one, keyed by session id."""
        memberships: dict[str, WorkspaceReference] = {}
        for workspace_id, workspace in self.tables.workspaces.items():
            reference = WorkspaceReference(next(iter(self._list_directories(workspace)), None), workspace_id)
            memberships |= dict.fromkeys(workspace.session_ids, reference)
        return memberships

    def resolve_workspace_id(self, reference: WorkspaceReference, session_directory: str) -> str | None:
        """Return the id of the workspace that the live session in `session_directory` should join, if any.

        The recorded id takes precedence, then the environment that the log names, then the directory.
        """
        workspaces = self.tables.workspaces
        if reference.id in workspaces:
            return reference.id
        if self.tables.environments and (environment_id := _read_environment_id(session_directory)):
            for workspace_id, workspace in workspaces.items():
                if workspace.default_environment_id == environment_id:
                    return workspace_id
        candidates = [key for key, row in workspaces.items() if reference.path in self._list_directories(row)]
        return min(candidates, key=lambda key: self._rank_candidate(workspaces[key], reference), default=None)

    def _rank_candidate(self, workspace: _Workspace, reference: WorkspaceReference) -> tuple[bool, bool, bool, str]:
        """Return a sort key that is lowest for the workspace that most probably had `reference.path` at the freeze.

        Directories were unique before DSH 0.4, so any other candidate has been created or edited since.
        """
        environment = self._get_environment(workspace)
        return (
            _is_later(workspace.created_at, reference.frozen_at),
            self._list_directories(workspace)[0] != reference.path,
            environment.updated_at != environment.created_at,
            workspace.created_at,
        )

    def _get_environment(self, workspace: _Workspace) -> _Environment:
        return self.tables.environments.get(workspace.default_environment_id or "") or _Environment()

    def _list_directories(self, workspace: _Workspace) -> list[str]:
        """Return the directories of `workspace`. New sessions start in the first."""
        paths = [resource.path for resource in self._get_environment(workspace).resources] or [workspace.path]
        return [path for path in paths if path]


def _is_later(iso_timestamp: str, epoch_ms: int | None) -> bool:
    with suppress_and_log(ValueError, OSError):
        return epoch_ms is not None and datetime.fromisoformat(iso_timestamp).timestamp() * 1000 > epoch_ms
    return False


def _read_environment_id(session_directory: str) -> str | None:
    environment_id = None
    with suppress_and_log(UnreadableSessionError, OSError):
        for event in SessionDirectory(session_directory).open_log().read_events(("environment/change",)):
            environment_id = get_nested(event, "data", "id")
    return environment_id if isinstance(environment_id, str) else None


def read_workspace_file(home: DshHome) -> WorkspaceFile:
    """Return the content of `workspace.json`, which is empty if the file is absent."""
    return read_storage_file(home, versions.WORKSPACE, WorkspaceFile) or WorkspaceFile(stored_marks=None)


def rejoin_workspaces(home: DshHome, references: Mapping[str, WorkspaceReference]) -> None:
    """Add each live session in `references`, which is keyed by session id, to its workspace.

    Call this only while DSH is stopped, because a running DSH overwrites the file from memory.
    """
    workspace_file = read_workspace_file(home)
    # An id listed in two workspaces stops DSH's registry from starting.
    ungrouped_ids = references.keys() - workspace_file.get_memberships().keys()
    if not (ungrouped_ids and workspace_file.tables.workspaces):
        return
    directories = {
        directory.id: directory.path for directory in home.list_directories() if directory.id in ungrouped_ids
    }
    workspace_ids = {
        session_id: workspace_id
        for session_id, reference in references.items()
        if session_id in directories
        and (workspace_id := workspace_file.resolve_workspace_id(reference, directories[session_id]))
    }
    if workspace_ids:
        # The untyped document keeps the keys that WorkspaceFile does not model.
        document: dict[str, Any] = read_storage_file(home, versions.WORKSPACE, dict) or {}
        for session_id, workspace_id in workspace_ids.items():
            document["tables"]["workspaces"][workspace_id].setdefault("sessionIds", []).append(session_id)
        write_atomically(home.workspace_file, msgspec.json.format(msgspec.json.encode(document)) + b"\n")
