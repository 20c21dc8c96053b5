"""Defines the page's API routes. Each parses its request, calls a use case and returns the result."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import msgspec
from flask import Response

from pipeline.api import maintenance, marks, outline, read, restore, review, search, sweep, trash
from pipeline.api.session_list import BOTH_TIERS, browse_sessions
from pipeline.archive.operations import delete
from pipeline.archive.operations.trash import TrashItem
from pipeline.documents import Document
from pipeline.notices import ApiResult, page as notices
from pipeline.search.listing import Filters, Page, fold_families
from pipeline.util.credentials import MASK
from pipeline.web import batch_review, outcomes, overview, preferences, reader, settings
from pipeline.web.context import Handler, RequestContext, Route, localize_notice
from pipeline.web.side_conversations import add_side_flags

ROUTES: list[Route] = []


def _register_route(kind: Literal["GET", "POST", "change"], path: str) -> Callable[[Handler], None]:
    return lambda handler: ROUTES.append(Route(kind, path, handler))


class _ListQuery(Document):
    q: str = ""
    deep: bool = False
    sort: str | None = None
    project: str | None = None
    since: str | None = None
    until: str | None = None
    starred: bool | None = None
    limit: int = 25
    offset: int = 0
    tier: Literal["live", "cold"] | None = None
    # The id of a batch, a session or an image.
    id: str = ""
    part: batch_review.BatchTab = "freeze"
    reason: str | None = None

    @property
    def page(self) -> Page:
        """Return the requested page of rows."""
        return Page(self.limit, self.offset)

    def build_filters(self, context: RequestContext) -> Filters:
        """Return the session filters that the query selects."""
        filters = Filters.from_options(context.store, self.project, self.since, self.until, self.starred)
        # A project is selected from a list, so it is an exact path. A masked path can only be a pattern.
        is_exact_path = self.project and MASK not in self.project
        return replace(filters, project=None, cwds=frozenset([self.project or ""])) if is_exact_path else filters


class _SelectionBody(Document):
    ids: list[str] = []
    # The names of trash items.
    names: list[str] = []
    tier: Literal["live", "cold"] | None = None
    confirmed: list[str] = []
    force: bool = False
    starred: bool = False


class _BatchBody(Document):
    batch: str


@_register_route("POST", "/visit")
def _start_visit(context: RequestContext) -> ApiResult[Any]:
    return ApiResult(preferences.read_preferences(context.options), settings.initialize_policy(context.options))


@_register_route("POST", "/preferences")
def _save_preferences(context: RequestContext) -> ApiResult[None]:
    preferences.save_preferences(context.options, context.parse_request(preferences.Preferences))
    return ApiResult(None)


@_register_route("GET", "/frame")
def _get_frame(context: RequestContext) -> ApiResult[Any]:
    return ApiResult({"dryRun": context.store.policy.dry_run})


@_register_route("GET", "/overview")
def _get_overview(context: RequestContext) -> ApiResult[Any]:
    return overview.build_overview(context.store, context.tasks.get_running_batch())


@_register_route("change", "/verify")
def _verify_cold_tier(context: RequestContext) -> ApiResult[None]:
    return outcomes.describe_verification(maintenance.verify_cold_tier(context.store))


@_register_route("change", "/repair")
def _repair_cold_tier(context: RequestContext) -> ApiResult[None]:
    return outcomes.describe_verification(maintenance.repair_cold_tier(context.store), repaired=True)


@_register_route("GET", "/batch")
def _get_batch(context: RequestContext) -> ApiResult[Any]:
    running_batch_id = context.tasks.get_running_batch()
    batch_id = context.parse_request(_ListQuery).id or running_batch_id or batch_review.find_open_batch(context.store)
    return batch_review.build_outline(context.store, batch_id, running_batch_id) if batch_id else ApiResult(None)


@_register_route("GET", "/batch/rows")
def _list_batch_rows(context: RequestContext) -> ApiResult[Any]:
    request = context.parse_request(_ListQuery)
    selection = batch_review.RowSelection(request.part, request.reason, request.q, request.deep, request.sort)
    return batch_review.list_batch_rows(
        context.store, request.id, selection, request.build_filters(context), request.page
    )


@_register_route("change", "/plan")
def _stage_plan(context: RequestContext) -> ApiResult[str]:
    return ApiResult(review.stage_plan(context.store).data.batch)


@_register_route("change", "/commit")
def _commit_batch(context: RequestContext) -> ApiResult[None]:
    context.task.batch = context.parse_request(_BatchBody).batch
    return outcomes.describe_batch(context.store, review.commit_batch(context.store, context.task.batch))


@_register_route("change", "/resume")
def _resume_batch(context: RequestContext) -> ApiResult[None]:
    context.task.batch = context.parse_request(_BatchBody).batch
    return outcomes.describe_batch(context.store, sweep.resume_batches(context.store, context.task.batch))


@_register_route("change", "/discard")
def _discard_batch(context: RequestContext) -> ApiResult[Any]:
    return review.discard_pending(context.store, context.parse_request(_BatchBody).batch)


@_register_route("POST", "/undo/preview")
def _preview_undo(context: RequestContext) -> ApiResult[Any]:
    names = batch_review.list_still_cold_names(context.store, context.parse_request(_BatchBody).batch)
    return ApiResult(add_side_flags(context.store, restore.preview_restore(context.store, names).data))


@_register_route("change", "/undo")
def _undo_batch(context: RequestContext) -> ApiResult[Any]:
    return outcomes.describe_restore(review.undo_batch(context.store, context.parse_request(_BatchBody).batch))


@_register_route("POST", "/star")
def _set_stars(context: RequestContext) -> ApiResult[Any]:
    request = context.parse_request(_SelectionBody)
    return marks.set_stars(context.store, request.ids, request.starred)


@_register_route("GET", "/search")
def _search_sessions(context: RequestContext) -> ApiResult[Any]:
    request = context.parse_request(_ListQuery)
    tiers = (request.tier,) if request.tier else BOTH_TIERS
    return browse_sessions(
        context.store,
        request.q,
        request.build_filters(context),
        request.page,
        tiers=tiers,
        sort=request.sort,
        deep=request.deep,
    )


@_register_route("GET", "/projects")
def _list_projects(context: RequestContext) -> ApiResult[Any]:
    return ApiResult(search.list_projects(context.store, BOTH_TIERS))


@_register_route("GET", "/session")
def _read_session(context: RequestContext) -> ApiResult[Any]:
    return reader.build_window(context.store, context.parse_request(reader.ReaderRequest))


@_register_route("GET", "/outline")
def _read_outline(context: RequestContext) -> ApiResult[Any]:
    request = context.parse_request(reader.ReaderRequest)
    return outline.read_outline(request.open_transcript(context.store), start=0 if request.at == "end" else request.at)


@_register_route("GET", "/image")
def _read_image(context: RequestContext) -> Response:
    # A browser detects the bitmap format itself, and never interprets this MIME type as SVG or HTML.
    return Response(read.read_image(context.store, context.parse_request(_ListQuery).id), mimetype="image/png")


@_register_route("POST", "/restore/preview")
def _preview_restore(context: RequestContext) -> ApiResult[Any]:
    preview = restore.preview_restore(context.store, context.parse_request(_SelectionBody).ids)
    return ApiResult(add_side_flags(context.store, preview.data))


@_register_route("change", "/restore")
def _restore_sessions(context: RequestContext) -> ApiResult[Any]:
    request = context.parse_request(_SelectionBody)
    return outcomes.describe_restore(restore.restore_sessions(context.store, request.ids, force=request.force))


@_register_route("POST", "/delete/preview")
def _preview_delete(context: RequestContext) -> ApiResult[Any]:
    request = context.parse_request(_SelectionBody)
    preview = trash.preview_delete(context.store, delete.DeleteRequest(request.ids, tier=request.tier))
    refusals = outcomes.list_delete_refusals(preview.data.refused, deleted_count=len(preview.data.sessions))
    return ApiResult(add_side_flags(context.store, preview.data.sessions), [*refusals, *preview.notices])


@_register_route("change", "/delete")
def _delete_sessions(context: RequestContext) -> ApiResult[Any]:
    request = context.parse_request(_SelectionBody)
    return outcomes.describe_delete(
        trash.delete_sessions(context.store, delete.DeleteRequest(request.ids, tier=request.tier), request.confirmed)
    )


def _serialize_trash_item(item: TrashItem) -> dict[str, object]:
    return item.to_public_dict() | {"side": bool(item.entry and item.entry.side)}


@_register_route("GET", "/trash")
def _list_trash(context: RequestContext) -> ApiResult[Any]:
    result = trash.list_trash(context.store)
    roots, descendants = fold_families(result.data)
    families = [
        [root, *descendants.get(root.id, ())] for root in context.parse_request(_ListQuery).page.slice_items(roots)
    ]
    items = [
        _serialize_trash_item(root) | {"subagents": list(map(_serialize_trash_item, subagents))}
        for root, *subagents in families
    ]
    return ApiResult({"total": len(roots), "items": items}, result.notices)


@_register_route("POST", "/trash/restore/preview")
def _preview_trash_restore(context: RequestContext) -> ApiResult[Any]:
    items = trash.preview_trash_restore(context.store, context.parse_request(_SelectionBody).names).data
    return ApiResult(list(map(_serialize_trash_item, items)))


@_register_route("change", "/trash/restore")
def _restore_from_trash(context: RequestContext) -> ApiResult[Any]:
    request = context.parse_request(_SelectionBody)
    return outcomes.describe_restore(trash.restore_from_trash(context.store, request.names, force=request.force))


@_register_route("POST", "/trash/empty/preview")
def _preview_empty_trash(context: RequestContext) -> ApiResult[Any]:
    items = trash.preview_empty(context.store, names=context.parse_request(_SelectionBody).names).data
    return ApiResult(list(map(_serialize_trash_item, items)))


@_register_route("change", "/trash/empty")
def _empty_trash(context: RequestContext) -> ApiResult[None]:
    request = context.parse_request(_SelectionBody)
    result = trash.empty_trash(context.store, names=request.names, confirmed=set(request.confirmed))
    return ApiResult(None, [notices.DESTROYED(number=len(result.data.destroyed)), *result.notices])


@_register_route("GET", "/settings")
def _get_settings(context: RequestContext) -> ApiResult[Any]:
    result = settings.build_form(context.options)
    return ApiResult(
        msgspec.to_builtins(result.data) | {"problems": _serialize_problems(result.data.problems)}, result.notices
    )


@_register_route("POST", "/settings")
def _save_settings(context: RequestContext) -> ApiResult[Any]:
    result = settings.save_settings(context.options, context.parse_request(settings.SettingsEdit))
    return ApiResult(_serialize_problems(result.data), result.notices)


def _serialize_problems(problems: list[settings.FormProblem]) -> list[object]:
    return [
        {"key": problem.key, "rule": problem.rule, "notice": localize_notice(problem.notice)} for problem in problems
    ]
