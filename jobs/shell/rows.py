"""Makes and updates the Job of one job from a shell. `past` are its runs in the history, and `listed` in the queue."""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from clusters.site import Cluster
from core import clock, live
from core.live import topics
from jobs import summary
from jobs.models import Job, JobEvent
from jobs.transitions import move
from schedulers.types import JobStatus, State

LOST_AFTER = timedelta(minutes=5)  # The history has been read twice by then, on the default budget.
_MISSING = "missing"  # No queue has this digest, so each poll looks at the job again.


def known_records(job: Job) -> list[JobStatus]:
    """Return the records by which to recognise a job, with one that spans all its runs."""
    whole = JobStatus(job.remote_id, job.remote_id, job.name, job.login, State(job.state), ended_at=job.ended_at)
    records = summary.as_lost(job) if job.missing_since else job.statuses
    return [*records, replace(whole, submitted_at=job.claimed_at or job.created_at)]


def new(cluster: Cluster, owner_id: int, past: list[JobStatus], listed: list[JobStatus]) -> Job:
    job = Job(owner_id=owner_id, cluster=cluster.name, login=(past or listed)[0].user, from_shell=True)
    state, fields = _summed(job, past, listed)
    vars(job).update(fields, state=state.value, request_key=f"shell:{job.pk.hex}")
    vars(job).pop("statuses")
    return job


def add(jobs: list[Job]) -> None:
    """Store new jobs with their timelines so far."""
    if not jobs:
        return
    events = [
        JobEvent(job=job, kind=kind, at=at)
        for job in jobs
        for kind, at in (("created", job.created_at), ("started", job.started_at), (job.state, job.ended_at))
        if at
    ]
    with transaction.atomic():
        Job.with_shell.bulk_create(jobs)
        JobEvent.objects.bulk_create(events)
        live.announce(*{topics.jobs(job.owner_id) for job in jobs})


def update(job: Job, past: list[JobStatus], listed: list[JobStatus], digest: str, place: int | None) -> None:
    past = [run for run in past if run.state is not State.UNKNOWN]
    fields: dict[str, Any] = {"queue_digest": digest, "missing_since": None, "place": place if job.origin else None}
    if not listed and not _has_ended(job, past):
        if job.missing_since is None:
            now = timezone.now()
            move(job, State(job.state), queue_digest=_MISSING, missing_since=now, ended_at=now, place=None)
        if clock.age(job.missing_since) < LOST_AFTER:
            return
        past = [*summary.as_lost(job), *past]
    state, summed = _summed(job, past, listed)
    fields |= summed
    if (state, fields["task_counts"]) != (job.state, job.task_counts):
        note = _("It has left the cluster's queue, and the cluster has not said how it ended.")
        fields |= {"is_examined": False, "note": note if state is State.UNKNOWN else ""}
    changes = {name: value for name, value in fields.items() if getattr(job, name) != value}
    if changes or state != job.state:
        move(job, state, **changes | {"ended_at": fields["ended_at"]})


def _has_ended(job: Job, past: list[JobStatus]) -> bool:
    """Say whether the history has the end of each record that was last seen waiting or running."""
    ends = {run.record_id: run.submitted_at for run in past}
    return all(
        record.record_id in ends and not _is_later(record, ends[record.record_id])
        for record in job.statuses
        if not record.state.is_final
    )


def _summed(job: Job, past: list[JobStatus], listed: list[JobStatus]) -> tuple[State, dict[str, Any]]:
    # The queue has the last word. It lists a job that was resized under a submit time earlier than accounting's.
    latest = {record.record_id: record.submitted_at for record in listed}
    ended = [*(record for record in job.statuses if record.state.is_final), *past]
    found = [*(run for run in ended if not _is_later(run, latest.get(run.record_id))), *listed]
    state, fields = summary.updated(job, found)
    submitted_at = min(filter(None, [job.submitted_at, *(record.submitted_at for record in found)]))
    lead = (listed or found)[0]
    fields |= {"name": lead.name[:200], "folder": lead.folder, "created_at": submitted_at, "submitted_at": submitted_at}
    return state, fields if job.origin else fields | {"expected_at": None}


def _is_later(run: JobStatus, submitted_at: datetime | None) -> bool:
    return bool(run.submitted_at and submitted_at and run.submitted_at > submitted_at)
