"""Works out where a script's request would go on a cluster, and what else the user could have there."""

from collections import Counter

from django.utils.functional import cached_property

from accounts.limits import Entitlement
from clusters import gpus
from clusters.ledger.prices import Prices
from clusters.site import Cluster
from schedulers.slurm import editing
from schedulers.slurm.gres import count_shards, shards_per_gpu
from schedulers.slurm.records import names
from schedulers.slurm.script import Request
from schedulers.types import Limits, Node, Partition


class Fit:
    def __init__(self, cluster: Cluster, rights: Entitlement, request: Request, default_account: str = "") -> None:
        self.cluster, self.rights, self.request = cluster, rights, request
        self.account = request.text("account").lower() or default_account or rights.default_account
        self.open_partitions = rights.partitions(self.account)
        self.gpu_type, self.gpu_count = next(iter(request.gpus.items()), ("", 0))

    @cached_property
    def partitions(self) -> list[Partition]:
        """Return the named partitions, or else the default. If the cluster names no default, return all open ones."""
        named = names(self.request.text("partition"))
        existing = self.rights.inventory.catalog.partitions
        chosen = [partition for partition in existing if (partition.name in named if named else partition.is_default)]
        return chosen if chosen or named else self.open_partitions

    @cached_property
    def nodes(self) -> list[Node]:
        """Return the nodes that have the requested kind of GPU."""
        nodes = self.rights.nodes(self.partitions)
        return [node for node in nodes if not self.gpu_count or self.gpus_on(node)]

    @cached_property
    def components(self) -> list["Fit"]:
        return [self, *(Fit(self.cluster, self.rights, request, self.account) for request in self.request.later)]

    @cached_property
    def held(self) -> dict[str, float]:
        """Return the GPUs that one run of this component can hold. Of the types that it may get, the dearest counts."""
        request, prices = self.request, Prices(self.cluster)
        count = min(request.most_nodes, len(self.nodes)) if self.nodes else request.most_nodes
        count = max(count, request.nodes or 1)
        if "exclusive" in request and request.text("exclusive") in ("", "exclusive") and self.nodes:
            # It gets every GPU of its nodes, whatever it asks for.
            options = [{kind: float(n * count) for kind, n in node.gpus.items()} for node in self.nodes]
        elif shards := sum(count_shards(request.text("gres")).values()):
            options = [
                {kind: shards * count / size}
                for node in self.nodes
                for kind in node.gpus
                if (size := shards_per_gpu(node.gpus, node.shards, kind))
            ]
        else:
            asked = Counter(request.gpus_on(count))
            untyped = asked.pop("", 0)
            kinds = {kind for node in self.nodes for kind in node.gpus} or {""}
            options = [dict(asked + Counter({kind: untyped})) for kind in sorted(kinds)]
        return max(options, key=prices.gpu_hours, default={})

    @property
    def gpus_in_all(self) -> float:
        """Return the GPUs of one run, over all of its components. A slice is one GPU here."""
        return sum(sum(part.held.values()) for part in self.components)

    @property
    def minutes(self) -> int | None:
        """Return the time limit that Slurm would give the job. None is no limit, or one that cannot be known."""
        if "time" in self.request:
            return self.request.minutes
        given = [
            partition.default_minutes
            or self.rights.slurms_limits(self.account, partition, self.request.text("qos")).minutes
            for partition in self.partitions
        ]
        return None if None in given else max(filter(None, given), default=None)

    def gpus_on(self, node: Node) -> int:
        return node.gpus.get(self.gpu_type, 0) if self.gpu_type else sum(node.gpus.values())

    def limits(self, partition: Partition) -> Limits:
        return self.rights.limits(self.account, partition, self.request.text("qos"))

    @property
    def most_minutes(self) -> int | None:
        limits = [self.limits(partition).minutes for partition in self.partitions]
        return None if None in limits else max(filter(None, limits), default=None)

    def most(self, tres: str) -> int | None:
        """Return the user's limit on a job's cpu, mem or gres/gpu."""
        limits = [self.limits(partition).tres.get(tres.lower()) for partition in self.partitions]
        return None if None in limits else max((limit for limit in limits if limit is not None), default=None)

    @property
    def most_memory_mib(self) -> int | None:
        largest = max((node.memory_mib for node in self.nodes), default=0)
        return min(filter(None, [largest, self.most("mem")]), default=None)

    @cached_property
    def stocks(self) -> list[gpus.Stock]:
        """Return every GPU type that is open to the user, the smallest first."""
        found = gpus.stock(self.cluster, self.rights.nodes(self.open_partitions))
        return sorted(found, key=lambda stock: (stock.type.memory_gb or 0, not stock.type.is_slice))

    @property
    def gpu_types(self) -> list[gpus.GpuType]:
        """Return the GPU types that the request might be given."""
        kinds = {name for node in self.nodes for name in node.gpus if self.gpu_type in ("", name)}
        return [gpus.describe(self.cluster, name) for name in sorted(kinds)] if self.gpu_count else []

    def best_partition(self, gpu_type: str | None, count: int) -> Partition | None:
        """Return a partition that has these GPUs (None is any type) for the user."""

        def allows(partition: Partition) -> bool:
            limits = self.limits(partition)
            nodes = self.rights.nodes([partition])
            counts = (sum(node.gpus.values()) if gpu_type is None else node.gpus.get(gpu_type, 0) for node in nodes)
            most = min(limits.tres.get(name, count) for name in ("gres/gpu", f"gres/gpu:{gpu_type}".lower()))
            has_time = not limits.minutes or (self.request.minutes or 0) <= limits.minutes
            return max(counts, default=0) >= count and most >= count and has_time

        def rank(partition: Partition) -> tuple[bool, bool, bool]:
            return not partition.starts_jobs, partition not in self.partitions, not partition.is_default

        return min(filter(allows, self.open_partitions), key=rank, default=None)

    def moved_to(self, gpu_type: str | None, count: int) -> editing.Changes | None:
        """Return the changes that ask for these GPUs in a partition that has them."""
        best = self.best_partition(gpu_type, count)
        if best is None:
            return None
        changes = editing.gpu_changes(self.request, gpu_type or "", count)
        if self.partitions != [best]:
            changes |= {"partition": best.name, "nodelist": None}
        return changes
