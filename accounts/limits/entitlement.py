"""An entitlement says what one person may ask for on one cluster. The form, the checks and the API all use it."""

from dataclasses import dataclass

from django.utils.functional import cached_property
from django.utils.translation import gettext as _

from accounts.limits.allowances import Allowance, least
from accounts.models import Grant, User
from clusters import gpus, snapshots
from clusters.models import ClusterState
from clusters.site import Cluster
from schedulers.errors import Refused
from schedulers.types import Association, Limits, Node, Partition

GPUS = "gres/gpu"


@dataclass(frozen=True)
class Entitlement:
    cluster: Cluster
    state: ClusterState
    username: str
    home: str  # It is empty until the login node has been asked.
    groups: list[str]
    allowances: dict[str, Allowance]  # The keys are accounts, with the person's own first.

    @cached_property
    def inventory(self) -> snapshots.Inventory:
        return snapshots.inventory(self.cluster, self.state)

    def allowance(self, account: str | None = None) -> Allowance:
        """Return the allowance for a job in this account, or with None the default one. Else raise Refused."""
        if found := next(iter(self.allowances.values()), None) if account is None else self._allowance(account):
            return found
        details = {"account": (account or "")[:100], "names": ", ".join(filter(None, self.allowances)) or _("none")}
        if not self.cluster.supports.accounts and account:
            message = _("You are not in the course %(account)s on this cluster. Your courses here: %(names)s.")
        elif not self.cluster.supports.accounts:
            message = _("Your own access to this cluster has ended. Your courses here: %(names)s.")
        elif account:
            message = _(
                "Your access does not cover the account %(account)s. Name one of yours with --account: %(names)s."
            )
        else:
            message = _("The job names no account to charge. Name one of yours with --account: %(names)s.")
        raise Refused(message % details, field="account")

    def course_title(self, account: str) -> str:
        """Return the title of the person's course or project that has this account, or else nothing."""
        allowance = self.allowances.get(account)
        return allowance.title if allowance and allowance.is_enrolment else ""

    def refuse_if_charged_elsewhere(self, account: str, partitions: list[Partition]) -> None:
        """Raise Refused for a job that Slurm would take, and then charge to another account than this one."""
        catalog = self.inventory.catalog
        if catalog.requires_association:
            return
        if not account and catalog.associations is None and self._is_provisioned and len(self.allowances) > 1:
            message = _("Slurm's accounting has not answered, so your default account is not known. Use --account.")
            raise Refused(message, field="account")
        places = {row.partition for row in self._associations if row.account == account}
        is_listed = "" in places or (places and places.issuperset(partition.name for partition in partitions))
        if self._associations and not is_listed and account != self.default_account:
            message = _(
                "Slurm does not list you in the account %(account)s here, and would charge the job to %(default)s. "
                "A new account shows within five minutes."
            )
            raise Refused(message % {"account": account[:100], "default": self.default_account}, field="account")

    def awaits_association(self, user: User) -> bool:
        """Say whether Slurm may have the person in one of their accounts, and not yet in another."""
        if self.inventory.catalog.requires_association or self._associations or not self._is_provisioned:
            return False
        unfinished = user.accounts.filter(cluster=self.cluster.name, due_at__isnull=False)
        is_due = any(not account.failed_at or account.steps.get("slurm") != "" for account in unfinished)
        return is_due and user.grants.filter(cluster=self.cluster.name).count() + user.standing_access > 1

    @property
    def lacks_account(self) -> bool:
        return self.inventory.catalog.requires_association and not self.accounts

    @cached_property
    def accounts(self) -> list[str]:
        """Return the accounts that the form offers, the default first. The empty name stands for naming none."""
        if not (self.inventory.catalog.requires_association or self._associations):  # Only the portal knows of any.
            return sorted(self.allowances, key=lambda name: not name) if any(self.allowances) else []
        return [name for name in self._slurm_accounts if self._allowance(name)]

    @property
    def default_account(self) -> str:
        """Return the account of a job that names none. It is empty where there is none, or it is not known."""
        if self._slurm_accounts:
            return self._slurm_accounts[0]
        names = list(self.allowances)
        if len(names) > 1:  # Slurm's default is whichever it was given first.
            names = [name for name in names if not (self._is_provisioned or self.allowances[name].is_enrolment)]
        return next(iter(names), "")

    @property
    def own_account(self) -> str | None:
        """Return the offered account that stands for access which names none, if the person has such access."""
        own = self.allowances.get("")
        return next((name for name in self.accounts if self._allowance(name) is own), None)

    def partitions(self, account: str) -> list[Partition]:
        return [partition for partition in self.inventory.catalog.partitions if self._may_use(partition, account)]

    def nodes(self, partitions: list[Partition]) -> list[Node]:
        names = {partition.name for partition in partitions}
        return gpus.in_service(
            [node for node in self.inventory.nodes if names.intersection(node.partitions)], partitions
        )

    def qos(self, account: str, partition: Partition) -> list[str]:
        association, allowance = self._association(account, partition), self._allowance(account)
        row = [allowance.qos] if allowance and allowance.qos else association.qos if association else []
        return [name for name in row if _admits(partition.allow_qos, partition.deny_qos, name)]

    def limits(self, account: str, partition: Partition, qos: str = "") -> Limits:
        """Return the most that one job can have, by Slurm's limits and by the grant."""
        slurm, allowance = self.slurms_limits(account, partition, qos), self._allowance(account)
        if allowance is None:
            return slurm
        most = least(slurm.tres.get(GPUS), allowance.gpus)
        return Limits(least(slurm.minutes, allowance.minutes), slurm.tres | ({} if most is None else {GPUS: most}))

    def slurms_limits(self, account: str, partition: Partition, qos: str = "") -> Limits:
        """Return Slurm's limits. Each is the first set by the partition's QoS, the job's QoS or the association."""
        association, catalog = self._association(account, partition), self.inventory.catalog
        layers = []
        if association and catalog.enforces_limits is not False:
            qos = qos or association.default_qos or (association.qos[0] if len(association.qos) == 1 else "normal")
            of_qos = [catalog.qos.get(name, Limits()) for name in (partition.qos, qos.lower())]
            layers = [*of_qos, self._association_limits(association)]
        minutes = next((layer.minutes for layer in layers if layer.minutes is not None), None)
        tres = {name: amount for layer in reversed(layers) for name, amount in layer.tres.items()}
        group = {name: amount for layer in reversed(layers) for name, amount in layer.group_tres.items()}
        tres |= {name: min(amount, tres.get(name, amount)) for name, amount in group.items()}
        return Limits(least(minutes, partition.max_minutes), tres, group)

    def own_limit(self, account: str, partition: Partition | None, tres: str) -> int | None:
        """Return how much Slurm lets all of the person's jobs in this account hold together, if it limits that."""
        association = self._association(account, partition) if partition else None
        if association is None or self.inventory.catalog.enforces_limits is False:
            return None
        return association.limits.group_tres.get(tres)

    def slurm_holds_gpus(self, account: str, partitions: list[Partition], qos: str = "") -> bool:
        """Say whether Slurm itself keeps the person's jobs in this account to the GPUs that they may use at once."""
        catalog, allowance = self.inventory.catalog, self._allowance(account)
        if allowance is None or allowance.gpus is None:
            return True
        if not catalog.requires_association or catalog.enforces_limits is False or not catalog.counts_gpus:
            return False
        if account not in self._slurm_accounts:  # Its association has only just been made.
            return self._is_provisioned
        at_once = (self.slurms_limits(account, partition, qos).group_tres.get(GPUS) for partition in partitions)
        return all(most is not None and most <= allowance.gpus for most in at_once)

    @property
    def _is_provisioned(self) -> bool:
        """Say whether the portal makes an association in Slurm for each grant."""
        return bool(self.cluster.provisioning and self.cluster.provisioning.slurm_account)

    @cached_property
    def _associations(self) -> list[Association]:
        """Return the associations that Slurm would charge. A closed one counts if Slurm enforces no limits."""
        catalog = self.inventory.catalog
        theirs = catalog.by_user.get(self.username, [])
        return [row for row in theirs if not row.is_closed or catalog.enforces_limits is False]

    @cached_property
    def _slurm_accounts(self) -> list[str]:
        ordered = sorted(self._associations, key=lambda row: (not row.is_default, row.account))
        return list(dict.fromkeys(row.account for row in ordered))

    def _allowance(self, account: str) -> Allowance | None:
        """Find an account's allowance. Access naming no account covers those they are in, and any but a course's."""
        if account in self.allowances or not self.cluster.supports.accounts or "" not in self.allowances:
            return self.allowances.get(account)
        is_open = any(row.account == account and not row.is_closed for row in self._associations)
        return None if not is_open and account in self._course_accounts else self.allowances[""]

    @cached_property
    def _course_accounts(self) -> set[str]:
        enrolments = Grant.objects.filter(cluster=self.cluster.name, is_enrolment=True).order_by()
        return set(enrolments.values_list("slurm_account", flat=True).distinct())

    def _association_limits(self, association: Association) -> Limits:
        """Return the association's limits and, where it sets none, its account's. Both of their GrpTRES hold."""
        accounts, own = self.inventory.catalog.by_user.get("", []), association.limits
        above = next((row.limits for row in accounts if row.account == association.account), Limits())
        group = above.group_tres | {name: min(n, above.group_tres.get(name, n)) for name, n in own.group_tres.items()}
        return Limits(own.minutes or above.minutes, above.tres | own.tres, group)

    def _association(self, account: str, partition: Partition) -> Association | None:
        if not self.inventory.catalog.requires_association:
            return None
        fitting = [
            row for row in self._associations if row.account == account and row.partition in ("", partition.name)
        ]
        return max(fitting, key=lambda row: row.partition, default=None)

    def _may_use(self, partition: Partition, account: str) -> bool:
        if not partition.accepts_jobs or (
            partition.allow_groups and not set(partition.allow_groups) & set(self.groups)
        ):
            return False
        if not self.inventory.catalog.requires_association:
            return True
        lineage = self._lineage(account)  # Slurm's account lists take in sub-accounts.
        allowed = lineage & set(partition.allow_accounts) if partition.allow_accounts else True
        return bool(allowed and not lineage & set(partition.deny_accounts) and self.qos(account, partition))

    @cached_property
    def _parents(self) -> dict[str, str]:
        return {row.account: row.parent for row in self.inventory.catalog.by_user.get("", [])}

    def _lineage(self, account: str) -> set[str]:
        lineage = set()
        while account and account not in lineage:
            lineage.add(account)
            account = self._parents.get(account, "")
        return lineage


def _admits(allowed: list[str], denied: list[str], name: str) -> bool:
    return name in allowed if allowed else name not in denied
