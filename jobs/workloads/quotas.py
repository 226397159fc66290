"""What a course may use together, and the Kubernetes namespace that follows from a person's or a course's limits."""

from dataclasses import replace

from accounts import people
from accounts.limits import Allowance
from accounts.models import Grant, User
from clusters.site import Cluster
from courses.models import Course
from schedulers.kubernetes.namespaces import Quota, Tenant


def gpus_of_course(cluster: Cluster, account: str) -> int | None:
    """Return how many GPUs all of its members together may use at once."""
    course = _course(cluster, account)
    return course.all_gpus if course else None


def room_in_namespace(cluster: Cluster, account: str) -> Quota:
    """Return the cores and the memory of a person's own namespace or, with an account, of that course's."""
    config = cluster.kubernetes
    assert config
    heads = len(_members(cluster, account)) if account else 1
    return Quota(
        cpus=config.cpus_per_person * heads or None, memory_mib=config.memory_gb_per_person * heads * 1024 or None
    )


def namespace(
    user: User, cluster: Cluster, allowance: Allowance, *, is_trusted: bool
) -> tuple[Tenant, Quota, list[str]]:
    """Return whose it is, its quota and its members."""
    if is_trusted:
        return Tenant("trusted"), Quota(), []
    login, room = people.login_name(user, cluster), room_in_namespace(cluster, allowance.account)
    if (course := _course(cluster, allowance.account)) is None:
        return Tenant("user", login), replace(room, gpus=allowance.gpus), [login]
    members = _members(cluster, course.account)
    together = course.gpus * len(members) if course.all_gpus is None else course.all_gpus
    return Tenant("course", course.account), replace(room, gpus=0 if course.is_spent else together), members


def _members(cluster: Cluster, account: str) -> list[str]:
    enrolled = Grant.objects.active().filter(cluster=cluster.name, slurm_account=account, is_enrolment=True)
    return list(enrolled.exclude(user__cluster_username="").values_list("user__cluster_username", flat=True))


def _course(cluster: Cluster, account: str) -> Course | None:
    return Course.objects.filter(cluster=cluster.name, account=account).first() if account else None
