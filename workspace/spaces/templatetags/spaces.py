"""These tags show a person's spaces on other pages."""

from django import template

from accounts.models import User
from clusters.site import Cluster
from workspace.spaces.models import Space

register = template.Library()
MAX_SHOWN = 20


@register.filter
def spaces(user: User, cluster: Cluster | None = None) -> list[Space]:
    """Return the user's spaces on one cluster, or on all."""
    own = Space.objects.offered_to(user)
    return list((own.filter(cluster=cluster.name) if cluster else own)[:MAX_SHOWN])
