"""The helper may hold accounts for people whom the portal does not know, as after a restore.

They are never closed unasked, since the portal may only have been started on the wrong database.
"""

from typing import Any
from uuid import UUID

from accounts.models import User
from accounts.provisioning import directory, helper_client
from clusters.site import Cluster


def still_open(cluster: Cluster) -> list[str]:
    """Return the names of those that still have a sign-in, a key or an association from the portal."""
    states = {name: _closed_state(cluster, name, record) for name, record in _ownerless_records(cluster).items()}
    if not states:
        return []
    differences = helper_client.call(cluster, "inspect", people=list(states.values()))
    logins = {}
    if cluster.provisioning and cluster.provisioning.ldap:
        with directory.opened(cluster.provisioning.ldap) as entries:
            logins = entries.logins()
    return sorted(name for name, state in states.items() if differences[name] or logins.get(state["owner"]))


def close(cluster: Cluster, name: str) -> bool:
    """Take back what the portal gave the account. Return False if the cluster has no such account with no owner."""
    record = _ownerless_records(cluster).get(name)
    if record is None:
        return False
    config, state = cluster.provisioning, _closed_state(cluster, name, record)
    assert config
    if config.ldap:
        with directory.opened(config.ldap) as entries:
            if record["owner"] in entries.logins():
                entries.set_login(User(cluster_username=name, mark=UUID(record["owner"])), allowed=False)
    verbs = {"set-login": True, "set-access": config.slurm_account, "set-keys": config.write_authorized_keys}
    for verb in [verb for verb, applies in verbs.items() if applies] if record["made"] else ["unlink-user"]:
        helper_client.call(cluster, verb, **state)
    return True


def _ownerless_records(cluster: Cluster) -> dict[str, dict[str, Any]]:
    if not (cluster.provisioning and cluster.provisioning.helper):
        return {}
    records = helper_client.call(cluster, "list-users")
    # This is read second, because a name is reserved here before the helper hears of it.
    owned = {(name, mark.hex) for name, mark in User.with_services.values_list("cluster_username", "mark")}
    return {name: record for name, record in records.items() if (name, record["owner"]) not in owned}


def _closed_state(cluster: Cluster, name: str, record: dict[str, Any]) -> dict[str, Any]:
    """Return the state of someone whose access has ended, in the helper's terms."""
    config = cluster.provisioning
    assert config
    return {
        "name": name,
        "owner": record["owner"],
        "login": False,
        "suspended": record["suspended"],
        "keys": [] if config.write_authorized_keys else None,
        "access": {} if config.slurm_account else None,
    }
