"""Decides whose metrics are read when, so that the login node's load is bounded however many jobs run.

A turn reads one person's runs on one cluster, with at most two commands. Each cluster has a fixed number of turns.
"""

import time
from collections.abc import Iterable
from datetime import timedelta
from uuid import UUID

from django.conf import settings
from django.db.models import Min, Q, QuerySet
from django.utils import timezone

from clusters import snapshots
from core import clock, leases, live
from core.dispatch import enqueue
from core.live import topics
from jobs.curves import alerts, reading
from jobs.curves.models import RunCurves, Watch
from jobs.models import Job
from schedulers.errors import Refused, SchedulerError
from schedulers.types import State

EVERY_SECONDS = 5.0
TURNS = 5  # Each time, for the jobs that nobody looks at. Those that someone does have as many again.
SEEN_FOR = timedelta(seconds=60)
WHILE_SEEN, SHORTEST_PAUSE, LONGEST_PAUSE = timedelta(seconds=3), timedelta(seconds=30), timedelta(minutes=5)
PAUSES_PER_TURN = 5  # A long log gets at most about a sixth of one core.
GIVE_UP = timedelta(days=1)  # This long after a job's end, only a look at its page has a failed reading tried again.


def queue_due() -> None:
    is_recent = Q(state=State.RUNNING) | Q(ended_at__gte=timezone.now() - alerts.NEWS_FOR)
    new = Job.with_shell.with_known_logs().filter(is_recent, purpose="", started_at__isnull=False, curve_watch=None)
    _add_watches(new.values_list("pk", flat=True)[:1000])
    Watch.objects.filter(due_at=None, job__state=State.RUNNING).update(due_at=timezone.now())  # It was taken for lost.
    is_seen = Q(seen_at__gte=timezone.now() - SEEN_FOR)
    for cluster in settings.SITE.clusters:
        if cluster.supports.log_files and snapshots.state(cluster).error:
            continue
        queued: list[str] = []
        for wanted in (is_seen, Q()):
            people = _due(cluster.name).filter(wanted).exclude(job__login__in=queued).values("job__login")
            longest_due = people.annotate(since=Min("due_at")).order_by("since")[:TURNS]
            queued += [person["job__login"] for person in longest_due]
        # They go to the back of the line now, so that a login that hangs does not keep its place.
        _due(cluster.name).filter(job__login__in=queued).update(due_at=timezone.now())
        for login in queued:
            enqueue("read_curves", cluster.name, login)


def note_seen(jobs: Iterable[Job]) -> dict[Job, Watch]:
    """Have these jobs read often for the next minute, and those that nobody has just looked at read now."""
    known = (job for job in jobs if not (job.from_shell and job.origin is None))
    started = [job for job in known if job.started_at or job.between_legs]
    rows, now = Watch.objects.filter(job__in=started), timezone.now()
    watches = {watch.job_id: watch for watch in rows}
    stale = []
    for job in started:
        watch = watches.get(job.pk)
        is_done = watch and watch.due_at is None and job.is_final and not watch.problem
        if not is_done and (watch is None or clock.age(watch.seen_at) > SEEN_FOR / 4):
            stale.append(job)
    if stale:
        _add_watches(job.pk for job in stale if job.pk not in watches)
        rows.filter(job__in=stale).update(seen_at=now, due_at=now)
        for lane in {(job.cluster, job.login) for job in stale}:
            enqueue("read_curves", *lane)
        watches = {watch.job_id: watch for watch in rows.all()}
    return {job: watches[job.pk] for job in started if job.pk in watches}


def take_turn(cluster_name: str, login: str) -> None:
    with leases.hold(f"curves of {login} on {cluster_name}") as is_ours:
        if not is_ours:
            return
        due = _due(cluster_name).filter(job__login=login).select_related("job__owner").order_by("due_at")
        watches = list(due[: reading.MAX_RUNS])
        # A Unix name can have been another person's before.
        for owner_id in {watch.job.owner_id for watch in watches}:
            _read([watch for watch in watches if watch.job.owner_id == owner_id])


def _add_watches(job_ids: Iterable[UUID]) -> None:
    Watch.objects.bulk_create([Watch(job_id=job_id) for job_id in job_ids], ignore_conflicts=True)


def _due(cluster_name: str) -> QuerySet[Watch]:
    return Watch.objects.filter(clock.due("due_at", LONGEST_PAUSE), job__cluster=cluster_name)


def _read(watches: list[Watch]) -> None:
    began, failure = time.thread_time(), None
    targets = [target for watch in watches for target in reading.unfinished(watch.job)]
    targets.sort(key=lambda target: target.row.read_at.timestamp() if target.row.read_at else 0)
    try:
        if targets:
            reading.read(targets[: reading.MAX_RUNS])
    except SchedulerError as error:
        failure = error
    rest = min(timedelta(seconds=PAUSES_PER_TURN * (time.thread_time() - began)), LONGEST_PAUSE)
    for watch in watches:
        rows = [target.row for target in targets if target.job == watch.job]
        pause, problem = _pause(watch, rows, failure), str(failure or "")[:1000]
        due_at = None if pause is None else timezone.now() + max(pause, rest)
        Watch.objects.filter(pk=watch.pk).update(due_at=due_at, problem=problem)
        if problem != watch.problem or due_at is None:
            live.announce(topics.curves(watch.job.owner_id))


def _pause(watch: Watch, rows: list[RunCurves], failure: SchedulerError | None) -> timedelta | None:
    """Return how long until the job is next read, or None for never. The longer it has run, the longer that is."""
    job, is_seen = watch.job, clock.age(watch.seen_at) < SEEN_FOR
    if failure:
        is_lost = job.is_final and (isinstance(failure, Refused) or clock.age(job.ended_at) > GIVE_UP)
        return None if is_lost else SHORTEST_PAUSE if is_seen else LONGEST_PAUSE
    if any(row.unread_bytes or row.read_at is None for row in rows):
        return timedelta()
    if job.is_final and all(row.read_to_end_of for row in rows):
        return None if all(row.is_closed for row in rows) else reading.LAST_LOOK_AFTER
    return WHILE_SEEN if is_seen else min(max(clock.age(job.started_at) / 10, SHORTEST_PAUSE), LONGEST_PAUSE)
