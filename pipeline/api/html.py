"""Renders session text as HTML in which raw markup is escaped and no resource is loaded."""

import re
from collections.abc import Callable, Sequence
from html import escape
from itertools import accumulate
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from pipeline.api.matches import select_opening_span

# Returns the sorted, disjoint (start, end) offsets of the query's matches in a text.
SpanFinder = Callable[[str], Sequence[tuple[int, int]]]

_HTML_KEY = "html"
# Any other URL would navigate within this page, or start a program.
_EXTERNAL_URL = re.compile(r"https?://|mailto:", re.IGNORECASE)
_CHINESE_BOLD = re.compile(
    r"(?<!\*)\*\*(?=[^*\n]{0,300}[\u3000-\u9fff\uff00-\uffef])(?!\s)([^*\n]{1,300})(?<!\s)\*\*(?!\*)"
)


def highlight_texts(texts: Sequence[str], find_spans: SpanFinder, passage: str | None = None) -> list[str]:
    """Return each of the consecutive `texts` of one message as escaped HTML, with its matches in `mark` elements.

    A match can extend over several texts, and its later marks have the class `continued`. With `passage`, which is a
    hit's snippet or the query, the match at which the reader opens has the class `opening`.
    """
    joined = "".join(texts)
    spans = find_spans(joined)
    opening_index = select_opening_span(joined, spans, passage) if spans and passage else None
    rendered, index, position = [], 0, 0
    for text_end in accumulate(map(len, texts)):
        fragments = []
        while position < text_end and index < len(spans) and spans[index][0] < text_end:
            start, end = max(spans[index][0], position), min(spans[index][1], text_end)
            class_name = "continued" if start > spans[index][0] else "opening" if index == opening_index else None
            tag = f'<mark class="{class_name}">' if class_name else "<mark>"
            fragments += [escape(joined[position:start]), tag, escape(joined[start:end]), "</mark>"]
            position = end
            index += end == spans[index][1]
        rendered.append("".join(fragments) + escape(joined[position:text_end]))
        position = text_end
    return rendered


def _get_visible_text(token: Token) -> str:
    if token.type == "image":
        return token.content or str(token.attrs["src"])
    if token.type in ("text", "code_inline", "code_block", "fence"):
        return token.content
    return "\n" if token.block or token.type.endswith("break") else ""


def _build_link_tag(url: str) -> str:
    if _EXTERNAL_URL.match(url):
        return f'<a href="{escape(url)}" target="_blank" rel="noreferrer">'
    return f'<a title="{escape(url)}">'


class _Renderer(RendererHTML):
    """Inserts the highlighted text of each token, and renders images as links.

    markdown-it requires each method to be named after a token type.
    """

    def text(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return str(tokens[idx].meta[_HTML_KEY])

    def code_inline(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return f"<code>{tokens[idx].meta[_HTML_KEY]}</code>"

    def code_block(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return f"<pre>{tokens[idx].meta[_HTML_KEY]}</pre>"

    fence = code_block

    def link_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return _build_link_tag(str(tokens[idx].attrs["href"]))

    def image(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        url = str(tokens[idx].attrs["src"])
        return f"{_build_link_tag(url)}{tokens[idx].meta[_HTML_KEY]}</a>"

    def th_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        # The page's security policy forbids a style attribute.
        alignment = str(tokens[idx].attrs.get("style", "")).removeprefix("text-align:")
        return f'<{tokens[idx].tag} class="{alignment}">'

    td_open = th_open


def _parse_chinese_bold(state: StateInline, silent: bool) -> bool:
    """Parse bold Chinese text at the current position, and return whether there was any.

    CommonMark requires a space after bold text that ends in punctuation, and Chinese has no spaces.
    """
    match = None if silent else _CHINESE_BOLD.match(state.src, state.pos, state.posMax)
    if not match:
        return False
    saved_pos_max, (state.pos, state.posMax) = state.posMax, match.span(1)
    state.push("strong_open", "strong", 1)
    state.md.inline.tokenize(state)
    state.push("strong_close", "strong", -1)
    state.pos, state.posMax = match.end(), saved_pos_max
    return True


_MARKDOWN = MarkdownIt("js-default", {"breaks": True, "maxNesting": 32}, renderer_cls=_Renderer)
_MARKDOWN.inline.ruler.before("emphasis", "chinese_bold", _parse_chinese_bold)


def render_markdown(text: str, find_spans: SpanFinder, passage: str | None = None) -> str:
    """Return the Markdown `text` as HTML, with the matches in its visible text marked as by `highlight_texts`."""
    tokens = _MARKDOWN.parse(text)
    leaves = [leaf for token in tokens for leaf in token.children or (token,)]
    texts = list(map(_get_visible_text, leaves))
    for leaf, highlighted in zip(leaves, highlight_texts(texts, find_spans, passage), strict=True):
        leaf.meta[_HTML_KEY] = highlighted
    html: str = _MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {})
    return html
