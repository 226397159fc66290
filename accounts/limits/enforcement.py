"""This module says where Slurm would not enforce a grant. The portal always does, but not for jobs from a shell."""

from django.conf import settings
from django.utils.translation import gettext as _

from accounts.limits.allowances import account_of
from accounts.models import AccessRequest, Grant
from clusters import snapshots
from clusters.site import Cluster
from clusters.snapshots import Inventory
from schedulers.types import Catalog


def gaps_of(terms: AccessRequest | Grant) -> list[str]:
    cluster = settings.SITE.cluster(terms.cluster)
    if cluster is None or snapshots.state(cluster).catalog_at is None:
        return []
    scope = {"account": account_of(terms, cluster), "qos": terms.qos, "username": terms.user.cluster_username}
    return gaps(cluster, snapshots.inventory(cluster), hours=terms.hours or 0, has_budget=False, **scope)


def gaps(
    cluster: Cluster,
    inventory: Inventory,
    *,
    account: str = "",
    qos: str = "",
    username: str = "",
    hours: int | None = None,
    has_budget: bool = True,
) -> list[str]:
    """Return a sentence for each gap. `hours` is the longest job: 0 for a grant that sets none, None for any grant."""
    catalog = inventory.catalog
    if not cluster.supports.direct_use:
        return []
    if not (cluster.provisioning and cluster.provisioning.slurm_account):
        return [_("The site file has no provisioning.slurm_account, so the portal sets no limits in Slurm.")]
    if not catalog.has_accounting:
        return [_("Slurm has no accounting, so it enforces no limits. Set up slurmdbd.")]
    if catalog.enforces_limits is False or not catalog.enforces_associations:
        return [_("Slurm's AccountingStorageEnforce lacks limits, so Slurm enforces none. Add it in slurm.conf.")]
    account, found = account or cluster.provisioning.slurm_account, []
    if catalog.enforces_limits is None:
        found.append(_("The login node's scontrol did not answer, so it is not known whether Slurm enforces limits."))
    if catalog.associations is None or "users" in catalog.hidden_from_poller:
        found.append(
            _("Slurm's accounting has not shown its associations, so it is not known which QoS a job can have.")
        )
    if not catalog.counts_gpus:
        found.append(_("Slurm's AccountingStorageTRES lacks gres/gpu, so it cannot limit GPUs. Add it in slurm.conf."))
    if any(node.shards for node in inventory.nodes):
        found.append(_("Slurm does not count shards as GPUs, so its limits and budgets leave them out."))
    for name, names in overriding_qos(catalog, account, qos, hours=hours, has_budget=has_budget).items():
        message = _("The QoS %(qos)s has its own %(limits)s, which Slurm takes in place of the grant's.")
        found.append(message % {"qos": name, "limits": _(" and ").join(names)})
    own = [row for row in catalog.by_user.get(username, []) if username and row.account == account]
    unlimited = [row for row in own if catalog.counts_gpus and "gres/gpu" not in row.limits.group_tres]
    if any(row.partition or row in unlimited for row in own if not row.is_closed):
        message = _("%(user)s was put in the account %(account)s by hand, and the portal leaves those limits alone.")
        found.append(message % {"user": username, "account": account})
    return found


def overriding_qos(
    catalog: Catalog, account: str, qos: str = "", *, hours: int | None = None, has_budget: bool = True
) -> dict[str, list[str]]:
    """Return, for each QoS, those of its settings that Slurm takes in place of a grant's."""
    found = {}
    for name in _usable_qos(catalog, account, qos):
        limits = catalog.qos[name]
        overriding = {
            "MaxWall": limits.minutes is not None and (hours is None or 0 < hours * 60 < limits.minutes),
            "GrpTRES": "gres/gpu" in limits.group_tres,
            "GrpTRESMins": has_budget and limits.has_gpu_budget,
        }
        if names := [setting for setting, is_set in overriding.items() if is_set]:
            found[name] = names
    return found


def _usable_qos(catalog: Catalog, account: str, qos: str) -> list[str]:
    """Return each QoS that a job can have: its partition's, and the grant's or else the account's."""
    inherited = [name for row in catalog.by_user.get("", []) if row.account == account for name in row.qos]
    of_partitions = [partition.qos for partition in catalog.partitions if partition.accepts_jobs]
    return sorted({*([qos] if qos else inherited), *of_partitions}.intersection(catalog.qos))
