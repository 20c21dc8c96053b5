"""Classifies the `source` of a `user/message` event, which DSH also uses for injected context and agent messages."""

import re
from functools import lru_cache
from typing import Any, Literal

# "task" is a prompt that a reminder or a webhook submitted. "context" is text that DSH or a plugin injected.
SenderType = Literal["person", "agent", "task", "context"]

_CONTEXT_KINDS = (
    *("action-cards", "agent-instructions", "compact-basic", "compact-checkpoint", "cordis-host-runner"),
    *("cua-activity", "cua-held-inputs", "cua-inputs-released", "dsh-session-title-llm", "goal", "hooks-claude-code"),
    *("hooks-codex", "latest-reminder", "model-selection", "plan-mode", "plugin-reference", "ptc-mode"),
    *("repeat-tool-reminder", "runtime-context", "session-auto-resume", "session-reference", "skill-catalog"),
    *("skill-invocation", "subagent-settled", "time-context", "timeline-priority", "tmux-context", "todo-reminder"),
    *("tool-cordis", "tool-goal", "tool-jobs", "tool-registry", "user-approval", "working-directory"),
)
LATE_REPLY_KIND = "user-question-reply"
REMINDER_KIND = "schedule"
# The empty message that DSH logs when a person presses Retry.
RETRY_KIND = "retry"
_TEAM_KIND = "team-message"
# Every source kind that DSH's own packages write, from 0.1.0 to 0.4.1.
_SENDER_TYPES: dict[str, SenderType] = {
    **dict.fromkeys(("user", "im", LATE_REPLY_KIND, RETRY_KIND), "person"),
    **dict.fromkeys(("agent-message", "coordinator", "subagent-report", _TEAM_KIND), "agent"),
    **dict.fromkeys((REMINDER_KIND, "webhook"), "task"),
    **dict.fromkeys(_CONTEXT_KINDS, "context"),
}
# Not every chat plugin sets `form: "relay"`, so the plugin's name is matched too.
_CHAT_PLUGIN_PATTERN = (
    r"(?i)(?<![a-z])"
    r"(?:bridge|im|feishu|lark|wechat|weixin|wecom|dingtalk|qq|qqbot|onebot|telegram|discord|slack|whatsapp)(?![a-z])"
)
MAX_NAME_LENGTH = 200


def get_producer_name(source: dict[str, Any]) -> str:
    """Return the name of what wrote `source`. Before v4 most producers have the kind `plugin` and a `plugin` field."""
    name = source.get("plugin")
    if source.get("kind") == "user" or type(name) is not str or not name:
        name = source.get("kind")
    return name[:MAX_NAME_LENGTH] if type(name) is str and name else "?"


def classify_source(source: Any) -> SenderType:
    """Return who sent a message with this `source`. An unknown kind is classified by its `form` and its name."""
    if type(source) is not dict:
        return "context"
    name, form = get_producer_name(source), source.get("form")
    if sender_type := _SENDER_TYPES.get(name):
        return sender_type
    if form == "relay" or (not form and _is_chat_plugin(name)):
        return "agent" if "senderSessionId" in source else "person"
    return "context"


def get_sender_session_id(source: dict[str, Any]) -> Any:
    """Return the id of the session whose agent sent the message, or None if `source` has none."""
    return source.get("senderId" if source.get("kind") == _TEAM_KIND else "senderSessionId")


def find_unknown_kind(source: Any) -> str | None:
    """Return the kind of `source` if it is neither one of DSH's known kinds, a plugin's, nor a relayed message."""
    if type(source) is not dict or classify_source(source) != "context":
        return None
    name = get_producer_name(source)
    is_plugin = str(source.get("kind")).partition(":")[0] == "plugin"
    return None if is_plugin or name in _SENDER_TYPES else name


@lru_cache(maxsize=256)
def _is_chat_plugin(name: str) -> bool:
    return bool(re.search(_CHAT_PLUGIN_PATTERN, name))
