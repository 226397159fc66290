"""This package joins a person's grants, their budgets and Slurm's own limits into what they may ask for."""

from accounts import people
from accounts.limits.allowances import Allowance, held_by
from accounts.limits.enforcement import gaps_of
from accounts.limits.entitlement import Entitlement
from accounts.models import User
from clusters import logins, snapshots
from clusters.site import Cluster

__all__ = ["Allowance", "Entitlement", "gaps_of", "of"]


def of(user: User, cluster: Cluster) -> Entitlement:
    known = {} if user.entitlements is None else user.entitlements
    if cluster.name not in known:
        login = logins.known(cluster, people.login_name(user, cluster))
        state, allowances = snapshots.state(cluster), held_by(user, cluster)
        known[cluster.name] = Entitlement(cluster, state, login.username, login.home, login.groups, allowances)
    return known[cluster.name]
