"""What Ray and Kubernetes have in common: they know only the portal, which must tell its users apart itself."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta

from schedulers.errors import Refused
from schedulers.https import Json
from schedulers.slurm.values import format_minutes
from schedulers.types import Action, Catalog, JobStatus, Partition, State, Usage

PARTITION = "default"
QUEUE_MEMORY = timedelta(minutes=5)


def number_for(*parts: str) -> str:
    """A job id of 12 digits. Made from the owner and the marker, it lets the cluster refuse a job sent twice."""
    digest = hashlib.sha256(repr(parts).encode()).digest()
    return str(10**11 + int.from_bytes(digest[:8]) % (9 * 10**11))


def is_number(job_id: str) -> bool:
    return len(job_id) == 12 and job_id.isascii() and job_id.isdecimal()


def is_recent(ended_at: datetime | None) -> bool:
    return ended_at is None or datetime.now(UTC) - ended_at < QUEUE_MEMORY


def require_owner(owner: str, user: str, doing: str) -> None:
    if not owner or owner != user:
        raise Refused(f"Only the job's owner can {doing}.")


class SharedLogin(ABC):
    """`max_minutes` is also the limit of a job that states none. `autoscaling` lets a job wait for a new node."""

    def __init__(self, max_minutes: int | None, autoscaling: bool, is_admin: Callable[[str], bool] | None) -> None:
        self._max_minutes = max_minutes
        self._autoscaling = autoscaling
        self._is_admin = is_admin or (lambda _user: False)

    @abstractmethod
    def _stop(self, job_id: str, owner: str | None) -> None:
        """With None for `owner`, whoever's job it is."""

    @abstractmethod
    def new_output(self, job_id: str, *, as_user: str, place: Json) -> Iterator[tuple[bytes, Json]]:
        """Yield what the job has written after `place`, each piece with the place after it. The first place is {}."""

    @abstractmethod
    def history(self, job_ids: Sequence[str]) -> list[JobStatus]: ...

    def cancel(self, job_id: str, *, as_user: str, if_waiting: bool = False) -> None:
        if not if_waiting or all(each.state is State.QUEUED for each in self.history([job_id])):
            self._stop(job_id, as_user)

    def operate(self, action: Action, target: str, *, as_user: str, reason: str, minutes: int = 0) -> None:
        if action is not Action.CANCEL:
            raise Refused(f"This cluster cannot {action} through the portal. Only cancelling is possible.")
        self._stop(target, None if self._is_admin(as_user) else as_user)

    def usage(self, record_ids: Sequence[str]) -> list[Usage]:
        """Neither keeps a record of the CPU time and memory that a job used."""
        return []

    def live_usage(self, record_id: str, *, as_user: str) -> Usage:
        return Usage(record_id)

    def catalog(self) -> Catalog:
        return Catalog(partitions=[Partition(PARTITION, is_default=True, max_minutes=self._max_minutes)], private=[])

    def _time_limit(self, seconds: int | None) -> int | None:
        if self._max_minutes and seconds and seconds > self._max_minutes * 60:
            most = format_minutes(self._max_minutes)
            raise Refused(f"A job may run for at most {most} on this cluster. Ask for less time.", field="time")
        return seconds or (self._max_minutes and self._max_minutes * 60)


def ended_within(statuses: list[JobStatus], since: datetime, until: datetime) -> list[JobStatus]:
    return [each for each in statuses if each.ended_at and since <= each.ended_at <= until]
