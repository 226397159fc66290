"""Asks accounting what became of the jobs that the queue does not list, all in one call."""

from datetime import timedelta

from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _

from clusters import history, polling, snapshots
from clusters.site import Cluster
from core import clock
from jobs import tracking
from jobs.models import Job, JobQuerySet
from jobs.transitions import move
from schedulers.errors import CannotTell
from schedulers.slurm.records import CLOCK_SKEW, QUEUE_MEMORY, search_history
from schedulers.types import LIVE_STATES, JobStatus, State

BATCH_SIZE = 200  # Every transport takes that many ids in one call.
NOT_FOUND_ONCE = "NotInAccounting"


def wanted(cluster: Cluster) -> JobQuerySet:
    is_due = Q(state__in=LIVE_STATES) | clock.due("retry_at", tracking.KEEP_LOOKING)
    return tracking.followed(cluster).filter(is_due, missing_since__isnull=False)


def look_up(turn: polling.Turn) -> None:
    """Make the one call that the job which has waited longest needs. It serves the others of its kind too."""
    jobs = sorted(wanted(turn.cluster), key=lambda job: (job.is_final, job.retry_at))
    if not jobs:
        return
    first = jobs[0]
    has_waited = not first.remote_id or clock.age(first.missing_since) > tracking.MISSING
    is_hidden = "jobs" in snapshots.catalog(turn.cluster).hidden_from_poller  # Accounting would seem to have nothing.
    if is_hidden or (has_waited and not first.is_final and not tracking.poller_sees_all(turn.cluster)):
        _find_as_owner(turn, first)
    elif first.remote_id:
        _by_id(turn, [job for job in jobs if job.remote_id][:BATCH_SIZE])
    else:
        _by_marker(turn, [job for job in jobs if not job.remote_id])


def _by_id(turn: polling.Turn, jobs: list[Job]) -> None:
    found = turn.backend.history([job.remote_id for job in jobs])
    for job in jobs:
        _record_if_ended(job, tracking.records_of(job, found))


def _by_marker(turn: polling.Turn, jobs: list[Job]) -> None:
    """Look for jobs whose submit went unanswered too long ago for the queue to list. Any that arrived has ended."""
    since = min(job.claimed_at or job.created_at for job in jobs)
    ended = turn.backend.ended_between(since - CLOCK_SKEW, timezone.now() + CLOCK_SKEW)
    for job in jobs:
        own = None if ended is None else [record for record in ended if record.user == job.login]
        try:
            found = tracking.records_of(job, search_history(own, job.marker, job.claimed_at or job.created_at))
        except CannotTell as error:
            _cannot_tell(job, str(error))
            continue
        if found or job.is_final:
            _record_if_ended(job, found)
        elif job.reason == NOT_FOUND_ONCE:
            tracking.send_again(job)
        else:  # Accounting that has just come back has yet to hear of what happened meanwhile.
            move(job, State.SUBMITTING, reason=NOT_FOUND_ONCE, retry_at=timezone.now())


def _find_as_owner(turn: polling.Turn, job: Job) -> None:
    """Look as the job's owner, who sees it even where the poller may not."""
    _postpone(job)
    try:
        found = turn.backend.find(job.marker, as_user=job.login, since=job.claimed_at or job.created_at)
    except CannotTell as error:
        _cannot_tell(job, str(error))
        return
    if found := tracking.records_of(job, found):
        history.store(turn.cluster, found, provisional=True)  # The poller may never see these runs.
        if job.is_final or tracking.poller_sees_all(turn.cluster):  # Then they are accounting's, not the queue's.
            _record_if_ended(job, found)
        else:
            tracking.apply(job, found)
    elif job.is_final:
        return
    elif job.remote_id:
        if clock.age(job.missing_since) > tracking.MISSING:
            tracking.give_up(job, _("The cluster has no record of it."))
    elif tracking.queue_would_list(job) or clock.age(job.claimed_at) > QUEUE_MEMORY:  # Then `find` asked accounting.
        tracking.send_again(job)


def _record_if_ended(job: Job, found: list[JobStatus]) -> None:
    """Record only an end, since accounting may lag, or list as running for good a job that the controller lost."""
    oldest_first = sorted(found, key=lambda record: record.submitted_at or job.created_at)
    latest = {record.record_id: record for record in oldest_first}
    if found and all(record.state.is_final for record in latest.values()):
        tracking.apply(job, found)
    else:
        _postpone(job)


def _cannot_tell(job: Job, why: str) -> None:
    if job.state == State.UNKNOWN:
        _postpone(job)
    else:
        tracking.give_up(job, why)


def _postpone(job: Job) -> None:
    """Send the job to the back of the line. One that has been given up is asked about less and less often."""
    pause = min(clock.age(job.missing_since), timedelta(days=1)) if job.is_final else timedelta()
    Job.objects.filter(pk=job.pk, state=job.state).update(retry_at=timezone.now() + pause)
