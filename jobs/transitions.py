"""Changes a job's state, with the timeline entries and mail that go with it. Nothing else changes it."""

from datetime import datetime
from typing import Any

from django.db import transaction
from django.template.loader import render_to_string
from django.utils import timezone

from accounts.notices import notify
from core import live, once
from core.dispatch import enqueue
from core.live import topics
from jobs import wording
from jobs.events import record_event
from jobs.models import Job
from schedulers.types import Purpose, State


@transaction.atomic
def move(job: Job, state: State, **changes: Any) -> bool:
    """Return False, with nothing changed, if someone else has moved or claimed the job since `job` was read."""
    before, had_id, started_before = State(job.state), bool(job.remote_id), job.started_at
    submitted_before, note_before = _submit_times(job), job.note
    if state.is_final and not changes.get("ended_at"):
        changes["ended_at"] = timezone.now()
    if before.is_final and state is not before:  # The cluster has told of a job that was given up as lost.
        changes |= {"diagnosis": None, "task_diagnoses": {}, "examine_at": None}
    has_ended = state.is_final and state is not before
    # A job from a shell is examined when it is opened.
    is_examined = has_ended and not job.from_shell and has_output_to_examine(job, state, changes)
    if is_examined:  # Its mail waits for the diagnosis.
        changes["examine_at"] = timezone.now()
    if not Job.with_shell.filter(pk=job.pk, state=before, claimed_at=job.claimed_at).update(state=state, **changes):
        return False
    vars(job).update(changes, state=state.value)
    vars(job).pop("statuses", None)
    live.announce(topics.jobs(job.owner_id))
    if not had_id and (state.is_final or (state is State.NEW and changes.get("note", note_before) != note_before)):
        live.announce(topics.queue(job.cluster))  # The queue page lists the jobs that wait in the portal.

    if state is State.RUNNING:
        _call_off_cancel(job)
    if job.remote_id and not had_id:
        _record(job, "queued", job.submitted_at)
    # A moved start alone is no requeue: while a run is being stopped for one, Slurm gives the present as its start.
    is_new_run = job.started_at is None or _submit_times(job) != submitted_before
    if started_before and job.started_at != started_before and is_new_run and len(job.records) == 1:
        _record(job, "requeued", None, mail_on={"REQUEUE"})
        started_before = None
    if job.started_at and not started_before:
        # A job seen to start and end in one poll gets one mail, if one about its end is wanted.
        ending = _mail_triggers(state) if state.is_final else set()
        _record(job, "started", job.started_at, mail_on=set() if ending & set(job.mail_events) else {"BEGIN"})
    if has_ended:
        once.allow_again(job.get_absolute_url(), if_arrived=True)
        _record(job, _ending(job), job.ended_at)
        if is_examined:
            enqueue("examine_job", job.pk, lane=(job.cluster, job.login))
        else:
            announce_end(job)
    return True


def has_output_to_examine(job: Job, state: State, changes: dict[str, Any]) -> bool:
    """Return whether to diagnose the job. If it was cancelled, only the tasks that had finished may be blamed."""
    if job.purpose == Purpose.GRADING:  # It leaves a report of its own.
        return False
    has_finished_tasks = State.COMPLETED in changes.get("task_counts", job.task_counts)
    return bool(changes.get("started_at", job.started_at)) and (state is not State.CANCELLED or has_finished_tasks)


def _call_off_cancel(job: Job) -> None:
    """Call off a cancel that was meant for a waiting job."""
    if job.cancel_if_waiting:
        called_off = {"cancel_asked_at": None, "cancel_if_waiting": False, "cancel_note": ""}
        if Job.with_shell.filter(pk=job.pk, cancel_if_waiting=True).update(**called_off):
            _record(job, "spared", None)


def _submit_times(job: Job) -> list[str | None]:
    return [record.get("submitted_at") for record in job.records]


def announce_end(job: Job) -> None:
    _mail(job, _ending(job), _mail_triggers(State(job.state)))


def _ending(job: Job) -> str:
    return "refused" if job.refusal else job.state


def _mail_triggers(state: State) -> set[str]:
    return {"END"} if state in (State.COMPLETED, State.CANCELLED) else {"END", "FAIL"}


def _record(job: Job, kind: str, at: datetime | None, *, mail_on: set[str] | None = None) -> None:
    record_event(job, kind, at=at or timezone.now())
    _mail(job, kind, mail_on or set())


def _mail(job: Job, kind: str, mail_on: set[str]) -> None:
    # Slurm's own mail does not say why a job failed.
    slurm_will_mail = job.remote_id and job.config and job.config.slurm_sends_mail and not job.diagnosis
    if mail_on & set(job.mail_events) and not slurm_will_mail:
        subject = f"{job.name}: {wording.EVENTS[kind]}"
        body = render_to_string("jobs/mail.txt", {"job": job, "kind": kind})
        notify(job.owner, subject, body.strip(), path=job.get_absolute_url())
