from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Protocol

from schedulers.types import Action, Catalog, JobSpec, JobStatus, Node, Usage


class Adviser(Protocol):
    """What a user asks for on a click, in their own name. It needs no key of the cluster's."""

    def dry_run(self, spec: JobSpec, *, as_user: str) -> timedelta | None:
        """How long the job would wait; None if the scheduler cannot say. Raises Refused as `submit` would."""

    def live_usage(self, record_id: str, *, as_user: str) -> Usage:
        """Of a running job."""

    def look(self, job_id: str, *, as_user: str) -> list[JobStatus]:
        """Return the queue's records of one job as they are now, with one for each task of an array."""

    def look_at_node(self, name: str, *, as_user: str) -> Node | None:
        """Return a node as it is now."""

    def operate(self, action: Action, target: str, *, as_user: str, reason: str, minutes: int = 0) -> None:
        """With the rights that the scheduler gives that user. `minutes` is what an extension adds."""


class Backend(Protocol):
    """What the portal needs from a scheduler. Failures are raised as the classes in `schedulers.errors`."""

    def submit(self, spec: JobSpec, *, as_user: str, marker: str) -> str:
        """Queue the job with `marker` in its comment, and return its id."""

    def find(self, marker: str, *, as_user: str, since: datetime) -> list[JobStatus]:
        """The records of the job sent with `marker` after `since`. Empty only if there is no such job."""

    def cancel(self, job_id: str, *, as_user: str, if_waiting: bool = False) -> None:
        """Cancelling a job that has ended is no error. With `if_waiting`, what has started is left alone."""

    def queue(self) -> list[JobStatus]:
        """Everyone's jobs, with those that ended in the last few minutes."""

    def history(self, job_ids: Sequence[str]) -> list[JobStatus]:
        """What accounting has under these ids, earlier users of an id included. Empty with no accounting."""

    def ended_between(self, since: datetime, until: datetime) -> list[JobStatus] | None:
        """Everyone's runs, each run of a requeued job among them. None with no accounting."""

    def usage(self, record_ids: Sequence[str]) -> list[Usage]:
        """Of jobs that have ended. Empty with no accounting."""

    def nodes(self) -> list[Node]: ...

    def catalog(self) -> Catalog: ...
