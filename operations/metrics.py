"""Prometheus scrapes these metrics. All but the request counts come from the database, so all processes agree."""

from collections.abc import Iterator

from django.conf import settings
from django.db.models import Count, Min
from django.utils import timezone
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from accounts.models import AccessRequest, Account, Notice
from clusters import snapshots
from jobs.models import Job
from operations import health, request_metrics
from schedulers.types import LIVE_STATES, State


def exposition() -> bytes:
    registry = CollectorRegistry()
    if request_metrics.folder().is_dir():
        MultiProcessCollector(registry, str(request_metrics.folder()))  # type: ignore[no-untyped-call]
    registry.register(_Gauges())
    return generate_latest(registry)


def _gauge(name: str, meaning: str, *labels: str, value: float | None = None) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"gpu_portal_{name}", meaning, value=value, labels=labels or None)


class _Gauges(Collector):
    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield from _cluster_gauges()
        yield from _job_gauges()
        yield _gauge("worker_up", "1 if a worker has polled lately.", value=health.worker_is_up())
        waiting = {
            "mail_waiting": ("Notices yet to be mailed.", Notice.objects.exclude(mail_due_at=None)),
            "accounts_failing": ("Cluster accounts with a failed step.", Account.objects.filter(failures__gt=0)),
            "access_requests_waiting": ("Requests to review.", AccessRequest.objects.filter(state="pending")),
        }
        for name, (meaning, rows) in waiting.items():
            yield _gauge(name, meaning, value=rows.count())
        if backed_up_at := health.last_backup():
            yield _gauge("backup_timestamp_seconds", "When the last backup ended.", value=backed_up_at.timestamp())


def _cluster_gauges() -> Iterator[GaugeMetricFamily]:
    up = _gauge("cluster_up", "1 if the last poll worked and is recent.", "cluster")
    polled = _gauge("cluster_polled_timestamp_seconds", "When the queue was last read.", "cluster")
    for cluster in settings.SITE.clusters:
        state = snapshots.state(cluster)
        up.add_metric([cluster.name], bool(state.queue_at) and not state.is_stale)
        if state.queue_at:
            polled.add_metric([cluster.name], state.queue_at.timestamp())
    yield from (up, polled)


def _job_gauges() -> Iterator[GaugeMetricFamily]:
    jobs = _gauge("jobs", "Jobs that have not ended.", "cluster", "state")
    unsent = _gauge("oldest_unsent_job_seconds", "The wait of the oldest job not yet with the scheduler.", "cluster")
    rows = Job.objects.live().order_by().values("cluster", "state").annotate(count=Count("pk"), since=Min("created_at"))
    found, now = {(row["cluster"], row["state"]): row for row in rows}, timezone.now()
    for cluster in settings.SITE.clusters:
        by_state = {state: row for (name, state), row in found.items() if name == cluster.name}
        for state in sorted(LIVE_STATES):
            jobs.add_metric([cluster.name, state.value], by_state[state]["count"] if state in by_state else 0)
        created = [row["since"] for state, row in by_state.items() if state in (State.NEW, State.SUBMITTING)]
        unsent.add_metric([cluster.name], (now - min(created, default=now)).total_seconds())
    yield from (jobs, unsent)
