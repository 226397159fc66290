"""A service account is a Unix account under which the portal runs jobs of its own, such as grading.

Each has a row among the users, so that its jobs have an owner and no person can be given its name. `User.objects`
leaves these rows out, so they are in no list, and nobody can sign in as one.
"""

from typing import Any

from django.contrib.auth.hashers import make_password
from django.db import IntegrityError

from accounts.models import User
from accounts.models.people import SERVICE_PREFIX
from accounts.provisioning import helper_client, naming, steps
from clusters import polling
from clusters.site import Cluster
from schedulers.errors import Refused


def can_make(cluster: Cluster) -> bool:
    return bool(cluster.provisioning and cluster.provisioning.accounts != "link")


def make(cluster: Cluster, key: str, stem: str) -> User:
    """Make the account for this key, with a free name that starts with `stem`. This is safe to repeat."""
    user = _row(key, name=stem)
    naming.choose_name(user, cluster)
    steps.create_or_link(user, cluster)
    return user


def link(cluster: Cluster, login: str) -> User:
    """Take an account that the site has made for the portal."""
    try:
        user = _row(login, cluster_username=login, account_existed=True)
    except IntegrityError:
        raise Refused(f"The account {login} is a person's. Name one in the site file that is nobody's.") from None
    if cluster.provisioning and cluster.provisioning.helper:
        steps.create_or_link(user, cluster)
    return user


def set_access(cluster: Cluster, user: User, access: dict[str, dict[str, Any]]) -> None:
    """Give it these Slurm accounts and close its others, where the portal manages Slurm's associations."""
    if cluster.provisioning and cluster.provisioning.slurm_account:
        identity = {"name": user.cluster_username, "owner": user.mark.hex}
        helper_client.call(cluster, "set-access", **identity, access=access, suspended=False)
        polling.reread_catalog(cluster.name)


def logins() -> set[str]:
    return set(User.services.values_list("cluster_username", flat=True))


def _row(key: str, **fields: Any) -> User:
    defaults = {"is_active": False, "password": make_password(None), **fields}
    return User.services.get_or_create(username=SERVICE_PREFIX + key, defaults=defaults)[0]
