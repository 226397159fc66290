"""Where a script's request would go on a cluster, and what else the user could have there."""

from functools import cached_property

from clusters import gpus
from clusters.entitlement import Entitlement
from clusters.site import Cluster
from schedulers.slurm import editing
from schedulers.slurm.records import names
from schedulers.slurm.script import Request
from schedulers.types import Limits, Node, Partition


class Fit:
    def __init__(self, cluster: Cluster, rights: Entitlement, request: Request) -> None:
        self.cluster, self.rights, self.request = cluster, rights, request
        self.account = request.text("account").lower() or next(iter(rights.accounts), "")
        self.open_partitions = rights.partitions(self.account)
        self.gpu_type, self.gpu_count = next(iter(request.gpus.items()), ("", 0))

    @cached_property
    def partitions(self) -> list[Partition]:
        """Those named, or the default. Where the cluster does not say which that is, any of them."""
        named = names(self.request.text("partition"))
        all_of_them = self.rights.inventory.catalog.partitions
        chosen = [each for each in all_of_them if (each.name in named if named else each.is_default)]
        return chosen if chosen or named else self.open_partitions

    @cached_property
    def nodes(self) -> list[Node]:
        """Those with the kind of GPU asked for."""
        nodes = self.rights.nodes(self.partitions)
        return [node for node in nodes if not self.gpu_count or self.gpus_on(node)]

    @property
    def gpus_in_all(self) -> int:
        """Of one run."""
        request = self.request
        tasks = request.count("ntasks") or (request.count("ntasks-per-node") or 1) * (request.nodes or 1)
        times = {"gpus": 1, "gpus-per-task": tasks, "tres-per-task": tasks}.get(request.gpu_option, request.nodes or 1)
        return sum(request.gpus.values()) * times

    def gpus_on(self, node: Node) -> int:
        return node.gpus.get(self.gpu_type, 0) if self.gpu_type else sum(node.gpus.values())

    def limits(self, partition: Partition) -> Limits:
        return self.rights.limits(self.account, partition, self.request.text("qos"))

    @property
    def most_minutes(self) -> int | None:
        limits = [self.limits(each).minutes for each in self.partitions]
        return None if None in limits else max(filter(None, limits), default=None)

    def most(self, tres: str) -> int | None:
        """The user's limit on a job's cpu, mem or gres/gpu."""
        limits = [self.limits(each).tres.get(tres) for each in self.partitions]
        return None if None in limits else max((each for each in limits if each is not None), default=None)

    @property
    def most_memory_mib(self) -> int | None:
        return min(
            filter(None, [max((node.memory_mib for node in self.nodes), default=0), self.most("mem")]), default=None
        )

    @cached_property
    def stocks(self) -> list[gpus.Stock]:
        """Every GPU type that is open to the user, the smallest first."""
        found = gpus.stock(self.cluster, self.rights.nodes(self.open_partitions))
        return sorted(found, key=lambda each: (each.type.memory_gb or 0, not each.type.is_slice))

    @property
    def gpu_types(self) -> list[gpus.GpuType]:
        """Those that the request might be given."""
        kinds = {name for node in self.nodes for name in node.gpus if self.gpu_type in ("", name)}
        return [gpus.describe(self.cluster, name) for name in sorted(kinds)] if self.gpu_count else []

    def moved_to(self, gpu_type: str | None, count: int) -> editing.Changes | None:
        """The changes that ask for these GPUs, of any type for None, in a partition that has them for this user."""

        def allows(partition: Partition) -> bool:
            limits = self.limits(partition)
            nodes = self.rights.nodes([partition])
            counts = (sum(node.gpus.values()) if gpu_type is None else node.gpus.get(gpu_type, 0) for node in nodes)
            most = min(limits.tres.get(name, count) for name in ("gres/gpu", f"gres/gpu:{gpu_type}"))
            has_time = not limits.minutes or (self.request.minutes or 0) <= limits.minutes
            return max(counts, default=0) >= count and most >= count and has_time

        fitting = sorted(
            filter(allows, self.open_partitions), key=lambda each: (each not in self.partitions, not each.is_default)
        )
        if not fitting:
            return None
        changes = editing.gpu_changes(self.request, gpu_type or "", count)
        if self.partitions != fitting[:1]:
            changes |= {"partition": fitting[0].name, "nodelist": None}
        return changes
