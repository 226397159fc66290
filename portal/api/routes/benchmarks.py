from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from django.db.models import QuerySet
from django.http import Http404
from django.shortcuts import get_object_or_404
from ninja import Field, Schema

from accounts import people
from accounts.web import Request
from clusters import gpus, snapshots
from monitor.benchmarks import comparing, running
from monitor.benchmarks.forms import StartForm
from monitor.benchmarks.metrics import METRICS
from monitor.benchmarks.models import Result, Run
from portal.api.common import (
    IDEMPOTENCY_KEY,
    Id,
    Input,
    Line,
    area,
    cleaned,
    paged,
    place_of,
    request_key,
    require_admin,
)

router = area("benchmarks")


class BenchmarkIn(Input):
    cluster: Line = ""
    suite: Literal["torch", "nbody", "dcgm", "memtest"] = "torch"
    gpu_type: Line
    node: Line = Field("", description="Empty for any, and * for every node.")
    modules: Line = ""
    environment: Line = Field("", description="A conda name or a venv's path.")


class ResultOut(Schema):
    metric: str
    unit: str
    median: float
    low: float
    high: float
    repeats: int
    is_correct: bool | None = Field(description="Null where the program does not check its results.")

    @staticmethod
    def resolve_unit(result: Result) -> str:
        return METRICS[result.metric].unit if result.metric in METRICS else ""


class BenchmarkOut(Schema):
    id: int
    cluster: str
    gpu_type: str
    node: str
    job_id: UUID | None = Field(description="Null for an uploaded log.")
    is_read: bool = Field(description="False until its job has ended and its log has been read.")
    measured_at: datetime
    device: str
    on_gpu: bool = Field(description="False if it found no GPU and measured the CPU.")
    driver: str
    results: list[ResultOut]


class StartedOut(Schema):
    items: list[BenchmarkOut]
    count: int


class ComparisonOut(Schema):
    label: str
    value: float
    on_gpu: bool
    of_card: float | None = Field(description="For a slice, per cent of what its whole card measured.")
    of_peak: float | None = Field(description="Per cent of what the vendor states for the whole card.")


@router.get("", response=list[BenchmarkOut])
@paged
def list_benchmarks(request: Request) -> QuerySet[Run]:
    """Newest first, on those of your clusters that do not keep their nodes private."""
    return _visible_runs(request)


@router.post("", response={201: StartedOut})
def start_benchmark(request: Request, body: BenchmarkIn, key: str = IDEMPOTENCY_KEY) -> dict[str, Any]:
    """For admins. One job for each node."""
    require_admin(request)
    cluster = place_of(request, body.cluster).cluster
    stocks = gpus.stock(cluster, snapshots.inventory(cluster).nodes)
    form = StartForm(stocks, dict(body) | {"gpu": body.gpu_type, "every_days": 0})
    cleaned(form, {"gpu": "gpu_type"})
    runs = running.start(request.user, cluster, form.plan(), request_key(key))
    return {"items": runs, "count": len(runs)}


@router.get("/comparison", response=list[ComparisonOut])
@paged
def compare_gpus(request: Request, metric: Line, cluster: Line = "") -> list[comparing.Group]:
    """One figure for each GPU type. metric is as in a benchmark's results."""
    found = next((allowed for allowed in people.clusters_for(request.user) if cluster in ("", allowed.name)), None)
    if found is None or metric not in METRICS:
        raise Http404
    return comparing.groups(found, metric)


@router.get("/{run_id}", response=BenchmarkOut)
def get_benchmark(request: Request, run_id: Id) -> Run:
    return get_object_or_404(_visible_runs(request), pk=run_id)


@router.delete("/{run_id}", response={204: None})
def delete_benchmark(request: Request, run_id: Id) -> None:
    """For admins."""
    require_admin(request)
    get_benchmark(request, run_id).delete()


def _visible_runs(request: Request) -> QuerySet[Run]:
    viewers = (people.as_viewer(request.user, cluster) for cluster in people.clusters_for(request.user))
    names = [viewer.cluster.name for viewer in viewers if "nodes" not in viewer.private]
    return Run.objects.filter(cluster__in=names).prefetch_related("results")
