"""Reads the portal's copy of a Ray or Kubernetes log, after having it brought up to date."""

from datetime import timedelta

from django.utils.translation import gettext as _

from clusters import snapshots
from core import clock
from jobs import remote_calls
from jobs.models import Job
from jobs.workloads import log_copying, log_store
from jobs.workloads.models import LogCopy
from schedulers.errors import Refused, SchedulerError
from schedulers.shell.files import Chunk

LAST_LINES_TIMEOUT = timedelta(minutes=2)  # This long after the job's end, a diagnosis uses what was copied.


def read(job: Job, offset: int, length: int, follow: bool) -> Chunk | None:
    """Read for a page. What was copied is shown also while the cluster cannot be reached."""
    copy, problem = _copy_of(job), None
    is_down = bool(copy and offset < copy.size and job.config and snapshots.state(job.config).error)
    if job.config and not is_down and log_copying.is_due(job, copy, log_copying.WATCHED_EVERY_SECONDS):
        try:
            remote_calls.refresh_log(job.cluster, job.login, str(job.pk))
        except SchedulerError as error:
            problem = error
        copy = _copy_of(job)
    if problem and not (copy and copy.size > (0 if job.is_final else offset)):
        raise problem
    return _read(copy, offset, length, follow)


def read_as_worker(job: Job, offset: int, length: int) -> Chunk | None:
    try:
        log_copying.catch_up(job)
    except SchedulerError:
        if clock.age(job.ended_at) < LAST_LINES_TIMEOUT:
            raise
    return _read(_copy_of(job), offset, length, follow=False)


def _copy_of(job: Job) -> LogCopy | None:
    return LogCopy.objects.filter(job=job).first()


def _read(copy: LogCopy | None, offset: int, length: int, follow: bool) -> Chunk | None:
    if copy and copy.is_dropped:
        raise Refused(_("The portal has deleted its copy of this log, for its age or to make room for newer ones."))
    return log_store.read(copy, offset, length, follow=follow) if copy and copy.place else None
