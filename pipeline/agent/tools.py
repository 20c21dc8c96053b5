"""Defines the search, read and restore tools that agents call through DSH's plugin or MCP.

Each result is plain text, far below the 50,000 characters at which DSH truncates one. By default, one search and one
read together have at most 6,000 characters.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from pipeline.agent import quoting, read, search
from pipeline.agent.context import AgentContext, find_session
from pipeline.archive.session_lookup import LocatedSession, list_cold_names
from pipeline.notices import Notice, plugin as notices
from pipeline.notices.errors import ColdstoreError, InvalidInputError, NotFoundError, describe_error
from pipeline.util import formatting
from pipeline.util.credentials import mask_credentials


class _RestoreArguments(msgspec.Struct):
    id: str


def _restore_session(agent: AgentContext, arguments: _RestoreArguments) -> Iterator[str]:
    from pipeline.api.restore import restore_sessions

    session = _find_cold_session(agent, arguments.id)
    report = restore_sessions(agent.store, list_cold_names(agent.store, [session.key])).data
    # Other family members may be out of scope, so they are only counted.
    if any(outcome.id == session.id and outcome.outcome == "restored" for outcome in report.sessions):
        relative_count = len(report.sessions) - len(report.failures) - 1
        suffix = f", with {relative_count} more of its family" if relative_count else ""
        yield f"Restored {quoting.quote_text(session.id)}{suffix}."
    else:
        causes = (
            outcome.notice.format_text() for outcome in report.failures if outcome.id == session.id and outcome.notice
        )
        raise ColdstoreError(f"{quoting.quote_text(session.id)} was not restored. {next(causes, '')}")


def build_restore_question(agent: AgentContext, arguments: Mapping[str, Any]) -> tuple[Notice, str]:
    """Return the confirmation prompt for a restore, and the session's title.

    A session out of scope raises an error before the user is asked.
    """
    session = _find_cold_session(agent, _parse_arguments(arguments, _RestoreArguments).id)
    title = mask_credentials(agent.store.catalog.get_entries()[session.key].title or "")
    return notices.ASK_TO_RESTORE(id=session.id), formatting.to_single_line(title or session.id)[
        : quoting.MAX_LABEL_LENGTH
    ]


def _find_cold_session(agent: AgentContext, name: str) -> LocatedSession:
    try:
        return find_session(agent, name, "cold")
    except NotFoundError:
        raise InvalidInputError(
            f"{quoting.quote_text(find_session(agent, name, 'live').id)} is live, so it needs no restoring."
        ) from None


def _parse_arguments(arguments: Mapping[str, Any], argument_type: Any) -> Any:
    try:
        return msgspec.convert(arguments, argument_type, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"Bad arguments: {str(error)[: quoting.MAX_LABEL_LENGTH]}.") from None


@dataclass(frozen=True)
class Tool:
    """A tool's name, description, parameters and handler."""

    name: str
    description: str
    parameters: dict[str, dict[str, Any]]
    argument_type: type[msgspec.Struct]
    handler: Callable[[AgentContext, Any], Iterator[str]]
    read_only: bool = True

    @property
    def schema(self) -> dict[str, Any]:
        """Return the JSON Schema of the tool's arguments."""
        required = [field.name for field in msgspec.structs.fields(self.argument_type) if field.required]
        return {"type": "object", "properties": self.parameters, "required": required}

    def call_tool(self, agent: AgentContext, arguments: Mapping[str, Any]) -> str:
        """Run the tool and return its text. Credentials are masked in the text and in any ColdstoreError."""
        try:
            return mask_credentials("\n".join(self.handler(agent, _parse_arguments(arguments, self.argument_type))))
        except (ColdstoreError, OSError) as error:
            notice = getattr(error, "notice", None)
            raise ColdstoreError(mask_credentials(notice.format_text() if notice else describe_error(error))) from None


_ID_PARAMETER = {"type": "string", "description": "A session's id, from a search."}
TOOLS = (
    Tool(
        "search",
        "Search the user's earlier DeepSeek Harness sessions, archived (cold) and live. Use it when the user refers to "
        "earlier work, or when a decision, a fix or an error may have come up before. Gives dated sessions, best "
        "first, with the positions of their best passages. Words are not translated, and a session may be in English "
        "or Chinese: ask in both languages with `queries`. With `file`, `since` or `until`, no words are needed.",
        {
            "query": {"type": "string", "description": "A whole question or a few words."},
            "queries": {
                "type": "array",
                "items": {"type": "string"},
                "description": f"Up to {search.MAX_QUERY_COUNT} wordings or translations, whose results are merged.",
            },
            "since": {"type": "string", "description": "Active then or later, like 2027-01-31, 2027-01 or 30d."},
            "until": {"type": "string", "description": "Active then or earlier."},
            "role": {
                "type": "string",
                "enum": ["user", "assistant", "reasoning", "tool", "output"],
                "description": "Only in these messages. `tool` is commands and edits; `output` is slow.",
            },
            "file": {"type": "string", "description": "Only sessions that changed this file: a name or a path."},
            "page": {"type": "integer", "description": "From 1."},
        },
        search.SearchArguments,
        search.run_search,
    ),
    Tool(
        "read",
        "Read an earlier session around a position: its prompts and answers, and a line for each tool call. Give the "
        "position of a call to see its arguments and output. A cold session need not be restored.",
        {
            "id": _ID_PARAMETER,
            "around": {
                "type": "integer",
                "description": "A message's position, from a search. `grep` and `outline` start there. Default: 0.",
            },
            "grep": {"type": "string", "description": "Only the messages with all these words, tool output included."},
            "outline": {"type": "boolean", "description": "Only the prompts, files changed and commands run."},
            "offset": {"type": "integer", "description": "Where to go on in a message that was cut."},
            "length": {
                "type": "integer",
                "description": f"Characters to return: {read.DEFAULT_LENGTH} by default, at most {read.MAX_LENGTH}.",
            },
            "tier": {"type": "string", "enum": ["live", "cold"], "description": "Only for an id that is in both."},
        },
        read.ReadArguments,
        read.run_read,
    ),
    Tool(
        "restore",
        "Put a cold session back in the user's session list, so that they can continue it. The user is asked first.",
        {"id": _ID_PARAMETER},
        _RestoreArguments,
        _restore_session,
        read_only=False,
    ),
)
