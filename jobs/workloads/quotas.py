"""Works out the Kubernetes quota that follows from a person's or a course's limits."""

from dataclasses import replace

from accounts.limits import Allowance
from accounts.limits.course_limits import limits_of_course, members_of_course
from clusters.site import Cluster
from schedulers.types import Quota


def gpus_of_course(cluster: Cluster, account: str) -> int | None:
    """Return how many GPUs all of its members together may use at once."""
    course = limits_of_course(cluster, account)
    return course.gpus_together if course else None


def room_in_namespace(cluster: Cluster, account: str) -> Quota:
    """Return the cores and the memory of a person's own namespace or, with an account, of that course's."""
    config = cluster.kubernetes
    assert config
    members = members_of_course(cluster, account) if account else []
    heads = len(members) if account else 1
    memory_mib = config.memory_gb_per_person * heads * 1024
    return Quota(cpus=config.cpus_per_person * heads or None, memory_mib=memory_mib or None, members=members)


def quota_of(cluster: Cluster, allowance: Allowance, *, is_trusted: bool) -> Quota:
    if is_trusted:
        return Quota()
    room = room_in_namespace(cluster, allowance.account)
    if (course := limits_of_course(cluster, allowance.account)) is None:
        return replace(room, gpus=allowance.gpus)
    together = course.gpus_each * len(room.members) if course.gpus_together is None else course.gpus_together
    return replace(room, gpus=0 if course.is_spent else together)
