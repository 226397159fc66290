"""Reads and writes the snapshots. Pages read these and never call a scheduler."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from itertools import islice

from django.db import transaction
from pydantic import TypeAdapter

from clusters.models import ClusterState, QueueEntry
from clusters.site import Cluster
from schedulers.types import Catalog, JobStatus, Node, State

NODES = TypeAdapter(list[Node])
CATALOG = TypeAdapter(Catalog)
STATUS = TypeAdapter(JobStatus)


@dataclass(frozen=True)
class Inventory:
    nodes: list[Node]
    catalog: Catalog


def state(cluster: Cluster) -> ClusterState:
    return ClusterState.objects.defer("nodes", "catalog").get_or_create(name=cluster.name)[0]


def inventory(cluster: Cluster) -> Inventory:
    current = state(cluster)
    return _inventory(cluster.name, current.nodes_at, current.catalog_at)


@lru_cache(maxsize=16)
def _inventory(name: str, _nodes_at: datetime | None, _catalog_at: datetime | None) -> Inventory:
    """Decoded once per snapshot, not once per keystroke in the job form."""
    nodes, catalog = ClusterState.objects.values_list("nodes", "catalog").get(name=name)
    return Inventory(NODES.validate_python(nodes), CATALOG.validate_python(catalog))


@transaction.atomic
def store_queue(cluster: Cluster, records: Iterable[JobStatus]) -> bool:
    """Writes only what changed. Returns whether a job started or stopped running."""
    entries = QueueEntry.objects.filter(cluster=cluster.name)
    old = dict(entries.values_list("record_id", "status"))
    new = {int(each.record_id): STATUS.dump_python(each, mode="json") for each in records if not each.state.is_final}
    outdated = (key for key, status in old.items() if new.get(key) != status)
    while batch := list(islice(outdated, 500)):
        entries.filter(record_id__in=batch).delete()
    fresh = [
        QueueEntry(cluster=cluster.name, record_id=key, status=new[key]) for key in new if old.get(key) != new[key]
    ]
    QueueEntry.objects.bulk_create(fresh, batch_size=500)
    before, after = ({key for key in each if each[key]["state"] == State.RUNNING} for each in (old, new))
    return before != after
