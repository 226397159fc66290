"""This module works out what a cluster should have for a person, in the helper's terms."""

from typing import Any

from django.utils import timezone

from accounts.models import Adoption, Resident, User
from clusters.site import Cluster


def state(user: User, cluster: Cluster) -> dict[str, Any]:
    """Return the desired state. `keys` and `access` are None where the site leaves them alone."""
    config, today = cluster.provisioning, timezone.localdate()
    assert config
    given = [grant for grant in user.grants.all() if grant.cluster == cluster.name]  # Callers prefetch these.
    grants = [grant for grant in given if grant.is_active and user.is_active]
    has_access = bool(grants) or (user.is_active and user.standing_access)
    keys = [key.line for key in user.keys.all() if has_access and (key.expires_on or today) >= today]
    access: dict[str, dict[str, Any]] = {}
    # Two grants in one Slurm account share one association, which gets the more generous of each limit.
    for grant in sorted(grants, key=lambda grant: grant.pk):
        terms: dict[str, Any] = {
            "gpus": 0 if grant.is_spent else grant.gpus,
            "minutes": grant.hours and grant.hours * 60,
            "qos": grant.qos,
            "budget": grant.gpu_minutes,
        }
        other = access.get(account := grant.slurm_account or config.slurm_account, terms)
        access[account] = {
            "gpus": max(terms["gpus"], other["gpus"]),
            "minutes": terms["minutes"] and other["minutes"] and max(terms["minutes"], other["minutes"]),
            "qos": terms["qos"] or other["qos"],
            "budget": terms["budget"] and other["budget"],
        }
    needs_own = user.is_active and given and all(grant.is_enrolment for grant in given)
    needs_own = needs_own and (
        user.standing_access or Resident.objects.held_by(user).filter(cluster=cluster.name).exists()
    )
    # A suspension closes even the associations that the portal did not make, but not on a cluster that it has adopted.
    closes_all = not (user.is_active or cluster.adoption or Adoption.objects.filter(cluster=cluster.name).exists())
    return {
        "name": user.cluster_username,
        "owner": user.mark.hex,
        "login": has_access,
        "suspended": closes_all,
        "keys": keys if config.write_authorized_keys else None,
        "access": access if config.slurm_account else None,
        "own_account": config.slurm_account if needs_own else "",  # Else a course would pay for all their jobs.
    }
