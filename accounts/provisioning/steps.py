"""These steps set a person up on a cluster. Each is safe to repeat, and raises a SchedulerError if it fails."""

from collections.abc import Callable
from typing import Any

from accounts import usernames
from accounts.models import User
from accounts.provisioning import desired_state, directory, helper_client, naming, withdrawals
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
        return {"name": naming.choose_name, "account": _check_sign_in}
    steps: dict[str, Step] = {"name": naming.choose_name, "account": create_or_link}
    if not user.account_existed and config.accounts != "link":
        steps["login"] = _set_login
    if config.slurm_account:
        steps["slurm"] = _set_access
    if config.write_authorized_keys:
        steps["keys"] = _set_keys
    return steps


def is_as_made(step: str, user: User, cluster: Cluster) -> bool:
    """Return whether a new account needs no such step. It is open and has no key, as most of a class need."""
    if step not in ("login", "keys") or user.account_existed or not cluster.provisioning or cluster.provisioning.ldap:
        return False
    state = desired_state.state(user, cluster)
    return bool(state["login"]) if step == "login" else not state["keys"]


def _check_sign_in(user: User, cluster: Cluster) -> None:
    if cluster.provisioning and not user.account_existed:
        raise _not_linked(user)
    files.identity(connections.shell(cluster), as_user=user.cluster_username)


def create_or_link(user: User, cluster: Cluster) -> None:
    config, identity = cluster.provisioning, {"name": user.cluster_username, "owner": user.mark.hex}
    assert config
    if user.account_existed:
        helper_client.call(cluster, "link-user", **identity, uid=None)
    elif config.ldap:
        naming.choose_uid(user, cluster)
        with directory.opened(config.ldap) as entries:
            entries.create(user)
        helper_client.call(cluster, "link-user", **identity, uid=user.uid)
    elif config.accounts == "helper":
        helper_client.call(cluster, "create-user", **identity, full_name=usernames.plain_name(user.name))
    else:
        raise _not_linked(user)


def _not_linked(user: User) -> Refused:
    name = user.cluster_username
    return Refused(f"The portal chose the name {name}, so an account of that name here may be someone else's.")


def _set_login(user: User, cluster: Cluster) -> None:
    if cluster.provisioning and cluster.provisioning.ldap:
        with directory.opened(cluster.provisioning.ldap) as entries:
            entries.set_login(user, desired_state.state(user, cluster)["login"])
    else:
        _call_helper("set-login", user, cluster)


def _set_access(user: User, cluster: Cluster) -> None:
    _call_helper("set-access", user, cluster)
    polling.reread_catalog(cluster.name)


def _set_keys(user: User, cluster: Cluster) -> None:
    withdrawals.report_own_copies(user, cluster, _call_helper("set-keys", user, cluster).get("own", []))


def _unlink(user: User, cluster: Cluster) -> None:
    if cluster.provisioning and cluster.provisioning.helper:
        _call_helper("unlink-user", user, cluster)
        polling.reread_catalog(cluster.name)


def _call_helper(verb: str, user: User, cluster: Cluster) -> dict[str, Any]:
    return helper_client.call(cluster, verb, **desired_state.state(user, cluster))
