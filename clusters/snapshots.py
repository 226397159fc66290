"""Read and write the snapshots. Pages read these and never call a scheduler."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from itertools import islice
from typing import Any

from django.db import transaction
from pydantic import TypeAdapter

from clusters.models import ClusterState, QueueEntry
from clusters.site import Cluster
from core.live import announce, topics
from schedulers.slurm.values import array_tasks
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


def inventory(cluster: Cluster, current: ClusterState | None = None) -> Inventory:
    current = current or state(cluster)
    return _inventory(cluster.name, current.nodes_at, current.catalog_at)


def joined(nodes: list[Node], catalog: Catalog) -> Inventory:
    """Join nodes and catalog. Whether a partition starts jobs comes from the nodes, which are read far more often."""
    starts = {
        name: name not in node.partitions_down
        for node in nodes
        if node.partitions_down is not None
        for name in node.partitions
    }
    partitions = [replace(part, starts_jobs=starts.get(part.name, part.starts_jobs)) for part in catalog.partitions]
    return Inventory(nodes, catalog if partitions == catalog.partitions else replace(catalog, partitions=partitions))


def catalog(cluster: Cluster, current: ClusterState | None = None) -> Catalog:
    return _catalog(cluster.name, (current or state(cluster)).catalog_at)


# Each is decoded once per snapshot, not once per keystroke in the job form.
@lru_cache(maxsize=16)
def _inventory(name: str, _nodes_at: datetime | None, catalog_at: datetime | None) -> Inventory:
    nodes = NODES.validate_python(ClusterState.objects.values_list("nodes", flat=True).get(name=name))
    return joined(nodes, _catalog(name, catalog_at))


@lru_cache(maxsize=16)
def _catalog(name: str, _read_at: datetime | None) -> Catalog:
    return CATALOG.validate_python(ClusterState.objects.values_list("catalog", flat=True).get(name=name))


def columns(cluster: Cluster, record: JobStatus) -> dict[str, Any]:
    """Return the fields of a `Record`."""
    return {
        **{name: getattr(record, name)[:200] for name in ("name", "user", "account", "partition")},
        "cluster": cluster.name,
        "record_id": int(record.record_id),
        "job_id": int(record.job_id),
        "state": record.state.value,
        "gpu_count": sum(record.gpus.values()),
        "status": STATUS.dump_python(record, mode="json"),
    }


@transaction.atomic
def store_queue(cluster: Cluster, records: Iterable[JobStatus]) -> None:
    """Write and announce only what changed."""
    entries = QueueEntry.objects.filter(cluster=cluster.name)
    stored = list(entries.values_list("record_id", "digest", "user"))
    old = {key: digest for key, digest, _user in stored}
    live = {int(record.record_id): record for record in records if not record.state.is_final}
    folded = _fold(live)
    digests = {
        key: hashlib.blake2b(repr((record, folded[key])).encode(errors="replace"), digest_size=16).hexdigest()
        for key, record in live.items()
    }
    outdated = (key for key, digest in old.items() if digests.get(key) != digest)
    while batch := list(islice(outdated, 500)):
        entries.filter(record_id__in=batch).delete()
    fresh = (
        QueueEntry(**columns(cluster, job), priority=job.priority or 0, folded=folded[key], digest=digests[key])
        for key, job in live.items()
        if old.get(key) != digests[key]
    )
    while rows := list(islice(fresh, 500)):
        QueueEntry.objects.bulk_create(rows)
    users = {user for key, digest, user in stored if digests.get(key) != digest}
    users |= {record.user for key, record in live.items() if key not in old}
    if users:
        announce(*(topics.queue(cluster.name, user) for user in {"", *users}))
    counts = dict(Counter(live[key].state.value for key in +folded))
    if counts != state(cluster).queue_counts:
        ClusterState.objects.filter(name=cluster.name).update(queue_counts=counts)


def _fold(live: dict[int, JobStatus]) -> Counter[int]:
    """Count the tasks that each row stands for. An array's running tasks make one row, and its waiting ones another."""
    leads: dict[tuple[str, State], int] = {}
    folded: Counter[int] = Counter()
    for key, record in sorted(live.items()):
        try:
            tasks = sum(map(len, array_tasks(record.task))) if record.task else 1
        except ValueError:
            tasks = 1
        folded[leads.setdefault((record.job_id, record.state), key) if record.task else key] += tasks
    return folded
