"""Finds work that the broker lost or that a cluster could not take."""

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from clusters.dispatch import enqueue
from clusters.models import ClusterState
from jobs import cancelling, submission
from jobs.diagnosis import examining
from jobs.models import Job
from schedulers.types import State


def sweep() -> None:
    now = timezone.now()
    down = ClusterState.objects.exclude(error="").values("name")
    known = [cluster.name for cluster in settings.SITE.clusters]
    due = Job.objects.live().filter(cluster__in=known, retry_at__lte=now).exclude(cluster__in=down)
    for task, wanted, pause in (
        ("submit_job", Q(state=State.NEW), submission.RETRY_AFTER),
        ("cancel_job", Q(cancel_asked_at__isnull=False) & ~Q(remote_id=""), cancelling.REPEAT_AFTER),
    ):
        for job_id in list(due.filter(wanted).order_by("created_at").values_list("pk", flat=True)[:500]):
            if due.filter(pk=job_id).update(retry_at=now + pause):
                enqueue(task, job_id)
    unexamined = Job.objects.filter(examine_at__lte=now - examining.RETRY_AFTER)
    for job_id in list(unexamined.values_list("pk", flat=True)[:500]):
        if unexamined.filter(pk=job_id).update(examine_at=now):
            enqueue("examine_job", job_id)
