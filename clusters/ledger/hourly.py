"""Sum a cluster's runs by the hour, for the charts."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta

from django.db import transaction

from clusters.ledger import runs
from clusters.ledger.prices import charge
from clusters.ledger.runs import Entry
from clusters.models import ClusterState, HourlyUse, PastRun
from clusters.site import Cluster

LONGEST_RUN = timedelta(days=366)  # A record with a wrong start must not fill the table.
Sums = dict[int, HourlyUse]


def hour_of(moment: datetime) -> int:
    return int(moment.timestamp() // 3600)


def add(sums: Sums, entry: Entry, first: int = 0) -> None:
    """Add the part of a run that lies in the hour `first` or later."""
    for hour in _hours(entry, first):
        part = charge(entry.run, _start_of(hour), _start_of(hour + 1))
        use = sums.get(hour) or sums.setdefault(hour, HourlyUse(hour=hour))
        use.cpu_hours += part.cpu_seconds / 3600
        for kind, seconds in part.gpu_seconds.items():
            use.gpu_hours[kind] = use.gpu_hours.get(kind, 0) + seconds / 3600
    if entry.ready_at and (hour := hour_of(entry.ready_at)) >= first:
        use = sums.get(hour) or sums.setdefault(hour, HourlyUse(hour=hour))
        use.waits += 1
        use.wait_seconds += entry.wait_seconds


def store(cluster: Cluster, entries: Iterable[Entry]) -> None:
    """Add runs to the stored sums. The caller holds the lock on the cluster's state."""
    sums: Sums = {}
    for entry in entries:
        add(sums, entry)
    if not sums:
        return
    for old in HourlyUse.objects.filter(cluster=cluster.name, hour__range=(min(sums), max(sums))):
        if new := sums.pop(old.hour, None):
            old.cpu_hours += new.cpu_hours
            old.waits += new.waits
            old.wait_seconds += new.wait_seconds
            old.gpu_hours |= {kind: hours + old.gpu_hours.get(kind, 0) for kind, hours in new.gpu_hours.items()}
            old.save()
    _create(cluster, sums)


def since(cluster: Cluster, moment: datetime) -> Sums:
    """Return the stored sums, with the runs that they do not hold yet."""
    first = hour_of(moment)
    mark = ClusterState.objects.filter(name=cluster.name).values_list("runs_numbered", flat=True)
    while True:
        summed_to = mark.first() or 0
        sums = {use.hour: use for use in HourlyUse.objects.filter(cluster=cluster.name, hour__gte=first)}
        if summed_to == (mark.first() or 0):  # Otherwise runs were added between the two readings.
            break
    for entry in runs.unsummed(cluster, summed_to):
        add(sums, entry, first)
    return sums


def rebuild(cluster: Cluster, first: int) -> None:
    """Sum the runs anew from that hour on. The poller waits only while the last few are added."""
    sums: Sums = {}
    rows, reached = PastRun.objects.filter(cluster=cluster.name, ended_at__gte=_start_of(first)), 0
    for batch in runs.in_batches(rows):
        for row in batch:
            add(sums, Entry.of(row), first)
        reached = batch[-1].number or 0
    with transaction.atomic():
        ClusterState.objects.select_for_update().only("name").get(name=cluster.name)
        for row in rows.filter(number__gt=reached):
            add(sums, Entry.of(row), first)
        HourlyUse.objects.filter(cluster=cluster.name, hour__gte=first).delete()
        _create(cluster, sums)


def _create(cluster: Cluster, sums: Sums) -> None:
    for use in sums.values():
        use.cluster = cluster.name
    HourlyUse.objects.bulk_create(sums.values(), batch_size=runs.BATCH)


def _hours(entry: Entry, first: int) -> Iterator[int]:
    start, end = entry.run.started_at, entry.run.ended_at
    if start and end and start < end:
        last = hour_of(end - timedelta(microseconds=1))
        yield from range(max(hour_of(max(start, end - LONGEST_RUN)), first), last + 1)


def _start_of(hour: int) -> datetime:
    return datetime.fromtimestamp(hour * 3600, UTC)
