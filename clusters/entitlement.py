"""What one user may ask for. It only shapes the form: Slurm has the last word."""

from dataclasses import dataclass
from functools import cached_property

from clusters.snapshots import Inventory
from schedulers.types import Association, Limits, Node, Partition


@dataclass(frozen=True)
class Entitlement:
    inventory: Inventory
    username: str
    groups: list[str]

    @cached_property
    def _associations(self) -> list[Association]:
        return [each for each in self.inventory.catalog.by_user.get(self.username, []) if not each.is_closed]

    @property
    def lacks_account(self) -> bool:
        return self.inventory.catalog.associations is not None and not self._associations

    @property
    def accounts(self) -> list[str]:
        """The default one first."""
        ordered = sorted(self._associations, key=lambda each: (not each.is_default, each.account))
        return list(dict.fromkeys(each.account for each in ordered))

    def partitions(self, account: str) -> list[Partition]:
        return [each for each in self.inventory.catalog.partitions if self._may_use(each, account)]

    def nodes(self, partitions: list[Partition]) -> list[Node]:
        names = {partition.name for partition in partitions}
        return [node for node in self.inventory.nodes if names.intersection(node.partitions)]

    def qos(self, account: str, partition: Partition) -> list[str]:
        association = self._association(account, partition)
        held = association.qos if association else []
        return [name for name in held if _admits(partition.allow_qos, partition.deny_qos, name)]

    def limits(self, account: str, partition: Partition, qos: str = "") -> Limits:
        """For each limit Slurm takes the first that is set: the partition's QoS, the job's QoS, the association."""
        association, catalog = self._association(account, partition), self.inventory.catalog
        layers = []
        if association:
            qos = qos or association.default_qos or (association.qos[0] if len(association.qos) == 1 else "normal")
            layers = [catalog.qos.get(partition.qos, Limits()), catalog.qos.get(qos, Limits()), self._own(association)]
        minutes = next((layer.minutes for layer in layers if layer.minutes is not None), None)
        tres = {name: amount for layer in reversed(layers) for name, amount in layer.tres.items()}
        return Limits(min(filter(None, [minutes, partition.max_minutes]), default=None), tres)

    def _own(self, association: Association) -> Limits:
        """The association's limits, and where it sets none, its account's."""
        accounts = self.inventory.catalog.by_user.get("", [])
        above = next((each.limits for each in accounts if each.account == association.account), Limits())
        return Limits(association.limits.minutes or above.minutes, above.tres | association.limits.tres)

    def _association(self, account: str, partition: Partition) -> Association | None:
        fitting = [
            each for each in self._associations if each.account == account and each.partition in ("", partition.name)
        ]
        return max(fitting, key=lambda each: each.partition, default=None)

    def _may_use(self, partition: Partition, account: str) -> bool:
        if not partition.accepts_jobs or (
            partition.allow_groups and not set(partition.allow_groups) & set(self.groups)
        ):
            return False
        if self.inventory.catalog.associations is None:
            return True
        lineage = self._lineage(account)  # Slurm's account lists take in sub-accounts.
        allowed = lineage & set(partition.allow_accounts) if partition.allow_accounts else True
        return bool(allowed and not lineage & set(partition.deny_accounts) and self.qos(account, partition))

    @cached_property
    def _parents(self) -> dict[str, str]:
        return {each.account: each.parent for each in self.inventory.catalog.by_user.get("", [])}

    def _lineage(self, account: str) -> set[str]:
        lineage = set()
        while account and account not in lineage:
            lineage.add(account)
            account = self._parents.get(account, "")
        return lineage


def _admits(allowed: list[str], denied: list[str], name: str) -> bool:
    return name in allowed if allowed else name not in denied
