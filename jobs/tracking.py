"""Brings the portal's jobs into line with what a cluster reports. A call that fails changes no job."""

import logging
from collections import defaultdict
from datetime import datetime, timedelta

from django.utils import timezone
from django.utils.translation import gettext as _

from clusters import polling
from clusters.site import Cluster
from jobs import efficiency, summary
from jobs.models import MARKER_PREFIX, Job
from jobs.transitions import move
from schedulers.errors import CannotTell
from schedulers.slurm.records import CLOCK_SKEW
from schedulers.types import JobStatus, State

logger = logging.getLogger(__name__)

# Longer than any submission can be in flight, and shorter than Slurm's queue remembers a job that has ended.
DOUBT = timedelta(seconds=120)
# Accounting may lag behind the queue by this much.
MISSING = timedelta(seconds=120)


def poll(cluster: Cluster) -> None:
    jobs = Job.objects.live().filter(cluster=cluster.name).defer("script", "typed")
    with polling.take_turn(cluster) as turn:
        if turn is None:
            return
        asked_at = timezone.now()
        records = turn.queue(busy=jobs.exists())
        if records is not None:
            _follow(turn, list(jobs), records, asked_at)
        with polling.tolerated(cluster):
            turn.refresh_inventory()
        with polling.tolerated(cluster):
            efficiency.collect(turn)
        with polling.tolerated(cluster):
            turn.import_history()


def _follow(turn: polling.Turn, jobs: list[Job], records: list[JobStatus], asked_at: datetime) -> None:
    by_user = defaultdict(list)
    for record in records:
        by_user[record.user].append(record)
    for_accounting, for_search, places = [], [], summary.places(records)
    for job in (job for job in jobs if job.claimed_at):
        found = _records_of(job, by_user[job.login])
        _withdraw_twins(turn, job, by_user[job.login], found)
        if any(each.task for each in found) and all(each.state.is_final for each in found):
            for_accounting.append((job, found))  # Tasks may have come and gone unseen.
        elif found:
            _apply(job, found, places.get(found[0].job_id))
        elif job.state == State.SUBMITTING and job.claimed_at and asked_at - job.claimed_at > DOUBT:
            for_search.append(job)
        elif job.submitted_at and job.submitted_at < asked_at:
            if job.missing_since is None:
                move(job, State(job.state), missing_since=asked_at)
            for_accounting.append((job, []))

    if for_accounting and turn.spend():
        with polling.tolerated(turn.cluster):
            history = turn.backend.history([job.remote_id or seen[0].job_id for job, seen in for_accounting])
            for job, seen in for_accounting:
                if found := [*_records_of(job, history), *seen]:
                    _apply(job, found)
                elif job.missing_since and asked_at - job.missing_since > MISSING:
                    for_search.append(job)
    for job in for_search:
        if turn.spend():
            with polling.tolerated(turn.cluster):
                _search(turn, job)


def _records_of(job: Job, records: list[JobStatus]) -> list[JobStatus]:
    """Ids are reused, so a record must carry the job's marker or, having lost its comment, fit its time."""
    records = [each for each in records if each.user == job.login]
    job_id = job.remote_id or min((each.job_id for each in records if job.marker in each.comment), key=int, default="")

    def fits(record: JobStatus) -> bool:
        if MARKER_PREFIX in record.comment:
            return job.marker in record.comment
        sent = job.claimed_at or job.created_at
        # A requeue gives a job a later submit time, so only an earlier one marks another job.
        return record.submitted_at is not None and record.submitted_at > sent - CLOCK_SKEW and _same_name(job, record)

    return [each for each in records if each.job_id == job_id and fits(each)]


def _same_name(job: Job, record: JobStatus) -> bool:
    return record.name[:200] == job.name or any(record.name == known.name for known in job.statuses)


def _withdraw_twins(turn: polling.Turn, job: Job, records: list[JobStatus], found: list[JobStatus]) -> None:
    """The last defence, for a worker that stalled past DOUBT and then sent a job which had been sent again."""
    twins = {each.job_id for each in records if job.marker in each.comment and not each.state.is_final}
    for twin in twins - {each.job_id for each in found} if found else ():
        logger.warning("Job %s reached the cluster twice; cancelling %s", job.pk, twin)
        with polling.tolerated(turn.cluster):
            turn.backend.cancel(twin, as_user=job.login)


def _search(turn: polling.Turn, job: Job) -> None:
    """Looks as the job's owner, who sees it even where the poller may not."""
    try:
        found = turn.backend.find(job.marker, as_user=job.login, since=job.claimed_at or job.created_at)
    except CannotTell as error:
        move(job, State.UNKNOWN, note=str(error))
        return
    if found := _records_of(job, found):
        _apply(job, found)
    elif job.remote_id:
        move(job, State.UNKNOWN, note=_("The cluster has no record of it."))
    else:
        move(job, State.NEW, note="", retry_at=timezone.now())


def _apply(job: Job, found: list[JobStatus], place: int | None = None) -> None:
    state, fields = summary.summarise(summary.merge(job.statuses, found))
    fields |= {"place": place, "note": "", "missing_since": None, "submitted_at": job.submitted_at or job.claimed_at}
    if changes := {name: value for name, value in fields.items() if getattr(job, name) != value}:
        move(job, state, **changes)
