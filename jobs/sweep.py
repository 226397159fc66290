"""Finds work that the broker lost or that a cluster could not take."""

from datetime import datetime

from django.conf import settings
from django.db.models import Q, QuerySet
from django.utils import timezone

from clusters.dispatch import enqueue
from clusters.models import ClusterState
from clusters.queries import written_once
from jobs import cancelling, submission
from jobs.diagnosis import examining
from jobs.models import Job
from schedulers.types import LIVE_STATES, State

_UNSENT = Q(state=State.NEW)
_UNCANCELLED = Q(cancel_asked_at__isnull=False) & ~Q(remote_id="")


@written_once
def _any_due(now: datetime, unexamined_since: datetime) -> QuerySet[Job]:
    """This is asked every second, and nearly always there is none."""
    due = Q(_UNSENT | _UNCANCELLED, state__in=LIVE_STATES, retry_at__lte=now) | Q(examine_at__lte=unexamined_since)
    return Job.objects.filter(due).only("pk").order_by()[:1]


def sweep() -> None:
    now = timezone.now()
    if not _any_due(now, now - examining.RETRY_AFTER):
        return
    down = ClusterState.objects.exclude(error="").values("name")
    known = [cluster.name for cluster in settings.SITE.clusters]
    due = Job.objects.live().filter(cluster__in=known, retry_at__lte=now).exclude(cluster__in=down)
    for task, wanted, pause in (
        ("submit_job", _UNSENT, submission.RETRY_AFTER),
        ("cancel_job", _UNCANCELLED, cancelling.REPEAT_AFTER),
    ):
        for job_id in list(due.filter(wanted).order_by("created_at").values_list("pk", flat=True)[:500]):
            if due.filter(pk=job_id).update(retry_at=now + pause):
                enqueue(task, job_id)
    unexamined = Job.objects.filter(examine_at__lte=now - examining.RETRY_AFTER)
    for job_id in list(unexamined.values_list("pk", flat=True)[:500]):
        if unexamined.filter(pk=job_id).update(examine_at=now):
            enqueue("examine_job", job_id)
