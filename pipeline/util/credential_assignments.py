"""Recognizes a credential by the name that it is assigned to, as in `AccountKey=…` or `"api_key": "…"`."""

import re

# The literal ends of the names. Each pattern starts with one, which lets the regex engine skip ahead.
NAME_SUFFIXES = ("key", "Key", "KEY", "oken", "OKEN", "ecret", "ECRET", "assword", "ASSWORD")

_MAX_NAME_LENGTH = 64
_MIN_RANDOM_LENGTH = 16
_MIN_WORD_RATIO = 0.8

# Quotes may be escaped, since tool arguments are JSON.
_OPERATOR = r"""\\*+["']?\]?(?:: ?(?:str|string|String))?(?P<operator>[ \t]*+(?::=|=>|=(?!=)|[:：])[ \t]*+)"""
_QUOTE = r"""(?P<quote>\\*+["'`“])?"""
_VALUE = r"(?P<value>[\w+/][\w.~+/=!@#$%^*-]{7,}+)(?=(?P<next_character>.?))"

# Prose writes "API key" with a space.
_NAME_SEPARATOR = r"(?ai)[^\w -]|(?<!api) "
_CREDENTIAL_NAME = (
    r"(?i)(?:(?:api|account|access|secret|private|app|auth|master|subscription|encryption|signing)[ _-]?key"
    r"|(?:api|access|auth|refresh|bot)[_-]?token|secret|password)\Z"
)
# These also name cache keys and the tokens of a parser, so only a random value counts.
_AMBIGUOUS_NAME = r"(?:_KEY|(?i:token))\Z"
_PLACEHOLDER = r"(?i)your|example|placeholder|change_?-?me|xxxx|\*\*\*|\.\.\."
_REFERENCE = r"[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+|(?:/[a-z0-9_.-]+)+|(?:process|os|import\.meta)\.env.*"
_IDENTIFIER_PART = r"[Kk]ey|[Tt]oken|[Ss]ecret|[Pp]assword|^(?:self|this|settings|config)\."
_WORD = r"(?<![A-Za-z0-9])[a-z]{2,20}(?![a-z])|[A-Z][a-z]{2,15}(?![a-z])|(?<![A-Za-z0-9])[A-Z]{3,15}(?![A-Za-z0-9])"


def build_pattern(name_suffix: str) -> str:
    """Return the regex for assignments to a name that ends in `name_suffix`.

    Nothing after the value can fail to match, so a value is scanned once and the time is linear.
    """
    return f"(?a)(?P<lead>{name_suffix}(?P<name_end>){_OPERATOR}{_QUOTE}){_VALUE}"


def is_credential(match: re.Match[str]) -> bool:
    """Return whether a match of `build_pattern` assigns a credential rather than code or a placeholder."""
    value, name_end = match["value"], match.end("name_end")
    context = match.string[max(name_end - _MAX_NAME_LENGTH, 0) : name_end]
    name = re.split(_NAME_SEPARATOR, context)[-1]
    is_credential_name = re.search(_CREDENTIAL_NAME, name) is not None
    if not (is_credential_name or re.search(_AMBIGUOUS_NAME, name)):
        return False
    if match["next_character"] in ("(", "[") or re.search(_PLACEHOLDER, value) or re.fullmatch(_REFERENCE, value):
        return False
    # An environment file or a connection string has neither quotes nor spaces, and its names are capitalized.
    is_literal = bool(match["quote"]) or (match["operator"] == "=" and name[0].isupper())
    if is_credential_name and is_literal and re.search(r"[0-9!@#$%^*]|[a-z]{16}", value):
        return True
    return _is_random(value) and not re.search(_IDENTIFIER_PART, value)


def _is_random(value: str) -> bool:
    """Return whether `value` is long and, unlike an identifier, does not mostly consist of words."""
    if len(value) < _MIN_RANDOM_LENGTH:
        return False
    word_length = sum(map(len, re.findall(_WORD, value)))
    return word_length < _MIN_WORD_RATIO * sum(map(str.isalnum, value)) or len(re.findall(r"[0-9]+", value)) >= 3
