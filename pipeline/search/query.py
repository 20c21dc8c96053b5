"""Parses a query into terms. No input is a syntax error."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, pairwise

import msgspec

from pipeline.notices import search as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.search import tokenizer
from pipeline.util import formatting

# Of tool output, only error lines are indexed.
ROLES = ("assistant", "reasoning", "tool", "user", "summary", "title", "cwd", "output")

_ROLE_ALIASES = {"prompt": ("user",), "answer": ("assistant",), "tool": ("tool", "output")}
_TERM = re.compile(
    r"(?P<minus>(?<!\S)(?:-|NOT\s++)(?=[^\s-]))?"
    r'(?:["“](?P<phrase>[^"“”]*)["”](?P<star>\*)?|(?P<word>[^\s"“”]+))'
)
# All terms must occur anyway, so these are dropped, except an OR between two terms and a NOT before one.
_OPERATORS = {"AND", "OR", "NOT", "NEAR"}
# Around a word, these belong to the sentence.
_OPENING_PUNCTUATION, _CLOSING_PUNCTUATION = "([{'‘`（「《", ".,:;?!)]}'’`，。：；？！、）」》"
# Matches only prefixes that are long enough not to be ordinary words.
_ID_PREFIX = re.compile(r"session-\w.*|[0-9a-f]{6}[0-9a-f-]*|(?=.*\d)(?=.*[a-f])[0-9a-f]{4,}|(?=.*[\d:_/-]).{12,}")
# What may stand between two tokens, by the number of them that are standalone characters.
_SEPARATOR_PATTERNS = (r"[\W_]+", r"[\W_]*", f"{tokenizer.EMPHASIS_PATTERN}*")


class Term(msgspec.Struct, frozen=True, dict=True):
    """A word or phrase of a query. With `prefix`, its last word may be the start of a longer one."""

    text: str
    prefix: bool = False

    @cached_property
    def words(self) -> list[str]:
        """Return the term's tokens as the index stores them."""
        return tokenizer.tokenize_text(self.text)

    @cached_property
    def literal(self) -> str:
        """Return the folded text with its inner punctuation, without surrounding sentence punctuation."""
        return " ".join(
            tokenizer.fold_text(self.text).lstrip(_OPENING_PUNCTUATION).rstrip(_CLOSING_PUNCTUATION).split()
        )

    @property
    def is_punctuated(self) -> bool:
        """Return whether the literal text contains both words and punctuation."""
        return bool(self.words) and bool(re.search(r"[^\w\s]|_", self.literal))

    @cached_property
    def id_prefix(self) -> str | None:
        """Return the text if it can be the start of a session id, or else None."""
        return next((spelling for spelling in (self.text, self.text.lower()) if _ID_PREFIX.fullmatch(spelling)), None)

    def matches_id(self, session_id: str) -> bool:
        """Return whether the term equals `session_id` or is an id prefix of it."""
        start = self.id_prefix
        return session_id == self.text or (start is not None and session_id.startswith((start, f"session-{start}")))

    def to_fts_phrase(self, token_prefix: str = "") -> str:
        """Return the term as a quoted FTS5 phrase, with `token_prefix` before its first token."""
        # Words hold no ASCII punctuation, so nothing can leave the quotes.
        return f'"{token_prefix}{" ".join(self.words)}"' + (" *" if self.prefix else "")

    def to_regex(self, *, whole_word: bool) -> str:
        """Return a pattern for folded text that matches wherever the index does.

        Without `whole_word`, it also matches inside longer words.
        """
        if not self.words:
            return r"\s+".join(map(re.escape, tokenizer.fold_text(self.text).split()))
        first, last = self.words[0], self.words[-1]
        # Starting with the literal lets the regex engine skip ahead.
        pattern = re.escape(first)
        if not tokenizer.is_standalone(first) and (whole_word or not self.literal.startswith(first)):
            pattern += f"(?<![a-z0-9]{pattern})"
        for previous, word in pairwise(self.words):
            if tokenizer.GAP not in (previous, word):
                pattern += _SEPARATOR_PATTERNS[tokenizer.is_standalone(previous) + tokenizer.is_standalone(word)]
            pattern += r"[\W_]+" if word == tokenizer.GAP else re.escape(word)
        if tokenizer.is_standalone(last):
            return pattern
        if self.prefix:
            return pattern + "[a-z0-9]*"
        if tail := self.literal.rpartition(last)[2]:
            return f"{pattern}(?:{re.escape(tail)}|(?![a-z0-9]))"
        return pattern + "(?![a-z0-9])" if whole_word else pattern


class Query(msgspec.Struct, frozen=True):
    """The required groups of alternative terms, and the excluded terms."""

    # A session must have one term of each group.
    groups: tuple[tuple[Term, ...], ...]
    excluded: tuple[Term, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.groups or self.excluded)

    @property
    def terms(self) -> list[Term]:
        """Return the distinct terms of all groups, in order."""
        return list(dict.fromkeys(chain.from_iterable(self.groups)))

    def keep_indexable_terms(self) -> "Query":
        """Return a copy without the terms that have no tokens."""
        groups = (tuple(term for term in group if term.words) for group in self.groups)
        return Query(tuple(filter(None, groups)), tuple(term for term in self.excluded if term.words))


def parse_query(text: str) -> Query:
    """Parse the words, quoted phrases, `*` prefixes, OR alternatives and `-` or NOT exclusions in `text`."""
    groups: list[tuple[Term, ...]] = []
    excluded: dict[Term, None] = {}
    follows_term = is_alternative = False
    for match in _TERM.finditer(formatting.replace_surrogates(text).replace("\x00", " ")):
        word = match["word"]
        term = Term(word.strip("*"), word.endswith("*")) if word else Term(match["phrase"], bool(match["star"]))
        if word in _OPERATORS or not tokenizer.fold_text(term.text).strip():
            is_alternative = follows_term and word == "OR"
            continue
        if match["minus"]:
            excluded[term] = None
        elif is_alternative:
            groups[-1] += (term,)
        else:
            groups.append((term,))
        follows_term, is_alternative = not match["minus"], False
    return Query(tuple(dict.fromkeys(groups)), tuple(excluded))


def parse_roles(arguments: Sequence[str]) -> tuple[str, ...]:
    """Return the roles that the comma-separated `arguments` name, or all roles if there are none.

    Raise InvalidInputError for an unknown role.
    """
    names = [name.strip().lower() for argument in arguments for name in argument.split(",")]
    for name in names:
        if name not in ROLES and name not in _ROLE_ALIASES:
            raise InvalidInputError(notices.UNKNOWN_ROLE(role=name, roles=", ".join(ROLES)))
    return tuple(role for name in names for role in _ROLE_ALIASES.get(name, (name,))) or ROLES
