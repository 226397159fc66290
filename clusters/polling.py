"""Make a cluster's status calls when its timetable allows them, and store the answers.

The queue, the nodes and accounting are each read in a turn of their own, so a slow answer delays only its own kind.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from datetime import datetime, timedelta

from django.db import transaction
from django.utils import timezone

from clusters import connections, history, snapshots
from clusters.models import ClusterState
from clusters.site import Cluster, PersonalCluster
from clusters.timetable import Calls, Kind, Timetable
from core import clock, leases, live
from core.dispatch import enqueue
from core.live import topics
from schedulers.backend import Backend
from schedulers.errors import SchedulerError
from schedulers.types import Catalog, JobStatus, Node

logger = logging.getLogger(__name__)

HISTORY_PAUSES_APART = 4  # That is two minutes, on the default budget.
CATALOG_EVERY = timedelta(minutes=5)
CATALOG_RETRY = timedelta(seconds=30)
CATALOG_PAUSE = timedelta(seconds=10)


def poll_soon(cluster_name: str) -> None:
    if ClusterState.objects.filter(name=cluster_name, poll_early=False).update(poll_early=True):
        enqueue("poll_cluster", cluster_name)


def reread_catalog(cluster_name: str) -> None:
    """Ask for the catalog after an association has changed. A whole class costs one reading every few seconds."""
    rows = ClusterState.objects.filter(name=cluster_name)
    wait = CATALOG_PAUSE - min(clock.age(rows.values_list("catalog_at", flat=True).first()), CATALOG_PAUSE)
    due = timezone.now() + wait
    rows.filter(catalog_due_at__gt=due).update(catalog_due_at=due)


def timetable(cluster: Cluster, state: ClusterState) -> Timetable:
    return Timetable(cluster.status_calls_per_minute, Calls(**state.calls), timezone.now().timestamp())


def may_call(cluster: Cluster, state: ClusterState, kind: Kind) -> bool:
    """Say whether a call of this kind may be made now. While the queue cannot be read, it alone is asked for."""
    if state.error and kind is not Kind.QUEUE:
        return False
    return timetable(cluster, state).allows(kind, early=_is_awaited(state, kind))


def wants_catalog(state: ClusterState) -> bool:
    return not timedelta() < state.catalog_due_at - timezone.now() <= CATALOG_EVERY


def history_step(cluster: Cluster, state: ClusterState, now: datetime) -> history.Step | None:
    pace = timedelta(seconds=HISTORY_PAUSES_APART * timetable(cluster, state).pause(Kind.HISTORY))
    return history.next_step(state, now, pace, history.longest_span(cluster, state))


def _is_awaited(state: ClusterState, kind: Kind) -> bool:
    """Say whether a call deserves a spare one. A kind whose last call failed keeps to its own share."""
    wish, answered_at = {
        Kind.QUEUE: (state.poll_early, state.queue_at),
        Kind.NODES: (state.allocations_changed, state.nodes_at),
        Kind.CATALOG: (True, state.catalog_at),
    }.get(kind, (False, None))
    return wish and answered_at is not None and answered_at.timestamp() >= Calls(**state.calls).latest.get(kind, 0)


class Turn:
    """A turn is the right to make some kinds of call to a cluster's scheduler, held by one worker at a time."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.state = snapshots.state(cluster)

    @property
    def backend(self) -> Backend:
        """Return the back end. Asking anew before each call releases the database connection during the wait."""
        return connections.backend(self.cluster)

    @transaction.atomic
    def spend(self, kind: Kind) -> bool:
        """Take one call from the budget, if the timetable has one for this kind."""
        self.state = ClusterState.objects.select_for_update().defer("nodes", "catalog").get(name=self.cluster.name)
        table = timetable(self.cluster, self.state)
        if not table.take(kind, early=_is_awaited(self.state, kind)):
            return False
        granted = {Kind.QUEUE: {"poll_early": False}, Kind.NODES: {"allocations_changed": False}}.get(kind, {})
        self._save(calls=asdict(table.calls), **granted)
        return True

    def read_queue(self) -> list[JobStatus] | None:
        """Read and store the queue, or return None if the cluster did not answer."""
        try:
            records = self.backend.queue()
        except SchedulerError as error:
            logger.warning("Cluster %s: %s", self.cluster.name, error)
            self._save(error=str(error)[:1000], failed_at=timezone.now())
            return None
        with transaction.atomic():
            history.store_ended_in_queue(self.cluster, records)
            snapshots.store_queue(self.cluster, records)
            if self.state.is_stale:
                live.announce(topics.cluster(self.cluster.name))
            self._save(queue_at=timezone.now(), error="")
            live.announce(topics.time_read(self.cluster.name, "queue"))
        return records

    def read_nodes(self) -> None:
        name, nodes = self.cluster.name, self.backend.nodes()
        before = snapshots.inventory(self.cluster).nodes
        self._save(nodes=snapshots.NODES.dump_python(nodes, mode="json"), nodes_at=timezone.now())
        changed = [topics.nodes(name)] * (nodes != before) + [topics.gpus(name)] * (_gpus_of(nodes) != _gpus_of(before))
        live.announce(topics.time_read(name, "nodes"), *changed)

    def read_catalog(self) -> None:
        retry_at = timezone.now() + CATALOG_RETRY
        self._save(catalog_due_at=retry_at)
        catalog, before = self.backend.catalog(), snapshots.catalog(self.cluster)
        catalog = _to_store(self.cluster, catalog, before)
        if "jobs" in before.hidden_from_poller and "jobs" not in catalog.hidden_from_poller:
            self._save(recheck_until=self.state.history_until)  # What was read until now lacks other people's jobs.
        self._save(catalog=snapshots.CATALOG.dump_python(catalog, mode="json"), catalog_at=timezone.now())
        if catalog != before:
            live.announce(topics.cluster(self.cluster.name))
        unasked = ClusterState.objects.filter(name=self.cluster.name, catalog_due_at=retry_at)
        unasked.update(catalog_due_at=timezone.now() + CATALOG_EVERY)

    def import_history(self) -> None:
        now = timezone.now()
        if (step := history_step(self.cluster, self.state, now)) is None:
            return
        self._save(history_read_at=now)
        try:
            runs = self.backend.ended_between(step.since, step.until)
        except SchedulerError as error:
            self._save(accounting_error=str(error)[:1000])
            raise
        if runs is None:
            self._save(accounting_error="", has_accounting=False, history_from=self.state.history_from or now)
            return
        history.store(self.cluster, runs)
        self._save(accounting_error="", has_accounting=True, **step.marks)
        if runs:
            live.announce(topics.history(self.cluster.name))

    def _save(self, **changes: object) -> None:
        before = _condition(self.state)
        vars(self.state).update(changes)
        ClusterState.objects.filter(name=self.cluster.name).update(**changes)
        if _condition(self.state) != before:
            live.announce(topics.cluster(self.cluster.name))


def _to_store(cluster: Cluster, catalog: Catalog, before: Catalog) -> Catalog:
    """Return the catalog without what accounting has hidden, and with what it could not be asked for."""
    if catalog.associations is None:  # While accounting is down, they cannot change.
        catalog = replace(catalog, associations=before.associations, hidden_from_poller=before.hidden_from_poller)
        catalog = replace(catalog, longest_query_seconds=catalog.longest_query_seconds or before.longest_query_seconds)
        if before.associations is not None:
            catalog = replace(catalog, is_history_private=before.is_history_private)
    if isinstance(cluster, PersonalCluster):  # The poller is the only person here, and sees what is theirs.
        return replace(catalog, hidden_from_poller=[])
    # The poller's own associations alone would say that nobody else may run jobs.
    return replace(catalog, associations=None) if "users" in catalog.hidden_from_poller else catalog


def _condition(state: ClusterState) -> tuple[object, ...]:
    """Return what pages say of a cluster beside the ages of its figures."""
    return state.error, state.accounting_error, state.has_accounting, state.queue_at is None, state.nodes_at is None


def _gpus_of(nodes: list[Node]) -> list[Node]:
    """Return the nodes without what changes with every job that has no GPU."""
    return [replace(node, cpus_used=0, memory_used_mib=0, state="", reason="") for node in nodes]


@contextmanager
def take_turn(cluster: Cluster, part: str = "accounting") -> Iterator[Turn | None]:
    """Yield None while another worker has the turn for this part: the queue, the nodes or accounting."""
    with leases.hold(f"poll {part} of {cluster.name}") as is_held:
        yield Turn(cluster) if is_held else None


def poll_nodes(cluster: Cluster) -> None:
    with take_turn(cluster, "nodes") as turn, log_scheduler_errors(cluster):
        if turn and turn.spend(Kind.NODES):
            turn.read_nodes()


@contextmanager
def log_scheduler_errors(cluster: Cluster) -> Iterator[None]:
    """Log a failure that leaves the rest of the work worth doing, as when only accounting is down."""
    try:
        yield
    except SchedulerError as error:
        logger.warning("Cluster %s: %s", cluster.name, error)
