"""Masks credentials of well-known formats, so that they are never indexed or displayed."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from pipeline.util import credential_assignments as assignments
from pipeline.util.formatting import CONTROL_SEQUENCE
from pipeline.util.multi_pattern import MultiPatternMatcher

MASK = "[masked]"

# An escaped character ends a word, although it ends in a letter or a digit.
_ESCAPES = (r"\\[nrt]", "%[0-9A-Fa-f]{2}", r"\\u[0-9A-Fa-f]{4}")
_COLOUR_CODES = rf"(?:(?:\x1b|\\u001b){CONTROL_SEQUENCE})++"
_URL_CHARACTER = r"""[^\x00-\x20\x7f-\U0010ffff/\\"'`<>]"""
_NOT_PLACEHOLDER = r"(?![{\[]|\$[{(]|(?:\$[A-Z_]+|%s|\*+)(?![^@&;\s]))"

# A key may have several segments between dots. A short last one is more likely a file extension or the next word.
_SK_KEY = (
    r"(?:(?=[\w-]{0,200}[0-9A-Z]|[a-z]{20})|(?:[\w-]{1,15}+\.){1,4}(?=[\w-]{0,200}[0-9]))[\w-]{16,}+"
    r"(?:(?:\.[\w-]{1,7}+){0,4}\.[\w-]{8,}+)*+"
)
# A Zhipu key has no prefix. Its dot is the one literal that can be searched for quickly.
_ZHIPU_SECRET = r"\.(?<=[0-9a-f]{32}\.)[A-Za-z0-9]{16}(?![A-Za-z0-9])"


class _CredentialFormat(NamedTuple):
    """One kind of credential. The group `lead` of its `pattern` is context, and is not masked."""

    kind: str
    # A literal that occurs wherever `pattern` matches.
    literal: str
    pattern: str
    is_credential: Callable[[re.Match[str]], bool] = bool

    def mask_match(self, match: re.Match[str]) -> str:
        """Return the replacement for one match of `pattern`."""
        return match.groupdict().get("lead", "") + MASK if self.is_credential(match) else match[0]


def _build_token_format(prefix: str, suffix_pattern: str) -> tuple[str, str]:
    """Return `prefix` and the regex for a token that starts with it at a word boundary."""
    # Starting with the literal prefix lets the regex engine skip ahead.
    escaped_prefix = re.escape(prefix)
    after_escape = "|".join(f"(?<={escape}{escaped_prefix})" for escape in _ESCAPES)
    return prefix, f"(?a){escaped_prefix}(?:(?<![A-Za-z0-9]{escaped_prefix})|{after_escape}){suffix_pattern}"


# Compiled on first use: most commands process no text with these prefixes.
_PREFIXED_FORMATS = (
    ("API key", *_build_token_format("sk-", _SK_KEY)),
    ("Stripe key", *_build_token_format("sk_", r"(?:live|test)_\w{16,}")),
    ("AWS access key", *_build_token_format("AKIA", r"[A-Z0-9]{16}")),
    ("AWS access key", *_build_token_format("ASIA", r"[A-Z0-9]{16}")),
    ("Alibaba Cloud key", *_build_token_format("LTAI", r"[A-Za-z0-9]{12,}")),
    ("Tencent Cloud key", *_build_token_format("AKID", r"[A-Za-z0-9]{28,}")),
    ("Google API key", *_build_token_format("AIza", r"[\w-]{30,}")),
    ("Google OAuth token", *_build_token_format("ya29.", r"[\w-]{30,}")),
    ("GitHub token", *_build_token_format("gh", r"[pousr]_[A-Za-z0-9]{20,}")),
    ("GitHub token", *_build_token_format("github_pat_", r"\w{20,}")),
    ("GitLab token", *_build_token_format("glpat-", r"[\w-]{16,}")),
    ("Slack token", *_build_token_format("xox", r"[abeprs]-[A-Za-z0-9-]{10,}")),
    ("npm token", *_build_token_format("npm_", r"[A-Za-z0-9]{30,}")),
    ("PyPI token", *_build_token_format("pypi-", r"Ag[\w-]{30,}")),
    ("Hugging Face token", *_build_token_format("hf_", r"[A-Za-z0-9]{30,}")),
    ("JSON web token", *_build_token_format("eyJ", r"[\w-]{10,2000}+\.eyJ[\w-]{10,}+\.[\w-]{10,}")),
    ("AWS secret key", "SECRET_ACCESS_KEY", r"(?<=SECRET_ACCESS_KEY)[\"']? ?[=:] ?[\"']?[A-Za-z0-9/+]{40}"),
    ("AWS secret key", "secret_access_key", r"(?<=secret_access_key)[\"']? ?[=:] ?[\"']?[A-Za-z0-9/+]{40}"),
    (
        "password in a URL",
        "://",
        rf"(?a)(?P<lead>://[\w.%+~@-]{{0,200}}+:)(?!\d+[?#,;]){_NOT_PLACEHOLDER}{_URL_CHARACTER}{{1,300}}(?=@[\w\[])",
    ),
    (
        "password in a URL",
        "assword=",
        rf"(?P<lead>assword=(?<=[?&;][Pp]assword=)){_NOT_PLACEHOLDER}(?:(?![&;]){_URL_CHARACTER})+",
    ),
    # A digit or mixed case tells a token from the next word of a sentence.
    (
        "Bearer token",
        "earer ",
        r"(?a)(?P<lead>earer (?<=[Bb]earer ) *+)"
        r"(?=[\w.~+/-]{0,60}?(?:\d|[a-z][A-Z]\w{0,20}?[a-z][A-Z])|[a-z]{24})[\w.~+/-]{8,}=*",
    ),
    ("Basic credentials", "n: Basic ", r"(?P<lead>n: Basic (?<=uthorization: Basic ))[A-Za-z0-9+/]{8,}=*"),
    (
        "private key",
        "-----BEGIN",
        # A truncated block has no END line, so only its base64 lines are matched.
        (
            r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
            r"(?:(?:[^-]|-(?!----))*+-----END [A-Z ]{0,40}-----|(?:(?:\s|\\[nr])*+[A-Za-z0-9+/=]{16,})*+)"
        ),
    ),
)
_PREFIXES = tuple(prefix for _, prefix, _ in _PREFIXED_FORMATS)
_ZHIPU_FORMAT = _CredentialFormat("Zhipu key", ".", f"[0-9a-f]{{32}}{_ZHIPU_SECRET}")
# Assignments come last, so that a value of a known format is reported as that kind.
_FORMATS = (
    *(_CredentialFormat(*fields) for fields in _PREFIXED_FORMATS),
    *(
        _CredentialFormat("assigned secret", suffix, assignments.build_pattern(suffix), assignments.is_credential)
        for suffix in assignments.NAME_SUFFIXES
    ),
)
_LITERAL_MATCHER = MultiPatternMatcher(credential_format.literal for credential_format in _FORMATS)


def mask_credentials(text: str) -> str:
    """Return `text` with each credential replaced by `MASK`. Colour codes are removed only if one is found."""
    masked = uncoloured = _strip_colour_codes(text)
    for credential_format in _list_candidate_formats(uncoloured):
        masked = re.sub(credential_format.pattern, credential_format.mask_match, masked)
    return text if masked == uncoloured else masked


@lru_cache(maxsize=4096)
def mask_path(path: str | None) -> str | None:
    """Return `path` with its credentials masked. The result is cached, because many sessions share a cwd."""
    return path and mask_credentials(path)


def find_credential_kinds(text: str) -> Iterator[str]:
    """Yield the kind of each credential format that `mask_credentials` would replace in `text`."""
    text = _strip_colour_codes(text)
    for credential_format in _list_candidate_formats(text):
        if (masked := re.sub(credential_format.pattern, credential_format.mask_match, text)) != text:
            yield credential_format.kind
            text = masked


def _list_candidate_formats(text: str) -> list[_CredentialFormat]:
    formats = [_FORMATS[index] for index in sorted(_LITERAL_MATCHER.find_pattern_indexes(text))]
    return [_ZHIPU_FORMAT, *formats] if re.search(_ZHIPU_SECRET, text) else formats


def _strip_colour_codes(text: str) -> str:
    """Remove ANSI colour codes, which `grep --color` inserts before or inside a token."""

    def replace_codes(codes: re.Match[str]) -> str:
        # A space keeps the word boundary between a preceding word and a token's prefix.
        follows_word = text[codes.start() - 1 : codes.start()].isalnum()
        return " " if follows_word and text.startswith(_PREFIXES, codes.end()) else ""

    # A search for one character is much faster than one for a substring.
    has_colour = "\x1b" in text or ("\\" in text and "\\u001b" in text)
    return re.sub(_COLOUR_CODES, replace_codes, text) if has_colour else text
