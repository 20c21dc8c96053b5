"""Describes the agent that calls a tool, and finds sessions within its scope."""

from dataclasses import dataclass
from functools import cached_property

from pipeline.agent import quoting
from pipeline.agent.scope import ProjectScope
from pipeline.archive.session_lookup import LocatedSession, list_all_sessions
from pipeline.archive.store import Store
from pipeline.dsh import names, sqlite_backend
from pipeline.dsh.facts import read_cwd
from pipeline.dsh.log import UnreadableSessionError
from pipeline.dsh.session import SessionDirectory
from pipeline.notices.errors import InvalidInputError, NotFoundError
from pipeline.search.listing import Filters
from pipeline.util import paths
from pipeline.util.diagnostics import suppress_and_log


@dataclass(frozen=True)
class AgentContext:
    """The store, working directory and session of the agent that calls a tool."""

    store: Store
    cwd: str | None
    # The agent's own session. Searches exclude it, because it contains the query and would rank first.
    session: str | None = None
    # The prefix of the tool names in the agent's host.
    prefix: str = ""

    @cached_property
    def scope(self) -> Filters:
        """Return the filters that agentScope imposes. Raise InvalidInputError if they need a cwd and there is none."""
        if self.store.policy.agent_scope == "all":
            return Filters(set())
        if not self.cwd:
            raise InvalidInputError(
                "Only sessions of your own directory may be used, and your session has no directory."
            )
        cwd = self._read_current_cwd(self.cwd)
        return Filters(set(), cwds=frozenset([cwd]), cwd_matcher=ProjectScope(cwd).contains_cwd)

    def _read_current_cwd(self, header_cwd: str) -> str:
        """Return the directory that the agent's own log last changed to, or `header_cwd` if there is no such log."""
        if not self.session:
            return header_cwd
        directory = (
            self.store.home.live_root / names.get_project_name(header_cwd) / names.get_directory_name(self.session)
        )
        with suppress_and_log(UnreadableSessionError, OSError):
            return read_cwd(SessionDirectory(paths.to_extended_path(directory)).open_log()) or header_cwd
        return header_cwd

    @property
    def scope_description(self) -> str:
        """Return the scope as a phrase for messages."""
        return "in any directory" if self.scope.cwds is None else "in this directory's project"


def find_session(agent: AgentContext, name: str, tier: str | None) -> LocatedSession:
    """Return the session whose id starts with `name`.

    A session out of scope is treated as nonexistent, so that its id is not disclosed.
    """
    prefixes = (name, f"session-{name}") if name else ()
    candidates = [session for session in list_all_sessions(agent.store, tier) if session.id.startswith(prefixes)]
    allowed = [session for session in candidates if _is_in_scope(agent, session)]
    matches = [session for session in allowed if session.id == name] or allowed
    if not matches:
        if tier != "cold":
            sqlite_backend.require_log_backend(agent.store.home.live_root)
        raise NotFoundError(
            f"No session {agent.scope_description} has the id {quoting.quote_label(name)}. Use {agent.prefix}search."
        )
    if len({session.id for session in matches}) > 1:
        raise InvalidInputError(f"Several ids start with {quoting.quote_label(name)}. Give the whole id.")
    if len({session.tier for session in matches}) > 1:
        raise InvalidInputError("A live and a cold session both have this id. Say which with tier.")
    return matches[0]


def _is_in_scope(agent: AgentContext, session: LocatedSession) -> bool:
    if agent.scope.cwds is None:
        return True
    if session.tier == "cold":
        entry = agent.store.catalog.get_entries().get(session.key)
        return entry is not None and agent.scope.accepts_session(session.id, entry.cwd, 0)
    with suppress_and_log(UnreadableSessionError, OSError):
        return agent.scope.accepts_session(session.id, read_cwd(session.session.open_log()), 0)
    return False
