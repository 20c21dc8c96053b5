"""Decodes and dispatches the plugin's requests, and handles those that originate in DSH's host process."""

import base64
from collections.abc import Iterator
from typing import Any

import msgspec

from pipeline.documents import Document
from pipeline.notices import Language, plugin as notices
from pipeline.notices.errors import ColdstoreError, describe_error
from pipeline.plugin import panel_list, panel_reader, settings_section
from pipeline.plugin.context import TOOL_PREFIX, PluginContext, PluginRequest
from pipeline.policy.layers import GlobalOptions
from pipeline.util import clock, formatting
from pipeline.util.diagnostics import suppress_and_log

_MAX_COMMAND_HIT_COUNT = 10


class ToolRequest(PluginRequest, tag="tool"):
    """Calls an agent tool on behalf of `session`."""

    name: str
    arguments: Any
    cwd: str | None = None
    session: str | None = None

    def handle_request(self, context: PluginContext) -> object:
        """Return the tool's output text."""
        from pipeline.agent.context import AgentContext
        from pipeline.agent.tools import TOOLS

        tool = next(tool for tool in TOOLS if TOOL_PREFIX + tool.name == self.name)
        text = tool.call_tool(AgentContext(context.store, self.cwd, self.session, TOOL_PREFIX), self.arguments)
        if not tool.read_only:
            context.report_restored_sessions()
        return text


class QuestionRequest(ToolRequest, tag="question"):
    """Builds the confirmation prompt that the user sees before a tool restores a session."""

    def handle_request(self, context: PluginContext) -> object:
        """Return the prompt in both languages, because DSH selects the language."""
        from pipeline.agent.context import AgentContext
        from pipeline.agent.tools import build_restore_question

        question, title = build_restore_question(
            AgentContext(context.store, self.cwd, self.session, TOOL_PREFIX), self.arguments
        )
        return {"en": question.format_text("en", lambda _: title), "zh": question.format_text("zh", lambda _: title)}


class CommandRequest(PluginRequest, tag="command"):
    """Runs the `/coldstore` slash command with the arguments in `line`."""

    line: str

    def handle_request(self, context: PluginContext) -> object:
        """Return the command's output text and whether it failed."""
        match self.line.split():
            case verb, *words if verb.lower() == "search" and words:
                return {"text": "\n".join(_format_hits(context, " ".join(words))), "failed": False}
            case verb, *names if verb.lower() == "restore" and names:
                restored_ids, failures = context.restore_sessions(names)
                restored = [context.format_notice(notices.RESTORED(id=session_id)) for session_id in restored_ids]
                return {"text": "\n".join(failures + restored), "failed": bool(failures)}
        return {"text": context.format_notice(notices.USAGE()), "failed": True}


def _format_hits(context: PluginContext, query: str) -> Iterator[str]:
    from pipeline.api.search import search_sessions
    from pipeline.search.listing import Filters, Page

    result = search_sessions(context.store, [query], Filters(set()), Page(_MAX_COMMAND_HIT_COUNT))
    context.add_search_notices(result.notices)
    yield context.format_notice(notices.FOUND(n=result.data.total))
    for hit in result.data.results:
        remarks = [] if hit.is_hit else [context.format_notice(notices.PARTIAL_MATCH())]
        title = formatting.to_single_line(hit.title or hit.id)
        yield "\n" + " · ".join([title, clock.format_local_time(hit.active_at), *remarks])
        yield formatting.to_single_line(hit.snippet)
        yield f"/coldstore restore {formatting.to_single_line(hit.id)}"


class ReferencesRequest(PluginRequest, tag="references"):
    """Restores the cold sessions that a prompt's @-references name."""

    encoded: list[str]
    origin: str | None = None

    def handle_request(self, context: PluginContext) -> object:
        """Return the error text for the sessions that stay cold or are in the trash, or an empty string."""
        # A subagent's prompt is written by an agent, which must not restore without confirmation.
        if self.origin == "subagent":
            return ""
        ids = set(_decode_references(self.encoded))
        if trash_messages := context.describe_trashed_sessions(ids):
            return " ".join(trash_messages)
        cold_ids = context.filter_cold_only_ids(ids)
        try:
            return " ".join(context.restore_sessions(cold_ids)[1]) if cold_ids else ""
        except (ColdstoreError, OSError) as error:
            return _format_error(context, error)


def _decode_references(encoded: list[str]) -> Iterator[str]:
    for reference in encoded:
        # DSH reports a malformed reference itself.
        with suppress_and_log(ValueError):
            yield msgspec.json.decode(base64.urlsafe_b64decode(reference + "=="), type=str)


class MovesRequest(PluginRequest, tag="moves"):
    """Reports the sessions that were removed or restored since DSH started."""

    def handle_request(self, context: PluginContext) -> object:
        """Return the paths whose modification means that the request must be repeated."""
        from pipeline.api import moves
        from pipeline.dsh import plugin_installation

        context.moves += moves.list_removed_sessions(context.store, context.started_at)
        context.report_restored_sessions()
        if problem := plugin_installation.get_plugin_state(context.store.home.path).problem:
            context.notices.append(problem)
        return list(map(str, moves.list_watched_paths(context.store)))


class DeletionsRequest(PluginRequest, tag="deletions"):
    """Applies the deletions that the plugin has queued."""

    def handle_request(self, context: PluginContext) -> object:
        """Add a notice for each session that stays cold. The reply has no data."""
        from pipeline.api.moves import apply_deletions

        context.notices += apply_deletions(context.store)
        return None


class _Envelope(Document):
    home: str
    cold: str | None
    policy: str | None
    language: Language
    started_at: int
    request: (
        ToolRequest
        | QuestionRequest
        | CommandRequest
        | ReferencesRequest
        | MovesRequest
        | DeletionsRequest
        | panel_list.ListRequest
        | panel_list.ContinueRequest
        | panel_list.RestoreRequest
        | panel_reader.ReadRequest
        | panel_reader.OutlineRequest
        | settings_section.StatisticsRequest
        | settings_section.PageRequest
    )


def handle_line(line: bytes) -> dict[str, object]:
    """Return the reply to the JSON request in `line`: either `error`, or `data`, `notices` and `moves`."""
    try:
        envelope = msgspec.json.decode(line, type=_Envelope)
    except msgspec.DecodeError as error:
        return {"error": f"{notices.OTHER_VERSION()} ({error})"}
    context = PluginContext(
        GlobalOptions(envelope.home, envelope.cold, envelope.policy), envelope.language, envelope.started_at
    )
    try:
        data = envelope.request.handle_request(context)
    except (ColdstoreError, OSError) as error:
        return {"error": _format_error(context, error)}
    return {"data": data, "notices": list(map(context.format_notice, context.notices)), "moves": context.moves}


def _format_error(context: PluginContext, error: Exception) -> str:
    notice = getattr(error, "notice", None)
    return formatting.replace_surrogates(context.format_notice(notice) if notice else describe_error(error))
