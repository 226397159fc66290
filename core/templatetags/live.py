"""Marks the parts of a page that are fetched anew when the server says so, and the times that the browser counts."""

import time
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from django import template
from django.utils import timezone
from django.utils.html import format_html
from django.utils.timesince import timesince
from django.utils.translation import gettext as _

from core.live import topics
from core.live.watches import Watch

register = template.Library()
CLOCK_SKEW_SECONDS = 5  # Between the machines of the web server and the workers.


@register.simple_tag(takes_context=True)
def live(
    context: template.Context, *followed: Iterable[str], url: str = "", swap: str = "morph", **options: Any
) -> str:
    """Return the attributes of a part that is fetched from `url`, or from the page's own address."""
    attributes = 'hx-get="{}" hx-trigger="outdated" hx-swap="{}" data-live="{}"'
    url = url or context["request"].get_full_path()
    return format_html(attributes, url, swap, live_token(context, *followed, **options))


@register.simple_tag(takes_context=True)
def live_token(context: template.Context, *followed: Iterable[str], **options: Any) -> str:
    """Sign what a part shows: lists of topics, and the other fields of a `Watch`."""
    request = context["request"]
    names = {topics.person(request.user.pk), *(name for names in followed if names for name in names)}
    version = getattr(request, "live_version", 0)
    return Watch(version, round(time.time(), 1), sorted(names), **options).token(request.user.pk)


@register.filter
def topic(subject: object, kind: str) -> list[str]:
    """Call the function of `core.live.topics` that has this name, as in `user.pk|topic:"jobs"`."""
    return [getattr(topics, kind)(subject)]


@register.filter
def age(moment: datetime, renewed_by: str = "") -> str:
    """Say how long ago a moment was. The browser counts on, from the latest time that it is told for `renewed_by`."""
    seconds = int((timezone.now() - moment).total_seconds())
    if seconds < -CLOCK_SKEW_SECONDS:
        return _("before the clock was set back")
    words = _("%d s") % max(seconds, 0) if seconds < 120 else timesince(moment, depth=1)
    counted = format_html(
        '<span data-age="{}" data-renewed-by="{}">{}</span>', int(1000 * moment.timestamp()), renewed_by, words
    )
    return format_html(_("{} ago"), counted)
