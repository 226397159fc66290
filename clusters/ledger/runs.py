"""Read the runs to be priced: those that stored sums hold, and those that they do not hold yet."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice
from typing import Any

from django.db.models import Q, QuerySet

from clusters import snapshots
from clusters.ledger.prices import Prices
from clusters.models import PastRun, QueueEntry
from clusters.site import Cluster
from schedulers.shared_login import is_number
from schedulers.types import JobStatus, State

RESIZED = "WAS_RESIZED"
# A run that ends for one of these reasons is not its owner's failure, and the job may go on in another run.
INTERRUPTIONS = ("WAS_REQUEUED", RESIZED, "PREEMPTED", "NODE_FAIL", "BOOT_FAIL")
_FAILURES = (State.FAILED, State.TIMEOUT, State.OUT_OF_MEMORY)
BATCH = 500


@dataclass(frozen=True)
class Entry:
    """An entry is a run as the ledger counts it. One that still goes on ends, here, when it was last seen."""

    run: JobStatus
    is_rerun: bool = False  # Another run of the same job is counted as the job.

    @classmethod
    def of(cls, row: PastRun) -> "Entry":
        return cls(snapshots.STATUS.validate_python(row.status), row.is_rerun)

    @property
    def is_job(self) -> bool:
        return self.run.started_at is not None and not self.is_rerun

    @property
    def is_failure(self) -> bool:
        return self.run.started_at is not None and self.run.state in _FAILURES and self.run.reason not in INTERRUPTIONS

    @property
    def ready_at(self) -> datetime | None:
        """Return when the job began to wait. Of its several runs, only the one that counts as the job has a wait."""
        ready = self.run.eligible_at or self.run.submitted_at
        return ready if self.is_job and ready and self.run.started_at and ready <= self.run.started_at else None

    @property
    def wait_seconds(self) -> float:
        return (self.run.started_at - self.ready_at).total_seconds() if self.run.started_at and self.ready_at else 0


def key_of(run: JobStatus) -> str:
    if is_number(run.record_id):  # Ray's and Kubernetes' ids are never reused, and Ray's start may be a guess.
        return run.record_id
    times = (f"{moment.timestamp():.0f}" if moment else "" for moment in (run.submitted_at, run.started_at))
    # The queue goes on listing a resized job under the times of its first part.
    return ":".join([run.record_id, *times, *["resized"] * (run.reason == RESIZED)])


def is_same_run(one: JobStatus, other: JobStatus) -> bool:
    """Say whether two records of one id, such as the queue's and accounting's, tell of the same run."""
    if one.user != other.user or RESIZED in (one.reason, other.reason) or not (one.started_at and other.started_at):
        return False
    if one.submitted_at == other.submitted_at or one.ended_at == other.ended_at:
        return True
    ends = [end for end in (one.ended_at, other.ended_at) if end]
    # Times are in whole seconds, so one run's end and the next one's start may seem to overlap.
    return (min(ends) - max(one.started_at, other.started_at)).total_seconds() > 1


def is_rerun(run: JobStatus, others: Iterable[JobStatus]) -> bool:
    """Say whether one of these other runs of the same id belongs to the same job. They may come in any order."""
    return any(
        (run if run.started_at < other.started_at else other).reason in INTERRUPTIONS
        or (run.started_at == other.started_at and run.reason in INTERRUPTIONS)
        for other in others
        if run.started_at and other.started_at and other.user == run.user
    )


def rows_by_id(cluster: Cluster, runs: Iterable[JobStatus]) -> dict[str, list[PastRun]]:
    found, ids = defaultdict(list), iter({run.record_id for run in runs})
    while batch := list(islice(ids, BATCH)):
        for row in PastRun.objects.filter(cluster=cluster.name, record_id__in=batch):
            found[str(row.record_id)].append(row)
    return found


def in_batches(rows: QuerySet[PastRun]) -> Iterator[list[PastRun]]:
    """Walk confirmed runs in the order of their numbers, with no cursor held open in between."""
    after = 0
    while batch := list(rows.filter(number__gt=after).order_by("number")[: 4 * BATCH]):
        yield batch
        after = batch[-1].number or 0


def unsummed(cluster: Cluster, summed_to: int, **filters: Any) -> list[Entry]:
    """Return the runs that sums up to that number lack: later ones, provisional ones and those that still run.

    A run moves from the queue into the history, so reading them in that order misses none.
    """
    prices, seen_at = Prices(cluster), snapshots.state(cluster).queue_at
    queue = QueueEntry.objects.filter(cluster=cluster.name, state=State.RUNNING, **filters)
    live = [snapshots.STATUS.validate_python(status) for status in queue.values_list("status", flat=True)]
    live = [replace(run, ended_at=seen_at) for run in live if run.started_at and seen_at]
    beyond = Q(number=None) | Q(number__gt=summed_to)
    rows = list(PastRun.objects.filter(beyond, cluster=cluster.name, **filters))
    entries = {row.pk: Entry.of(row) for row in rows}
    stored = rows_by_id(cluster, [*live, *(entries[row.pk].run for row in rows if row.number is None)])
    found = []
    for row in rows:
        entry = entries[row.pk]
        if row.number is None:
            others = [Entry.of(other).run for other in stored[entry.run.record_id] if other.pk != row.pk]
            entry = replace(entry, run=after_resizes(entry.run, others))
        found.append(entry)
    for run in live:
        others = [Entry.of(row).run for row in stored[run.record_id]]
        same = [other for other in others if key_of(other) == key_of(run) or is_same_run(other, run)]
        if all(other.state is State.UNKNOWN for other in same):  # A run that was taken for lost may come back.
            rest = _after(after_resizes(run, others), same)
            found.append(Entry(prices.identify(rest), bool(same) or is_rerun(run, others)))
    return found


def after_resizes(run: JobStatus, others: Iterable[JobStatus]) -> JobStatus:
    """Cut off the parts that accounting has apart: the queue gives a resized job's first start and its last size."""
    return _after(run, [other for other in others if other.reason == RESIZED])


def _after(run: JobStatus, counted: list[JobStatus]) -> JobStatus:
    if run.started_at is None or run.ended_at is None:
        return run
    inside = [part for part in counted if part.ended_at and run.started_at < part.ended_at <= run.ended_at]
    start = max([run.started_at, *(part.ended_at for part in inside if part.ended_at)])
    paused = max(run.suspended_seconds - sum(part.suspended_seconds for part in inside), 0)
    return replace(run, started_at=start, suspended_seconds=paused)
