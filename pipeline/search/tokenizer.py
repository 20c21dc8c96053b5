"""Normalizes and tokenizes text, identically for the index and for queries."""

import re
import string
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import repeat

# Each of these is a word of its own, so that a phrase of them is an exact substring: Han, kana, Hangul, emoji.
_STANDALONE = (
    "[\u1100-\u11ff\u2600-\u27bf\u3005-\u3007\u3041-\u309a\u309d\u309e\u30a1-\u30fa\u30fc-\u30fe\u3105-\u312f"
    "\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7a3\U0001f300-\U0001faff\U00020000-\U0003ffff]"
)
# No text produces these two. GAP is the token for punctuation inside such a phrase.
GAP = "¦"
# The prefix that distinguishes a part of a camelCase identifier from a whole word.
PART_PREFIX = "¶"
# Markdown's inline markers are invisible when rendered, so they do not interrupt a phrase.
EMPHASIS_PATTERN = "[*_~`]"

# Chinese has nothing to fold, and passing over it saves most of the time.
_FOLDABLE = "[^\x00-\x7f\u3001-\u3029\u4e00-\u9fff，：；！？（）“”‘’—]+"
_ASCII = bytes(range(128))
_ACCENTS = re.compile("[\u0300-\u036f\ufe00-\ufe0f]")
_NON_ASCII = re.compile("[^\x00-\x7f]+")
_ASCII_PUNCTUATION_BETWEEN = re.compile(rf"\x02(?!{EMPHASIS_PATTERN}+\x01)[\x00\x03-/:-@\[-`{{-\x7f]+\x01")
_HAN_RUN = "([\u4e00-\u9fff][\u4e00-\u9fff]*+)"
_HAN_PROBE_LENGTH, _MAX_CACHED_LENGTH, _MAX_CACHE_SIZE = 8, 24, 20_000
_HALF_WIDTH_VOICED_KANA = re.compile("[\uff66-\uff9d][\uff9e\uff9f]")
# An identifier from its first inner capital on. Starting with the capital lets the regex engine skip ahead.
_IDENTIFIER_TAIL = re.compile("[A-Z](?:(?<=[a-z].)|(?<=[A-Z0-9].)(?=[a-z]{2}))[A-Za-z0-9]*")
_IDENTIFIER_PART = re.compile("[A-Z]?[a-z]{2,}|[A-Z]{2,}(?![a-z])")
# A longer run of letters and digits is usually encoded data.
_MAX_IDENTIFIER_LENGTH = 60
_ALPHANUMERIC = string.ascii_letters + string.digits
_WORD = re.compile("(?:[a-z0-9]|[^\x00-\x7f])+")

# A class with a large range takes milliseconds to compile, so those patterns are compiled on first use.
_compile: Callable[[str], re.Pattern[str]] = cache(re.compile)


@lru_cache(maxsize=4096)
def _fold_run(run: str) -> str:
    unaccented = _ACCENTS.sub("", unicodedata.normalize("NFKD", run).casefold())
    return unicodedata.normalize("NFC", unaccented)


def _remove_ascii(text: str) -> str:
    return text.encode(errors="surrogatepass").translate(None, _ASCII).decode(errors="surrogatepass")


def fold_text(text: str) -> str:
    """Return `text` in lower case and without accents."""
    if text.isascii():
        return text.lower()
    if not _compile(_FOLDABLE).search(_remove_ascii(text)):
        return text.encode().lower().decode()  # This is several times faster than str.lower.
    return _compile(_FOLDABLE).sub(lambda run: _fold_run(run[0]), unicodedata.normalize("NFC", text)).lower()


def is_standalone(word: str) -> bool:
    """Return whether `word` starts with a character that is a token by itself: Han, kana, Hangul or emoji."""
    return not word[:1].isascii() and bool(_compile(_STANDALONE).match(word))


class _CharacterTable(dict[int, str]):
    """Folds one character. A standalone one is put between \\x01 and \\x02, which SQLite takes for spaces."""

    def __missing__(self, code: int) -> str:
        self[code] = separated = "".join(
            f"\x01{char}\x02" if is_standalone(char) else char if unicodedata.category(char)[0] in "LNM" else " "
            for char in _fold_run(chr(code))
        )
        return separated


_CHARACTER_TABLE = _CharacterTable()


def separate_tokens(text: str) -> str:
    """Prepare `text` for FTS5's `ascii` tokenizer, which folds and splits ASCII and treats all else as letters."""
    if text.isascii():
        return text
    if not _compile(_HAN_RUN).search(text, 0, _HAN_PROBE_LENGTH):
        # Fast path for English, whose only non-ASCII characters are dashes and quotes.
        non_ascii = _remove_ascii(text)
        if all(_CHARACTER_TABLE[ord(character)] == " " for character in non_ascii):
            for character in set(non_ascii):
                text = text.replace(character, " ")
            return text
    if "\uff9e" in text or "\uff9f" in text:
        # A half-width voicing mark is a separate character, which NFC does not compose with its kana.
        text = _HALF_WIDTH_VOICED_KANA.sub(lambda pair: _fold_run(pair[0]), text)
    # Chinese is mostly runs that need only a space after each character, with the same few things between them.
    pieces = _compile(_HAN_RUN).split(unicodedata.normalize("NFC", text))
    if len(pieces) == 1:
        return _separate_characters(pieces[0])
    pieces[1::2] = map(str.replace, pieces[1::2], repeat(""), repeat(" "))
    pieces[2:-1:2] = map(_SEPARATOR_CACHE.__getitem__, pieces[2:-1:2])
    pieces[0] = pieces[0] and _separate_characters(pieces[0], after="\x01")
    pieces[-1] = pieces[-1] and _separate_characters(pieces[-1], before="\x02")
    return "".join(pieces)


def list_identifier_parts(text: str) -> list[str]:
    """Return the distinct lower-case parts of the camelCase and PascalCase identifiers in `text`, in order."""
    parts: list[str] = []
    for tail in _IDENTIFIER_TAIL.finditer(text):
        preceding = text[max((start := tail.start()) - _MAX_IDENTIFIER_LENGTH, 0) : start]
        identifier = preceding[len(preceding.rstrip(_ALPHANUMERIC)) :] + tail[0]
        if len(identifier) <= _MAX_IDENTIFIER_LENGTH:
            parts += _split_identifier(identifier)
    return list(dict.fromkeys(parts))


@lru_cache(maxsize=4096)
def _split_identifier(identifier: str) -> list[str]:
    return [part.lower() for part in _IDENTIFIER_PART.findall(identifier)]


def build_index_text(text: str) -> str:
    """Return the FTS5 input for `text`: its tokens, followed by the prefixed parts of its identifiers."""
    return f" {PART_PREFIX}".join([separate_tokens(text), *list_identifier_parts(text)])


def _separate_characters(text: str, before: str = "", after: str = "") -> str:
    """Fold and separate each character. `before` and `after` are the markers of adjacent standalone characters."""
    text = text.replace("\x01", " ").replace("\x02", " ")
    if not text.isascii():
        text = _NON_ASCII.sub(lambda run: run[0].translate(_CHARACTER_TABLE), text)
    return _ASCII_PUNCTUATION_BETWEEN.sub(f" {GAP} ", before + text + after)


class _SeparatorCache(dict[str, str]):
    def __missing__(self, text: str) -> str:
        separated = _separate_characters(text, "\x02", "\x01")
        if len(text) <= _MAX_CACHED_LENGTH and len(self) < _MAX_CACHE_SIZE:
            self[text] = separated
        return separated


_SEPARATOR_CACHE = _SeparatorCache()


def tokenize_text(text: str) -> list[str]:
    """Return the tokens that the index stores for `text`."""
    return _WORD.findall(separate_tokens(text).lower())
