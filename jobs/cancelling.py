"""Cancels jobs. The request is stored first, so that it outlasts an outage."""

from datetime import timedelta

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from accounts import people
from accounts.models import User
from clusters import connections, polling
from clusters.models import PastRun
from core import live
from core.dispatch import enqueue
from core.live import topics
from jobs.events import record_event
from jobs.models import Job, JobQuerySet
from jobs.transitions import move
from schedulers.errors import SchedulerError
from schedulers.slurm.records import CLOCK_SKEW
from schedulers.types import State

REPEAT_AFTER = timedelta(seconds=30)


@transaction.atomic
def ask_to_cancel(jobs: JobQuerySet, *, why: str = "", if_waiting: bool = False) -> int:
    """Return how many of them had not yet ended. `why` is a sentence for the owner, where it was not their wish.

    With `if_waiting`, a job that the scheduler has started by then runs on.
    """
    unfinished = list(jobs.waiting() if if_waiting else jobs.live())
    is_new = Q(cancel_asked_at=None) if if_waiting else Q(cancel_asked_at=None) | Q(cancel_if_waiting=True)
    for job in unfinished:
        now = timezone.now()
        asked = {"cancel_asked_at": now, "retry_at": now, "cancel_note": why, "cancel_if_waiting": if_waiting}
        if not Job.with_shell.filter(is_new, pk=job.pk).update(**asked):
            continue
        if not job.cancel_asked_at:
            record_event(job, "cancel_asked")
        vars(job).update(asked)
        live.announce(topics.jobs(job.owner_id))
        if job.state == State.NEW and move(job, State.CANCELLED, note=""):
            continue
        if job.remote_id:
            Job.with_shell.filter(pk=job.pk).update(retry_at=now + REPEAT_AFTER)
            enqueue("cancel_job", job.pk, lane=(job.cluster, job.login))
    return len(unfinished)


def cancel_all(user: User, *, if_waiting: bool, with_shell: bool) -> int:
    """Ask to cancel the user's jobs, and return how many. Those from a shell are spared unless they are asked for."""
    return ask_to_cancel((Job.with_shell if with_shell else Job.objects).visible_to(user), if_waiting=if_waiting)


def canceller(job: Job) -> str:
    """Return whom accounting names for a job that was cancelled outside the portal, once its history has been read."""
    if job.state != State.CANCELLED or job.cancel_asked_at or not job.remote_id.isdecimal():
        return ""
    runs = PastRun.objects.filter(cluster=job.cluster, job_id=job.remote_id, user=job.login, state=State.CANCELLED)
    runs = runs.filter(ended_at__gte=job.created_at - CLOCK_SKEW).order_by("ended_at")
    stored = runs.values_list("status", flat=True)[:20]
    named = [*(record.cancelled_by for record in job.statuses), *(status.get("cancelled_by") for status in stored)]
    return next(filter(None, named), "")


def cancel(job_id: str) -> None:
    _cancel(Job.with_shell.filter(pk=job_id).exclude(cancel_asked_at=None))


def cancel_waiting_runs(job_id: str) -> None:
    _cancel(Job.with_shell.filter(pk=job_id))


def _cancel(row: JobQuerySet) -> None:
    """Carry out the job's stored wish to cancel it. If it has none, only its runs that wait are cancelled."""
    # A job that is missing from the queue has ended, and its id may by now be another job's.
    job = row.live().filter(missing_since=None).exclude(remote_id="").first()
    if job and job.config and (not job.from_shell or people.login_name(job.owner, job.config) == job.login):
        error, if_waiting = "", job.cancel_if_waiting or not job.cancel_asked_at
        try:
            connections.backend(job.config).cancel(job.remote_id, as_user=job.login, if_waiting=if_waiting)
        except SchedulerError as failure:
            error = str(failure)[:1000]
        if Job.with_shell.filter(pk=job.pk).exclude(cancel_error=error).update(cancel_error=error):
            live.announce(topics.jobs(job.owner_id))
        polling.poll_soon(job.cluster)
