from datetime import timedelta
from typing import Any

from django import template
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString

from clusters import snapshots
from clusters.site import Cluster
from monitor.models import Announcement

register = template.Library()
NOTICE = timedelta(days=14)


@register.inclusion_tag("monitor/news.html")
def news(cluster: Cluster) -> dict[str, Any]:
    """Show admins' announcements, and maintenance that is near."""
    now = timezone.now()
    planned = (plan for plan in snapshots.catalog(cluster).reservations if plan.is_maintenance)
    return {
        "announcements": Announcement.objects.filter(cluster=cluster.name, ends_at__gt=now),
        "maintenance": [plan for plan in planned if (plan.starts_at or now) - NOTICE < now <= (plan.ends_at or now)],
    }


@register.simple_tag(takes_context=True)
def tab(context: Any, view: str, label: str) -> str:
    current = SafeString(' aria-current="page"' if context["request"].resolver_match.view_name == view else "")
    return format_html('<a href="{}?cluster={}"{}>{}</a>', reverse(view), context["cluster"].name, current, label)
