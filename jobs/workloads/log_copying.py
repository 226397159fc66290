"""Copies each Ray and Kubernetes log while its job runs and at its end. Everything that shows a log reads the copy."""

import logging
import time
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import F, Q
from django.utils import timezone
from django.utils.translation import gettext as _

from clusters import connections, snapshots
from core import clock, leases
from core.dispatch import enqueue
from jobs.models import Job
from jobs.secrets import hiding
from jobs.workloads import log_store
from jobs.workloads.models import LogCopy
from schedulers.errors import SchedulerError, Unavailable
from schedulers.https import Json
from schedulers.types import State

logger = logging.getLogger(__name__)

EVERY_SECONDS = 5
WATCHED_EVERY_SECONDS = 1
PAUSES_PER_TRY = 10  # A log that is slow to read, as a long one on Ray is, waits this many times as long.
STORE_EVERY_SECONDS = 10  # A long try stores what it has this often.
PAGE_WAIT_SECONDS, WORKER_WAIT_SECONDS = 5, 3600  # They wait for another worker copying the same log.
GIVE_UP = timedelta(days=7)  # This long after a job's end, Kubernetes has removed it.


def copy_due(cluster_name: str) -> None:
    """Queue the copies that are due. Each log gets a task in its owner's name, so a slow one holds up nobody else."""
    cluster = settings.SITE.cluster(cluster_name)
    if cluster is None or snapshots.state(cluster).error:
        return
    # A pod can start, crash and go between two polls, so on Kubernetes a job that seems to wait is looked at too.
    live = Q(state__in=[State.RUNNING, State.QUEUED] if cluster.supports.pods else [State.RUNNING])
    jobs = Job.objects.filter(live | Q(ended_at__gt=timezone.now() - GIVE_UP), cluster=cluster_name)
    unfinished = jobs.exclude(remote_id="").exclude(log_copy__is_complete=True)
    for job in unfinished.for_lists().select_related("log_copy").order_by(F("ended_at").desc(nulls_first=True)):
        if is_due(job, getattr(job, "log_copy", None), EVERY_SECONDS):
            enqueue("copy_log", cluster_name, job.login, job.pk)


def copy_if_due(_cluster_name: str, _login: str, job_id: str) -> None:
    for job in Job.objects.for_lists().filter(pk=job_id):
        try:
            _copy_under_lease(job, every_seconds=EVERY_SECONDS, wait_seconds=0)
        except SchedulerError as error:
            logger.warning("The log of job %s was not copied: %s", job.pk, error)


def catch_up(job: Job) -> None:
    """Copy what is new, in a worker. Raises SchedulerError."""
    if not _copy_under_lease(job, every_seconds=None, wait_seconds=WORKER_WAIT_SECONDS):
        raise _still_copying()


def catch_up_for_page(job: Job) -> None:
    """Copy what is new if that is due, and wait only briefly for another worker. Raises SchedulerError."""
    if not _copy_under_lease(job, every_seconds=WATCHED_EVERY_SECONDS, wait_seconds=PAGE_WAIT_SECONDS) and job.is_final:
        raise _still_copying()


def _still_copying() -> Unavailable:
    return Unavailable(_("The log is still being copied from the cluster. Try again in a minute."))


def is_due(job: Job, copy: LogCopy | None, seconds: float) -> bool:
    if copy is None or copy.is_complete:
        return copy is None
    if job.is_final and copy.failures == 0:
        return True
    # Each failure in a row doubles the pause, up to some minutes, since a node that has gone does not come back.
    pause = max(seconds * 2 ** min(copy.failures, 6), PAUSES_PER_TRY * copy.seconds)
    return clock.age(copy.tried_at).total_seconds() >= pause


def _copy_under_lease(job: Job, *, every_seconds: float | None, wait_seconds: float) -> bool:
    """Return False if another worker is still copying it. With `every_seconds`, it is copied only if that is due."""
    with leases.hold(f"log of {job.pk}", wait_seconds=wait_seconds) as is_ours:
        if is_ours:
            copy = LogCopy.objects.get_or_create(job=job)[0]
            if not copy.is_complete and (every_seconds is None or is_due(job, copy, every_seconds)):
                _copy(job, copy)
        return is_ours


def _copy(job: Job, copy: LogCopy) -> None:
    """Read to the end however long it takes, since on Ray another try would have to download it all again."""
    if job.config is None:
        raise Unavailable(_("The worker does not know this cluster. Tell an admin to restart it."))
    began = stored_at = time.monotonic()
    addition, place = log_store.Addition(copy.size), copy.place
    try:
        pieces = connections.backend(job.config).new_output(job.remote_id, as_user=job.login, place=place)
        for data, after in hiding.masked_copy(job, job.config, pieces):
            addition.add(data)
            place = after
            if time.monotonic() - stored_at >= STORE_EVERY_SECONDS:
                _store(copy, addition, place, began)
                addition, stored_at = log_store.Addition(copy.size), time.monotonic()
    except SchedulerError:
        _store(copy, addition, place, began, failures=min(copy.failures + 1, 100))
        raise
    _store(copy, addition, place, began, failures=0, is_complete=job.is_final)
    if job.is_final:
        log_store.enforce_user_quota(job.owner_id)


@transaction.atomic
def _store(copy: LogCopy, addition: log_store.Addition, place: Json, began: float, **marks: int) -> None:
    """Save the addition. Raise Unavailable if the copy was dropped, or added to by a worker that took the lease."""
    row = LogCopy.objects.filter(pk=copy.pk, size=copy.size, is_complete=False)
    seconds = time.monotonic() - began
    if not row.update(size=addition.size, place=place, tried_at=timezone.now(), seconds=seconds, **marks):
        raise _still_copying()
    addition.store(copy)
    copy.size = addition.size
