"""Escapes message text for a Markdown file, so that it renders but its HTML and images stay text.

A parser would be exact but take a second for each megabyte. Instead, code fences are rewritten in a form that every
renderer recognizes, and outside them everything that a renderer could interpret differently is escaped.
"""

import re
from collections.abc import Iterator

_FENCE = re.compile(r"^([ \t]*)(`{3,}(?=[^`\n]*$)|~{3,})[ \t]*([\w+#.-]*).*\n?", re.MULTILINE)
_HEADING = re.compile(r"\n( {0,3})(#{1,6})(?=[ \t\n])")
# An image, a link that might run a script, or a definition, which would vanish.
_ACTIVE_MARKUP = re.compile(r"!\[|\]\((?!https?://|[\w./#%-]*\))|\]:")
_UNSAFE_TOKENS = ("<", "![", "](", "]:", "```", "~~~")
# A table, a link or an address can take a backtick away from its span.
_BREAKS_SPANS = re.compile(r"\||\][(\[:]|(?://|www\.|@)\S*[`\\]")
_SPAN_OR_ESCAPE = re.compile(r"(\\[\\`]|(?<!`)(`{1,2})(?!`)[^\n]+?(?<!`)\2(?!`))")


def format_code_block(code: str, language: str = "text") -> str:
    """Return `code` in a fence that is longer than any run of backticks in it."""
    max_backtick_count = max(map(len, re.findall("```+", code))) if "```" in code else 2
    fence = "`" * (max_backtick_count + 1)
    return f"{fence}{language}\n{code}\n{fence}"


def escape_prose(text: str) -> str:
    """Return `text` with its HTML, images and unsafe links escaped. It must contain no carriage returns."""
    return "\n\n".join(filter(None, _split_blocks(text)))


def _split_blocks(text: str) -> Iterator[str]:
    offset = 0
    while ("```" in text or "~~~" in text) and (opening := _FENCE.search(text, offset)):
        yield _escape_block(text[offset : opening.start()])
        indent, fence, language = opening.groups()
        closing = re.compile(rf"^[ \t]*{fence[0]}{{{len(fence)},}}[ \t]*$", re.MULTILINE).search(text, opening.end())
        code = text[opening.end() : closing.start() if closing else None].removesuffix("\n")
        yield format_code_block(f"\n{code}".replace(f"\n{indent}", "\n")[1:] if indent else code, language)
        offset = closing.end() if closing else len(text)
    yield _escape_block(text[offset:])


def _escape_block(text: str) -> str:
    text = text.strip("\n")
    if "#" in text:
        # Demote headings by two levels, below those that name the speaker.
        text = _HEADING.sub(lambda match: f"\n{match[1]}{'#' * min(len(match[2]) + 2, 6)}", f"\n{text}")[1:]
    if not _has_unsafe_token(text):
        return text
    return "\n\n".join([_escape_paragraph(paragraph) for paragraph in text.split("\n\n")])


def _escape_paragraph(text: str) -> str:
    if not _has_unsafe_token(text):
        return text
    are_spans_reliable = not _BREAKS_SPANS.search(text)
    parts = _SPAN_OR_ESCAPE.split(text)
    # The parts repeat in threes: plain text, a span or escape, and that span's backticks.
    escaped_parts = [_escape_markup(parts[0])]
    for span, following_text in zip(parts[1::3], parts[3::3], strict=True):
        is_safe = are_spans_reliable or not _has_unsafe_token(span)
        escaped_parts += span if is_safe else _escape_markup(span), _escape_markup(following_text)
    return "".join(escaped_parts)


def _has_unsafe_token(text: str) -> bool:
    return any(token in text for token in _UNSAFE_TOKENS)


def _escape_markup(text: str) -> str:
    text = text.replace("<", "&lt;").replace("`", "&#96;").replace("~~~", "&#126;~~")
    return _ACTIVE_MARKUP.sub(lambda match: f"{match[0][0]}&#{ord(match[0][1])};", text)
