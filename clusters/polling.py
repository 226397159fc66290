"""One poller per cluster, within the cluster's budget of status calls.

The budget is a token bucket. A third of it is the bucket's size and the rest is its refill per minute, so no minute
holds more calls than the budget. Routine polls wait for a nearly full bucket, which leaves calls in hand for the
moment after a submit or a cancel.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from django.utils import timezone

from clusters import connections, history, snapshots
from clusters.dispatch import enqueue
from clusters.models import ClusterState
from clusters.site import Cluster
from schedulers.errors import SchedulerError
from schedulers.types import JobStatus

logger = logging.getLogger(__name__)

LEASE = timedelta(seconds=60)
IDLE_SECONDS = 30
NODES_SECONDS = 60
HISTORY_CALLS_APART = 16  # Two minutes, on the default budget.
CATALOG_EVERY = timedelta(minutes=5)
CATALOG_RETRY = timedelta(seconds=30)
CATALOG_PAUSE = timedelta(seconds=10)


def poll_soon(cluster_name: str) -> None:
    if ClusterState.objects.filter(name=cluster_name, poll_early=False).update(poll_early=True):
        enqueue("poll_cluster", cluster_name)


def reread_catalog(cluster_name: str) -> None:
    """After an association has changed. A class enrolled at once still costs only one reading every few seconds."""
    rows = ClusterState.objects.filter(name=cluster_name)
    last = rows.values_list("catalog_at", flat=True).first()
    due = max(timezone.now(), last + CATALOG_PAUSE) if last else timezone.now()
    rows.filter(catalog_due_at__gt=due).update(catalog_due_at=due)


class Turn:
    """The right to call a cluster's scheduler, held by one worker at a time."""

    def __init__(self, cluster: Cluster, state: ClusterState) -> None:
        self.cluster = cluster
        self.backend = connections.backend(cluster)
        self._state = state
        self._size = cluster.status_calls_per_minute / 3
        self._interval = 60 / (cluster.status_calls_per_minute - self._size)

    @property
    def is_down(self) -> bool:
        return bool(self._state.error)

    def spend(self, *, keep: float = 0) -> bool:
        """Take one call from the budget, unless that would leave fewer than `keep`."""
        now, state = timezone.now(), self._state
        saved = self._size if state.calls_left is None else state.calls_left
        left = min(saved + _age(state.calls_counted_at) / self._interval, self._size) - 1
        if left < keep:
            return False
        self._save(calls_left=left, calls_counted_at=now, leased_until=now + LEASE)
        return True

    def queue(self, *, busy: bool) -> list[JobStatus] | None:
        """The queue, if it is time to read it. `busy` says that someone is waiting for news of a job."""
        state = self._state
        pace = self._interval if busy or state.error else IDLE_SECONDS
        if state.poll_early and not state.error:
            allowed = self.spend()
        else:
            allowed = min(_age(state.queue_at), _age(state.failed_at)) >= pace and self.spend(keep=self._size / 2 - 0.5)
        if not allowed:
            return None
        self._save(poll_early=False)
        try:
            records = self.backend.queue()
        except SchedulerError as error:
            logger.warning("Cluster %s: %s", self.cluster.name, error)
            self._save(error=str(error)[:1000], failed_at=timezone.now())
            return None
        changed = snapshots.store_queue(self.cluster, records) or state.allocations_changed
        self._save(queue_at=timezone.now(), error="", allocations_changed=changed)
        # The queue lists a job for some minutes after its end. With no accounting, that must do.
        if not (state.has_accounting and self.cluster.has_shell):
            history.store(self.cluster, records)
        return records

    def refresh_inventory(self) -> None:
        state = self._state
        if state.error:
            return
        pace = 2.5 * self._interval if state.allocations_changed else NODES_SECONDS
        if _age(state.nodes_at) >= pace and self.spend():
            nodes = snapshots.NODES.dump_python(self.backend.nodes(), mode="json")
            self._save(nodes=nodes, nodes_at=timezone.now(), allocations_changed=False)
        if state.catalog_due_at <= timezone.now():
            retry_at = timezone.now() + CATALOG_RETRY
            self._save(catalog_due_at=retry_at)
            catalog = snapshots.CATALOG.dump_python(self.backend.catalog(), mode="json")
            self._save(catalog=catalog, catalog_at=timezone.now())
            unasked = ClusterState.objects.filter(name=self.cluster.name, catalog_due_at=retry_at)
            unasked.update(catalog_due_at=timezone.now() + CATALOG_EVERY)

    def import_history(self) -> None:
        now = timezone.now()
        step = history.next_step(self._state, now, timedelta(seconds=HISTORY_CALLS_APART * self._interval))
        if self.is_down or step is None or not self.spend(keep=0.3):
            return
        self._save(history_read_at=now)
        runs = self.backend.ended_between(step.since, step.until)
        if runs is None:
            self._save(has_accounting=False, history_from=self._state.history_from or now)
            return
        history.store(self.cluster, runs)
        self._save(has_accounting=True, **step.marks)

    def _save(self, **changes: object) -> None:
        vars(self._state).update(changes)
        ClusterState.objects.filter(name=self.cluster.name).update(**changes)


@contextmanager
def take_turn(cluster: Cluster) -> Iterator[Turn | None]:
    """None while another worker has the turn. The lease of a worker that died runs out by itself."""
    row = ClusterState.objects.filter(name=snapshots.state(cluster).name)
    if not row.filter(leased_until__lte=timezone.now()).update(leased_until=timezone.now() + LEASE):
        yield None
        return
    state = snapshots.state(cluster)
    try:
        yield Turn(cluster, state)
    finally:
        row.filter(leased_until=state.leased_until).update(leased_until=timezone.now())


@contextmanager
def tolerated(cluster: Cluster) -> Iterator[None]:
    """For a call whose failure leaves the rest of the poll worth doing, as when only accounting is down."""
    try:
        yield
    except SchedulerError as error:
        logger.warning("Cluster %s: %s", cluster.name, error)


def _age(moment: datetime | None) -> float:
    return float("inf") if moment is None else max((timezone.now() - moment).total_seconds(), 0)
