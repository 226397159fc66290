"""The steps that set a person up on a cluster. Each is safe to repeat, and raises a SchedulerError if it fails."""

from collections.abc import Callable
from typing import Any

from accounts import usernames
from accounts.models import User
from accounts.provisioning import directory, helper_client, naming, wanted, withdrawals
from clusters import connections, polling
from clusters.site import Cluster
from schedulers.errors import Refused
from schedulers.shell import files

Step = Callable[[User, Cluster], None]
# The others need these. They do not need each other, so a fault in a user's ~/.ssh cannot hold up a suspension.
FIRST = ("name", "account")


def of(user: User, cluster: Cluster) -> dict[str, Step]:
    config = cluster.provisioning
    if user.is_being_unlinked:
        return {"unlink": _unlink}
    if not cluster.supports.login_node:  # It knows only the portal. A namespace is made with its first job.
        return {"name": naming.choose_name}
    if not (config and config.helper):
        return {"name": naming.choose_name, "account": _sign_in_as}
    steps: dict[str, Step] = {"name": naming.choose_name, "account": _account}
    if not user.account_existed and config.accounts != "link":
        steps["login"] = _login
    if config.slurm_account:
        steps["slurm"] = _slurm
    if config.write_authorized_keys:
        steps["keys"] = _keys
    return steps


def is_as_made(step: str, user: User, cluster: Cluster) -> bool:
    """An account that the helper has just made is open and has no key, which for most of a class is what is wanted."""
    if step not in ("login", "keys") or user.account_existed or not cluster.provisioning or cluster.provisioning.ldap:
        return False
    state = wanted.state(user, cluster)
    return bool(state["login"]) if step == "login" else not state["keys"]


def _sign_in_as(user: User, cluster: Cluster) -> None:
    if cluster.provisioning and not user.account_existed:
        raise _not_linked(user)
    files.identity(connections.shell(cluster), as_user=user.cluster_username)


def _account(user: User, cluster: Cluster) -> None:
    config, who = cluster.provisioning, {"name": user.cluster_username, "owner": user.mark.hex}
    assert config
    if user.account_existed:
        helper_client.call(cluster, "link-user", **who, uid=None)
    elif config.ldap:
        naming.choose_uid(user, cluster)
        with directory.opened(config.ldap) as entries:
            entries.create(user)
        helper_client.call(cluster, "link-user", **who, uid=user.uid)
    elif config.accounts == "helper":
        helper_client.call(cluster, "create-user", **who, full_name=usernames.plain_name(user.name))
    else:
        raise _not_linked(user)


def _not_linked(user: User) -> Refused:
    name = user.cluster_username
    return Refused(f"The portal chose the name {name}, so an account of that name here may be someone else's.")


def _login(user: User, cluster: Cluster) -> None:
    if cluster.provisioning and cluster.provisioning.ldap:
        with directory.opened(cluster.provisioning.ldap) as entries:
            entries.set_login(user, wanted.state(user, cluster)["login"])
    else:
        _send("set-login", user, cluster)


def _slurm(user: User, cluster: Cluster) -> None:
    _send("set-access", user, cluster)
    polling.reread_catalog(cluster.name)


def _keys(user: User, cluster: Cluster) -> None:
    withdrawals.report_own_copies(user, cluster, _send("set-keys", user, cluster).get("own", []))


def _unlink(user: User, cluster: Cluster) -> None:
    if cluster.provisioning and cluster.provisioning.helper:
        _send("unlink-user", user, cluster)
        polling.reread_catalog(cluster.name)


def _send(verb: str, user: User, cluster: Cluster) -> dict[str, Any]:
    return helper_client.call(cluster, verb, **wanted.state(user, cluster))
