"""Django's `url` tag, with its answers kept: a page names some dozen addresses, and most are the same to everyone."""

from functools import lru_cache

from django import template
from django.template import defaulttags
from django.template.base import Parser, Token
from django.urls import reverse
from django.utils.html import escape

register = template.Library()


@register.tag
def url(parser: Parser, token: Token) -> template.Node:
    node = defaulttags.url(parser, token)
    return node if node.asvar or node.kwargs else _Kept(node)


class _Kept(template.Node):
    def __init__(self, node: defaulttags.URLNode) -> None:
        self._parts = [node.view_name, *node.args]

    def render(self, context: template.Context) -> str:
        address, escaped = _address(*(each.resolve(context) for each in self._parts))
        return escaped if context.autoescape else address


@lru_cache(maxsize=4096, typed=True)
def _address(view: str, *arguments: object) -> tuple[str, str]:
    address = reverse(view, args=arguments)
    return address, escape(address)
