"""Implements what all routes share: request parsing, progress tracking, error responses and notice localization."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec
from flask import Blueprint, Response, request

from pipeline.archive import ownership
from pipeline.archive.operations import trash
from pipeline.archive.store import Store
from pipeline.live.scanner import scan_live_tier
from pipeline.notices import ApiResult, Language, Notice, page as notices
from pipeline.notices.errors import InvalidInputError, LockTimeoutError, NotFoundError
from pipeline.policy.layers import GlobalOptions
from pipeline.util.credentials import mask_credentials
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.errors import ColdstoreError
from pipeline.web.tasks import RequestCancelled, Task, TaskRegistry

T = TypeVar("T")

_STATUS_BY_ERROR_TYPE = ((InvalidInputError, 400), (NotFoundError, 404), (LockTimeoutError, 409), (Exception, 500))
_SEE_DETAIL = "见技术详情"


class RequestContext:
    """The options, the store and the task of one HTTP request."""

    def __init__(self, options: GlobalOptions, tasks: TaskRegistry, task: Task) -> None:
        self.options = options
        self.tasks = tasks
        self.task = task

    @cached_property
    def store(self) -> Store:
        """Open the store once per request, so that a policy edit takes effect immediately."""
        return ownership.open_store(self.options)

    def parse_request(self, request_type: type[T]) -> T:
        """Decode the POST body or the query string as `request_type`. Raises InvalidInputError if it does not match."""
        try:
            if request.method == "POST":
                return msgspec.json.decode(request.get_data(), type=request_type)
            return msgspec.convert(
                {key: value for key, value in request.args.items() if value}, request_type, strict=False
            )
        except (ValueError, RecursionError) as error:
            raise InvalidInputError(notices.BAD_REQUEST(cause=error)) from None


Handler = Callable[[RequestContext], ApiResult[Any] | Response]


class Route(NamedTuple):
    """An API endpoint and its handler."""

    # A change is a POST that moves sessions or takes long, and whose progress a reloaded page shows again.
    kind: Literal["GET", "POST", "change"]
    path: str
    handler: Handler


def build_blueprint(options: GlobalOptions, routes: list[Route]) -> Blueprint:
    """Return a blueprint with `routes`, and with `/work`, which reports the running tasks."""
    blueprint = Blueprint("api", __name__)
    tasks = TaskRegistry()
    for route in routes:
        method = "GET" if route.kind == "GET" else "POST"
        blueprint.add_url_rule(
            route.path, method + route.path, partial(_handle_request, options, tasks, route), methods=[method]
        )
    blueprint.add_url_rule("/work", "work", lambda: _build_json_response(tasks.get_state()))
    return blueprint


def _build_json_response(document: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(document), status, mimetype="application/json")


def _handle_request(options: GlobalOptions, tasks: TaskRegistry, route: Route) -> Response:
    context = RequestContext(options, tasks, Task(changes=route.kind == "change"))
    titles = TitleLookup(lambda: context.store)
    is_disconnected = request.environ["waitress.client_disconnected"] if route.kind == "GET" else bool
    with tasks.track_task(context.task, is_disconnected):
        try:
            result = route.handler(context)
            if isinstance(result, Response):
                return result
            reply = {"data": result.data, "notices": [localize_notice(notice, titles) for notice in result.notices]}
            status = 200
        except (ColdstoreError, OSError) as error:
            reply = {"error": localize_notice(notices.build_error_notice(error), titles)}
            status = next(status for error_type, status in _STATUS_BY_ERROR_TYPE if isinstance(error, error_type))
        except RequestCancelled:
            return Response(status=204)
        if context.task.changes:
            tasks.last_reply = reply
    return _build_json_response(reply, status)


def localize_notice(notice: Notice, get_title: Callable[[str], str | None] = lambda _: None) -> dict[str, object]:
    """Return `notice` with its text in both languages, so that the page can switch language without a request."""

    def format_session_name(language: Language, session_id: str) -> str:
        title = get_title(session_id)
        return (
            f"“{title}”"
            if title
            else notices.UNTITLED(id=session_id.removeprefix("session-")[:8]).format_text(language)
        )

    causes: list[str] = []
    chinese_text = _extract_causes(notice, causes).format_text("zh", partial(format_session_name, "zh"))
    return {
        "code": notice.code,
        "action": notice.action,
        "values": notice.values,
        "text": {"en": notice.format_text("en", partial(format_session_name, "en")), "zh": chinese_text},
        "detail": {"en": "", "zh": "\n".join(causes)},
    }


def _extract_causes(notice: Notice, causes: list[str]) -> Notice:
    """Return `notice` with its cause strings moved to `causes`.

    A cause from the operating system or a library is in English, so it is shown separately from the Chinese text.
    """
    values = dict(notice.values)
    for key, value in values.items():
        if isinstance(value, Notice | dict):
            values[key] = _extract_causes(msgspec.convert(value, Notice), causes)
        elif key in ("cause", "detail") and isinstance(value, str):
            causes.append(value)
            values[key] = _SEE_DETAIL
    return Notice(notice.code, values, notice.action)


class TitleLookup:
    """Maps a session id to its title, with credentials masked.

    Each source is read only when needed, and an unreadable one yields no titles.
    """

    def __init__(self, open_store: Callable[[], Store]) -> None:
        self._titles: dict[str, str | None] = {}
        self._sources = self._read_sources(open_store)

    def __call__(self, session_id: str) -> str | None:
        while session_id not in self._titles and (titles := next(self._sources, None)) is not None:
            self._titles = titles | self._titles
        return mask_credentials(self._titles.get(session_id) or "") or None

    @staticmethod
    def _read_sources(open_store: Callable[[], Store]) -> Iterator[dict[str, str | None]]:
        with suppress_and_log(ColdstoreError, OSError):
            store = open_store()
            yield {entry.id: entry.title for entry in store.catalog.get_entries().values()}
            yield {
                session.id: session.title for session in scan_live_tier(store, set(), update_cache=False).scan.sessions
            }
            yield {item.id: item.entry.title for item in trash.list_trash_items(store) if item.entry}
