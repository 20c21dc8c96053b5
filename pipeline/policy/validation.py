"""Validates policy values with pydantic, whose models are generated from `Policy` and `Rule`."""

import difflib
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import msgspec
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    create_model,
)

from pipeline.notices import Notice, policy as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.policy import model
from pipeline.policy.model import DESCRIPTIONS, RULE_DESCRIPTIONS, SECRET_KEYS, Policy, redact_url

# The keys are prefixes of pydantic's error types.
_TEMPLATES_BY_ERROR_PREFIX = {
    ("float_", "finite_number"): notices.NEEDS_VALID_NUMBER,
    ("int_",): notices.NEEDS_WHOLE_NUMBER,
    ("bool_",): notices.NEEDS_SWITCH,
    ("string_",): notices.NEEDS_TEXT,
    ("list_",): notices.NEEDS_LIST,
    ("model_",): notices.NEEDS_RULE,
    ("byte_size",): notices.NEEDS_SIZE,
    ("literal_",): notices.NEEDS_SCOPE,
    ("greater_than",): notices.NEEDS_AT_LEAST,
    ("less_than",): notices.NEEDS_AT_MOST,
    ("too_long",): notices.NEEDS_FEWER,
}


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(notices.NEEDS_NUMBER())
    return value


def _normalize_size(value: Any) -> Any:
    # The parser reads the start of a text and ignores the rest, so "1,000 MB" would be one byte.
    if isinstance(value, str) and not re.fullmatch(r"\s*\d*\.?\d+\s*(?:[KMGT]i?)?B?\s*", value, re.IGNORECASE):
        raise ValueError(notices.NEEDS_SIZE())
    return re.sub(r"(?<=[kmgti])$", "B", value.strip(), flags=re.IGNORECASE) if isinstance(value, str) else value


def _to_lower_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _validate_http_url(value: Any) -> Any:
    if not (isinstance(value, str) and re.fullmatch(r"https?://\S+", value.strip(), re.IGNORECASE)):
        raise ValueError(notices.NEEDS_WEB_ADDRESS())
    return value.strip()


def _to_list(value: Any) -> Any:
    return value.split() if isinstance(value, str) else [] if value is None else value


def _validate_rule(rule: Any) -> Any:
    if rule.cwd is None and rule.archived is None:
        raise ValueError(notices.RULE_NEEDS_CONDITION())
    if rule.cwd and not re.match(r"[/\\~*]|[A-Za-z]:", rule.cwd):
        raise ValueError(notices.RULE_NEVER_MATCHES())
    if rule.keep is None and rule.retain_days is None and "delete_after_days" not in rule.model_fields_set:
        raise ValueError(notices.RULE_NEEDS_EFFECT())
    if rule.keep and (rule.retain_days, rule.delete_after_days) != (None, None):
        raise ValueError(notices.RULE_HAS_TWO_EFFECTS())
    return rule


_Text = Annotated[str, StringConstraints(min_length=1, pattern=r"^[^\x00]*$")]
_CONSTRAINED_TYPES: dict[Any, Any] = {
    model.Days: Annotated[float, Field(ge=0, le=1e6, allow_inf_nan=False), BeforeValidator(_reject_boolean)],
    model.Count: Annotated[int, Field(ge=0, le=10**15), BeforeValidator(_reject_boolean)],
    model.Size: Annotated[ByteSize, BeforeValidator(_normalize_size), BeforeValidator(_reject_boolean)],
    model.Text: _Text,
    model.HttpUrl: Annotated[str, BeforeValidator(_validate_http_url)],
    model.Urls: Annotated[list[_Text], BeforeValidator(_to_list)],
    model.Scope: Annotated[model.Scope, BeforeValidator(_to_lower_case)],
}
_CONSTRAINED_TYPES |= {plain | None: constrained | None for plain, constrained in _CONSTRAINED_TYPES.items()}
_CONSTRAINED_TYPES[model.OptionalDays] = _CONSTRAINED_TYPES[model.Days | None]


def _create_validator(section: type[msgspec.Struct], constrained_types: Mapping[Any, Any]) -> type[BaseModel]:
    fields: dict[str, Any] = {}
    for field, value_type, description in model.list_keys(section):
        default = field.default_factory() if callable(field.default_factory) else field.default
        # A factory keeps the default out of the schema, where null would be wrong.
        default_option: dict[str, Any] = (
            {"default_factory": lambda: None} if default is msgspec.UNSET else {"default": default}
        )
        fields[field.name] = (
            constrained_types.get(value_type, value_type),
            Field(**default_option, alias=field.encode_name, description=description),
        )
    return create_model(section.__name__, __doc__=section.__doc__, __config__=ConfigDict(extra="forbid"), **fields)


_RuleValidator: Any = Annotated[_create_validator(model.Rule, _CONSTRAINED_TYPES), AfterValidator(_validate_rule)]
_RulesValidator = Annotated[list[_RuleValidator], BeforeValidator(_to_list), Field(max_length=1000)]
PolicyValidator = _create_validator(Policy, _CONSTRAINED_TYPES | {model.Rules: _RulesValidator})


def find_closest_key(unknown_key: str, known_keys: Iterable[str]) -> str:
    """Return the one of `known_keys` that is most similar to `unknown_key`, ignoring case."""
    keys_by_lower_case = {key.lower(): key for key in known_keys}
    return keys_by_lower_case[difflib.get_close_matches(unknown_key.lower(), keys_by_lower_case, n=1, cutoff=0)[0]]


def normalize_keys(values: Mapping[Any, Any], known_keys: Iterable[str], source: str | Notice) -> dict[str, Any]:
    """Return `values` with its keys spelled as in `known_keys`. An unknown or repeated key is an error."""
    keys_by_lower_case = {key.lower(): key for key in known_keys}
    normalized = {}
    for raw_key, value in values.items():
        key = keys_by_lower_case.get(str(raw_key).lower())
        if key is None:
            display_key = redact_url(str(raw_key))
            raise InvalidInputError(
                notices.UNKNOWN_KEY(source=source, key=display_key, nearest=find_closest_key(display_key, known_keys))
            )
        if key in normalized:
            raise InvalidInputError(notices.REPEATED_KEY(source=source, key=key))
        normalized[key] = value
    return normalized


def validate_policy(values: Mapping[Any, Any], source: str) -> Policy:
    """Return the policy for `values`. Raise InvalidInputError, naming `source`, for the first invalid value."""
    return msgspec.convert(validate_values(values, source), Policy)


def validate_values(values: Mapping[Any, Any], source: str) -> dict[str, Any]:
    """Return `values` with normalized keys and values. Raise InvalidInputError, naming `source`, for an invalid one."""
    normalized = normalize_keys(values, DESCRIPTIONS, source)
    if isinstance(rules := normalized.get("rules"), list):
        normalized["rules"] = [
            normalize_keys(rule, RULE_DESCRIPTIONS, notices.IN_RULE(source=source, rule=number))
            if isinstance(rule, dict)
            else rule
            for number, rule in enumerate(rules, 1)
        ]
    try:
        return PolicyValidator.model_validate(normalized).model_dump(mode="json", by_alias=True, exclude_unset=True)
    except ValidationError as error:
        error_details = error.errors()[0]
    raise InvalidInputError(_describe_invalid_value(error_details, source))


def _describe_invalid_value(error_details: Mapping[str, Any], source: str) -> Notice:
    (key, *nested_path), value, context = error_details["loc"], error_details["input"], error_details.get("ctx", {})
    location = notices.AT_KEY(key=key)
    for part in nested_path:
        if isinstance(part, int):
            location = notices.AT_ENTRY(place=location, number=part + 1)
        else:
            location = notices.AT_FIELD(place=location, key=part)
    if error_details["type"] == "value_error":
        cause = context["error"].args[0]
    else:
        templates = (
            template
            for prefixes, template in _TEMPLATES_BY_ERROR_PREFIX.items()
            if error_details["type"].startswith(prefixes)
        )
        cause = next(templates, notices.NOT_VALID)(**context)
    if value is None:
        cause = notices.BUT_IS_EMPTY(cause=cause)
    elif key not in SECRET_KEYS and not isinstance(value, dict | list):
        cause = notices.BUT_IS(cause=cause, value=redact_url(repr(value)))
    rule = nested_path[0] + 1 if key == "rules" and nested_path else None
    return notices.BAD_VALUE(source=source, place=location, cause=cause, key=key, rule=rule)
