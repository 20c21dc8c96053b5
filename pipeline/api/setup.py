"""Writes the policy file: an initial one that suits the home, with the reason for each value, and later edits."""

import json
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from pipeline.archive import ownership
from pipeline.archive.check.warnings import list_former_root_warnings
from pipeline.archive.store import Store
from pipeline.batch.model import Batch, SessionFacts
from pipeline.documents import Document
from pipeline.dsh import plugin_installation
from pipeline.legacy_plugin import files as plugin_files, loading
from pipeline.live.scanner import scan_live_tier
from pipeline.notices import ApiResult, Notice, sweep as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.notices.plugin import SUGGESTED
from pipeline.policy import layers, yaml_file
from pipeline.policy.model import DESCRIPTIONS, Policy
from pipeline.policy.validation import validate_policy, validate_values
from pipeline.retention.rules import classify_sessions
from pipeline.util.filesystem import make_directory, write_atomically

_HEADING = "# The coldstore policy. A key that is left out has the default that is shown.\n"
_EXAMPLES = {"rules": '\n#   - {cwd: "~/scratch/**", retainDays: 1}\n#   - {archived: true, retainDays: 0}'}


class InitResult(Document):
    """The outcome of `initialize_home`."""

    policy: str
    written: bool
    cold_root: str
    # By key: why its value was chosen.
    reasons: dict[str, str] = msgspec.field(default_factory=dict)
    notes: list[str] = msgspec.field(default_factory=list)


def initialize_home(options: layers.GlobalOptions, *, adopt: bool = False) -> ApiResult[InitResult]:
    """Create the cold root, and write a policy unless one exists. `adopt` takes over another home's cold root."""
    path = options.policy_path
    is_new = not path.exists()
    store = Store(layers.load_settings(options, use_policy_file=not is_new))
    store.home.require_home()
    plugin_values = validate_values(
        plugin_files.convert_to_policy(loading.read_plugin_settings(store.home.path)),
        "The plugin's row in cordis.patch.yml",
    )
    if is_new and plugin_values.get("coldRoot") and not store.policy.cold_root:
        store = Store(
            layers.load_settings(
                layers.GlobalOptions(options.home, plugin_values["coldRoot"], options.policy), use_policy_file=False
            )
        )
    ownership.check_placement(store)
    if not adopt:
        ownership.check_owner(store, allow_missing_root=True)
    make_directory(store.root)
    ownership.claim_root(store, adopt=adopt)
    result = InitResult(policy=str(path), written=is_new, cold_root=str(store.root))
    messages: list[Notice] = []
    if is_new:
        values = _select_initial_values(store, plugin_values, messages)
        write_atomically(path, render_policy(values).encode())
        result.reasons = {key: reason for key, (_, reason) in values.items()}
    elif (
        options.cold
        and Store(layers.load_settings(layers.GlobalOptions(options.home, None, options.policy))).root != store.root
    ):
        messages.append(notices.COLD_ROOT_NOT_IN_POLICY(root=store.root))
    messages += list_former_root_warnings(store)
    if profiles := loading.list_loading_profiles(store.home.path):
        messages.append(notices.PLUGIN_STILL_LOADED(steps=loading.describe_removal_steps(profiles)))
    if not plugin_installation.is_installed(store.home.path):
        messages.append(SUGGESTED())
    result.notes = list(map(str, messages))
    return ApiResult(result, messages)


def _select_initial_values(
    store: Store, plugin_values: dict[str, Any], messages: list[Notice]
) -> dict[str, tuple[Any, str]]:
    values = {
        key: (value, "Taken from the plugin's row in cordis.patch.yml.")
        for key, value in plugin_values.items()
        if key not in ("coldRoot", "notifyUrls", "heartbeatUrl")
    }
    for key, value in store.policy.to_public_dict().items():
        if source := store.settings.sources.get(key):
            values[key] = value, f"Taken from {source}."
    values["dryRun"] = True, "Look at what `coldstore sweep` would move, then set this to false."
    sessions = []
    try:
        sessions = scan_live_tier(store, store.catalog.get_ids()).scan.sessions
    except InvalidInputError as error:
        messages.append(error.notice or notices.REMARK(text=error))
    return values | _recommend_values(sessions, store.policy)


def _recommend_values(sessions: list[SessionFacts], policy: Policy) -> dict[str, tuple[Any, str]]:
    """Return the values, with reasons, by which an initial policy freezes more than the defaults do."""
    recommended: dict[str, tuple[Any, str]] = {
        "keepSubagents": (False, "Subagents are often most of a home, and they come back with their parent.")
    }
    if policy.max_hold_days is None:
        recommended["maxHoldDays"] = 90, "Otherwise one forgotten todo keeps its whole family live for good."
    if sessions and not any(facts.from_web for facts in sessions):
        recommended["keepUnread"] = False, "No session here came from the web UI, so none would ever count as read."
    return recommended


def list_init_suggestions(store: Store, batch: Batch) -> list[Notice]:
    """Return a notice if the initial policy would freeze more than `batch`, which ran without a policy file."""
    assert batch.scan
    recommended = {key: value for key, (value, _) in _recommend_values(batch.scan.sessions, store.policy).items()}
    decisions = classify_sessions(
        batch.scan, validate_policy(batch.policy | recommended, "The first policy"), batch.now
    )
    additional_ids = {decision.id for decision in decisions if decision.action == "freeze"}.difference(
        batch.get_planned_causes()
    )
    total_bytes = sum(facts.size for facts in batch.scan.sessions if facts.id in additional_ids)
    return [notices.INIT_WOULD_FREEZE_MORE(sessions=len(additional_ids), size=total_bytes)] if additional_ids else []


def render_policy(values: dict[str, tuple[Any, str]]) -> str:
    """Return a policy file that describes every key. `values` maps the keys to set to their value and reason."""
    defaults, blocks = Policy().to_dict(), [_HEADING]
    for key, description in DESCRIPTIONS.items():
        value, reason = values.get(key, (defaults[key], ""))
        comment = textwrap.fill(f"{description} {reason}", 100, initial_indent="# ", subsequent_indent="# ")
        value_text = json.dumps(yaml_file.simplify_value(value), ensure_ascii=False)
        is_set = key in values or key == "retainDays"
        blocks.append(
            f"{comment}\n{key}: {value_text}\n"
            if is_set
            else f"{comment}\n# {key}:{_EXAMPLES.get(key, ' ' + value_text)}\n"
        )
    return "\n".join(blocks)


def edit_policy_file(path: Path, edit: Callable[[str], str]) -> None:
    """Replace the text of the file at `path` with `edit(text)`, and keep its encoding and line endings.

    `edit` gets and returns text with LF line endings, and a missing file counts as empty. Nothing is written if
    `edit` raises or returns invalid YAML.
    """
    content = path.read_bytes() if path.exists() else b""
    encoding = json.detect_encoding(content)
    newline = "\r\n" if b"\r" in content else "\n"
    text = edit(content.decode(encoding).replace("\r\n", "\n"))
    yaml_file.parse_yaml(text, str(path))
    write_atomically(path, text.replace("\n", newline).encode(encoding))
