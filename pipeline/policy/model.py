"""Defines every policy key. The validator, the schema, the reference page and the output of `init` derive from it.

The types are plain, so that a command with a cached policy does not import the validator.
"""

import re
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta

SECRET_KEYS = ("notifyUrls", "heartbeatUrl", "backupRepository")
PATH_KEYS = ("coldRoot", "liveRoot", "storageRoot", "workdir", "backupPasswordFile", "backupEnvFile")
BACKUP_KEYS = ("backupRepository", "backupPasswordFile", "backupEnvFile")

# Each label selects the constraints that `validation` applies.
Days = Annotated[float, "days"]
# For a key whose null differs from its absence.
OptionalDays = Days | None | msgspec.UnsetType
Count = Annotated[int, "count"]
Size = Annotated[int, "size"]
Text = Annotated[str, "text"]
HttpUrl = Annotated[str, "HTTP URL"]
Urls = list[Text]
Scope = Literal["project", "all"]


class Rule(msgspec.Struct, rename="camel", frozen=True, kw_only=True):
    """A condition on sessions, with either their retention periods or an instruction to keep them."""

    cwd: Annotated[Text | None, Meta(description="A glob on the session's directory. `dir/**` also matches `dir`.")] = (
        None
    )
    archived: Annotated[bool | None, Meta(description="Whether the session is archived in DSH.")] = None
    retain_days: Annotated[Days | None, Meta(description="Replaces `retainDays` for the sessions that match.")] = None
    keep: Annotated[bool | None, Meta(description="True keeps the sessions that match live for good.")] = None
    delete_after_days: Annotated[
        OptionalDays, Meta(description="Replaces `deleteAfterDays` for the sessions that match; `null` never deletes.")
    ] = msgspec.UNSET

    @property
    def forbids_deletion(self) -> bool:
        """Return whether the sessions that match never expire."""
        return bool(self.keep) or self.delete_after_days is None


Rules = list[Rule]


class Policy(msgspec.Struct, rename="camel", frozen=True, kw_only=True):
    """What coldstore moves, and where."""

    dry_run: Annotated[
        bool, Meta(description="While true, a sweep changes no session. `restore` and `delete` still act.")
    ] = True
    retain_days: Annotated[Days, Meta(description="Days that a session stays live after its last prompt.")] = 7.0
    min_idle_ms: Annotated[Count, Meta(description="Milliseconds without any event before a session may move.")] = (
        3_600_000
    )
    keep_pinned: Annotated[bool, Meta(description="Keep sessions that are pinned in DSH.")] = True
    keep_starred: Annotated[bool, Meta(description="Keep sessions marked with `coldstore star`.")] = True
    keep_unread: Annotated[
        bool, Meta(description="Keep sessions run outside the web UI until opened or marked read.")
    ] = True
    keep_goals: Annotated[bool, Meta(description="Keep sessions whose goal is active, paused or blocked.")] = True
    keep_todos: Annotated[bool, Meta(description="Keep sessions with an unfinished todo.")] = True
    keep_scheduled: Annotated[bool, Meta(description="Keep sessions that an active or paused reminder points at.")] = (
        True
    )
    keep_subagents: Annotated[
        bool, Meta(description="Keep subagents live. When false, they move with their parent.")
    ] = True
    keep_named: Annotated[bool, Meta(description="Keep sessions whose id a caller chose and may ask for again.")] = True
    keep_referenced: Annotated[
        bool, Meta(description="Keep sessions that a plugin's own JSON or YAML file in the home names.")
    ] = True
    max_hold_days: Annotated[
        Days | None,
        Meta(description="Days of idleness after which `unread`, `goal` and `todo` stop holding a session."),
    ] = None
    rules: Annotated[
        Rules, Meta(description="The first rule that matches a session sets its periods or keeps it.")
    ] = []
    max_live_sessions: Annotated[
        Count | None, Meta(description="Freeze early, oldest first, down to this many sessions.")
    ] = None
    max_live_bytes: Annotated[Size | None, Meta(description="The same for size: bytes, or text such as `500 MiB`.")] = (
        None
    )
    delete_after_days: Annotated[
        Days | None,
        Meta(description="A sweep moves a cold family to the trash once its newest member has been idle this long."),
    ] = None
    empty_trash_after_days: Annotated[
        Days | None,
        Meta(description="A sweep permanently destroys items after this long in the trash, unless quarantined."),
    ] = None
    cold_root: Annotated[Text | None, Meta(description="The cold tier. Default: `<home>/coldstore`.")] = None
    live_root: Annotated[Text | None, Meta(description="DSH's sessions. Default: `<home>/sessions`.")] = None
    storage_root: Annotated[
        Text | None, Meta(description="DSH's pins, reminders and cache. Default: `<home>/storages`.")
    ] = None
    workdir: Annotated[Text | None, Meta(description="Batches and caches. Default: the cold root.")] = None
    index_cold: Annotated[bool, Meta(description="Keep a search index. When false, `search` reads the logs.")] = True
    pack_after_days: Annotated[
        Days | None,
        Meta(description="A sweep packs the cold sessions that have been idle this long; `null` never packs."),
    ] = 30.0
    agent_scope: Annotated[
        Scope, Meta(description="What an agent may find: `project`, the sessions of its own project, or `all`.")
    ] = "project"
    backup_repository: Annotated[Text | None, Meta(description="The restic repository that a sweep backs up to.")] = (
        None
    )
    backup_live: Annotated[
        bool, Meta(description="The backup also holds the live sessions, and DSH's pins, workspaces and reminders.")
    ] = True
    backup_password_file: Annotated[Text | None, Meta(description="The file with that repository's password.")] = None
    backup_env_file: Annotated[
        Text | None, Meta(description="A file of `NAME=value` lines for restic, such as the keys for S3.")
    ] = None
    notify_on_sweep: Annotated[bool, Meta(description="Send a summary when a sweep moved something or failed.")] = True
    notify_urls: Annotated[
        Urls, Meta(description="Apprise URLs that get the summary too. They are treated as secrets.")
    ] = []
    heartbeat_url: Annotated[
        HttpUrl | None, Meta(description="Requested after each scheduled sweep that succeeded. It is a secret.")
    ] = None
    sweep_on_boot: Annotated[bool, Meta(description="A scheduled sweep is due after each start of the machine.")] = True
    sweep_interval_minutes: Annotated[
        Count, Meta(description="Minutes between scheduled sweeps; 0 turns that off.")
    ] = 720
    keep_batches: Annotated[Count, Meta(description="How many batches that moved something are kept.")] = 100

    @property
    def deletes_sessions(self) -> bool:
        """Return whether the policy or any of its rules sets `deleteAfterDays` to a number."""
        periods = (self.delete_after_days, *(rule.delete_after_days for rule in self.rules))
        return any(days not in (None, msgspec.UNSET) for days in periods)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-compatible values by YAML key, secrets included."""
        values: dict[str, Any] = msgspec.to_builtins(self)
        return values

    def to_public_dict(self) -> dict[str, Any]:
        """Return the JSON-compatible values by YAML key, without `SECRET_KEYS`."""
        return {key: value for key, value in self.to_dict().items() if key not in SECRET_KEYS}

    def __repr__(self) -> str:
        return f"Policy({self.to_public_dict()})"


def list_keys(section: type[msgspec.Struct]) -> list[tuple[msgspec.structs.FieldInfo, Any, str]]:
    """Return each field of `section` with the type of its value and its description."""
    keys = []
    for field in msgspec.structs.fields(section):
        value_type, *labels, meta = get_args(field.type)
        keys.append((field, Annotated[value_type, *labels] if labels else value_type, meta.description))
    return keys


KEYS_BY_FIELD_NAME = dict(zip(Policy.__struct_fields__, Policy.__struct_encode_fields__, strict=True))
VALUE_TYPES = {field.encode_name: value_type for field, value_type, _ in list_keys(Policy)}
DESCRIPTIONS = {field.encode_name: description for field, _, description in list_keys(Policy)}
RULE_DESCRIPTIONS = {field.encode_name: description for field, _, description in list_keys(Rule)}


def redact_url(text: str) -> str:
    """Truncate `text` after a URL scheme and at 80 characters. A notification URL is secret under any key."""
    return re.sub(r"(?s)://.*", "://…", text)[:80]


def strip_url_credentials(text: str) -> str:
    """Remove the user name and password from each URL in `text` that contains a password."""
    return re.sub(r"//[^/\s]*:\S*@", "//", text)
