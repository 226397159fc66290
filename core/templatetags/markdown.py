"""Render what a user wrote as Markdown. The result has no HTML of theirs, and makes the browser fetch nothing."""

import re
from collections.abc import Sequence
from typing import Any

from django import template
from django.utils.html import escape, format_html, urlize
from django.utils.safestring import SafeString
from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

register = template.Library()
# These are meant as they are typed: the rest of a bare address, a name such as __init__, the star in 2*3 or in
# data/*/a, and the backslash that continues a command.
_VERBATIM = re.compile(
    r"(?:(?<=http)|(?<=https))://[^\s<>\[\]`]*[^\s<>\[\]`*_~]|__[a-z_]{1,30}__|(?<=\w)\*\*?(?=\w)"
    r"|(?<=/)\*(?=[/.\w])|(?<=/)\*\*(?=/)|(?<= )\\(?=\n)",
    re.ASCII,
)
_SCHEME = re.compile(r"\s*([a-z][a-z0-9+.-]*):", re.IGNORECASE)
_TOP_HEADING = 3  # A page has its own first and second level.


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        scheme = _SCHEME.match(url)
        return scheme is None or scheme[1].lower() in ("http", "https", "mailto")


class _Renderer(RendererHTML):
    def text(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        content = tokens[idx].content
        return escape(content) if tokens[idx].meta.get("in_link") else urlize(content, nofollow=True, autoescape=True)

    def image(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        """Link to a picture, since showing it would tell its server who reads the page."""
        address = tokens[idx].attrs["src"]
        label = tokens[idx].content or address
        return escape(label) if tokens[idx].meta.get("in_link") else format_html('<a href="{}">{}</a>', address, label)


def _keep_verbatim(state: StateInline, silent: bool) -> bool:
    found = _VERBATIM.match(state.src, state.pos, state.posMax)
    if found:
        state.pending += "" if silent else found[0]
        state.pos = found.end()
    return bool(found)


def _fit_into_page(state: StateCore) -> None:
    levels = sorted({token.tag for token in state.tokens if token.type == "heading_open"})
    for token in state.tokens:
        if token.type in ("heading_open", "heading_close"):
            token.tag = f"h{min(_TOP_HEADING + levels.index(token.tag), 6)}"
        if token.type == "table_open":  # It scrolls sideways, which must work by keyboard too.
            token.attrSet("tabindex", "0")
        if style := token.attrs.pop("style", None):  # The content security policy allows no inline style.
            token.attrSet("class", str(style).replace("text-align:", "align-"))
        depth = 0
        for child in token.children or ():
            depth += child.nesting if child.tag == "a" else 0
            child.meta["in_link"] = depth > 0


_parser = _Parser("js-default", {"breaks": True}, renderer_cls=_Renderer)
_parser.inline.ruler.before("escape", "verbatim", _keep_verbatim)
_parser.core.ruler.push("fit_into_page", _fit_into_page)


@register.filter
def markdown(text: str | None) -> str:
    """Return a block of HTML. A line break stays one, and a bare address becomes a link, so plain text reads well."""
    return format_html('<div class="markdown">{}</div>', SafeString(_parser.render(str(text or ""))))
