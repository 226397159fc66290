"""Finds a job's output files and reads them as the job's owner."""

from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from asgiref.sync import sync_to_async
from django.db.models import Q
from django.http import StreamingHttpResponse
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import people
from clusters import connections
from clusters.site import Cluster
from jobs import remote_calls
from jobs.models import Job
from jobs.shell import options
from jobs.workloads import log_reading
from schedulers.backend import Backend
from schedulers.errors import Refused
from schedulers.shell import files
from schedulers.slurm import filenames, script
from schedulers.types import JobStatus, State

PIECE_BYTES = 4 * 2**20
LATE_WRITES = timedelta(seconds=30)  # A site's epilog writes late, or a file server's clock is ahead.
STOPPING = timedelta(seconds=90)  # Slurm dates a job's end from when it was told to stop.
MAX_OVERLAPPING = 50

Writers = dict[str, list[JobStatus]]  # It maps each output file to the runs that write it.


@dataclass(frozen=True)
class Log:
    job: Job
    stream: str
    path: str
    run: JobStatus | None = None  # A batch script's file belongs to this job or array task.
    is_fixed: bool = False  # Its name is the same for other jobs or tasks.
    is_appended: bool = False

    def read(self, offset: int, length: int, *, follow: bool = False) -> files.Chunk | None:
        if not self.job.supports.log_files:
            return log_reading.read(self.job, offset, length, follow)
        return self._read_file(remote_calls.web_backend(cluster_of(self.job)), offset, length, follow)

    def read_as_worker(self, cluster: Cluster, offset: int, length: int) -> files.Chunk | None:
        if not self.job.supports.log_files:
            return log_reading.read_as_worker(self.job, offset, length)
        return self._read_file(connections.backend(cluster), offset, length, follow=False)

    def response(self, offset: int = 0) -> StreamingHttpResponse | None:
        """Stream the file from `offset` to its present end, in constant memory. Return None if it does not exist."""
        first = self.read(offset, PIECE_BYTES)
        if first is None:
            return None

        async def pieces(chunk: files.Chunk | None = first) -> AsyncIterator[bytes]:
            while chunk and chunk.data:
                yield chunk.data
                left = first.size - chunk.end
                chunk = await sync_to_async(self.read)(chunk.end, min(left, PIECE_BYTES)) if left > 0 else None

        headers = {"X-Log-Size": str(first.size)}
        if self.job.supports.log_files:  # The stored copy of any other log may lack its middle.
            headers["Content-Length"] = str(max(first.size - offset, 0))
        return StreamingHttpResponse(pieces(), content_type="text/plain; charset=utf-8", headers=headers)

    def other_writers(self, writers: Writers | None = None) -> list[JobStatus]:
        """Return the owner's other jobs and tasks that had this file open while it ran, or just afterwards.

        Whoever asks this of many tasks passes in `writers_around(job)`.
        """
        if not (self.is_fixed and self.run and self.run.started_at):
            return []
        since, until = self.run.started_at, last_write(self.run)
        return [
            run
            for run in (writers_around(self.job) if writers is None else writers).get(self.path, [])
            if run != self.run
            and run.started_at
            and run.started_at <= until
            and (run.ended_at is None or run.ended_at > since or run.started_at >= since)
        ]

    def is_overwritten(self, modified: float, writers: Writers | None = None) -> bool:
        """Tell whether the file, last changed at that time, has been started anew since the run ended."""
        if not (self.run and self.run.ended_at and self.is_fixed) or self.is_appended:
            return False
        if modified > last_write(self.run).timestamp():
            return True
        order = (self.run.started_at, int(self.run.record_id))
        return any(
            run.started_at and run.started_at >= self.run.ended_at and (run.started_at, int(run.record_id)) > order
            for run in self.other_writers(writers)
        )

    def _read_file(self, backend: Backend, offset: int, length: int, follow: bool) -> files.Chunk | None:
        self._refuse_if_replaced(backend)
        return backend.read_log(self.path, as_user=self.job.login, offset=offset, length=length, follow=follow)

    def _refuse_if_replaced(self, backend: Backend) -> None:
        if not (self.run and self.run.ended_at and self.is_fixed):
            return
        modified = backend.log_changed_at(self.path, as_user=self.job.login)
        if modified is not None and self.is_overwritten(modified):
            raise Refused(
                _(
                    "This file has been written again since the job ended, so it no longer holds this job's output. "
                    "Put %j in the output file's name, and each job gets a file of its own."
                )
            )


def started_tasks(job: Job) -> list[JobStatus]:
    return [run for run in job.statuses if run.state is not State.QUEUED and run.started_at]


def tasks_with_output(job: Job) -> list[JobStatus]:
    return [*started_tasks(job), *job.between_legs]


def task_to_show(job: Job, asked: str) -> str:
    """Return the task that was asked for, or else the one that was diagnosed, or else the first that started."""
    first = next((run.task for run in tasks_with_output(job)), "")
    return asked or (job.diagnosis or {}).get("task") or first


def logs_of(job: Job, task: str = "") -> dict[str, Log]:
    """Return the logs by stream, each file once. A job has none until it starts, or an older job's might show."""
    if not job.supports.log_files:  # Where Ray could not start a job, its log says why.
        has_log = job.started_at or (job.remote_id and job.state in (State.FAILED, State.UNKNOWN))
        return {"stdout": Log(job, "stdout", f"job-{job.remote_id}.log")} if has_log else {}
    status = next((run for run in tasks_with_output(job) if task in ("", run.task)), None)
    return logs_of_run(job, status, options.request_of(job)) if status else {}


def logs_of_run(job: Job, run: JobStatus, request: script.Request) -> dict[str, Log]:
    if job.from_shell and not (job.origin and job.origin["is_batch"]):
        return {}
    stdout, stderr = filenames.output_paths(request, run)
    paths = {"stdout": stdout} if stdout == stderr else {"stdout": stdout, "stderr": stderr}
    neighbours = [replace(run, job_id="0", record_id="0")]
    if run.task.isdecimal():
        neighbours.append(replace(run, record_id="0", task=str(int(run.task) + 10)))
    taken = {path for neighbour in neighbours for path in filenames.output_paths(request, neighbour)}
    is_appended = request.text("open-mode").lower().startswith("a")
    return {
        stream: Log(job, stream, path, run, is_fixed=path in taken and path != "/dev/null", is_appended=is_appended)
        for stream, path in paths.items()
    }


def writers_around(job: Job, since: datetime | None = None) -> Writers:
    """Return the output files of this job, and of its owner's others that ran beside it or just after it.

    That covers only its latest leg, unless `since` is the start of an earlier one.
    """
    until = (job.ended_at or timezone.now()) + LATE_WRITES + STOPPING
    others = Job.with_shell.with_known_logs().filter(owner=job.owner_id, cluster=job.cluster).exclude(pk=job.pk)
    others = others.filter(Q(ended_at=None) | Q(ended_at__gte=since or job.started_at or until), started_at__lte=until)
    others = others.only("name", "script", "records", "origin", "folder", "task_counts")
    writers: Writers = defaultdict(list)
    for writer in [job, *others.order_by("-started_at")[:MAX_OVERLAPPING]]:
        request = options.request_of(writer)
        for run in started_tasks(writer):
            for path in set(filenames.output_paths(request, run)):
                writers[path].append(run)
    return writers


def cluster_of(job: Job) -> Cluster:
    """Return the cluster on which the portal may act as the job's Unix account, or raise Refused."""
    cluster = people.cluster_for(job.owner, job.cluster)
    if cluster is None:
        raise Refused(_("You no longer have access to this cluster. The job's files are still there."))
    if people.login_name(job.owner, cluster) != job.login:
        raise Refused(_("This job ran under another Unix account, which is no longer yours."))
    return cluster


def last_write(run: JobStatus) -> datetime:
    """Return the latest time at which a run can have written to its output."""
    was_stopped = run.state not in (State.COMPLETED, State.FAILED)
    return (run.ended_at or timezone.now()) + LATE_WRITES + STOPPING * was_stopped
