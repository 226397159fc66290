"""How much people have used, counting the jobs sent through the portal."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from accounts.models import User
from clusters import gpus
from clusters.snapshots import STATUS
from jobs.models import Job
from schedulers.ray.records import gpu_share
from schedulers.types import State

PERIOD = timedelta(days=30)


@dataclass
class Usage:
    jobs: int = 0
    gpu_hours: float = 0  # A slice counts as its share of a card.
    slice_hours: float = 0  # On slices whose share the site file does not give.


def recent(users: Iterable[User]) -> dict[int, Usage]:
    now, totals = timezone.now(), {user.pk: Usage() for user in users}
    jobs = Job.objects.filter(Q(ended_at=None) | Q(ended_at__gt=now - PERIOD), owner__in=totals).exclude(
        started_at=None
    )
    for owner, cluster, ended_at, records in jobs.values_list("owner", "cluster", "ended_at", "records").iterator():
        total = totals[owner]
        total.jobs += 1
        for run in map(STATUS.validate_python, records):
            if run.started_at is None or run.state is State.QUEUED:
                continue
            hours = max(((run.ended_at or ended_at or now) - max(run.started_at, now - PERIOD)) / timedelta(hours=1), 0)
            hours *= gpu_share(run)
            for name, count in run.gpus.items():
                if share := gpus.describe(settings.SITE.cluster(cluster), name).share:
                    total.gpu_hours += hours * count * float(share)
                else:
                    total.slice_hours += hours * count
    return totals
