"""This module enrols the members of an account that was handed over, each once they have signed in."""

from django.db import transaction

from accounts.models import Resident, User
from clusters.site import Cluster
from core.dispatch import enqueue
from courses import members, rights
from courses.models import Course, Member


def members_by_account(cluster: Cluster) -> dict[str, list[User]]:
    """Return the people in the portal whom Slurm has in each account. The helper manages no admin's account."""
    rows = Resident.objects.admitted().filter(cluster=cluster.name, is_privileged=False)
    accounts_of, found = dict(rows.values_list("username", "accounts")), dict[str, list[User]]()
    for user in User.objects.filter(is_active=True, account_existed=True):
        for account in accounts_of.get(user.own_username, ()):
            found.setdefault(account, []).append(user)
    return found


def members_of(cluster: Cluster, account: str) -> list[User]:
    return members_by_account(cluster).get(account, [])


def enrol_newcomers(cluster: Cluster) -> None:
    for course in Course.objects.filter(cluster=cluster.name, handed_over_at__isnull=False, closed_at=None):
        for user in members_of(cluster, course.account) if course.is_open else ():
            with transaction.atomic():
                course = rights.locked(course)
                by_address = course.members.filter(email=user.email.lower()).exclude(email="")
                if course.is_open and not (course.members.filter(user=user) | by_address).exists():
                    members.enrol(Member(course=course, email=user.email.lower()), user, None)
                    enqueue("keep_courses")
