"""Writes DSH's storage files into a scratch home."""

import json

CREATED_AT = "2020-01-01T00:00:00.000Z"
EDITED_AT = "2020-06-01T00:00:00.000Z"


def write_storage(home, name, version, tables, global_state=None):
    """Write the storage file `name` in DSH's format, and return its path."""
    path = home.path / "storages" / f"{name}.json"
    path.parent.mkdir(exist_ok=True)
    document = {"unit": {"name": name, "version": version}, "global": global_state, "tables": tables}
    path.write_text(json.dumps(document), "utf-8")
    return path


def build_workspace(*directories, members=(), created_at=CREATED_AT, edited=False):
    """Return a workspace row and its environment row, for `write_workspaces`."""
    environment = {
        "resources": [{"kind": "dir", "path": directory} for directory in directories],
        "createdAt": created_at,
        "updatedAt": EDITED_AT if edited else created_at,
    }
    return {"sessionIds": list(members), "createdAt": created_at}, environment


def write_workspaces(home, pinned=(), **workspaces):
    """Write version 3 of workspace.json. The environment of the workspace `x` has the id `environment-x`."""
    tables = {
        "workspaces": {
            key: row | {"defaultEnvironmentId": f"environment-{key}"} for key, (row, _) in workspaces.items()
        },
        "environments": {f"environment-{key}": environment for key, (_, environment) in workspaces.items()},
    }
    global_state = {"initialized": True, "workspaceIds": list(workspaces), "pinnedSessionIds": list(pinned)}
    return write_storage(home, "workspace", 3, tables, global_state)


def read_memberships(home):
    """Return the workspace id of each session in workspace.json, keyed by session id."""
    workspaces = json.loads((home.path / "storages" / "workspace.json").read_text("utf-8"))["tables"]["workspaces"]
    return {session_id: key for key, row in workspaces.items() for session_id in row["sessionIds"]}


def write_home_file(home, name, text):
    """Write `text` to the relative path `name` in `home`, creating its parent directories."""
    (home.path / name).parent.mkdir(parents=True, exist_ok=True)
    (home.path / name).write_text(text, "utf-8")
