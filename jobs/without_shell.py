"""What a job's life needs from `workloads`, for a cluster with no shell. That app is above this one, so it plugs in."""

from typing import Any, Protocol

from accounts.models import User
from clusters.site import Cluster
from jobs.models import Job
from schedulers.shell.files import Chunk


class Handler(Protocol):
    def describe(self, user: User, cluster: Cluster, script: str, account: str | None) -> dict[str, Any]:
        """The fields of the job that this YAML asks for. Raises Refused."""

    def send(self, job: Job, cluster: Cluster) -> str:
        """As `Backend.submit`. For workers."""

    def read_log(self, job: Job, offset: int, length: int, follow: bool) -> Chunk | None:
        """For pages, as is `stop`."""

    def read_log_as_worker(self, job: Job, offset: int, length: int, follow: bool) -> Chunk | None: ...

    def stop(self, cluster: Cluster, remote_id: str, as_user: str) -> None: ...


_handlers: list[Handler] = []


def use(given: Handler) -> None:
    _handlers[:] = [given]


def handler() -> Handler:
    return _handlers[0]
