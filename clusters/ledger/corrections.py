"""Find the period of the stored sums that must be made again, because runs in it were corrected."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Min
from django.db.models.fields.json import KT
from django.utils import timezone

from clusters import snapshots
from clusters.ledger import hourly, runs
from clusters.ledger.prices import Prices
from clusters.models import ClusterState, HourlyUse, PastRun
from clusters.site import Cluster


@dataclass(frozen=True)
class Period:
    """The hour or the day that `since` lies in is summed anew, unless retention may have deleted runs of it."""

    since: datetime
    is_cut: bool


@contextmanager
def corrected(cluster: Cluster) -> Iterator[Period | None]:
    """Rebuild the hourly sums, and let the caller rebuild its own. If that fails, the next call starts again."""
    state = ClusterState.objects.defer("nodes", "catalog").filter(name=cluster.name).first()
    if state is None or state.corrected_from is None or state.nodes_at is None:
        yield None
        return
    if period := _period_to_rebuild(cluster, state.corrected_from):
        _identify(cluster, period.since)
        hourly.rebuild(cluster, hourly.hour_of(period.since) + period.is_cut)
    yield period
    ClusterState.objects.filter(name=cluster.name, corrected_at=state.corrected_at).update(corrected_from=None)


def _period_to_rebuild(cluster: Cluster, since: datetime) -> Period | None:
    """Return what to sum anew. Retention deletes runs by their end, so all after the oldest one are still there."""
    rows = PastRun.objects.filter(cluster=cluster.name).exclude(number=None)
    oldest = rows.aggregate(end=Min("ended_at"))["end"]
    if oldest is None:
        return None
    if since > oldest + timedelta(days=2):
        return Period(since, is_cut=False)
    texts = rows.aggregate(sent=Min(KT("status__submitted_at")), began=Min(KT("status__started_at")))
    first = min(
        [since, oldest, *(datetime.fromisoformat(text) for text in texts.values() if text not in (None, "null"))]
    )
    days = settings.SITE.retention.history_days
    has_expired = bool(days) and first < timezone.now() - timedelta(days=days)
    if has_expired or HourlyUse.objects.filter(cluster=cluster.name, hour__lt=hourly.hour_of(first)).exists():
        return Period(oldest, is_cut=True)
    return Period(first, is_cut=False)


def _identify(cluster: Cluster, since: datetime) -> None:
    """Name the GPUs of runs that were stored before their nodes were known."""
    prices = Prices(cluster)
    for batch in runs.in_batches(PastRun.objects.filter(cluster=cluster.name, ended_at__gte=since)):
        keys = [row.pk for row in batch if prices.identify(run := runs.Entry.of(row).run) is not run]
        with transaction.atomic():  # They are read again under a lock, since an erasure may change them meanwhile.
            for row in PastRun.objects.select_for_update().filter(pk__in=keys):
                run = prices.identify(runs.Entry.of(row).run)
                row.status, row.gpu_count = snapshots.STATUS.dump_python(run, mode="json"), sum(run.gpus.values())
                row.save(update_fields=["status", "gpu_count"])
