"""Jobs on one Ray cluster. The portal keeps its users apart, but their code runs side by side as one Unix user."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from schedulers import capacity, log_window
from schedulers.errors import OutcomeUnknown, Refused, SchedulerError
from schedulers.https import Endpoint, Json
from schedulers.ray import code, records
from schedulers.ray.dashboard import Dashboard
from schedulers.ray.request import RayRequest, parse
from schedulers.shared_login import SharedLogin, ended_within, is_number, is_recent, number_for, require_owner
from schedulers.shell.files import Chunk
from schedulers.types import JobSpec, JobStatus, Node, State

logger = logging.getLogger(__name__)

_MOST_REMEMBERED = 50_000


class RayBackend(SharedLogin):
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

    def upload(self, archive: bytes) -> str:
        """Returns `code.package_uri(archive)`. Ray keeps unused code for ten minutes, so call it before each submit."""
        code.read(archive)
        uri = code.package_uri(archive)
        self._ray.put_package(uri.removeprefix("gcs://"), archive)
        return uri

    def dry_run(self, spec: JobSpec, *, as_user: str) -> timedelta | None:
        """The code need not be uploaded yet."""
        self._checked(spec)
        return None

    def submit(self, spec: JobSpec, *, as_user: str, marker: str) -> str:
        job_id = number_for(as_user, marker)
        if earlier := self._job(job_id):
            if (records.facts(earlier).user, records.facts(earlier).marker) != (as_user, marker):
                raise Refused("Another job has the number that this one was given. Run it again.")
            return job_id
        request = self._checked(spec)
        if spec.code:
            self.upload(spec.code)
        if request.working_dir and not self._ray.has_package(request.working_dir.removeprefix("gcs://")):
            raise Refused("Ray does not have the job's code. Upload it again.", field="working_dir")
        try:
            self._ray.submit(_submission(request, job_id, as_user, marker))
        except OutcomeUnknown as error:
            if "already exists" not in str(error):  # Another worker sent it just now.
                raise
        return job_id

    def find(self, marker: str, *, as_user: str, since: datetime) -> list[JobStatus]:
        job = self._job(number_for(as_user, marker))
        return self._statuses([job]) if job and records.facts(job).marker == marker else []

    def queue(self) -> list[JobStatus]:
        """Ray has no time limits, so this also stops each job that is past its own."""
        jobs = [job for job in self._ray.jobs() if is_recent(records.moment(job.get("end_time")))]
        statuses = self._statuses(jobs)
        for job, status in zip(jobs, statuses, strict=True):
            seconds, since = records.facts(job).seconds, status.started_at
            is_overdue = seconds and since and _seconds_from(since) >= seconds
            if job["status"] == "RUNNING" and (is_overdue or status.state is State.CANCELLED):
                try:
                    self._ray.stop(job["submission_id"])
                except SchedulerError as error:
                    logger.warning("Job %s could not be stopped: %s", status.job_id, error)
        return statuses

    def history(self, job_ids: Sequence[str]) -> list[JobStatus]:
        wanted = set(job_ids)
        return self._statuses([job for job in self._ray.jobs() if records.number(job) in wanted])

    def ended_between(self, since: datetime, until: datetime) -> list[JobStatus] | None:
        ended = [job for job in self._ray.jobs() if (job.get("end_time") or 0) >= since.timestamp() * 1000 > 0]
        return ended_within(self._statuses(ended), since, until)

    def nodes(self) -> list[Node]:
        return list(self._ray.nodes(with_use=True).values())

    def read_log(self, job_id: str, *, as_user: str, offset: int, length: int, follow: bool = False) -> Chunk | None:
        if (job := self._job(job_id)) is None:
            return None
        require_owner(records.facts(job).user, as_user, "read its log")
        if job.get("driver_node_id"):
            return self._ray.log(job, offset=offset, length=length, follow=follow)
        if job["status"] != "FAILED":
            return None
        why = (job.get("message") or "").encode(errors="replace")  # It never ran. pip's output is in here.
        return log_window.cut([why], offset=offset, length=length, follow=follow)

    def _stop(self, job_id: str, owner: str | None) -> None:
        job = self._job(job_id) or next((each for each in self._ray.jobs() if records.number(each) == job_id), None)
        if job is None:
            return
        if owner is not None:
            require_owner(records.facts(job).user, owner, "cancel it")
        if job["status"] in ("PENDING", "RUNNING"):
            self._ray.stop(job["submission_id"])
        if job["status"] == "PENDING":
            self._ray.put_package(_withdrawal(job), b"withdrawn")

    def _job(self, job_id: str) -> Json | None:
        return self._ray.job(records.ID_PREFIX + job_id) if is_number(job_id) else None

    def _checked(self, spec: JobSpec) -> RayRequest:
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
            if waited and (_key(job) in self._withdrawn_at or self._ray.has_package(_withdrawal(job))):
                self._withdrawn_at.setdefault(_key(job), status.ended_at or datetime.now(UTC))
            if at := self._withdrawn_at.get(_key(job)):
                status = replace(status, state=State.CANCELLED, reason="", started_at=None, nodes="", ended_at=at)
            statuses.append(status)
        return statuses

    def _starts_of(self, jobs: list[Json]) -> dict[tuple[str, int], tuple[datetime | None, Node | None]]:
        """When and where each began, which is asked of Ray once."""
        if len(self._starts) + len(self._withdrawn_at) > _MOST_REMEMBERED:
            self._starts, self._withdrawn_at = {}, {}
        known = self._starts
        if new := [job for job in jobs if _key(job) not in known]:
            began, nodes = self._ray.starts([job["submission_id"] for job in new]), self._ray.nodes()
            for job in new:
                # Ray may not know yet, or not any more. A job that runs must not be charged for its wait.
                guess = records.moment(job["start_time"]) if job.get("end_time") else datetime.now(UTC)
                known[_key(job)] = (began.get(job["submission_id"], guess), nodes.get(job["driver_node_id"]))
        return known


def _key(job: Json) -> tuple[str, int]:
    return job["submission_id"], job["start_time"]


def _seconds_from(moment: datetime) -> float:
    return (datetime.now(UTC) - moment).total_seconds()


def _withdrawal(job: Json) -> str:
    """The name of a package that marks a waiting job as cancelled, for every process of the portal to see.

    Ray 2.61 lists such a job as pending until its turn comes, and only then stops it. Packages are the one thing that
    its API lets a client write after the submission.
    """
    return f"{records.ID_PREFIX}withdrawn-{records.number(job)}-{job['start_time']}.zip"


def _submission(request: RayRequest, job_id: str, user: str, marker: str) -> Json:
    facts = records.Facts(
        user=user,
        marker=marker,
        name=request.name or "ray",
        account=request.account,
        cpus=request.cpus,
        gpus=request.gpus,
        gpu_type=request.gpu_type,
        memory_mib=request.memory_mib,
        seconds=request.time_limit_seconds,
    )
    environment = {"working_dir": request.working_dir, "pip": request.pip, "env_vars": request.env}
    held = {
        "entrypoint_num_cpus": request.cpus,
        "entrypoint_num_gpus": request.gpus,
        "entrypoint_memory": request.memory_mib and request.memory_mib * 2**20,
        "entrypoint_resources": request.gpu_type and {records.GPU_TYPE_PREFIX + request.gpu_type: 0.001},
    }
    return {
        "submission_id": records.ID_PREFIX + job_id,
        "entrypoint": request.entrypoint,
        "metadata": {records.METADATA_KEY: facts.model_dump_json(), "job_name": facts.name},
        "runtime_env": {key: value for key, value in environment.items() if value},
        **{key: value for key, value in held.items() if value and request.used_by == "entrypoint"},
    }
