"""Decides whom a Ray endpoint serves. Ray does not keep its users apart, so the site file must say who they are."""

from django.utils.translation import gettext as _

from accounts import limits, people
from accounts.limits import Allowance
from accounts.models import Notice, User
from accounts.notices import notify
from clusters.site import Cluster
from jobs.models import Job


def serves(cluster: Cluster, user: User, account: str) -> bool:
    """Return whether the cluster takes this person's jobs that are charged to `account`. Kubernetes takes anyone's."""
    ray = cluster.ray
    if ray is None or ray.shared:
        return True
    return account == ray.project if ray.project else bool(ray.person) and ray.person == user.cluster_username


def usable_allowances(user: User, cluster: Cluster) -> dict[str, Allowance]:
    """Return those of the person's allowances under which the cluster takes their jobs, by account."""
    allowances = limits.of(user, cluster).allowances
    return {account: allowance for account, allowance in allowances.items() if serves(cluster, user, account)}


def refusal_reason(cluster: Cluster, user: User) -> str:
    assert cluster.ray
    if cluster.ray.project:
        reason = _("%(cluster)s takes only jobs that are charged to %(project)s.")
    elif cluster.ray.person:
        reason = _("%(cluster)s is kept for one person.")
    else:
        reason = _("%(cluster)s takes no jobs until an admin sets person, project or shared for it in the site file.")
    reason %= {"cluster": cluster.label, "project": cluster.ray.project}
    if elsewhere := own_ray_clusters(user):
        return f"{reason} " + _("You can have a Ray of your own in a job on %s.") % elsewhere[0].label
    return f"{reason} " + _("Ask an admin where your jobs can run.")


def own_ray_clusters(user: User) -> list[Cluster]:
    """Return the Slurm clusters on which the person can have a Ray inside a job."""
    return [cluster for cluster in people.shell_clusters_for(user) if cluster.transport != "local"]


def warning(cluster: Cluster) -> str:
    """Return what the users of an endpoint must know if there are several, or else nothing."""
    if cluster.ray is None or not (cluster.ray.shared or cluster.ray.project):
        return ""
    who = _("Everyone who uses %s") if cluster.ray.shared else _("Every member of the project that uses %s")
    return f"{who % cluster.label} " + _(
        "can read your jobs' code, variables and logs there, and can stop your jobs. Keep secrets out of them."
    )


def warn_once(job: Job, cluster: Cluster) -> None:
    """Tell someone at their first job, since the API and the command line show no form."""
    subject = _("%s is shared with other people") % cluster.label
    if warning(cluster) and not Notice.objects.filter(user=job.owner, subject=subject).exists():
        notify(job.owner, subject, warning(cluster), path=job.get_absolute_url())
