"""Give a course the Unix account that its grading runs as, with a place in the course's Slurm account."""

import hashlib
from typing import Any

from accounts.models import User
from accounts.provisioning import service_accounts
from clusters.site import Cluster
from courses.grading import terms
from courses.models import Course, CourseGrading


def account(cluster: Cluster, course: Course, state: CourseGrading, *, renews: bool = False) -> User:
    """Return the account, or raise a SchedulerError. The cluster is asked only after a change, or with `renews`."""
    user = User.services.filter(cluster_username=course.grader_login).first() if course.grader_login else None
    if user and not renews and state.sent == _digest(cluster, course):
        return user
    if cluster.grading.user:
        user = service_accounts.link(cluster, cluster.grading.user)
    else:
        user = service_accounts.make(cluster, course.mark.hex, "grading")
    course.grader_login = user.cluster_username
    Course.objects.filter(pk=course.pk).update(grader_login=course.grader_login)
    digest = _digest(cluster, course)
    service_accounts.set_access(cluster, user, _access(course))
    state.sent = digest
    state.save(update_fields=["sent"])
    return user


def _access(course: Course) -> dict[str, dict[str, Any]]:
    """Return its limits in each open course that it grades for. An account that the site names serves them all."""
    return {
        served.account: {"gpus": terms.share(served), "minutes": (served.job_hours or 0) * 60, "qos": "", "budget": {}}
        for served in Course.objects.filter(cluster=course.cluster, grader_login=course.grader_login)
        if served.is_open
    }


def _digest(cluster: Cluster, course: Course) -> str:
    return hashlib.sha256(repr((cluster.grading.user, course.grader_login, _access(course))).encode()).hexdigest()
