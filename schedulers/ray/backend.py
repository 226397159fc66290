"""Jobs on one Ray cluster. The portal keeps its users apart, but their code runs side by side as one Unix user."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from schedulers import capacity, documents
from schedulers.capabilities import RAY
from schedulers.errors import OutcomeUnknown, Refused, SchedulerError
from schedulers.https import Endpoint, Json
from schedulers.ray import code, records, submission
from schedulers.ray.dashboard import Dashboard
from schedulers.ray.request import RayRequest, parse
from schedulers.shared_login import (
    MOST_CPUS,
    PARTITION,
    SharedLogin,
    ended_within,
    is_number,
    is_recent,
    may_be_overdue,
    number_for,
    require_owner,
)
from schedulers.types import JobRequest, JobSpec, JobStatus, Node, State

logger = logging.getLogger(__name__)

_MAX_CACHED_JOBS = 50_000


class RayBackend(SharedLogin):
    supports = RAY

    def __init__(
        self,
        endpoint: Endpoint,
        *,
        max_minutes: int | None = None,
        autoscaling: bool = False,
        is_admin: Callable[[str], bool] | None = None,
    ) -> None:
        super().__init__(max_minutes, autoscaling, is_admin)
        self._ray = Dashboard(endpoint)
        self._starts: dict[tuple[str, int], tuple[datetime | None, Node | None]] = {}
        self._withdrawn_at: dict[tuple[str, int], datetime] = {}

    @staticmethod
    def describe(script: str, *, is_admin: bool) -> JobRequest:
        script = documents.normalise(script)
        request = parse(script)
        cards = math.ceil(request.gpus)
        return JobRequest(
            script=script,
            name="".join(filter(str.isprintable, request.name or "ray")),
            account=request.account,
            partition=PARTITION,
            gpus={request.gpu_type: cards} if cards else {},
            gpu_fraction=request.gpus / cards if cards else 1,
            cpus=min(math.ceil(request.cpus), MOST_CPUS) or None,
            memory_mib=request.memory_mib,
            seconds=request.time_limit_seconds,
            code_digest=code.digest_in(request.working_dir),
        )

    def dry_run(self, spec: JobSpec, *, as_user: str) -> timedelta | None:
        self._validate(spec)
        return None

    def submit(self, spec: JobSpec, *, as_user: str, marker: str) -> str:
        job_id = number_for(as_user, marker)
        if earlier := self._job(job_id):
            if (records.facts(earlier).user, records.facts(earlier).marker) != (as_user, marker):
                raise Refused("Another job has the number that this one was given. Run it again.")
            return job_id
        request = self._validate(spec)
        if request.working_dir and not spec.code:
            raise Refused("The job's code is missing. Upload it again.", field="working_dir")
        for uri, archive in submission.packages(request, job_id, spec.code).items():
            self._ray.put_package(uri.removeprefix("gcs://"), archive)
        try:
            self._ray.submit(submission.body(request, job_id, as_user, marker))
        except OutcomeUnknown as error:
            if "already exists" not in str(error):  # Another worker sent it just now.
                raise
        return job_id

    def find(self, marker: str, *, as_user: str, since: datetime) -> list[JobStatus]:
        job = self._job(number_for(as_user, marker))
        return self._statuses([job]) if job and records.facts(job).marker == marker else []

    def queue(self) -> list[JobStatus]:
        return self._statuses([job for job in self._ray.jobs() if is_recent(records.moment(job.get("end_time")))])

    def advance(self, queue: Sequence[JobStatus]) -> bool:
        """Stop each job that has outlived its time limit or its cancelling, should its launcher not have."""
        has_stopped = False
        for status in queue:
            was_withdrawn = status.state is State.CANCELLED and not status.started_at
            try:
                job = self._job(status.job_id) if was_withdrawn or may_be_overdue(status) else None
                if job and job["status"] == "RUNNING" and (was_withdrawn or _is_overdue(job, status)):
                    self._ray.stop(job["submission_id"])
                    has_stopped = True
            except SchedulerError as error:
                logger.warning("Job %s could not be stopped: %s", status.job_id, error)
        return has_stopped

    def history(self, job_ids: Sequence[str]) -> list[JobStatus]:
        wanted = set(job_ids)
        return self._statuses([job for job in self._ray.jobs() if records.number(job) in wanted])

    def ended_between(self, since: datetime, until: datetime) -> list[JobStatus] | None:
        ended = [job for job in self._ray.jobs() if (job.get("end_time") or 0) >= since.timestamp() * 1000 > 0]
        return ended_within(self._statuses(ended), since, until)

    def nodes(self) -> list[Node]:
        return list(self._ray.nodes(with_use=True).values())

    def new_output(self, job_id: str, *, as_user: str, place: Json) -> Iterator[tuple[bytes, Json]]:
        """Yield the new output. Ray cannot send a file from an offset, so each call downloads the whole log."""
        if (job := self._job(job_id)) is None:
            return
        require_owner(records.facts(job).user, as_user, "read its log")
        pieces: Iterable[bytes] = ()
        if job.get("driver_node_id"):
            pieces = self._ray.log(job)
        elif job["status"] == "FAILED":  # It never ran. pip's output is in the message.
            pieces = [(job.get("message") or "").encode(errors="replace")]
        taken, size = place.get("taken", 0), 0
        for piece in pieces:
            size += len(piece)
            if size > taken:
                yield piece[max(taken - size, -len(piece)) :], {"taken": size}

    def _stop(self, job_id: str, owner: str | None) -> None:
        job = self._job(job_id) or next((other for other in self._ray.jobs() if records.number(other) == job_id), None)
        if job is None:
            return
        if owner is not None:
            require_owner(records.facts(job).user, owner, "cancel it")
        if job["status"] in ("PENDING", "RUNNING"):
            self._ray.stop(job["submission_id"])
        if job["status"] == "PENDING":
            self._ray.put_package(_cancel_marker(job), b"withdrawn")

    def _job(self, job_id: str) -> Json | None:
        return self._ray.job(records.ID_PREFIX + job_id) if is_number(job_id) else None

    def _validate(self, spec: JobSpec) -> RayRequest:
        request = parse(spec.script)
        seconds = self._time_limit(request.time_limit_seconds or spec.seconds)
        nodes, spread = list(self._ray.nodes().values()), request.used_by == "tasks"
        if not self._autoscaling:
            capacity.require_a_node(
                capacity.pooled(nodes) if spread else nodes,
                gpus={request.gpu_type: request.gpus} if request.gpus else {},
                cpus=request.cpus,
                memory_mib=request.memory_mib or 0,
                holder="set of nodes" if spread else "node",
            )
        return replace(request, time_limit_seconds=seconds, account=request.account or spec.account)

    def _statuses(self, jobs: list[Json]) -> list[JobStatus]:
        starts = self._starts_of([job for job in jobs if job.get("driver_node_id")])
        statuses = []
        for job in jobs:
            status = records.job_status(job, *starts.get(_key(job), (None, None)))
            waited = job["status"] == "PENDING" or job.get("error_type") == records.WAITED_TOO_LONG
            if waited and (_key(job) in self._withdrawn_at or self._ray.has_package(_cancel_marker(job))):
                self._withdrawn_at.setdefault(_key(job), status.ended_at or datetime.now(UTC))
            if at := self._withdrawn_at.get(_key(job)):
                status = replace(status, state=State.CANCELLED, reason="", started_at=None, nodes="", ended_at=at)
            statuses.append(status)
        return statuses

    def _starts_of(self, jobs: list[Json]) -> dict[tuple[str, int], tuple[datetime | None, Node | None]]:
        """Return when and where each job began, which is asked of Ray only once."""
        if len(self._starts) + len(self._withdrawn_at) > _MAX_CACHED_JOBS:
            self._starts, self._withdrawn_at = {}, {}
        known = self._starts
        if new := [job for job in jobs if _key(job) not in known]:
            began = self._ray.starts({job["submission_id"]: records.facts(job).waits_inside for job in new})
            nodes = self._ray.nodes() if began or not all(map(_may_not_have_begun, new)) else {}
            for job in new:
                if job["submission_id"] not in began and _may_not_have_begun(job):
                    if job.get("end_time"):
                        known[_key(job)] = (None, None)
                    continue
                # Ray may not know yet, or not any more. A job that runs must not be charged for its wait.
                guess = records.moment(job["start_time"]) if job.get("end_time") else datetime.now(UTC)
                known[_key(job)] = (began.get(job["submission_id"], guess), nodes.get(job["driver_node_id"]))
        return known


def _key(job: Json) -> tuple[str, int]:
    return job["submission_id"], job["start_time"]


def _may_not_have_begun(job: Json) -> bool:
    return records.facts(job).waits_inside and job["status"] in ("RUNNING", "STOPPED")


def _is_overdue(job: Json, status: JobStatus) -> bool:
    seconds, since = records.facts(job).seconds, status.started_at
    return bool(seconds and since and (datetime.now(UTC) - since).total_seconds() >= seconds)


def _cancel_marker(job: Json) -> str:
    """Return the name of a package that marks a waiting job as cancelled, for every process of the portal to see.

    Ray 2.61 lists such a job as pending until its turn comes, and only then stops it. Packages are the one thing that
    its API lets a client write after the submission.
    """
    return f"{records.ID_PREFIX}withdrawn-{records.number(job)}-{job['start_time']}.zip"
