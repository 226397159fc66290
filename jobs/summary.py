"""Sums up a scheduler's records of one job as the job's own fields."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

from django.utils import timezone

from clusters.snapshots import STATUS
from jobs import timing
from jobs.models import Job
from schedulers.slurm.values import array_tasks
from schedulers.types import JobStatus, State

# An array takes the first of these states that any of its tasks is in.
_PRECEDENCE = [
    State.RUNNING,
    State.QUEUED,
    State.FAILED,
    State.OUT_OF_MEMORY,
    State.TIMEOUT,
    State.UNKNOWN,
    State.CANCELLED,
    State.COMPLETED,
]
_IN_LINE = ("", "Priority", "Resources")


def updated(job: Job, found: list[JobStatus]) -> tuple[State, dict[str, Any]]:
    """Return the job's state and fields, given what the scheduler has just said of it."""
    records = merge(job.statuses, found)
    state, fields = summarise(records)
    return state, fields | timing.earlier_runs(job, found, records)


def merge(known: list[JobStatus], fresh: list[JobStatus]) -> list[JobStatus]:
    """Merge in fresh records. Ended array tasks leave the queue, so they are kept. A rerun's latest record wins."""
    oldest_first = sorted(fresh, key=lambda record: record.submitted_at.timestamp() if record.submitted_at else 0)
    ended = [record for record in known if record.state.is_final]
    latest = {record.record_id: record for record in [*ended, *oldest_first]}
    # squeue stops naming an array's waiting tasks once they are cancelled.
    named = {record.record_id: record.task for record in [*known, *fresh] if record.task}
    merged = (record if record.task else replace(record, task=named.get(key, "")) for key, record in latest.items())
    return sorted(merged, key=lambda record: (len(record.task), record.task, int(record.record_id)))


def as_lost(job: Job) -> list[JobStatus]:
    """Return the records of a job that its cluster has lost. What was running has ended when it was last seen."""
    ended_at, records = job.ended_at or timezone.now(), []
    for record in job.statuses:
        started_at = None if record.state is State.QUEUED else record.started_at
        lost = replace(record, state=State.UNKNOWN, reason="", started_at=started_at, ended_at=ended_at)
        records.append(record if record.state.is_final else lost)
    return records


def summarise(records: list[JobStatus]) -> tuple[State, dict[str, Any]]:
    lead = min(records, key=lambda record: _PRECEDENCE.index(record.state))
    starts = [record.started_at for record in records if record.started_at and record.state is not State.QUEUED]
    ends = [record.ended_at for record in records if record.ended_at]
    started_at, ended_at = min(starts, default=None), max(ends, default=None) if lead.state.is_final else None
    return lead.state, {
        "records": [STATUS.dump_python(record, mode="json") for record in records],
        "task_counts": dict(Counter(record.state.value for record in by_task(records).values())),
        "remote_id": lead.job_id,
        "reason": lead.reason,
        "account": lead.account[:200],
        "partition": lead.partition,
        "nodes": lead.nodes,
        "gpus": lead.gpus,
        "gpu_fraction": lead.gpu_fraction,
        "shards": sum(lead.shards.values()),
        "cpus": lead.cpus,
        "memory_mib": lead.memory_mib,
        "time_limit_minutes": lead.time_limit_minutes,
        "exit_code": lead.exit_code,
        "signal": lead.signal,
        "expected_at": lead.started_at if lead.state is State.QUEUED else None,
        "started_at": started_at,
        "ended_at": ended_at,
        **timing.clock(records, started_at, ended_at),
    }


def by_task(records: list[JobStatus]) -> dict[int, JobStatus]:
    """Return each array task's record. Waiting tasks share one record, which may still list some that have started."""
    found: dict[int, JobStatus] = {}
    for record in sorted((record for record in records if record.task), key=lambda record: record.task.isdecimal()):
        with suppress(ValueError):
            found |= {index: record for tasks in array_tasks(record.task) for index in tasks}
    return dict(sorted(found.items()))


def places(queue: list[JobStatus]) -> dict[str, int]:
    """Return each waiting job's place in its partition, by priority. A job that waits for something else has none."""
    in_line = (job for job in queue if job.state is State.QUEUED and job.priority and job.reason in _IN_LINE)
    found: dict[str, int] = {}
    ahead: Counter[str] = Counter()
    for record in sorted(in_line, key=lambda job: (-(job.priority or 0), int(job.record_id))):
        partitions = record.partition.split(",")
        if record.job_id not in found:
            found[record.job_id] = 1 + min(ahead[name] for name in partitions)
            ahead.update(partitions)
    return found
