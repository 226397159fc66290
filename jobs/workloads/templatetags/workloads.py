from typing import Any

from django import template

from accounts import people
from accounts.models import User
from clusters.site import Cluster
from jobs.workloads import presets, sharing

register = template.Library()


@register.inclusion_tag("workloads/dashboard.html")
def dashboard_link(user: User, cluster: Cluster | None) -> dict[str, Any]:
    """Link to the cluster's dashboard. That has its own sign-in, so the portal only says where it is."""
    service = cluster.service if cluster else None
    if not (cluster and service and service.dashboard_url and user.role in service.dashboard_roles):
        return {}
    return {"address": service.dashboard_url if user.is_admin or sharing.usable_allowances(user, cluster) else None}


@register.inclusion_tag("workloads/cluster_switch.html")
def cluster_switch(user: User, current: Cluster | None) -> dict[str, Any]:
    """Offer the user's clusters if they are of different kinds, which have different forms."""
    clusters = people.clusters_for(user)
    is_needed = len(clusters) > 1 and not all(cluster.supports.batch_scripts for cluster in clusters)
    return {"clusters": clusters if is_needed else [], "current": current}


@register.inclusion_tag("workloads/template_cards.html")
def template_cards(user: User) -> dict[str, Any]:
    clusters = (
        cluster for cluster in people.clusters_for(user) if not cluster.ray or sharing.usable_allowances(user, cluster)
    )
    found = ((cluster, presets.open_to(user, cluster).values()) for cluster in clusters)
    return {"places": [(cluster, listed) for cluster, listed in found if listed]}
