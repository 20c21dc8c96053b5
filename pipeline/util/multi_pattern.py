"""Searches for several fixed strings in one pass, which is much faster than one `in` test for each."""

from collections.abc import Iterable, Iterator
from typing import AnyStr

from ahocorasick_rs import BytesAhoCorasick, MatchKind

# The library lists every match, so the input is split into overlapping chunks to bound the memory.
_CHUNK_LENGTH = 1 << 19


class MultiPatternMatcher:
    """An Aho-Corasick matcher for a fixed list of literal patterns."""

    def __init__(self, patterns: Iterable[str]) -> None:
        encoded_patterns = [pattern.encode() for pattern in patterns]
        self._find_all = BytesAhoCorasick(encoded_patterns).find_matches_as_indexes
        # Only this match kind uses SIMD, but it skips overlapping matches.
        self._find_leftmost = BytesAhoCorasick(encoded_patterns, MatchKind.LeftmostFirst).find_matches_as_indexes
        self._chunk_stride = _CHUNK_LENGTH - max(map(len, encoded_patterns))

    def matches_any(self, content: bytes) -> bool:
        """Return whether any pattern occurs in the UTF-8 `content`."""
        if len(content) <= _CHUNK_LENGTH:
            return bool(self._find_leftmost(content))
        return any(map(self._find_leftmost, self._split_into_chunks(content)))

    def find_pattern_indexes(self, text: str) -> set[int]:
        """Return the indexes of the patterns that occur in `text`."""
        chunks = (chunk.encode(errors="surrogatepass") for chunk in self._split_into_chunks(text))
        return {index for chunk in chunks for index, _, _ in self._find_all(chunk, overlapping=True)}

    def _split_into_chunks(self, content: AnyStr) -> Iterator[AnyStr]:
        return (content[start : start + _CHUNK_LENGTH] for start in range(0, len(content), self._chunk_stride))
