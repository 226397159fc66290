"""What admins do to jobs and nodes. It is done in their own name, so Slurm's rights and its log apply."""

from datetime import timedelta

from django.core.exceptions import PermissionDenied
from django.urls import reverse
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from accounts import audit, credentials, people
from accounts.models import User
from accounts.notices import notify
from clusters import polling
from clusters.models import ClusterState
from clusters.site import Cluster
from jobs import amounts, without_shell
from schedulers.backend import Adviser
from schedulers.errors import Refused
from schedulers.types import Action, JobStatus

DONE = {
    Action.HOLD: _("put on hold"),
    Action.RELEASE: _("released"),
    Action.CANCEL: _("cancelled"),
    Action.EXTEND: _("given more time"),
    Action.DRAIN: _("drained"),
    Action.RESUME: _("put back in service"),
}


def change_job(by: User, cluster: Cluster, job: JobStatus, action: Action, reason: str, minutes: int = 0) -> None:
    """An owner may cancel their own. A record of several waiting tasks stands for the whole array."""
    is_own = job.user == people.login_name(by, cluster)
    if not (by.is_admin or (is_own and action is Action.CANCEL)):
        raise PermissionDenied
    target = f"{job.job_id}_{job.task}" if job.task.isdecimal() else job.job_id if job.task else job.record_id
    if action is Action.CANCEL and not cluster.has_shell:
        without_shell.handler().stop(cluster, target, people.login_name(by, cluster))
    else:
        _slurm(cluster).operate(action, target, as_user=people.login_name(by, cluster), reason=reason, minutes=minutes)
    polling.poll_soon(cluster.name)
    owner = people.with_login(job.user)
    added = f" (+{amounts.say_time(timedelta(minutes=minutes))})" if minutes else ""
    if by.is_admin:
        audit.record(f"job.{action}", by, owner or by, f"{target} of {job.user} on {cluster.name}{added}: {reason}")
    if owner and not is_own:
        subject = gettext("An admin has changed your job %(number)s: %(done)s") % {
            "number": target,
            "done": DONE[action],
        }
        notify(
            owner,
            subject + added,
            f"{job.name}\n\n{reason}",
            path=f"{reverse('monitor:queue')}?cluster={cluster.name}&show=mine",
        )


def change_node(by: User, cluster: Cluster, node: str, action: Action, reason: str) -> None:
    if not by.is_admin:
        raise PermissionDenied
    _slurm(cluster).operate(action, node, as_user=people.login_name(by, cluster), reason=reason)
    audit.record(f"node.{action}", by, by, f"{node} on {cluster.name}: {reason}")
    ClusterState.objects.filter(name=cluster.name).update(allocations_changed=True)
    polling.poll_soon(cluster.name)


def _slurm(cluster: Cluster) -> Adviser:
    if not cluster.has_shell:
        raise Refused(gettext("On this cluster the portal can only cancel jobs."))
    return credentials.web_adviser(cluster)
