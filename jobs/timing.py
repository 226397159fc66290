"""Works out how long a job has run, across suspensions, requeues and the tasks of an array."""

from dataclasses import replace
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

from django.utils import timezone

from jobs.models import Job
from schedulers.types import JobStatus, State


def run_time(record: JobStatus, now: datetime) -> timedelta | None:
    """Return how long a record has run without its pauses, or None if it has not started."""
    if record.state is State.QUEUED or record.started_at is None:
        return None
    paused = timedelta(seconds=record.suspended_seconds)
    return max((record.ended_at or now) - record.started_at - paused, timedelta())


def clock(records: list[JobStatus], started_at: datetime | None, ended_at: datetime | None) -> dict[str, Any]:
    """Return the fields from which `Job.run_time` gives the time of the longest record."""
    now = timezone.now()
    running = [record for record in records if record.state is State.RUNNING]
    is_suspended = bool(running) and all(record.is_suspended for record in running)
    started = (record for record in records if run_time(record, now) is not None)
    longest = max(started, key=lambda record: run_time(record, now) or timedelta(), default=None)
    uncounted, stopped_at = 0.0, None
    if longest and longest.started_at and started_at:
        uncounted = (longest.started_at - started_at).total_seconds() + longest.suspended_seconds
        stopped_at = now if longest.is_suspended else longest.ended_at
    return {
        "is_suspended": is_suspended,
        "uncounted_seconds": uncounted,
        "clock_stopped_at": None if stopped_at == ended_at else stopped_at,
    }


def earlier_runs(job: Job, found: list[JobStatus], records: list[JobStatus]) -> dict[str, Any]:
    """Return the fields that keep the runs before a requeue. Slurm gives each run a submit time of its own."""
    if len(records) != 1 or records[0].task or not job.supports.requeues:
        return {}
    [latest], runs = records, dict(job.earlier_runs)
    for known in (record for record in job.statuses if record.state is not State.QUEUED and record.submitted_at):
        if known.submitted_at != latest.submitted_at and latest.submitted_at:
            seconds = (run_time(known, latest.submitted_at) or timedelta()).total_seconds()
        elif known.started_at and latest.started_at and latest.started_at > known.started_at:
            # While Slurm stops a run for a requeue, it gives the present as the start.
            seconds = (latest.started_at - known.started_at).total_seconds() - known.suspended_seconds
        else:
            continue
        runs[_key(known)] = runs.get(_key(known), 0) + max(seconds, 0)
    # Accounting lists every run, also those that the portal did not see. A requeued one comes with no end.
    listed = sorted((record for record in found if record.submitted_at), key=lambda record: int(_key(record)))
    for run, following in pairwise(listed):
        if run.nodes and run.started_at and following.submitted_at and _key(run) != _key(following):
            spent = run_time(replace(run, state=State.RUNNING), following.submitted_at) or timedelta()
            runs.setdefault(_key(run), spent.total_seconds())
    return {"earlier_runs": runs, "earlier_seconds": sum(runs[key] for key in runs if key != _key(latest))}


def with_runs(job: Job, runs: list[JobStatus]) -> dict[str, Any]:
    """Return the same fields, corrected by the runs that the ledger has."""
    ended = {_key(run): run_time(run, timezone.now()) or timedelta() for run in runs if run.state.is_final}
    latest = _key(job.statuses[0])
    known = job.earlier_runs | {key: spent.total_seconds() for key, spent in ended.items() if key != latest}
    return {"earlier_runs": known, "earlier_seconds": sum(known[key] for key in known if key != latest)}


def _key(record: JobStatus) -> str:
    return f"{record.submitted_at.timestamp():.0f}" if record.submitted_at else ""
