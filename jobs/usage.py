"""Sums how much people have used lately, on every cluster and however their jobs were sent."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta

from django.conf import settings
from django.db.models import Count
from django.utils import timezone

from accounts import people
from accounts.models import User
from clusters import snapshots
from clusters.ledger import runs
from clusters.ledger.prices import Prices, charge
from clusters.models import PastRun

PERIOD = timedelta(days=30)


@dataclass
class Usage:
    jobs: int = 0
    gpu_hours: float = 0
    is_estimate: bool = False  # Some of them are on a type whose share of a card is not known.


def recent(users: Iterable[User]) -> dict[int, Usage]:
    users, since = list(users), timezone.now() - PERIOD
    totals = {user.pk: Usage() for user in users}
    for cluster in settings.SITE.clusters:
        by_login = {people.login_name(user, cluster): totals[user.pk] for user in users if user.cluster_username}
        prices, last = Prices(cluster), snapshots.state(cluster).runs_numbered
        rows = PastRun.objects.filter(cluster=cluster.name, user__in=by_login, ended_at__gt=since, number__lte=last)
        jobs = rows.filter(is_rerun=False).exclude(status__started_at=None)
        for login, count in jobs.values_list("user").annotate(Count("pk")):
            by_login[login].jobs += count
        latest = [entry for entry in runs.unsummed(cluster, last, user__in=by_login) if entry.run.user in by_login]
        for entry in latest:
            by_login[entry.run.user].jobs += entry.is_job
        stored = map(snapshots.STATUS.validate_python, rows.filter(gpu_count__gt=0).values_list("status", flat=True))
        for run in [*stored, *(entry.run for entry in latest)]:
            total, held = by_login[run.user], charge(run, since).gpu_seconds
            total.gpu_hours += prices.gpu_hours(held)
            total.is_estimate |= any(prices.type_of(kind).share is None for kind in held)
    return totals
