"""Removes Markdown syntax from the snippets of answers, which are one-line excerpts and too incomplete to render."""

import re
from itertools import accumulate, pairwise
from typing import TypeVar

import msgspec

from pipeline.search.listing import Hit, Position

SnippetT = TypeVar("SnippetT", Hit, Position)

_MARKUP = re.compile(r"```\w*|`|\*\*|(?<!\S)#{2,6} ", re.ASCII)
_TABLE_BORDER = re.compile(r" ?\|(?:[ :-]*\|)* ?")


def strip_snippet_markdown(hit: Hit) -> Hit:
    """Return `hit` without Markdown syntax in its own snippet and in those of its positions."""
    return msgspec.structs.replace(_strip_markdown(hit), positions=list(map(_strip_markdown, hit.positions)))


def _strip_markdown(match: SnippetT) -> SnippetT:
    if match.role != "assistant":
        return match
    boundaries = [0, *(offset for span in match.highlights for offset in span), len(match.snippet)]
    # Plain and highlighted fragments alternate. A highlighted one stays as it is, since the query may be syntax.
    fragments = [match.snippet[start:end] for start, end in pairwise(boundaries)]
    fragments[::2] = (_TABLE_BORDER.sub(" · ", _MARKUP.sub("", fragment)) for fragment in fragments[::2])
    ends = list(accumulate(map(len, fragments)))
    highlights = list(zip(ends[:-1:2], ends[1::2], strict=True))
    return msgspec.structs.replace(match, snippet="".join(fragments), highlights=highlights)
