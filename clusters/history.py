"""Copies ended runs from accounting, a window at a time, and keeps the hourly sums that charts read."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import islice

from django.db import transaction

from clusters.models import ClusterState, HourlyUse, PastRun
from clusters.site import Cluster
from clusters.snapshots import columns
from schedulers.ray.records import gpu_share
from schedulers.shared_login import is_number
from schedulers.types import JobStatus

TERM = timedelta(days=120)
WINDOW = timedelta(days=2)
OVERLAP = timedelta(minutes=10)  # For the two clocks to differ, and for accounting to lag.
# After an outage of its own, accounting learns of jobs that ended long ago.
REREAD_EVERY = timedelta(hours=6)


@dataclass(frozen=True)
class Step:
    since: datetime
    until: datetime
    marks: dict[str, datetime]  # What the cluster's state records once the window is stored.


def next_step(state: ClusterState, now: datetime, pace: timedelta) -> Step | None:
    """What is new comes first, and then the term's earlier days."""
    since_last = abs(now - state.history_read_at) if state.history_read_at else TERM
    if since_last < (pace / 2 if state.has_accounting else REREAD_EVERY):
        return None
    if state.history_from is None or state.history_until is None:
        marks = {"history_from": now - WINDOW, "history_until": now, "history_reread_at": now}
        return Step(now - WINDOW, now + OVERLAP, marks)
    if abs(now - state.history_until) >= pace:
        since = min(state.history_until, now)  # The clock may have been set back.
        until = min(since + WINDOW, now)
        return Step(since - OVERLAP, until + OVERLAP, {"history_until": until})
    if state.history_from > now - TERM:
        return Step(state.history_from - WINDOW, state.history_from, {"history_from": state.history_from - WINDOW})
    if state.history_reread_at is None or abs(now - state.history_reread_at) > REREAD_EVERY:
        return Step(now - WINDOW, now, {"history_reread_at": now})
    return None


@transaction.atomic
def store(cluster: Cluster, records: Iterable[JobStatus]) -> None:
    """A run that is already stored is left alone, so windows may overlap."""
    ended = iter({key_of(each): each for each in records if each.state.is_final and each.ended_at}.items())
    while batch := dict(islice(ended, 500)):
        known = set(PastRun.objects.filter(cluster=cluster.name, key__in=batch).values_list("key", flat=True))
        fresh = {key: replace(each, comment=each.comment[:500]) for key, each in batch.items() if key not in known}
        rows = [
            PastRun(**columns(cluster, each), key=key, ended_at=each.ended_at)
            for key, each in fresh.items()
            if each.ended_at
        ]
        PastRun.objects.bulk_create(rows)
        _add_up(cluster, list(fresh.values()))


def add(sums: dict[int, HourlyUse], run: JobStatus, since: datetime, until: datetime) -> None:
    """The part of a run that lies between the two."""
    if run.started_at is None:
        return
    for hour, part in _by_hour(max(run.started_at, since), until):
        use = sums.get(hour) or sums.setdefault(hour, HourlyUse(hour=hour))
        use.cpu_hours += part * (run.cpus or 0)
        for name, count in run.gpus.items():
            use.gpu_hours[name] = use.gpu_hours.get(name, 0) + part * count * gpu_share(run)
    if (ready := run.eligible_at or run.submitted_at) and since <= ready <= run.started_at:
        use = sums.setdefault(hour_of(ready), HourlyUse(hour=hour_of(ready)))
        use.waits += 1
        use.wait_seconds += (run.started_at - ready).total_seconds()


def hour_of(moment: datetime) -> int:
    return int(moment.timestamp() // 3600)


def key_of(run: JobStatus) -> str:
    if is_number(run.record_id):  # Ray's and Kubernetes' are never reused, and Ray's start may be only a guess.
        return run.record_id
    return ":".join(
        [run.record_id, *(f"{each.timestamp():.0f}" if each else "" for each in (run.submitted_at, run.started_at))]
    )


def _by_hour(since: datetime, until: datetime) -> Iterator[tuple[int, float]]:
    start, end = since.timestamp() / 3600, until.timestamp() / 3600
    for hour in range(int(start), int(end) + 1) if end > start else ():
        yield hour, min(end, hour + 1) - max(start, hour)


def _add_up(cluster: Cluster, runs: list[JobStatus]) -> None:
    ends = [each.ended_at for each in runs if each.ended_at]
    if not ends:
        return
    moments = (moment for each in runs for moment in (each.submitted_at, each.eligible_at, each.started_at) if moment)
    since = max(min(moments, default=min(ends)), min(ends) - TERM)
    stored = HourlyUse.objects.filter(cluster=cluster.name, hour__range=(hour_of(since), hour_of(max(ends)) + 24))
    sums = {each.hour: each for each in stored}
    before = {hour: (each.cpu_hours, each.waits) for hour, each in sums.items()}
    for run in runs:
        add(sums, run, since, run.ended_at or since)
    for use in sums.values():
        if before.get(use.hour) != (use.cpu_hours, use.waits):
            use.cluster = cluster.name
            use.save()
