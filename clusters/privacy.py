"""Decide how much of other people's work someone may see."""

from dataclasses import dataclass
from typing import TypeVar

from django.db.models import QuerySet
from django.utils.functional import cached_property

from clusters import snapshots
from clusters.models import ClusterState, PastRun, Record
from clusters.site import Cluster
from core.live import topics
from schedulers.types import Catalog, Reservation

R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Viewer:
    """A viewer sees what the stricter of the site file and Slurm's PrivateData allows. Admins see everything."""

    cluster: Cluster
    login: str
    is_admin: bool

    @cached_property
    def state(self) -> ClusterState:
        return snapshots.state(self.cluster)

    @property
    def catalog(self) -> Catalog:
        return snapshots.catalog(self.cluster, self.state)

    @cached_property
    def private(self) -> list[str]:
        return [] if self.is_admin else self.catalog.private

    @cached_property
    def level(self) -> str:
        return "named" if self.is_admin else "hidden" if "jobs" in self.private else self.cluster.others_jobs

    @cached_property
    def sees_only_own_history(self) -> bool:
        return self.level == "hidden" or (not self.is_admin and self.catalog.is_history_private)

    def visible(self, records: QuerySet[R]) -> QuerySet[R]:
        records = records.filter(cluster=self.cluster.name)
        is_own_only = self.sees_only_own_history if records.model is PastRun else self.level == "hidden"
        return records.filter(user=self.login) if is_own_only else records

    def queue_topic(self, *, only_own: bool = False) -> str:
        return topics.queue(self.cluster.name, self.login if only_own or self.level == "hidden" else "")

    def knows(self, user: str) -> bool:
        """Say whether that user's name, and their jobs' names and accounts, are shown."""
        return self.level == "named" or user == self.login

    @property
    def reservations(self) -> list[Reservation]:
        found = self.catalog.reservations
        return [booking for booking in found if booking.is_maintenance or "reservations" not in self.private]
