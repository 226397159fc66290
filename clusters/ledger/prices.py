"""Price a run.

`charge` says how long a run held each GPU type, and sums are stored in those terms. `Prices` weighs them when they are
read, so a share that is corrected in the site file corrects the past too.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from django.utils.functional import cached_property

from clusters import gpus, snapshots
from clusters.site import Cluster
from schedulers.slurm.gres import shards_per_gpu
from schedulers.slurm.values import expand_hosts
from schedulers.types import Catalog, JobStatus, Node, State

MAX_TYPE_LENGTH = 200  # The daily sums store no longer name.


@dataclass(frozen=True)
class Charge:
    gpu_seconds: dict[str, int]  # The keys are GPU types.
    cpu_seconds: int


def charge(run: JobStatus, since: datetime | None = None, until: datetime | None = None) -> Charge:
    """Return what a run held between two moments, or in all.

    Slurm says for how long a run was suspended but not when, so that time is taken off evenly. The charges for the
    parts of a run add up to exactly that of the whole.
    """
    if run.started_at is None or run.ended_at is None or run.state is State.QUEUED:
        return Charge({}, 0)
    start = run.started_at.timestamp()
    length = max(run.ended_at.timestamp() - start, 0)
    active = max(1 - run.suspended_seconds / length, 0) if length else 0
    first = min(max(since.timestamp() - start, 0), length) if since else 0
    last = min(max(until.timestamp() - start, first), length) if until else length

    def seconds(amount: float) -> int:
        return round(last * active * amount) - round(first * active * amount)

    return Charge({kind: seconds(count * run.gpu_fraction) for kind, count in run.gpus.items()}, seconds(run.cpus or 0))


class Prices:
    """Prices weigh the GPU types of one cluster, as its nodes and the site file now have them."""

    def __init__(self, cluster: Cluster | None) -> None:
        self.cluster = cluster
        self._types: dict[str, gpus.GpuType] = {}

    def gpu_hours(self, gpu_seconds: Mapping[str, float]) -> float:
        """Return the GPU hours. An hour on a whole card is one, and a slice counts as its share."""
        return sum(seconds * self.type_of(kind).weight for kind, seconds in gpu_seconds.items()) / 3600

    def of_run(self, run: JobStatus, since: datetime | None = None, until: datetime | None = None) -> float:
        return self.gpu_hours(charge(self.identify(run), since, until).gpu_seconds)

    def type_of(self, kind: str) -> gpus.GpuType:
        """Describe a type. Use with no type, on a cluster whose GPUs all have one, was on one of those."""
        if kind not in self._types:
            is_described = self.cluster is not None and gpus.UNTYPED in self.cluster.gpus
            name = kind or ("" if is_described or "" in self.kinds else gpus.either(self.kinds))
            self._types[kind] = gpus.describe(self.cluster, self._spelling.get(name.lower(), name))
        return self._types[kind]

    def identify(self, run: JobStatus) -> JobStatus:
        """Give a run's GPUs the types that its nodes have, and turn its shards into a part of a GPU.

        Accounting writes types in lower case, and leaves out those that AccountingStorageTRES does not name. Where it
        names no GPUs at all, a run with whole nodes gets those that the nodes have now.
        """
        if run.has_whole_nodes and not self._catalog.counts_gpus and (nodes := self._nodes_of(run)):
            held = dict(sum((Counter(node.gpus) for node in nodes), Counter[str]()))
            run = replace(run, gpus=held, gpu_fraction=1, shards={}, has_whole_nodes=False)
        if run.shards and not run.gpus:
            run = self._with_shards_as_gpus(run)
        named: Counter[str] = Counter()
        for kind, count in run.gpus.items():
            named[self._spelling.get(kind.lower(), kind) or self._untyped(run)] += count
        return run if named == run.gpus else replace(run, gpus=dict(named))

    @cached_property
    def kinds(self) -> list[str]:
        return sorted({kind for node in self._nodes.values() for kind in node.gpus})

    @cached_property
    def _nodes(self) -> dict[str, Node]:
        return {node.name: node for node in snapshots.inventory(self.cluster).nodes} if self.cluster else {}

    @cached_property
    def _spelling(self) -> dict[str, str]:
        return {kind.lower(): kind for kind in self.kinds}

    @cached_property
    def _catalog(self) -> Catalog:
        return snapshots.catalog(self.cluster) if self.cluster else Catalog()

    def _nodes_of(self, run: JobStatus) -> list[Node]:
        try:
            return [self._nodes[name] for name in expand_hosts(run.nodes) if name in self._nodes]
        except ValueError:
            return []

    def _untyped(self, run: JobStatus) -> str:
        kinds = {kind for node in self._nodes_of(run) for kind in node.gpus}
        name = gpus.either({kind for kind in kinds if kind.lower() not in self._catalog.counted_types} or kinds)
        return name if len(name) <= MAX_TYPE_LENGTH else ""

    def _with_shards_as_gpus(self, run: JobStatus) -> JobStatus:
        """Turn shards into GPUs. Where the possible GPUs are divided differently, the finest division counts."""
        nodes = [node for node in self._nodes_of(run) or self._nodes.values() if node.shards]
        parts: dict[str, float] = {}
        for asked, count in run.shards.items():
            divisions = [
                (kind, shards_per_gpu(node.gpus, node.shards, kind) or 1)
                for node in nodes
                for kind in node.gpus
                if asked.lower() in ("", kind.lower()) and (kind in node.shards or "" in node.shards)
            ]
            if divisions:
                name = gpus.either({kind for kind, _size in divisions})
                parts[name] = parts.get(name, 0) + count / max(size for _kind, size in divisions)
        cards = {kind: math.ceil(part) for kind, part in parts.items()}
        return replace(run, gpus=cards, gpu_fraction=sum(parts.values()) / sum(cards.values())) if cards else run
