"""Brings the portal's jobs into line with a cluster's queue. A call that fails changes no job."""

import logging
from collections import defaultdict
from datetime import datetime, timedelta

from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _

from clusters import connections, polling, snapshots
from clusters.models import QueueEntry
from clusters.site import Cluster
from clusters.timetable import Kind
from core import clock, leases
from core.dispatch import enqueue
from jobs import submission, summary
from jobs.legs import following
from jobs.models import MARKER_PREFIX, Job, JobQuerySet
from jobs.shell import listing
from jobs.transitions import move
from schedulers.slurm import script
from schedulers.slurm.records import CLOCK_SKEW, QUEUE_MEMORY
from schedulers.slurm.values import array_tasks
from schedulers.types import LIVE_STATES, JobStatus, State

logger = logging.getLogger(__name__)

# This is longer than a submission that got no answer can be in flight.
SUBMIT_TIMEOUT = timedelta(seconds=120)
# This is longer than sbatch is allowed to run on the login node, where it outlives a worker that is killed.
HANDOVER_TIMEOUT = timedelta(seconds=60)
# Accounting has this long to say what became of a job that has left the queue.
MISSING = timedelta(seconds=120)
# A job whose outcome is unknown is still looked for this long, since accounting may have been down.
KEEP_LOOKING = timedelta(days=7)


def followed(cluster: Cluster) -> JobQuerySet:
    """Return the jobs that have been sent, or may have been, and whose end is not known."""
    is_lost = Q(state=State.UNKNOWN, missing_since__gt=timezone.now() - KEEP_LOOKING)
    is_live = Q(state__in=[state for state in LIVE_STATES if state is not State.NEW])
    return Job.objects.filter(is_live | is_lost, cluster=cluster.name).defer("script", "typed")


def poll_queue(cluster: Cluster) -> None:
    with polling.take_turn(cluster, "queue") as turn:
        if turn is None or not turn.spend(Kind.QUEUE):
            return
        # In this order: a job's absence from the queue means something only if its sender was done before the call.
        jobs, last_read = list(followed(cluster)), turn.state.queue_at
        in_flight = _still_being_sent(jobs)
        if (records := turn.read_queue()) is None:
            return
        by_user = defaultdict(list)
        for record in records:
            by_user[record.user].append(record)
        places, sees_all = summary.places(records), poller_sees_all(cluster)
        for job in jobs:
            found = records_of(job, by_user[job.login])
            if found:
                _cancel_duplicates(job, by_user[job.login], found[0].job_id)
            if found and not _lacks_tasks(job, found):
                apply(job, found, places.get(found[0].job_id))
                following.stop_if_not_allowed(job, cluster)
            elif job not in in_flight and not job.is_final:
                _note_absence(job, found, last_read, is_sure=sees_all or job.login == cluster.poll_user)
        if turn.backend.advance(records):
            polling.poll_soon(cluster.name)
        listing.update(cluster, records, places)


def poller_sees_all(cluster: Cluster) -> bool:
    """Return whether the poller sees all jobs. Under PrivateData, only another user's job in the queue proves it."""
    others = QueueEntry.objects.filter(cluster=cluster.name).exclude(user=cluster.poll_user)
    return "jobs" not in snapshots.catalog(cluster).private or others.exists()


def queue_would_list(job: Job) -> bool:
    """Say whether the job was sent so lately that the queue lists it, even if it has ended."""
    memory = timedelta(seconds=snapshots.catalog(job.config).queue_memory_seconds if job.config else 0)
    return clock.age(job.claimed_at) < min(0.9 * memory, QUEUE_MEMORY)


def records_of(job: Job, records: list[JobStatus]) -> list[JobStatus]:
    """Return the job's records. Ids are reused, so one must carry its marker or, with no comment, fit its time."""
    records = [record for record in records if record.user == job.login]
    marked = (record.job_id for record in records if job.marker in record.comment)
    job_id = job.remote_id or min(marked, key=int, default="")

    def fits(record: JobStatus) -> bool:
        if MARKER_PREFIX in record.comment:
            return job.marker in record.comment
        sent = job.claimed_at or job.created_at
        # A requeue gives a job a later submit time, so only an earlier one marks another job.
        return record.submitted_at is not None and record.submitted_at > sent - CLOCK_SKEW and _same_name(job, record)

    return [record for record in records if record.job_id == job_id and fits(record)]


def apply(job: Job, found: list[JobStatus], place: int | None = None) -> None:
    state, fields = summary.updated(job, found)
    fields |= {"place": place, "note": "", "missing_since": None, "submitted_at": job.submitted_at or job.claimed_at}
    changes = {name: value for name, value in fields.items() if getattr(job, name) != value}
    if changes or state != job.state:
        move(job, state, **changes)


def send_again(job: Job) -> None:
    """Queue a job again that is known not to have arrived."""
    if move(job, State.NEW, note="", reason="", missing_since=None, ended_at=None, retry_at=timezone.now()):
        enqueue("submit_job", job.pk, lane=(job.cluster, job.login))


def give_up(job: Job, note: str, found: list[JobStatus] | None = None) -> None:
    """Close a job that its cluster has lost."""
    records = summary.merge(summary.as_lost(job), found or [])
    fields = summary.summarise(records)[1] if records else {}
    move(job, State.UNKNOWN, **fields | {"note": note, "reason": "", "place": None, "retry_at": timezone.now()})


def cancel_duplicate(job_id: str, remote_id: str) -> None:
    job = Job.objects.filter(pk=job_id).first()
    if job and job.config:
        logger.warning("Job %s reached the cluster twice; cancelling %s", job.pk, remote_id)
        with polling.log_scheduler_errors(job.config):
            connections.backend(job.config).cancel(remote_id, as_user=job.login)


def _still_being_sent(jobs: list[Job]) -> set[Job]:
    """Return the jobs that may yet arrive. One whose worker died before it had handed the job over cannot."""
    sending = [job for job in jobs if job.state == State.SUBMITTING]
    if not sending:
        return set()
    held, abandoned = leases.held(submission.LEASE_PREFIX), leases.abandoned(submission.LEASE_PREFIX)

    def may_arrive(job: Job) -> bool:
        if submission.lease_of(job) in abandoned:
            return clock.age(job.handed_over_at) < HANDOVER_TIMEOUT
        return submission.lease_of(job) in held or clock.age(job.claimed_at) < SUBMIT_TIMEOUT

    return set(filter(may_arrive, sending))


def _lacks_tasks(job: Job, found: list[JobStatus]) -> bool:
    """Say whether an array that seems to have ended had tasks that came and went while the queue was not read."""
    if not any(record.task for record in found) or not all(record.state.is_final for record in found):
        return False
    known = [record for record in job.statuses if record.state is not State.UNKNOWN]
    seen = summary.by_task(summary.merge(known, found))
    asked = script.scan(job.script)[0].text("array")
    return bool(asked) and any(task not in seen for tasks in array_tasks(asked) for task in tasks)


def _note_absence(job: Job, found: list[JobStatus], last_read: datetime | None, *, is_sure: bool) -> None:
    """Resend, mark as missing or give up a job that the queue lacks. `jobs.lookups` asks accounting about it."""
    if is_sure and not job.remote_id and not found and queue_would_list(job):
        send_again(job)
    elif job.missing_since is None:
        last_seen = max(filter(None, [last_read, job.started_at, job.claimed_at]), default=None)
        move(job, State(job.state), missing_since=timezone.now(), ended_at=last_seen, place=None)
    elif is_sure and clock.age(job.missing_since) > MISSING:
        if job.remote_id:
            give_up(job, _("It has left the cluster's queue, and the cluster has not said how it ended."), found)
        else:
            give_up(job, _("The cluster has not said whether it arrived, so it was not sent again."), found)


def _same_name(job: Job, record: JobStatus) -> bool:
    return record.name[:200] == job.name or any(record.name == known.name for known in job.statuses)


def _cancel_duplicates(job: Job, records: list[JobStatus], kept: str) -> None:
    """Cancel a submission that reached the scheduler only after the job had been sent again."""
    copies = {record.job_id for record in records if job.marker in record.comment and not record.state.is_final}
    for remote_id in copies - {kept}:
        enqueue("cancel_duplicate", job.pk, remote_id, lane=(job.cluster, job.login))
