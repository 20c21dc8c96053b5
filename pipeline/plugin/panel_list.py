"""Handles the requests of the panel's list: its rows, its projects, and restoring or continuing rows."""

import base64
from itertools import pairwise
from typing import TYPE_CHECKING

import msgspec

from pipeline.notices import plugin as notices
from pipeline.plugin.context import PluginContext, PluginRequest
from pipeline.util.errors import ColdstoreError

if TYPE_CHECKING:
    from pipeline.api.session_list import FamilyRow
    from pipeline.search.listing import SessionRow

_ROWS_PER_PAGE = 30


class ListRequest(PluginRequest, tag="list"):
    """Lists the cold families that pass the filters, or searches them if `query` is not blank."""

    query: str = ""
    project: str = ""
    since: str = ""
    until: str = ""
    sort: str = ""
    pages: int = 1

    def handle_request(self, context: PluginContext) -> object:
        """Return the rows of the first `pages` pages, the session count, and the projects to filter by."""
        from pipeline.api.search import COLD_TIER_ONLY, list_projects
        from pipeline.api.session_list import browse_sessions
        from pipeline.search.listing import Filters, Page

        result = browse_sessions(
            context.store,
            self.query,
            Filters.from_options(context.store, self.project, self.since, self.until, None),
            Page(max(self.pages, 1) * _ROWS_PER_PAGE),
            tiers=COLD_TIER_ONLY,
            sort=self.sort or None,
            deep=False,
        )
        context.add_search_notices(result.notices)
        return {
            "count": result.data.count,
            "rows": list(map(_serialize_family, result.data.rows)),
            "hasMore": result.data.total > len(result.data.rows),
            "projects": [project.cwd for project in list_projects(context.store)],
        }


def _serialize_family(family: "FamilyRow") -> dict[str, object]:
    """Return one row for `family`. `ids` are the sessions that restoring it names.

    If the root is not listed, the row has its title, and otherwise stands for the first member.
    """
    members = list(map(_serialize_session, family.subagents))
    members += [_serialize_session(row) | {"tags": ["duplicate"]} for row in family.duplicates]
    if family.session:
        return _serialize_session(family.session) | {"members": members, "ids": [family.session.id]}
    fields = members[0] | {"members": members, "ids": [member.id for member in family.subagents], "tags": []}
    root = family.unlisted_root
    if root and root.tier:
        return fields | {"familyTitle": root.title, "tags": ["liveParent"] if root.tier == "live" else []}
    return fields | {"tags": ["missingParent"]}


def _serialize_session(row: "SessionRow") -> dict[str, object]:
    from pipeline.search.listing import Hit

    label = (row.title or row.id).replace("\\", "\\\\").replace("]", "\\]")
    encoded = base64.urlsafe_b64encode(msgspec.json.encode(row.id)).decode().rstrip("=")
    tags = ["side"] if row.side else ["subagent"] if row.parent else []
    fields: dict[str, object] = {
        "id": row.id,
        "title": row.title,
        "cwd": row.cwd,
        "activeAt": row.active_at,
        "tags": tags,
        "snippet": [],
        "reference": f"@[{label}](dsh-session:{encoded})",
    }
    if not isinstance(row, Hit):
        return fields
    boundaries = [0, *(offset for span in row.highlights for offset in span), len(row.snippet)]
    return fields | {
        # Plain and highlighted fragments alternate. Offsets would be wrong in JavaScript, which counts UTF-16 units.
        "snippet": [row.snippet[start:end] for start, end in pairwise(boundaries)],
        # Without a role, the match is in the title, the directory or the id.
        "message": row.message if row.role else None,
        "tags": tags if row.is_hit else [*tags, "partialMatch"],
    }


class ContinueRequest(PluginRequest, tag="continue"):
    """Restores a session so that the user can continue it. `confirmed` means that the user has seen the warning."""

    id: str
    confirmed: bool = False

    def handle_request(self, context: PluginContext) -> object:
        """Return the `id` of the session to open, or a `warning` and restore nothing."""
        from pipeline.api.continuation import plan_continuation

        continuation = plan_continuation(context.store, self.id)
        if continuation.missing_directory and not self.confirmed:
            return {"warning": context.format_notice(notices.DIRECTORY_MISSING(path=continuation.missing_directory))}
        if not continuation.needs_restore:
            context.report_restored_sessions(continuation.root_id)
        elif failures := context.restore_sessions([self.id], continued=continuation.root_id)[1]:
            raise ColdstoreError(" ".join(failures))
        return {"id": continuation.root_id}


class RestoreRequest(PluginRequest, tag="restore"):
    """Restores the selected sessions with their families."""

    ids: list[str]

    def handle_request(self, context: PluginContext) -> object:
        """Return the ids of the restored sessions, and a message for each failure."""
        restored_ids, failures = context.restore_sessions(self.ids)
        return {"restoredIds": restored_ids, "failures": failures}
