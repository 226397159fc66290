"""GPU types as people think of them: cards, slices of cards, and how many are free."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

from django.utils.translation import gettext as _

from clusters.site import Cluster, Gpu
from schedulers.slurm.gres import MIG_PROFILE
from schedulers.types import Node

UNTYPED = "untyped"  # Stands in, in the site file and in forms, where Slurm gives no type.
MAX_CARDS_DRAWN = 16


@dataclass(frozen=True)
class GpuType:
    slurm_name: str
    title: str
    memory_gb: int | None
    share: Fraction | None  # Of a card. None for a slice whose share the site file does not give.

    @property
    def key(self) -> str:
        return self.slurm_name or UNTYPED

    @property
    def is_slice(self) -> bool:
        return self.share != 1

    @property
    def weight(self) -> float:
        """What an hour on it counts for. With no share given, a slice has its profile's sevenths of a card."""
        sevenths = re.search(r"(\d)g\.", self.slurm_name)
        return float(self.share or Fraction(int(sevenths[1]) if sevenths else 1, 7))

    @property
    def meaning(self) -> str:
        shares = {
            None: _("a slice of a card"),
            Fraction(1): _("a whole card"),
            Fraction(1, 2): _("half a card"),
            Fraction(1, 3): _("a third of a card"),
            Fraction(1, 4): _("a quarter of a card"),
            Fraction(1, 7): _("a seventh of a card"),
        }
        share = shares.get(self.share) or _("%(fraction)s of a card") % {"fraction": self.share}
        return f"1 = {share}, {self.memory_gb} GB" if self.memory_gb else f"1 = {share}"

    def count_of(self, count: int) -> str:
        if not self.is_slice:
            return f"{count} × {self.title}"
        size = f"{self.memory_gb} GB" if self.memory_gb else self.title
        return _("%(count)d × %(size)s slice") % {"count": count, "size": size}


@dataclass(frozen=True)
class Stock:
    """One GPU type across some nodes."""

    type: GpuType
    nodes: list[Node]

    @property
    def total(self) -> int:
        return sum(node.gpus[self.type.slurm_name] for node in self.nodes)

    @property
    def free(self) -> int:
        return sum(node.gpus_free[self.type.slurm_name] for node in self.nodes)

    @property
    def cards(self) -> list[list[str]]:
        """For drawing: each card as its slices, each free, busy or down. Empty where there are too many."""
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
    given = (cluster.gpus.get(slurm_name or UNTYPED) if cluster else None) or Gpu()
    profile = MIG_PROFILE.search(slurm_name)
    return GpuType(
        slurm_name=slurm_name,
        title=given.title or slurm_name or _("GPU"),
        memory_gb=given.memory_gb or (int(profile[1]) if profile else None),
        share=given.share or (None if profile else Fraction(1)),
    )


def stock(cluster: Cluster, nodes: Iterable[Node]) -> list[Stock]:
    """Slices first and then by size, so that the most modest choice leads."""
    by_type: dict[str, list[Node]] = {}
    for node in nodes:
        for name in node.gpus:
            by_type.setdefault(name, []).append(node)
    stocks = [Stock(describe(cluster, name), found) for name, found in by_type.items()]
    return sorted(stocks, key=lambda each: (not each.type.is_slice, each.type.memory_gb or 0, each.type.title))
