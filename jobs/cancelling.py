"""The wish to cancel is stored first, so that it outlasts an outage."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from clusters import connections, polling
from clusters.dispatch import enqueue
from jobs.models import Job, JobEvent, JobQuerySet
from jobs.transitions import move
from schedulers.types import State

REPEAT_AFTER = timedelta(seconds=30)


@transaction.atomic
def ask_to_cancel(jobs: JobQuerySet) -> int:
    """Returns how many of them had not yet ended."""
    live = list(jobs.live())
    for job in live:
        now = timezone.now()
        if Job.objects.filter(pk=job.pk, cancel_asked_at=None).update(cancel_asked_at=now, retry_at=now):
            JobEvent.objects.create(job=job, kind="cancel_asked")
        if job.state == State.NEW and move(job, State.CANCELLED, note=""):
            continue
        if job.remote_id:
            Job.objects.filter(pk=job.pk).update(retry_at=now + REPEAT_AFTER)
            enqueue("cancel_job", job.pk)
    return len(live)


def cancel(job_id: str) -> None:
    # A job that is missing from the queue has ended, and its id may by now be another job's.
    job = Job.objects.live().filter(pk=job_id, missing_since=None).exclude(remote_id="").first()
    if job and job.config:
        with polling.tolerated(job.config):
            connections.backend(job.config).cancel(job.remote_id, as_user=job.login)
        polling.poll_soon(job.cluster)
