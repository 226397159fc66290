from typing import Any

from django import template

register = template.Library()


@register.simple_tag(takes_context=True)
def place_url(context: Any, view: str, path: str) -> str:
    return str(context["place"].url(f"files:{view}", path))


@register.filter
def below(path: str, folder: str) -> str:
    return path.removeprefix(folder.rstrip("/") + "/")
