"""These probes check a Ray endpoint and a Kubernetes cluster for the doctor."""

from functools import partial

from accounts.models import User
from clusters import connections
from clusters.site import Cluster
from courses.models import Course
from operations.findings import Check, CheckWarning, Fault, suggest_fix
from schedulers.errors import SchedulerError
from schedulers.kubernetes.api import APPLY_RBAC
from schedulers.kubernetes.backend import KubernetesBackend


def checks(cluster: Cluster) -> dict[str, Check]:
    if cluster.ray:
        return {f"{cluster.name}: users": partial(users, cluster)}
    return {f"{cluster.name}: rights": partial(rights, cluster)} if cluster.kubernetes else {}


def users(cluster: Cluster) -> str:
    ray = cluster.ray
    assert ray
    if not ray.serves_anyone:
        fix = 'In [clusters.ray], set person = "NAME", project = "ACCOUNT" or shared = true.'
        raise Fault("it takes no jobs, because the site file does not say whom it serves", fix)
    if ray.person and not User.objects.filter(cluster_username=ray.person).exists():
        raise CheckWarning(
            f"nobody has the name {ray.person} yet", "Set person to their name on the cluster, from People."
        )
    if ray.project and not Course.objects.filter(cluster=cluster.name, account=ray.project).exists():
        raise CheckWarning(
            f"no project on it has the account {ray.project} yet", "Set project to the account on its page."
        )
    return f"it serves {ray.person or ray.project or 'everyone with access, who are told that it is shared'}"


def rights(cluster: Cluster) -> str:
    backend = connections.backend(cluster)
    assert isinstance(backend, KubernetesBackend)
    with suggest_fix(
        "Check the address, the credentials and the certificate in [clusters.kubernetes].", SchedulerError
    ):
        missing = backend.missing_rights()
    if missing and all(right.endswith(" secrets") for right in missing):
        raise CheckWarning(
            f"people cannot use secrets, since the portal may not {', '.join(missing)}", f"With kubectl, {APPLY_RBAC}."
        )
    if missing:
        raise Fault(f"the portal may not {', '.join(missing)}", f"With kubectl, {APPLY_RBAC}.")
    return "the portal has each right that it needs"
