"""Finds a job's output files and reads them as the job's owner."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from asgiref.sync import sync_to_async
from django.http import StreamingHttpResponse
from django.utils.translation import gettext as _

from accounts import credentials, people
from clusters import connections
from clusters.site import Cluster
from jobs import without_shell
from jobs.models import Job
from schedulers.errors import Refused
from schedulers.shell import files
from schedulers.slurm import filenames, script
from schedulers.types import JobStatus, State

PIECE_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Log:
    job: Job
    stream: str
    path: str

    def read(self, offset: int, length: int, *, follow: bool = False) -> files.Chunk | None:
        cluster = people.cluster_for(self.job.owner, self.job.cluster)
        if cluster is None:
            raise Refused(_("You no longer have access to this cluster. The file is still there."))
        if not cluster.has_shell:
            return without_shell.handler().read_log(self.job, offset, length, follow)
        shell = credentials.web_shell(cluster)
        return files.read(shell, self.path, as_user=self.job.login, offset=offset, length=length, follow=follow)

    def read_as_worker(self, cluster: Cluster, offset: int, length: int, *, follow: bool = False) -> files.Chunk | None:
        place: dict[str, Any] = {"as_user": self.job.login, "offset": offset, "length": length, "follow": follow}
        if cluster.has_shell:
            return files.read(connections.shell(cluster), self.path, **place)
        return connections.service(cluster).read_log(self.job.remote_id, **place)

    def response(self, offset: int = 0) -> StreamingHttpResponse | None:
        """The file from `offset` to its present end, in constant memory. None if it does not exist."""
        first = self.read(offset, PIECE_BYTES)
        if first is None:
            return None

        async def pieces(chunk: files.Chunk | None = first) -> AsyncIterator[bytes]:
            while chunk and chunk.data:
                yield chunk.data
                left = first.size - chunk.end
                chunk = await sync_to_async(self.read)(chunk.end, min(left, PIECE_BYTES)) if left > 0 else None

        headers = {"Content-Length": str(max(first.size - offset, 0)), "X-Log-Size": str(first.size)}
        return StreamingHttpResponse(pieces(), content_type="text/plain; charset=utf-8", headers=headers)


def started_tasks(job: Job) -> list[JobStatus]:
    return [each for each in job.statuses if each.state is not State.QUEUED and each.started_at]


def logs_of(job: Job, task: str = "") -> dict[str, Log]:
    """By stream; no `stderr` where it shares a file. Empty until the job starts, lest an older job's file be shown."""
    if not job.is_batch:  # Where Ray could not start a job, its log says why.
        has_log = job.started_at or (job.remote_id and job.state == State.FAILED)
        return {"stdout": Log(job, "stdout", f"job-{job.remote_id}.log")} if has_log else {}
    status = next((each for each in started_tasks(job) if task in ("", each.task)), None)
    if status is None:
        return {}
    stdout, stderr = (filenames.expand(each, status) for each in filenames.output_patterns(script.parse(job.script)))
    paths = {"stdout": stdout} if stdout == stderr else {"stdout": stdout, "stderr": stderr}
    return {stream: Log(job, stream, path) for stream, path in paths.items()}
