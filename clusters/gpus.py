"""Describe GPU types as people think of them: cards, slices of cards, and how many are free."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction

from django.utils.translation import gettext as _

from clusters.site import Cluster, Gpu
from schedulers import mig
from schedulers.slurm.gres import MIG_PROFILE
from schedulers.types import Node, Partition

UNTYPED = "untyped"  # This stands in, in the site file and in forms, where Slurm gives no type.
OR = "|"  # This joins the types that a GPU may have had, where the scheduler does not say which.
MAX_CARDS_DRAWN = 16


@dataclass(frozen=True)
class GpuType:
    slurm_name: str
    title: str
    memory_gb: int | None
    share: Fraction | None  # This is its share of a card, or None where that is not known.
    counts_as: Fraction  # This is its share or, where that is not known, an estimate, which pages must call one.

    @property
    def key(self) -> str:
        return self.slurm_name or UNTYPED

    @property
    def is_slice(self) -> bool:
        return self.share != 1

    @property
    def weight(self) -> float:
        return float(self.counts_as)

    @property
    def caveat(self) -> str:
        """Say why this type's GPU hours are an estimate, if they are."""
        if self.share:
            return ""
        if OR in self.slurm_name:
            message = _(
                "Slurm did not record whether a GPU was %(name)s, so an hour on it counts as the least, %(part)s."
            )
        else:
            message = _(
                "The share of a card that %(name)s has is not known, so an hour on it counts as %(part)s for now."
            )
        return message % {"name": self.slurm_name.replace(OR, _(" or ")), "part": self.counts_as}

    @property
    def meaning(self) -> str:
        shares = {
            None: _("a slice of unknown size"),
            Fraction(1): _("a whole card"),
            Fraction(1, 2): _("half a card"),
            Fraction(1, 3): _("a third of a card"),
            Fraction(1, 4): _("a quarter of a card"),
            Fraction(1, 7): _("a seventh of a card"),
        }
        share = shares.get(self.share) or _("%(fraction)s of a card") % {"fraction": self.share}
        return f"1 = {share}, {self.memory_gb} GB" if self.memory_gb else f"1 = {share}"

    def count_of(self, count: int) -> str:
        if not self.is_slice or OR in self.slurm_name:
            return f"{count} × {self.title}"
        size = f"{self.memory_gb} GB" if self.memory_gb else self.title
        return _("%(count)d × %(size)s slice") % {"count": count, "size": size}


@dataclass(frozen=True)
class Stock:
    """A stock is one GPU type across some nodes."""

    type: GpuType
    nodes: list[Node]

    @property
    def total(self) -> int:
        return sum(node.gpus[self.type.slurm_name] for node in self.nodes)

    @property
    def free(self) -> int:
        return sum(node.gpus_free[self.type.slurm_name] for node in self.nodes)

    @property
    def spare(self) -> float:
        """Return what is left of the GPUs that jobs share."""
        return sum(spare_parts(node, self.type.slurm_name) for node in self.nodes)

    @property
    def cards(self) -> list[list[str]]:
        """Return each card to draw as its slices, each free, busy or down, or nothing if there are too many."""
        cards = []
        for node in self.nodes:
            total, free = node.gpus[self.type.slurm_name], node.gpus_free[self.type.slurm_name]
            slices = ["busy" if node.usable else "down"] * (total - free) + ["free"] * free
            size = int(1 / self.type.share) if self.type.share else total
            cards += [slices[start : start + size] for start in range(0, total, size)]
            if len(cards) > MAX_CARDS_DRAWN:
                return []
        return cards


def describe(cluster: Cluster | None, slurm_name: str) -> GpuType:
    """Describe a GPU type. The site file's key may differ in case, as accounting writes types in lower case."""
    if OR in slurm_name:
        types = [describe(cluster, "" if name == UNTYPED else name) for name in slurm_name.split(OR)]
        shares = {kind.share for kind in types}
        title = _(" or ").join(kind.slurm_name or UNTYPED for kind in types)
        least = min(kind.counts_as for kind in types)
        return GpuType(slurm_name, title, None, shares.pop() if len(shares) == 1 else None, least)
    key, described = slurm_name or UNTYPED, cluster.gpus if cluster else {}
    given = described.get(key) or next((gpu for name, gpu in described.items() if name.lower() == key.lower()), Gpu())
    profile, possible = MIG_PROFILE.search(slurm_name), mig.possible_shares(slurm_name, given.title)
    return GpuType(
        slurm_name=slurm_name,
        title=given.title or slurm_name or _("GPU"),
        memory_gb=given.memory_gb or (int(profile[1]) if profile else None),
        share=given.share or (possible[0] if len(possible) == 1 else None),
        counts_as=given.share or mig.estimated_share(slurm_name, given.title),
    )


def either(kinds: Iterable[str]) -> str:
    """Return the name for a GPU that is of one of these types."""
    names = sorted(kinds)
    return OR.join(name or UNTYPED for name in names) if len(names) > 1 else "".join(names)


def sole_type(nodes: Iterable[Node], partitions: Iterable[Partition], asked: str) -> str:
    """Return the type that a job gets which names none, or nothing if the partitions that it names have several."""
    names = set(asked.split(",")) if asked else {partition.name for partition in partitions if partition.is_default}
    kinds = {kind for node in nodes if not names.isdisjoint(node.partitions) for kind in node.gpus}
    return kinds.pop() if len(kinds) == 1 else ""


def spare_parts(node: Node, kind: str | None = None) -> float:
    """Return what is left of a node's shared GPUs, of one type or of all, which only a job that shares can have."""
    left = (node.gpus_used.get(name, 0) - held for name, held in node.gpus_held.items() if kind in (None, name))
    return round(max(sum(left), 0), 4) if node.usable else 0


def in_service(nodes: Iterable[Node], partitions: Iterable[Partition]) -> list[Node]:
    """Mark as unusable each node that, of these partitions, is only in those that start no job."""
    starts = {partition.name: partition.starts_jobs for partition in partitions}

    def marked(node: Node) -> Node:
        names = [name for name in node.partitions if name in starts]
        if not (node.usable and names) or any(starts[name] for name in names):
            return node
        return replace(node, usable=False, reason=_("The partition %s is down.") % ", ".join(names))

    return [marked(node) for node in nodes]


def stock(cluster: Cluster, nodes: Iterable[Node]) -> list[Stock]:
    """Return the nodes' stocks, slices first and then by size, so that the most modest choice leads."""
    by_type: dict[str, list[Node]] = {}
    for node in nodes:
        for name in node.gpus:
            by_type.setdefault(name, []).append(node)
    stocks = [Stock(describe(cluster, name), found) for name, found in by_type.items()]
    return sorted(stocks, key=lambda stock: (not stock.type.is_slice, stock.type.memory_gb or 0, stock.type.title))
