"""These routes show the clusters as one user may see them."""

from datetime import datetime
from typing import Annotated, Any

from django.db.models import QuerySet
from django.http import Http404
from ninja import Field, Schema
from pydantic import BeforeValidator

from accounts import limits, people
from accounts.web import Request
from clusters import snapshots
from clusters.models import QueueEntry
from clusters.privacy import Viewer
from clusters.site import Cluster
from monitor import nodes, partitions
from portal.api.common import area, paged
from schedulers.types import Node, State

router = area("clusters")
OfAllTypes = Annotated[int, BeforeValidator(lambda by_type: sum(by_type.values()))]


class ClusterOut(Schema):
    name: str
    title: str
    kind: str = Field(description="slurm, ray or kubernetes. Only Slurm has batch scripts, files and sessions.")
    updated_at: datetime | None
    stale: bool


class NodeOut(Schema):  # type: ignore[no-redef]  # Two of its fields read `gpus`.
    name: str
    state: str
    reason: str
    partitions: list[str]
    cpus_total: int = Field(alias="cpus")
    cpus_used: int
    cpus_free: int
    memory_total_mib: int = Field(alias="memory_mib")
    memory_used_mib: int
    memory_free_mib: int
    gpus_total: OfAllTypes = Field(alias="gpus")
    gpus_used: OfAllTypes
    gpus_held: float = Field(description="Less than gpus_used where jobs hold parts of a GPU.")
    gpus_free: OfAllTypes
    gpu_types: dict[str, int] = Field(alias="gpus")

    @staticmethod
    def resolve_gpus_held(node: Node) -> float:
        return nodes.NodeView(node).gpus[1]


class QueueOut(Schema):
    job_id: str
    task: str
    state: State
    name: str | None = Field(description="Null for another person's job, unless the site shows names.")
    user: str | None = Field(description="Null for another person's job, unless the site shows names.")
    partition: str
    nodes: str
    gpus: dict[str, int]
    reason: str
    submitted_at: datetime | None


class AllowanceOut(Schema):
    account: str = Field(description="Empty for your own access, where that names no account.")
    title: str
    gpus: int | None = Field(description="At once, over all of your jobs. Null for the cluster's own limit.")
    minutes: int | None = Field(description="The longest job. Null for the cluster's own limit.")
    qos: str
    hours_left: float | None = Field(description="GPU hours. Null with no budget.")


class JobLimitsOut(Schema):
    account: str
    minutes: int | None
    gpus: int | None
    gpus_by_type: dict[str, int]
    cpus: int | None
    memory_mib: int | None


class PartitionOut(Schema):
    name: str = Field(alias="partition.name")
    starts_jobs: bool = Field(alias="partition.starts_jobs", description="False while it is down.")
    limits: list[JobLimitsOut] = Field(description="What one job can have, by account. Null is no limit.")


class LimitsOut(Schema):
    allowances: list[AllowanceOut]
    partitions: list[PartitionOut] = Field(description="Those open to you.")
    updated_at: datetime | None


class QueueView:
    """This pages a queue in the database, and hides what is private in the rows of each page."""

    def __init__(self, entries: QuerySet[QueueEntry], viewer: Viewer) -> None:
        self._entries = entries
        self._viewer = viewer

    def __len__(self) -> int:
        return self._entries.count()

    def __getitem__(self, page: slice) -> list[dict[str, Any]]:
        hidden = {"name": None, "user": None}
        return [row.status | ({} if self._viewer.knows(row.user) else hidden) for row in self._entries[page]]


@router.get("", response=list[ClusterOut])
@paged
def list_clusters(request: Request) -> list[ClusterOut]:
    """Those open to you, with the age of their data."""
    return [cluster_out(cluster) for cluster in people.clusters_for(request.user)]


@router.get("/{name}/nodes", response=list[NodeOut])
@paged
def list_nodes(request: Request, name: str) -> list[Node]:
    """From the latest snapshot. Empty where the cluster keeps its nodes private."""
    cluster = _cluster(request, name)
    is_private = "nodes" in people.as_viewer(request.user, cluster).private
    return [] if is_private else nodes.of(snapshots.inventory(cluster))


@router.get("/{name}/limits", response=LimitsOut)
def get_limits(request: Request, name: str) -> dict[str, Any]:
    """What you may ask for, by your grants, your budgets and the cluster's own limits."""
    cluster = _cluster(request, name)
    rights = limits.of(request.user, cluster)
    return {
        "allowances": list(rights.allowances.values()),
        "partitions": [row for row in partitions.of(rights) if row.limits and cluster.supports.accounts],
        "updated_at": snapshots.state(cluster).catalog_at,
    }


@router.get("/{name}/queue", response=list[QueueOut])
@paged
def list_queue(request: Request, name: str) -> QueueView:
    """Everyone's jobs, from the latest snapshot."""
    viewer = people.as_viewer(request.user, _cluster(request, name))
    return QueueView(viewer.visible(QueueEntry.objects.all()), viewer)


def _cluster(request: Request, name: str) -> Cluster:
    cluster = people.cluster_for(request.user, name)
    if cluster is None:
        raise Http404
    return cluster


def cluster_out(cluster: Cluster) -> ClusterOut:
    state, kind = snapshots.state(cluster), cluster.supports.kind.value
    return ClusterOut(
        name=cluster.name, title=cluster.label, kind=kind, updated_at=state.queue_at, stale=state.is_stale
    )
