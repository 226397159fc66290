"""This module works out what the members of a course may use together."""

from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet

from accounts.models import Grant
from clusters.site import Cluster


@dataclass(frozen=True)
class CourseLimits:
    gpus_each: int
    gpus_together: int | None
    is_spent: bool


def limits_of_course(cluster: Cluster, account: str) -> CourseLimits | None:
    """Return None for an account that is no course's, or in which nobody is enrolled."""
    enrolments = _enrolments(cluster, account).filter(member__isnull=False).select_related("member__course")
    grant: Any = enrolments.first() if account else None
    if grant is None:
        return None
    course = grant.member.course
    return CourseLimits(course.gpus, course.all_gpus, course.is_spent)


def members_of_course(cluster: Cluster, account: str) -> list[str]:
    """Return the Unix names of the course's members."""
    named = _enrolments(cluster, account).exclude(user__cluster_username="")
    return list(named.values_list("user__cluster_username", flat=True))


def _enrolments(cluster: Cluster, account: str) -> QuerySet[Grant]:
    return Grant.objects.active().filter(cluster=cluster.name, slurm_account=account, is_enrolment=True)
