"""Presents the policy file as a form, and saves the form's edits without changing the rest of the file."""

import hashlib
import json
import os
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import msgspec

from pipeline.api.setup import edit_policy_file, initialize_home
from pipeline.documents import Document
from pipeline.notices import ApiResult, Notice, page as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.policy import editing, layers, yaml_file
from pipeline.policy.layers import GlobalOptions
from pipeline.policy.model import DESCRIPTIONS, PATH_KEYS, RULE_DESCRIPTIONS, SECRET_KEYS, VALUE_TYPES, Policy
from pipeline.policy.validation import validate_policy
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.errors import ColdstoreError

# A changed root would hide sessions with one click, and the other excluded keys hold or locate secrets.
EDITABLE_KEYS = [key for key in DESCRIPTIONS if key not in (*PATH_KEYS, *SECRET_KEYS)]

FieldKind = Literal["switch", "choice", "days", "size", "count", "rules"]
_ADVICE_BY_KIND = {
    "switch": notices.NEEDS_SWITCH,
    "choice": notices.NEEDS_CHOICE,
    "days": notices.NEEDS_DAYS,
    "size": notices.NEEDS_SIZE,
    "count": notices.NEEDS_COUNT,
    "rules": notices.NEEDS_RULES,
}


class RuleRow(Document):
    """One retention rule as the form edits it."""

    cwd: str = ""
    archived: bool | None = None
    keep: bool | None = None
    retain_days: str = ""
    # The rule's index in the file, or None for a new rule.
    origin: int | None = None
    # Empty if the rule lacks the key, and None if it never deletes.
    delete_after_days: str | None = ""


FieldValue = bool | str | list[RuleRow]


class FormField(Document):
    """One editable policy key with its input type and value."""

    key: str
    kind: FieldKind
    description: str
    # The value in the file, or else the default.
    value: FieldValue
    choices: list[str]
    optional: bool
    # The environment variable that overrides the file, and the effective value.
    variable: str | None
    in_force: Any


class FormProblem(Document):
    """An invalid value. `rule` is the index of the rule, if the key is `rules`."""

    key: str
    notice: Notice
    rule: int | None = None


class SettingsForm(Document):
    """The fields of the policy file, and the problems found in it."""

    path: str
    # Changes with the rules in the file, to which each `RuleRow.origin` refers.
    version: str
    fields: list[FormField]
    problems: list[FormProblem]
    # Keys in the file that the policy does not have.
    unknown: list[str]


class SettingsEdit(Document):
    """The values to set and the unknown keys to remove."""

    # The `version` of the form in which the rules were edited.
    version: str = ""
    changes: dict[str, FieldValue] = {}
    remove: list[str] = []


def initialize_policy(options: GlobalOptions) -> list[Notice]:
    """Write the policy that `init` would write, unless one exists.

    A failure is returned as a notice, because the cold tier can be read without a policy.
    """
    if os.path.lexists(options.policy_path):
        return []
    try:
        initialize_home(options)
    except (ColdstoreError, OSError) as error:
        return [notices.build_error_notice(error)]
    return [notices.POLICY_STARTED()]


def build_form(options: GlobalOptions) -> ApiResult[SettingsForm]:
    """Return the form for the policy file. Invalid values and unknown keys are reported in the form."""
    path = options.policy_path
    file_values, unknown_keys = _read_policy_values(path)
    problems = [
        problem for key in EDITABLE_KEYS if key in file_values for problem in _find_file_problems(key, file_values[key])
    ]
    try:
        settings, load_errors = layers.load_settings(options), []
    except InvalidInputError as error:
        settings = layers.Settings(options, Policy(), {})
        load_errors = [] if problems or unknown_keys else [notices.build_error_notice(error)]
    effective_values, defaults, fields = settings.policy.to_public_dict(), Policy().to_public_dict(), []
    for key in EDITABLE_KEYS:
        source = settings.sources.get(key, "")
        variable = source if source.startswith("$") else None
        value = _to_form_value(key, file_values.get(key, (defaults if variable else effective_values)[key]))
        fields.append(
            FormField(
                key,
                _get_field_kind(key),
                DESCRIPTIONS[key],
                value,
                _list_choices(key),
                _is_valid_value(key, None),
                variable,
                effective_values[key],
            )
        )
    return ApiResult(SettingsForm(str(path), _hash_rules(file_values), fields, problems, unknown_keys), load_errors)


def save_settings(options: GlobalOptions, edit: SettingsEdit) -> ApiResult[list[FormProblem]]:
    """Save all of `edit`, or save nothing and return the invalid values.

    Raises InvalidInputError if a key cannot be edited in the form, or if rules are edited and those in the file have
    changed since `edit.version`.
    """
    path = options.policy_path
    file_values, unknown_keys = _read_policy_values(path)
    if forbidden_keys := sorted({*edit.changes} - {*EDITABLE_KEYS} | {*edit.remove} - {*unknown_keys}):
        raise InvalidInputError(notices.EDIT_THE_FILE(key=forbidden_keys[0], path=path))
    if "rules" in edit.changes and edit.version != _hash_rules(file_values):
        raise InvalidInputError(notices.POLICY_CHANGED(path=path))
    if problems := [problem for key, value in edit.changes.items() for problem in _find_form_problems(key, value)]:
        return ApiResult(problems, [notices.NOT_SAVED()])

    def apply_edit(text: str) -> str:
        for key in edit.remove:
            text = _validate_edit(path, key, text, editing.remove_key(text, key))
        for key, value in edit.changes.items():
            if isinstance(value, list):
                edited = editing.set_rules(text, _build_edited_rules(value, file_values.get(key)))
            else:
                edited = editing.set_value(text, key, _to_yaml_scalar(value))
            text = _validate_edit(path, key, text, edited, {key: _to_policy_value(value)})
        return text

    edit_policy_file(path, apply_edit)
    return ApiResult([], [notices.SAVED()])


def _hash_rules(file_values: Mapping[str, Any]) -> str:
    return hashlib.sha256(repr(file_values.get("rules")).encode()).hexdigest()


def _read_policy_values(path: Path) -> tuple[dict[str, Any], list[str]]:
    return _split_known_keys(yaml_file.read_yaml(path) if os.path.lexists(path) else {}, DESCRIPTIONS)


def _split_known_keys(values: Mapping[Any, Any], known_keys: Mapping[str, str]) -> tuple[dict[str, Any], list[str]]:
    """Return the values of `known_keys`, matched case-insensitively, and the list of all other keys."""
    keys_by_lowercase = {key.lower(): key for key in known_keys}
    known_values = {
        keys_by_lowercase[str(key).lower()]: value
        for key, value in values.items()
        if str(key).lower() in keys_by_lowercase
    }
    return known_values, [str(key) for key in values if str(key).lower() not in keys_by_lowercase]


def _validate_edit(
    path: Path, key: str, original_text: str, edited_text: str, expected: Mapping[str, Any] | None = None
) -> str:
    """Return `edited_text` if it sets `key` as `expected` and changes nothing else, or raise InvalidInputError.

    With YAML features such as anchors, editing one key can change another.
    """

    def split_values(text: str) -> tuple[dict[Any, Any], dict[Any, Any]]:
        values = yaml_file.parse_yaml(text, str(path)) or {}
        key_values = {name: value for name, value in values.items() if str(name).lower() == key.lower()}
        return key_values, {name: value for name, value in values.items() if name not in key_values}

    with suppress_and_log(InvalidInputError):
        key_values, other_values = split_values(edited_text)
        if other_values == split_values(original_text)[1] and validate_policy(key_values, "") == validate_policy(
            expected or {}, ""
        ):
            return edited_text
    raise InvalidInputError(notices.EDIT_THE_FILE(key=key, path=path))


def _list_choices(key: str) -> list[str]:
    return list(get_args(VALUE_TYPES[key])) if get_origin(VALUE_TYPES[key]) is Literal else []


def _get_field_kind(key: str) -> FieldKind:
    if VALUE_TYPES[key] is bool:
        return "switch"
    if _list_choices(key):
        return "choice"
    return (
        "rules" if key == "rules" else "days" if key.endswith("Days") else "size" if key.endswith("Bytes") else "count"
    )


def _is_valid_value(key: str, value: object) -> bool:
    try:
        validate_policy({key: value}, "")
    except InvalidInputError:
        return False
    return True


def _format_scalar(value: object) -> str:
    return "" if value is None or isinstance(value, list | dict) else str(yaml_file.simplify_value(value))


def _parse_boolean(value: object) -> bool | None:
    """Parse `value` as the policy does, which also accepts yes, on and 1. Returns None if it is invalid."""
    return validate_policy({"dryRun": value}, "").dry_run if _is_valid_value("dryRun", value) else None


def _to_form_value(key: str, value: Any) -> FieldValue:
    if key == "rules":
        return [_to_rule_row(rule, origin) for origin, rule in enumerate(value)] if isinstance(value, list) else []
    return (
        boolean
        if _get_field_kind(key) == "switch" and (boolean := _parse_boolean(value)) is not None
        else _format_scalar(value)
    )


def _to_rule_row(rule: object, origin: int) -> RuleRow:
    get_value = _split_known_keys(rule if isinstance(rule, dict) else {}, RULE_DESCRIPTIONS)[0].get
    deletion_days = get_value("deleteAfterDays", "")
    return RuleRow(
        _format_scalar(get_value("cwd")),
        _parse_boolean(get_value("archived")),
        _parse_boolean(get_value("keep")),
        _format_scalar(get_value("retainDays")),
        origin,
        None if deletion_days is None else _format_scalar(deletion_days),
    )


def _normalize_input(text: str) -> str:
    """Normalize whitespace, and the full-width digits that a Chinese input method produces."""
    return " ".join(unicodedata.normalize("NFKC", text).split())


def _get_rule_values(row: RuleRow) -> dict[str, Any]:
    days = _normalize_input(row.retain_days) or None
    values = {"cwd": row.cwd.strip() or None, "archived": row.archived, "retainDays": days, "keep": row.keep}
    values = {key: value for key, value in values.items() if value is not None}
    if (deletion_days := row.delete_after_days and _normalize_input(row.delete_after_days)) != "":
        values["deleteAfterDays"] = deletion_days
    return values


def _to_policy_value(value: FieldValue) -> Any:
    if isinstance(value, list):
        return list(map(_get_rule_values, value))
    return _normalize_input(value) or None if isinstance(value, str) else value


def _to_yaml_scalar(value: bool | str | None) -> str:
    return _normalize_input(value) or "null" if isinstance(value, str) else json.dumps(value)


def _build_edited_rules(rows: list[RuleRow], file_values: Any) -> list[editing.EditedRule]:
    file_rules = file_values if isinstance(file_values, list) else []
    valid_rows = [
        _to_rule_row(rule, origin) for origin, rule in enumerate(file_rules) if _is_valid_value("rules", [rule])
    ]
    return [
        editing.EditedRule(
            {
                key: (editing.quote_string if key == "cwd" else _to_yaml_scalar)(value)
                for key, value in _get_rule_values(row).items()
            },
            row.origin,
            changed=row not in valid_rows,
        )
        for row in rows
    ]


def _find_form_problems(key: str, value: FieldValue) -> list[FormProblem]:
    if key == "rules" and isinstance(value, list):
        return [FormProblem(key, advice, index) for index, row in enumerate(value) if (advice := _get_rule_advice(row))]
    return (
        []
        if _is_valid_value(key, _to_policy_value(value))
        else [FormProblem(key, _ADVICE_BY_KIND[_get_field_kind(key)]())]
    )


def _find_file_problems(key: str, value: Any) -> list[FormProblem]:
    if key == "rules" and isinstance(value, list):
        return [
            FormProblem(key, _get_rule_advice(_to_rule_row(rule, index)) or notices.RULE_HAS_MORE(), index)
            for index, rule in enumerate(value)
            if not _is_valid_value(key, [rule])
        ]
    return [] if _is_valid_value(key, value) else [FormProblem(key, _ADVICE_BY_KIND[_get_field_kind(key)]())]


def _get_rule_advice(row: RuleRow) -> Notice | None:
    if _is_valid_value("rules", [_get_rule_values(row)]):
        return None
    row_without_periods = msgspec.structs.replace(row, keep=True, retain_days="", delete_after_days="")
    if _is_valid_value("rules", [_get_rule_values(row_without_periods)]):
        return notices.NEEDS_DAYS()
    return notices.RULE_NEEDS_PATH() if row.cwd.strip() else notices.RULE_NEEDS_CONDITION()
