"""Read a job's use from the sampler and Prometheus, and watch for GPUs that do nothing."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from statistics import fmean
from typing import Any

from django.db import transaction
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import people
from accounts.notices import notify
from clusters import connections, polling, snapshots
from clusters.ledger.prices import Prices
from clusters.models import QueueEntry
from clusters.site import Cluster
from jobs.models import Job
from monitor.charts import chart
from monitor.models import IdleSpell
from schedulers.readings import Sample, sampling
from schedulers.readings.prometheus import POINTS, Prometheus
from schedulers.types import JobStatus, State

IDLE_BELOW = 5  # This is the load in per cent.
LONGEST_GAP = 180  # A gap of more seconds than this in the readings might have hidden work.
PERIOD = timedelta(days=30)


@dataclass
class IdleUser:
    user: str
    jobs: set[tuple[int, datetime]]
    gpu_hours: float = 0  # A slice counts as its share of a card.
    is_estimate: bool = False  # Some of them are on a type whose share is not known.


def prometheus(cluster: Cluster) -> Prometheus | None:
    config = cluster.prometheus
    if config is None:
        return None
    return Prometheus(config.url, config.job_label, token_file=config.token_file, ca_file=config.ca_file)


def from_prometheus(cluster: Cluster, run: JobStatus) -> list[Sample]:
    source = prometheus(cluster)
    if not (source and run.gpus and run.started_at):
        return []
    return source.of_job(run.record_id, run.started_at.timestamp(), (run.ended_at or timezone.now()).timestamp())


def charts(run: JobStatus, sampled: list[Sample], exported: list[Sample]) -> list[dict[str, Any]]:
    """Return a run's charts. Prometheus comes first: it sees every node of the job, and the load on a slice."""

    def line(field: str, scale: float = 1) -> list[tuple[float, float | None]]:
        source = exported if any(getattr(sample, field) is not None for sample in exported) else sampled
        size, points = -(-len(source) // POINTS) or 1, []
        for start in range(0, len(source), size):
            known = [value for sample in source[start : start + size] if (value := getattr(sample, field)) is not None]
            points.append((source[start].at, fmean(known) / scale if known else None))
        return points

    of_gpus = [
        chart(_("GPU load"), "%", {_("GPU load"): line("gpu_load")}, most=100),
        chart(_("GPU memory"), "GB", {_("GPU memory"): line("gpu_mib", 1024)}),
    ]
    return [
        *(of_gpus if run.gpus else []),
        chart(_("CPU"), _("cores"), {_("CPU"): line("cores")}, most=run.cpus),
        chart(_("RAM"), "GB", {_("RAM"): line("ram_mib", 1024)}),
    ]


def is_idle(
    samples: Iterable[Sample], since: float, until: float, *, field: str = "busiest", below: float = IDLE_BELOW
) -> bool:
    """Say whether readings that cover the whole period show no load. A missing one is never taken for idleness."""
    readings = ((sample.at, getattr(sample, field)) for sample in samples)
    loads = [(at, load) for at, load in readings if at >= since and load is not None]
    gaps = (later - earlier for earlier, later in pairwise([since, *(at for at, _load in loads), until]))
    return bool(loads) and max(gaps) <= LONGEST_GAP and all(load < below for _at, load in loads)


def watch(cluster: Cluster) -> None:
    if snapshots.state(cluster).is_stale:
        return
    now = timezone.now()
    since = now - timedelta(minutes=cluster.idle_gpu_minutes)
    running = QueueEntry.objects.filter(cluster=cluster.name, state=State.RUNNING, gpu_count__gt=0)
    runs = map(snapshots.STATUS.validate_python, running.values_list("status", flat=True))
    portals = Job.objects.filter(cluster=cluster.name, state=State.RUNNING, is_sampled=True)
    sampled, exported = set(portals.values_list("remote_id", flat=True)), {}
    with polling.log_scheduler_errors(cluster):
        exported = source.busiest_of_all(since.timestamp(), now.timestamp()) if (source := prometheus(cluster)) else {}
    for run in [run for run in runs if run.started_at and run.started_at <= since]:
        with polling.log_scheduler_errors(cluster):
            samples = exported.get(run.record_id, [])
            if not samples and run.job_id in sampled and not re.search(r"[,\[]", run.nodes):  # It sees one node only.
                samples = sampling.read(connections.shell(cluster), run, 2**17)
            if is_idle(samples, since.timestamp(), now.timestamp()):
                _note_idle(cluster, run, since, now)


def idle_by_user(cluster: Cluster) -> list[IdleUser]:
    start, found, prices = timezone.now() - PERIOD, dict[str, IdleUser](), Prices(cluster)
    for spell in IdleSpell.objects.filter(cluster=cluster.name, until__gt=start):
        total = found.setdefault(spell.user, IdleUser(spell.user, set()))
        total.jobs.add((spell.record_id, spell.started_at))
        seconds = (spell.until - max(spell.since, start)).total_seconds()
        total.gpu_hours += prices.gpu_hours({kind: count * seconds for kind, count in spell.gpus.items()})
        total.is_estimate |= any(prices.type_of(kind).share is None for kind in spell.gpus)
    return sorted(found.values(), key=lambda total: -total.gpu_hours)


@transaction.atomic
def _note_idle(cluster: Cluster, run: JobStatus, since: datetime, now: datetime) -> None:
    """Record an idle spell, and tell the owner once for each job."""
    job = {"cluster": cluster.name, "record_id": int(run.record_id), "started_at": run.started_at}
    spells = IdleSpell.objects.filter(**job)
    is_first = not spells.exists()
    if not spells.filter(until__gte=since).update(until=now):
        details = {"user": run.user, "account": run.account, "name": run.name[:200]}
        IdleSpell.objects.create(**job, **details, gpus=Prices(cluster).identify(run).gpus, since=since, until=now)
    if is_first and (owner := people.with_login(run.user)):
        body = _(
            "Its GPUs have done nothing for %(minutes)d minutes, and nobody else can use them. "
            "Check that your program runs on the GPU, or cancel the job."
        )
        subject = _("The GPUs of job %(number)s (%(name)s) are idle") % {"number": run.record_id, "name": run.name}
        path = f"{reverse('monitor:entry', args=[run.record_id])}?cluster={cluster.name}"
        notify(owner, subject, body % {"minutes": cluster.idle_gpu_minutes}, path=path)
