"""Turns the scheduler's runs into each course's use by the day, however the jobs were sent."""

import re
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta

from django.db import transaction
from django.db.models import Max, QuerySet

from clusters import history, polling, snapshots
from clusters.models import PastRun, QueueEntry
from clusters.site import Cluster
from courses.models import Course, DailyUse, Ledger
from schedulers.ray.records import gpu_share
from schedulers.slurm.values import expand_hosts
from schedulers.types import JobStatus, State

BATCH = 2000
MEASURED_PER_CALL = 500
_FAILURES = (State.FAILED, State.TIMEOUT, State.OUT_OF_MEMORY)
Sums = dict[tuple[object, ...], DailyUse]


class Tally:
    """Runs on one cluster, summed in memory."""

    def __init__(self, cluster: Cluster) -> None:
        self.sums: Sums = {}
        self._cluster = cluster
        self._types: dict[str, str] | None = None

    def add(self, course: Course, run: JobStatus, until: datetime) -> None:
        """Its time is split over the days. It counts as a job on the first, unless it was requeued to run again."""
        if run.started_at is None:
            return
        kinds = self._gpus(run) or {"": 0}
        for index, (day, seconds) in enumerate(_by_day(course, run.started_at, until)):
            for kind, count in kinds.items():
                self.row(course, run, day, kind).gpu_seconds += round(seconds * count * gpu_share(run))
            row = self.row(course, run, day, min(kinds))
            row.cpu_seconds += seconds * (run.cpus or 0)
            if index == 0 and run.reason != "WAS_REQUEUED":
                row.jobs += 1
                row.failures += run.state in _FAILURES
                ready = run.eligible_at or run.submitted_at or run.started_at
                row.wait_seconds += max((run.started_at - ready).total_seconds(), 0)

    def add_work(self, course: Course, run: JobStatus, cpu_seconds: float) -> None:
        if (
            run.started_at
            and run.ended_at
            and (held := (run.ended_at - run.started_at).total_seconds() * (run.cpus or 0))
        ):
            day = run.started_at.astimezone(course.clock).date()
            row = self.row(course, run, day, min(self._gpus(run), default=""))
            row.cpu_worked += min(cpu_seconds, held)
            row.cpu_measured += held

    def row(self, course: Course, run: JobStatus, day: date, kind: str) -> DailyUse:
        inside = re.search(rf"/{re.escape(course.account)}/([a-z0-9_-]{{1,64}})(/|$)", run.folder)
        key = (course.pk, day, run.user[:200], inside[1] if inside else "", kind)
        if key not in self.sums:
            self.sums[key] = DailyUse(**dict(zip(DailyUse.KEY, key, strict=True)))
        return self.sums[key]

    def save(self) -> None:
        keys = list(self.sums)
        for start in range(0, len(keys), 300):
            some = {key: self.sums[key] for key in keys[start : start + 300]}
            near = {f"{name}__in": {key[place] for key in some} for place, name in enumerate(DailyUse.KEY[:3])}
            outdated = []
            for old in DailyUse.objects.filter(**near):
                if row := some.get(tuple(getattr(old, name) for name in DailyUse.KEY)):
                    vars(row).update({name: getattr(row, name) + getattr(old, name) for name in DailyUse.SUMS})
                    outdated.append(old.pk)
            DailyUse.objects.filter(pk__in=outdated).delete()
            DailyUse.objects.bulk_create(some.values())

    def _gpus(self, run: JobStatus) -> dict[str, int]:
        """Where accounting keeps no types, a node that has only one says which it was."""
        if list(run.gpus) != [""]:
            return run.gpus
        if self._types is None:
            nodes = snapshots.inventory(self._cluster).nodes
            self._types = {node.name: next(iter(node.gpus)) for node in nodes if len(node.gpus) == 1}
        try:
            return {self._types.get(expand_hosts(run.nodes)[0], ""): run.gpus[""]}
        except (ValueError, IndexError):
            return run.gpus


def catch_up(cluster: Cluster) -> None:
    """Each past run is added once: the sums and the mark of how far they go change together."""
    courses, last = _courses(cluster), _last_run(cluster)
    while Ledger.objects.get_or_create(cluster=cluster.name)[0].summed_to < last:
        with transaction.atomic():
            ledger, tally = Ledger.objects.select_for_update().get(cluster=cluster.name), Tally(cluster)
            runs = list(_runs(cluster, courses, ledger.summed_to, last)[:BATCH])
            for each in runs:
                tally.add(courses[each.account], snapshots.STATUS.validate_python(each.status), each.ended_at)
            tally.save()
            ledger.summed_to = runs[-1].pk if len(runs) == BATCH else max(last, ledger.summed_to)
            ledger.save()


def measure(cluster: Cluster) -> None:
    """How busy the cores were, in one call of the poller's budget."""
    courses, ledger = _courses(cluster), Ledger.objects.get_or_create(cluster=cluster.name)[0]
    runs = list(_runs(cluster, courses, ledger.measured_to, ledger.summed_to)[:MEASURED_PER_CALL])
    # Accounting gives an id's use as one sum, which says nothing of a requeued job's single runs.
    statuses = [snapshots.STATUS.validate_python(each.status) for each in runs]
    whole = {each.record_id: each for each in statuses if each.started_at and each.reason != "WAS_REQUEUED"}
    tally = Tally(cluster)
    if whole:
        with polling.take_turn(cluster) as turn:
            if turn is None or turn.is_down or not turn.spend(keep=0.3):
                return
            for used in turn.backend.usage(list(whole)):
                if (run := whole.get(used.record_id)) and used.cpu_seconds is not None:
                    tally.add_work(courses[run.account], run, used.cpu_seconds)
    reached = runs[-1].pk if len(runs) == MEASURED_PER_CALL else ledger.summed_to
    if reached != ledger.measured_to:
        with transaction.atomic():
            if Ledger.objects.filter(pk=ledger.pk, measured_to=ledger.measured_to).update(measured_to=reached):
                tally.save()


def running(cluster: Cluster, courses: Iterable[Course]) -> list[DailyUse]:
    """Up to when they were last seen to run. One that accounting has already given is left out."""
    by_account, tally = {each.account: each for each in courses}, Tally(cluster)
    entries = QueueEntry.objects.filter(cluster=cluster.name, account__in=by_account, state=State.RUNNING)
    runs = [snapshots.STATUS.validate_python(each) for each in entries.values_list("status", flat=True)]
    if runs and (seen_at := snapshots.state(cluster).queue_at):
        past = PastRun.objects.filter(cluster=cluster.name, record_id__in=entries.values("record_id"))
        ended = set(past.values_list("key", flat=True))
        for run in (each for each in runs if history.key_of(each) not in ended):
            tally.add(by_account[run.account], run, seen_at)
    return list(tally.sums.values())


def _courses(cluster: Cluster) -> dict[str, Course]:
    return {each.account: each for each in Course.objects.filter(cluster=cluster.name, state=Course.State.APPROVED)}


def _last_run(cluster: Cluster) -> int:
    return int(PastRun.objects.filter(cluster=cluster.name).aggregate(last=Max("pk"))["last"] or 0)


def _runs(cluster: Cluster, courses: dict[str, Course], after: int, last: int) -> QuerySet[PastRun]:
    return PastRun.objects.filter(cluster=cluster.name, account__in=courses, pk__gt=after, pk__lte=last).order_by("pk")


def _by_day(course: Course, since: datetime, until: datetime) -> Iterator[tuple[date, int]]:
    """There is always a first day, even for a run of no length."""
    day, start, end = since.astimezone(course.clock).date(), int(since.timestamp()), int(until.timestamp())
    while True:
        midnight = int(datetime.combine(day + timedelta(days=1), time(), course.clock).timestamp())
        yield day, max(min(end, midnight) - start, 0)
        if end <= midnight:
            return
        day, start = day + timedelta(days=1), midnight
