"""Pieces of the design system that every page may use."""

import json
from datetime import UTC, datetime
from typing import Any

from django import template
from django.templatetags.static import static
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.timesince import timesince
from django.utils.translation import gettext as _

from clusters import snapshots
from clusters.site import Cluster

register = template.Library()
CLOCK_SKEW_SECONDS = 5  # Between the machines of the web server and the workers.


@register.simple_tag
def icon(name: str) -> str:
    return format_html(
        '<svg class="icon" aria-hidden="true"><use href="{}#{}"/></svg>', static("vendor/icons.svg"), name
    )


@register.filter
def moment(value: datetime | None) -> str:
    """A script in the page rewrites it in the viewer's zone."""
    if value is None:
        return "–"
    return format_html('<time datetime="{}">{}</time>', value.isoformat(), f"{value.astimezone(UTC):%d %b %H:%M} UTC")


@register.filter
def ago(value: datetime) -> str:
    seconds = int((timezone.now() - value).total_seconds())
    if seconds < -CLOCK_SKEW_SECONDS:
        return _("before the clock was set back")
    return _("%d s ago") % max(seconds, 0) if seconds < 120 else _("%s ago") % timesince(value, depth=1)


@register.inclusion_tag("clusters/freshness.html")
def freshness(cluster: Cluster | None, *sources: str) -> dict[str, Any]:
    """Say how old the figures beside it are. Each source is queue (the default), nodes, catalog or history."""
    if cluster is None:
        return {}
    state = snapshots.state(cluster)
    known = {
        "queue": (_("jobs"), state.queue_at),
        "nodes": (_("nodes and free GPUs"), state.nodes_at),
        "catalog": (_("partitions and limits"), state.catalog_at),
        "history": (_("past jobs"), state.history_until if state.has_accounting else state.queue_at),
    }
    ages = [known[each] for each in sources or ["queue"]]
    moments = [moment for _words, moment in ages if moment]
    is_behind = bool(state.accounting_error) and not {"catalog", "history"}.isdisjoint(sources)
    return {
        "cluster": cluster,
        "state": state,
        "ages": ages,
        "oldest": min(moments, default=None),
        "is_behind": is_behind,
    }


@register.simple_tag(takes_context=True)
def menu_link(context: template.Context, view: str, icon_name: str, label: str, *also: str, count: int = 0) -> str:
    """`also` names further views during which this link is the current one."""
    match = context["request"].resolver_match
    is_current = match and match.view_name in (view, *also)
    current = SafeString(' aria-current="page"' if is_current else "")
    badge = format_html('<span class="badge warning">{}</span>', count) if count else ""
    return format_html('<a href="{}"{}>{}{}{}</a>', reverse(view), current, icon(icon_name), label, badge)


@register.filter
def as_json(value: object) -> str:
    """For an attribute, where the template escapes it."""
    return json.dumps(value)
