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
from clusters.errands import by_a_worker
from core import clock
from jobs.models import Job
from schedulers.errors import Refused, SchedulerError, Unavailable
from schedulers.shell.files import Chunk
from schedulers.types import State
from workloads import log_store
from workloads.models import LogCopy

logger = logging.getLogger(__name__)

EVERY_SECONDS = 5
WATCHED_EVERY_SECONDS = 1
PAUSES_PER_TRY = 10  # A log that is slow to read, as a long one on Ray is, waits this many times as long.
LONGEST_TRY_SECONDS = 60
GIVE_UP = timedelta(days=7)  # After its end. Kubernetes has then removed the Job.
PATIENCE = timedelta(minutes=2)  # After its end, for the last lines. A diagnosis then makes do with what was copied.


def copy_due(cluster_name: str) -> None:
    """The periodic task."""
    cluster = settings.SITE.cluster(cluster_name)
    if cluster is None or snapshots.state(cluster).error:
        return
    # A pod can start, crash and go between two polls, so on Kubernetes a job that seems to wait is looked at too.
    live = Q(state__in=[State.RUNNING, State.QUEUED] if cluster.kubernetes else [State.RUNNING])
    jobs = Job.objects.filter(live | Q(ended_at__gt=timezone.now() - GIVE_UP), cluster=cluster_name)
    unfinished = jobs.exclude(remote_id="").exclude(log_copy__is_complete=True)
    for job in unfinished.for_lists().select_related("log_copy").order_by(F("ended_at").desc(nulls_first=True)):
        if _is_due(job, getattr(job, "log_copy", None), EVERY_SECONDS):
            try:
                catch_up(job)
            except SchedulerError as error:
                logger.warning("The log of job %s was not copied: %s", job.pk, error)


def catch_up(job: Job) -> None:
    """Copy what is new. For workers. Raises SchedulerError."""
    while not (copy := LogCopy.objects.get_or_create(job=job)[0]).is_complete:
        if _copy_once(job, copy) or not job.is_final:
            return


def read(job: Job, offset: int, length: int, follow: bool) -> Chunk | None:
    """For pages. What was copied is shown also while the cluster cannot be reached."""
    copy, problem = _copy_of(job), None
    is_down = bool(copy and offset < copy.size and job.config and snapshots.state(job.config).error)
    if job.config and not is_down and _is_due(job, copy, WATCHED_EVERY_SECONDS):
        try:
            catch_up_log(job.cluster, str(job.pk))
        except SchedulerError as error:
            problem = error
        copy = _copy_of(job)
    if problem and not (copy and copy.size > (0 if job.is_final else offset)):
        raise problem
    return _read(copy, offset, length, follow)


def read_as_worker(job: Job, offset: int, length: int, follow: bool) -> Chunk | None:
    try:
        catch_up(job)
    except SchedulerError:
        if clock.age(job.ended_at) < PATIENCE:
            raise
    return _read(_copy_of(job), offset, length, follow)


@by_a_worker
def catch_up_log(_cluster_name: str, job_id: str) -> None:
    catch_up(Job.objects.for_lists().get(pk=job_id))


def _copy_of(job: Job) -> LogCopy | None:
    return LogCopy.objects.filter(job=job).first()


def _read(copy: LogCopy | None, offset: int, length: int, follow: bool) -> Chunk | None:
    if copy and copy.is_dropped:
        raise Refused(_("The portal has deleted its copy of this log, for its age or to make room for newer ones."))
    return log_store.read(copy, offset, length, follow=follow) if copy and copy.place else None


def _is_due(job: Job, copy: LogCopy | None, seconds: float) -> bool:
    if copy is None or copy.is_complete:
        return copy is None
    if job.is_final and copy.failures == 0:
        return True
    # Each failure in a row doubles the pause, up to some minutes, since a node that has gone does not come back.
    pause = max(seconds * 2 ** min(copy.failures, 6), PAUSES_PER_TRY * copy.seconds)
    return clock.age(copy.tried_at).total_seconds() >= pause


def _copy_once(job: Job, copy: LogCopy) -> bool:
    """Return False if another worker added to the copy meanwhile, or if there is more than one try could read."""
    if job.config is None:
        raise Unavailable(_("The worker does not know this cluster. Tell an admin to restart it."))
    began, addition, place, is_whole = time.monotonic(), log_store.Addition(copy.size), copy.place, True
    row = LogCopy.objects.filter(pk=copy.pk, size=copy.size, is_complete=False)
    try:
        for data, after in connections.service(job.config).new_output(job.remote_id, as_user=job.login, place=place):
            addition.add(data)
            place = after
            if not (is_whole := time.monotonic() - began < LONGEST_TRY_SECONDS):
                break
    except SchedulerError:
        row.update(tried_at=timezone.now(), seconds=time.monotonic() - began, failures=min(copy.failures + 1, 100))
        raise
    marks = {"tried_at": timezone.now(), "seconds": time.monotonic() - began, "failures": 0}
    with transaction.atomic():
        if not row.update(size=addition.size, place=place, is_complete=job.is_final and is_whole, **marks):
            return False
        addition.store(copy)
    if job.is_final:
        log_store.make_room(job.owner_id)
    return is_whole
