"""This module compares a cluster with the portal's records, notes what differs, and has it corrected."""

from django.db import transaction
from django.db.models import F

from accounts import audit
from accounts.models import Account, Drift
from accounts.provisioning import desired_state, directory, helper_client, schedule_provisioning
from clusters.site import Cluster


def reconcile(cluster: Cluster, *, mend: bool = True) -> list[Drift]:
    """Return the differences, from one call to the cluster. Accounts with pending work are left for next time."""
    config = cluster.provisioning
    if not (config and config.helper):
        return []
    settled = Account.objects.filter(cluster=cluster.name, is_made=True, due_at=None).exclude(
        user__cluster_username=F("user__unlinked_username")
    )
    accounts = list(settled.select_related("user").prefetch_related("user__grants", "user__keys"))
    states = {account: desired_state.state(account.user, cluster) for account in accounts}
    found = helper_client.call(cluster, "inspect", people=list(states.values())) if states else {}
    if config.ldap:
        with directory.opened(config.ldap) as entries:
            logins = entries.logins()
        for state in (state for account, state in states.items() if not account.user.account_existed):
            if logins.get(state["owner"]) != state["login"]:
                fault = "has the wrong shadowExpire" if state["owner"] in logins else "is missing"
                found[state["name"]].append(f"The directory entry {fault}.")
    drifts = [Drift(account=account, text=text) for account, state in states.items() for text in found[state["name"]]]
    unchanged = set(settled.values_list("pk", "changes"))  # A change made meanwhile is no drift.
    drifts = [drift for drift in drifts if (drift.account.pk, drift.account.changes) in unchanged]
    if mend:
        _record_and_reprovision(drifts)
    return drifts


@transaction.atomic
def _record_and_reprovision(drifts: list[Drift]) -> None:
    for drift in drifts:
        drift.save()
        audit.record("drift.found", None, drift.account.user, f"{drift.account.cluster}: {drift.text}")
    for user in {drift.account.user for drift in drifts}:
        schedule_provisioning(user)
