"""Finds work that the broker lost or that a cluster could not take."""

from django.conf import settings
from django.db.models import F, Q
from django.utils import timezone
from django.utils.translation import gettext as _

from clusters.models import ClusterState
from core import clock
from core.dispatch import enqueue
from jobs import cancelling, submission
from jobs.diagnosis import examining
from jobs.models import Job
from schedulers.types import State

_UNSENT = Q(state=State.NEW)
_UNCANCELLED = Q(cancel_asked_at__isnull=False) & ~Q(remote_id="")


def sweep() -> None:
    _cancel_unlinked()
    now = timezone.now()
    down = ClusterState.objects.exclude(error="").values("name")
    known = [cluster.name for cluster in settings.SITE.clusters]
    reachable = Job.with_shell.live().filter(cluster__in=known).exclude(cluster__in=down)
    for task, wanted, pause in (
        ("submit_job", _UNSENT, submission.RETRY_AFTER),
        ("cancel_job", _UNCANCELLED, cancelling.REPEAT_AFTER),
    ):
        due = reachable.filter(wanted, clock.due("retry_at", pause))
        for job_id, *lane in list(due.order_by("created_at").values_list("pk", "cluster", "login")[:500]):
            if due.filter(pk=job_id).update(retry_at=now + pause):
                enqueue(task, job_id, lane=lane)
    is_stale = Q(examine_at__lte=now - examining.RETRY_AFTER) | Q(examine_at__gt=now + examining.RETRY_AFTER)
    unexamined = Job.with_shell.filter(is_stale)
    for job_id, *lane in list(unexamined.values_list("pk", "cluster", "login")[:500]):
        if unexamined.filter(pk=job_id).update(examine_at=now):
            enqueue("examine_job", job_id, lane=lane)


def _cancel_unlinked() -> None:
    """A job must not go on in a Unix account that its owner was linked to by mistake."""
    unlinked = Job.objects.live().filter(login=F("owner__unlinked_username")).exclude(login="")
    unlinked = unlinked.filter(Q(cancel_asked_at=None) | Q(cancel_if_waiting=True))
    if unlinked.exists():
        cancelling.ask_to_cancel(unlinked, why=_("The portal ended it, because its Unix account is no longer yours."))
