"""An admin hands one of the cluster's Slurm accounts over to the portal, as a project, and can hand it back."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import audit
from accounts.models import Adoption, Grant, Resident, User
from accounts.notices import notify
from accounts.provisioning import helper_client, schedule_provisioning
from clusters import connections, polling
from clusters.site import Cluster
from core.dispatch import enqueue
from core.worker_calls import WorkerCall
from courses import approval, members, rights
from courses.models import Course, Member
from operations.adopting import enrolling, following
from schedulers.errors import Refused

Limits = dict[str, str]
_CLOSED = {"MaxSubmitJobs": "0"}


@dataclass(frozen=True)
class Present:
    """This is the helper's account of the limits now and, after a hand-over, of those before it."""

    account: Limits
    counts_gpus: bool
    users: dict[str, Limits]
    before: Limits | None
    managed: dict[str, Limits | None]


@dataclass(frozen=True)
class Change:
    username: str  # It is empty for the account itself.
    limit: str
    old: str
    new: str
    is_later: bool = False  # It is made once that person has signed in.


def why_read_only(cluster: Cluster) -> str:
    config = cluster.provisioning
    if config and config.helper and config.slurm_account:
        return ""
    return _(
        "The portal only reads this cluster. To hand an account over, install the helper, and give the site file "
        "a [clusters.provisioning] section with a slurm_account. docs/adopting.md has the steps."
    )


def obstacles(cluster: Cluster, accounts: Collection[str]) -> dict[str, str]:
    """Say why these accounts cannot be handed over, on a cluster where some can. The others are left out."""
    parents = {row["parent"] for row in Adoption.objects.get(cluster=cluster.name).projects}
    in_use = set(Course.objects.filter(account__in=accounts).values_list("account", flat=True))
    members_by_account, found = enrolling.members_by_account(cluster), {}
    for account in accounts:
        if cluster.provisioning and account == cluster.provisioning.slurm_account:
            found[account] = _("This is the site file's slurm_account, in which the portal gives grants already.")
        elif account in parents:
            found[account] = _("Its limits would also bind its sub-accounts. Hand those over instead, one at a time.")
        elif account in in_use:
            found[account] = _("A course or a project in the portal has an account of this name already.")
        elif account not in members_by_account:
            found[account] = _("None of its members has signed in yet. One must, to lead the project.")
    return found


def obstacle(cluster: Cluster, account: str) -> str:
    return why_read_only(cluster) or obstacles(cluster, [account]).get(account, "")


def project_of(cluster: Cluster, account: str) -> Course | None:
    return Course.objects.filter(cluster=cluster.name, account=account, handed_over_at__isnull=False).first()


def changes_of_handing_over(cluster: Cluster, account: str, present: Present, terms: dict[str, Any]) -> list[Change]:
    enrolled = {user.cluster_username for user in enrolling.members_of(cluster, account)}
    ordinary = Resident.objects.admitted().filter(cluster=cluster.name, is_privileged=False)
    managed = set(ordinary.values_list("username", flat=True))
    each, changes = {"MaxWall": str(terms["job_hours"] * 60)} if terms["job_hours"] else {}, []
    if present.counts_gpus:
        each["GrpTRES"] = f"gres/gpu={terms['gpus']}"
        changes = _changes("", present.account, {"GrpTRES": f"gres/gpu={terms['all_gpus'] or -1}"})
    for name, limits in sorted(present.users.items(), key=lambda pair: (pair[0] not in enrolled, pair[0])):
        if limits["MaxSubmitJobs"] != "0" and name in managed:
            changes += _changes(name, limits, each, is_later=name not in enrolled)
    return changes


def changes_of_handing_back(present: Present) -> list[Change]:
    changes = _changes("", present.account, {"GrpTRES": present.before["GrpTRES"]}) if present.before else []
    for name in sorted(present.managed.keys() & present.users.keys()):
        changes += _changes(name, present.users[name], present.managed[name] or _CLOSED)
    return changes


def _changes(username: str, old: Limits, new: Limits, *, is_later: bool = False) -> list[Change]:
    def shown(value: str) -> str:
        return _("no limit") if value.endswith("-1") else value.removeprefix("gres/gpu=")

    labels = {
        "GrpTRES": _("GPUs at once"),
        "MaxWall": _("Longest job, in minutes"),
        "MaxSubmitJobs": _("Jobs in the queue"),
    }
    return [
        Change(username, f"{label} ({name})", shown(old[name]), shown(new[name]), is_later)
        for name, label in labels.items()
        if new.get(name, old[name]) != old[name]
    ]


def hand_over(cluster: Cluster, account: str, admin: User, lead: User, terms: dict[str, Any]) -> Course:
    """Make the account a project, or raise a SchedulerError. `terms` are a project's, with its title."""
    if problem := obstacle(cluster, account):
        raise Refused(problem)
    # The row comes first, so that the helper never holds the account for a project that the portal has not heard of.
    place = {"cluster": cluster.name, "account": account, "kind": Course.Kind.PROJECT, "lead": lead}
    course = Course.objects.create(**place, **terms, starts_on=timezone.localdate(), handed_over_at=timezone.now())
    try:
        take_on_worker(cluster.name, account, course.mark.hex)
    except Refused:
        course.delete()
        raise
    with transaction.atomic():
        Course.objects.filter(pk=course.pk).update(state=Course.State.APPROVED)
        course.refresh_from_db()
        members.enrol(Member(course=course, email=lead.email.lower(), role=Member.Role.INSTRUCTOR), lead, admin)
        audit.record("course.handed_over", admin, lead, f"{account} on {cluster.name}: {approval.terms_of(course)}")
        enqueue("keep_courses")
    enrolling.enrol_newcomers(cluster)
    return course


def _show(cluster_name: str, account: str) -> Present:
    return Present(**helper_client.call(_cluster(cluster_name), "show-account", name=account))


def _take(cluster_name: str, account: str, mark: str) -> None:
    helper_client.call(_cluster(cluster_name), "take-account", name=account, owner=mark)


def _hand_back(cluster_name: str, account: str, admin_id: int) -> None:
    """Have the limits restored, and end the project. Its people keep the access that their associations give."""
    cluster, admin = _cluster(cluster_name), User.objects.get(pk=admin_id)
    if (course := project_of(cluster, account)) is None:
        return
    helper_client.call(cluster, "give-back-account", name=account, owner=course.mark.hex)
    with transaction.atomic():
        course, now = rights.locked(course), timezone.now()
        # Under another name, the project neither counts nor shows the account's later jobs.
        ended = {"closed_at": now, "handed_back_at": now, "account": f"{account[:40]}:{course.pk}"}
        Course.objects.filter(pk=course.pk).update(**ended, state=Course.State.APPROVED, fault="")
        course.top_ups.all().delete()
        for grant in Grant.objects.filter(member__course=course, ended_at=None).select_related("user"):
            Grant.objects.filter(pk=grant.pk).update(ended_at=now)
            body = _("The cluster's admins set its limits and its members again, as they did before.")
            notify(grant.user, _("The portal no longer manages %s") % account, body)
            schedule_provisioning(grant.user)
        course.members.update(grant=None, is_due=False)
        audit.record("course.handed_back", admin, course.lead, f"{account} on {cluster.name}")
    with polling.log_scheduler_errors(cluster):
        following.adopt(cluster)


def _cluster(name: str) -> Cluster:
    cluster = connections.cluster_named(name, Refused)  # `hand_over` takes back its project only at a refusal.
    if not (cluster.provisioning and cluster.provisioning.helper):
        raise Refused("The site file names no helper for this cluster.")
    return cluster


show_on_worker = WorkerCall(_show, wait_seconds=45)
take_on_worker = WorkerCall(_take, wait_seconds=45)
hand_back_on_worker = WorkerCall(_hand_back, wait_seconds=55)
