"""What Ray and Kubernetes have in common: they know only the portal, which must tell its users apart itself."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from schedulers.backend import Backend
from schedulers.errors import Refused, Unsupported
from schedulers.slurm.values import format_minutes
from schedulers.types import Action, Catalog, JobStatus, Partition, State

PARTITION = "default"
MOST_CPUS = 2**31 - 1  # No more can be stored. The cluster refuses such a job in its own words.
QUEUE_MEMORY = timedelta(minutes=5)


def number_for(*parts: str) -> str:
    """Return a job id of 12 digits. Made from the owner and the marker, it lets the cluster refuse a job sent twice."""
    digest = hashlib.sha256(repr(parts).encode()).digest()
    return str(10**11 + int.from_bytes(digest[:8]) % (9 * 10**11))


def is_number(job_id: str) -> bool:
    return len(job_id) == 12 and job_id.isascii() and job_id.isdecimal()


def is_recent(ended_at: datetime | None) -> bool:
    return ended_at is None or datetime.now(UTC) - ended_at < QUEUE_MEMORY


def may_be_overdue(status: JobStatus) -> bool:
    """Say whether a job has reached the last minute of its time limit, which its record gives in whole minutes."""
    if status.state.is_final or not (status.started_at and status.time_limit_minutes):
        return False
    return datetime.now(UTC) - status.started_at >= timedelta(minutes=status.time_limit_minutes - 1)


def require_owner(owner: str, user: str, doing: str) -> None:
    if not owner or owner != user:
        raise Refused(f"Only the job's owner can {doing}.")


class SharedLogin(Backend):
    """`max_minutes` is also the limit of a job that states none. `autoscaling` lets a job wait for a new node."""

    def __init__(self, max_minutes: int | None, autoscaling: bool, is_admin: Callable[[str], bool] | None) -> None:
        self._max_minutes = max_minutes
        self._autoscaling = autoscaling
        self._is_admin = is_admin or (lambda _user: False)

    @abstractmethod
    def _stop(self, job_id: str, owner: str | None) -> None:
        """Stop the job if it is `owner`'s. With None for `owner`, stop it whoever's it is."""

    def look(self, job_id: str, *, as_user: str) -> list[JobStatus]:
        return self.history([job_id])

    def cancel(self, job_id: str, *, as_user: str, if_waiting: bool = False) -> None:
        if not if_waiting or all(status.state is State.QUEUED for status in self.history([job_id])):
            self._stop(job_id, as_user)

    def operate(self, action: Action, target: str, *, as_user: str, reason: str, minutes: int = 0) -> None:
        if action not in self.supports.actions:
            raise Unsupported(f"This cluster cannot {action} through the portal. Only cancelling is possible.")
        self._stop(target, None if self._is_admin(as_user) else as_user)

    def catalog(self) -> Catalog:
        return Catalog(partitions=[Partition(PARTITION, is_default=True, max_minutes=self._max_minutes)], private=[])

    def _time_limit(self, seconds: int | None) -> int | None:
        if self._max_minutes and seconds and seconds > self._max_minutes * 60:
            most = format_minutes(self._max_minutes)
            raise Refused(f"A job may run for at most {most} on this cluster. Ask for less time.", field="time")
        return seconds or (self._max_minutes and self._max_minutes * 60)


def ended_within(statuses: list[JobStatus], since: datetime, until: datetime) -> list[JobStatus]:
    return [status for status in statuses if status.ended_at and since <= status.ended_at <= until]
