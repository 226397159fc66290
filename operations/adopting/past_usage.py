"""This module imports an adopted cluster's past runs, newest first, in accounting's share of the call budget.

A call asks for more days while the answers are small, and for fewer after a failure.
"""

from datetime import timedelta

from accounts.models import Adoption
from clusters import history, polling, snapshots
from clusters.models import ClusterState
from clusters.site import Cluster
from core import live
from core.live import topics
from schedulers.errors import SchedulerError

RUNS_PER_CALL = 20_000
MOST_HOURS = 32 * 24


def is_wanted(cluster: Cluster, state: ClusterState) -> bool:
    since = state.history_from
    has_more = state.has_accounting and since and (since > history.earliest() or state.recheck_until)
    is_adopted = has_more and Adoption.objects.filter(cluster=cluster.name, read_at__isnull=False).exists()
    return bool(is_adopted) and "jobs" not in snapshots.catalog(cluster, state).hidden_from_poller


def import_next(turn: polling.Turn) -> None:
    cluster, until = turn.cluster, turn.state.history_from
    adoption = Adoption.objects.filter(cluster=cluster.name)
    if until is None or (hours := adoption.values_list("history_hours", flat=True).first()) is None:
        return
    if recheck_until := turn.state.recheck_until:
        # Such as after the poller has become an operator. The poller itself would go back only a term, and slowly.
        until = max(until, recheck_until)
        ClusterState.objects.filter(name=cluster.name).update(history_from=until, recheck_until=None)
    since = max(until - min(timedelta(hours=hours), history.longest_span(cluster, turn.state)), history.earliest())
    try:
        runs = turn.backend.ended_between(since, until) or []
    except SchedulerError:
        adoption.update(history_hours=max(hours // 8, 1))
        raise
    history.store(cluster, runs)
    ClusterState.objects.filter(name=cluster.name, history_from=until).update(history_from=since)
    adoption.update(history_hours=max(min(hours * RUNS_PER_CALL // (len(runs) + 1), hours * 4, MOST_HOURS), 1))
    if runs:
        live.announce(topics.history(cluster.name))
