"""Show nodes as rows of figures, and as cards cut into slices."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from django.utils.translation import gettext as _

from clusters import gpus
from clusters.ledger.prices import Prices
from clusters.models import QueueEntry
from clusters.privacy import Viewer
from clusters.snapshots import Inventory
from monitor.queue import Row
from schedulers.slurm.values import expand_hosts
from schedulers.types import Node, State

MAX_DRAWN = 24


@dataclass(frozen=True)
class Slice:
    state: str  # This is free, busy, own or down.
    job: Row | None = None


@dataclass(frozen=True)
class NodeView:
    node: Node
    cards: list[tuple[gpus.GpuType, list[Slice]]] = field(default_factory=list)
    jobs: list[Row] = field(default_factory=list)

    @property
    def gpus(self) -> tuple[int, float, int]:
        """Return the total, how much of it is allocated, and how many are wholly free."""
        held = self.node.gpus_used | self.node.gpus_held
        return sum(self.node.gpus.values()), sum(held.values()), sum(self.node.gpus_free.values())

    @property
    def condition(self) -> str:
        total, used, free = self.gpus
        if not self.node.usable:
            return "down"
        if (total and not free and not gpus.spare_parts(self.node)) or not self.node.cpus_free:
            return "busy"
        return "partly" if used or self.node.cpus_used else "free"

    @property
    def words(self) -> str:
        if "drain" in self.node.state:
            return _("Draining") if self.node.cpus_used else _("Drained")
        if "maint" in self.node.state:
            return _("Maintenance")
        if "reserved" in self.node.state:
            return _("Reserved")
        labels = {"down": _("Out of service"), "busy": _("Full"), "partly": _("Partly used"), "free": _("Free")}
        return labels[self.condition]


def of(inventory: Inventory, partition_name: str = "") -> list[Node]:
    """Return the nodes as they are for a job in that partition, or in any."""
    partitions = [partition for partition in inventory.catalog.partitions if partition_name in ("", partition.name)]
    return gpus.in_service(inventory.nodes, partitions)


def chosen(nodes: list[Node], asked: Mapping[str, str]) -> list[NodeView]:
    partition, word, condition = asked.get("partition"), asked.get("q", "").lower(), asked.get("state")
    fitting = (node for node in nodes if not partition or partition in node.partitions)
    views = (NodeView(node) for node in fitting if word in " ".join([node.name, *node.gpus]).lower())
    return [view for view in views if not condition or view.condition == condition]


def drawn(viewer: Viewer, nodes: list[Node]) -> list[NodeView]:
    running = viewer.visible(QueueEntry.objects.filter(state=State.RUNNING))
    names, on_node = {node.name for node in nodes}, defaultdict(list)
    here = [
        key for key, hosts in running.values_list("pk", "status__nodes") if not names.isdisjoint(_hosts(str(hosts)))
    ]
    for record in running.filter(pk__in=here[:2000]):
        row = Row(viewer, record)
        for host in _hosts(row.status.nodes):
            on_node[host].append(row)
    return [NodeView(node, _cards(viewer, node, on_node[node.name]), on_node[node.name]) for node in nodes]


@lru_cache(maxsize=8192)
def _hosts(nodes: str) -> tuple[str, ...]:
    try:
        return tuple(expand_hosts(nodes))
    except ValueError:
        return ()


def _cards(viewer: Viewer, node: Node, jobs: list[Row]) -> list[tuple[gpus.GpuType, list[Slice]]]:
    """Return a node's cards. Slurm says how many slices a job has, not which, so jobs are laid out in order."""

    def holders(name: str) -> list[Row]:
        return [row for row, held in holdings for _ in range(-(-held.get(name, 0) // len(_hosts(row.status.nodes))))]

    prices = Prices(viewer.cluster)
    holdings = [(row, prices.identify(row.status).gpus) for row in jobs]
    unclear = sorted({name for _row, held in holdings for name in held if name not in node.gpus})
    cards, untyped = [], [row for name in unclear for row in holders(name)]
    for name, total in node.gpus.items():
        used = min(node.gpus_used.get(name, 0), total) if not node.usable else total - node.gpus_free[name]
        own = holders(name)[:used]
        own, untyped = own + untyped[: used - len(own)], untyped[used - len(own) :]
        slices = [Slice("own" if row.is_own else "busy", row) for row in own] + [Slice("busy")] * (used - len(own))
        slices += [Slice("free" if node.usable else "down")] * (total - used)
        kind = gpus.describe(viewer.cluster, name)
        size = int(1 / kind.share) if kind.share else total
        cards += [(kind, slices[start : start + size]) for start in range(0, total, size)]
    return cards
