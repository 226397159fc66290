"""Sums up a scheduler's records of one job as the job's own fields."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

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
    """Ended array tasks leave the queue, so those are remembered. A requeued job's latest record wins."""
    oldest_first = sorted(fresh, key=lambda each: each.submitted_at.timestamp() if each.submitted_at else 0)
    latest = {each.record_id: each for each in [*(each for each in known if each.state.is_final), *oldest_first]}
    # squeue stops naming an array's waiting tasks once they are cancelled.
    named = {each.record_id: each.task for each in [*known, *fresh] if each.task}
    latest = {key: each if each.task else replace(each, task=named.get(key, "")) for key, each in latest.items()}
    return sorted(latest.values(), key=lambda each: (len(each.task), each.task, int(each.record_id)))


def summarise(records: list[JobStatus]) -> tuple[State, dict[str, Any]]:
    lead = min(records, key=lambda each: _PRECEDENCE.index(each.state))
    starts = [each.started_at for each in records if each.started_at and each.state is not State.QUEUED]
    ends = [each.ended_at for each in records if each.ended_at]
    started_at, ended_at = min(starts, default=None), max(ends, default=None) if lead.state.is_final else None
    return lead.state, {
        "records": [STATUS.dump_python(each, mode="json") for each in records],
        "task_counts": dict(Counter(each.state.value for each in by_task(records).values())),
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
    """Array tasks that have not started share one record, which may also still list some that have."""
    found: dict[int, JobStatus] = {}
    for record in sorted((each for each in records if each.task), key=lambda each: each.task.isdecimal()):
        with suppress(ValueError):
            found |= {index: record for each in array_tasks(record.task) for index in each}
    return dict(sorted(found.items()))


def places(queue: list[JobStatus]) -> dict[str, int]:
    """Each waiting job's place in its partition, by priority. A job that waits for something else has none."""
    in_line = (each for each in queue if each.state is State.QUEUED and each.priority and each.reason in _IN_LINE)
    found: dict[str, int] = {}
    ahead: Counter[str] = Counter()
    for record in sorted(in_line, key=lambda each: (-(each.priority or 0), int(each.record_id))):
        partitions = record.partition.split(",")
        if record.job_id not in found:
            found[record.job_id] = 1 + min(ahead[name] for name in partitions)
            ahead.update(partitions)
    return found
