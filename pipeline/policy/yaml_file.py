"""Reads the YAML of a policy file, and converts parser errors into notices."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from pipeline.notices import Notice, policy as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.util.filesystem import open_for_read

MAX_POLICY_BYTES = 256 << 10
_CONFUSABLE_CHARACTERS = {
    "\t": notices.TAB,
    "\xa0": notices.NO_BREAK_SPACE,
    "\u3000": notices.WIDE_SPACE,
    "：": notices.WIDE_COLON,
}


def _build_syntax_hint(error: MarkedYAMLError) -> Notice | str:
    """Return a likely cause of `error`. All lines are searched, as the parser often reports a later line."""
    for line_number, line in enumerate((getattr(error.problem_mark, "buffer", None) or "").splitlines(), 1):
        for character, template in _CONFUSABLE_CHARACTERS.items():
            if character in line.partition("#")[0]:
                return notices.LOOKALIKE(line=line_number, character=template())
    return notices.NEEDS_QUOTES() if "alias" in f"{error.context} {error.problem}" else ""


def parse_yaml(content: bytes | str, source: str) -> Any:
    """Parse `content`, or raise InvalidInputError naming `source`.

    The parser's full messages quote the file, which may contain a secret, so only the problem and line are reported.
    """
    try:
        return YAML(typ="safe", pure=True).load(content)
    except MarkedYAMLError as error:
        location = notices.ON_LINE(source=source, line=error.problem_mark.line + 1 if error.problem_mark else 1)
        if isinstance(error, DuplicateKeyError):
            key = str(error.problem).split('"')[1]
            raise InvalidInputError(notices.REPEATED_KEY(source=location, key=key)) from None
        raise InvalidInputError(
            notices.NOT_YAML(source=location, cause=error.problem, hint=_build_syntax_hint(error))
        ) from None
    except YAMLError:
        raise InvalidInputError(notices.NOT_UTF8(source=source)) from None
    except (RecursionError, ValueError, TypeError):
        raise InvalidInputError(notices.STRANGE_VALUE(source=source)) from None


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the mapping in the file at `path`. Raise InvalidInputError if it is unreadable, too large or invalid."""
    try:
        with open_for_read(path) as file:
            content = file.read(MAX_POLICY_BYTES + 1)
    except OSError as error:
        raise InvalidInputError(notices.POLICY_UNREADABLE(path=path, cause=error.strerror)) from None
    if len(content) > MAX_POLICY_BYTES:
        raise InvalidInputError(notices.POLICY_TOO_LARGE(source=path, limit=MAX_POLICY_BYTES))
    values = parse_yaml(content, str(path))
    if values is not None and not isinstance(values, dict):
        raise InvalidInputError(notices.NOT_KEYS_AND_VALUES(source=path))
    return values or {}


def simplify_value(value: Any) -> Any:
    """Return `value` for display, with whole floats as integers and without keys whose value is None."""
    if isinstance(value, list):
        return list(map(simplify_value, value))
    if isinstance(value, dict):
        return {key: simplify_value(item) for key, item in value.items() if item is not None}
    return int(value) if isinstance(value, float) and value.is_integer() else value
