"""These tags keep access tokens from those who read another's text, and out of a browser's drafts."""

from django import template

from core import masking

register = template.Library()


@register.filter
def masked(text: str) -> str:
    return masking.mask(text)


@register.simple_tag
def token_pattern() -> str:
    return masking.for_browsers()
