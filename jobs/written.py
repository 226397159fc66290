"""Finds the files that a job may have written. A file system knows only when a file was changed, not by which job."""

import posixpath
import re
import shlex
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.utils import timezone

from accounts import credentials
from clusters.models import PastRun, QueueEntry
from clusters.snapshots import STATUS
from jobs import logs
from jobs.legs import following
from jobs.models import Job
from schedulers.errors import Refused
from schedulers.shell.disk import shown
from schedulers.types import JobStatus, State

MAX_FILES = 1000
MAX_NEIGHBOURS = 500
_NO_FOLDER, _TIMED_OUT = 46, 124
_SECOND = timedelta(seconds=1)  # Slurm gives times in whole seconds.
_DEFAULT_LOG = re.compile(r"slurm-([0-9]+)(?:_[0-9]+)?\.out")
_FIND = """cd -- {folder} || exit {no_folder}
    timeout 5 find . -maxdepth 4 \\( -name '.?*' -o -name __pycache__ -o -name lib -o -name venvs \\) -prune \\
        -o -type f -newermt @{since:.2f} ! -newermt @{until:.0f} -printf '%T@ %P\\0' | head -z -n {most}
    exit "${{PIPESTATUS[0]}}"
"""


@dataclass(frozen=True)
class File:
    name: str  # It is relative to the job's folder.
    path: str
    is_in_doubt: bool  # Another of the owner's jobs was running in or above its folder when it was changed.


@dataclass(frozen=True)
class Written:
    folder: str
    files: list[File]
    is_partial: bool  # There are too many, or the search took too long.

    @property
    def groups(self) -> list[tuple[list[File], bool]]:
        """Return the files that are not in doubt, and then those that are."""
        groups = (([file for file in self.files if file.is_in_doubt == doubt], doubt) for doubt in (False, True))
        return [group for group in groups if group[0]]


def find(job: Job) -> Written:
    """Return the files in an ended job's folder that were last changed while it ran. Raises a SchedulerError."""
    runs = logs.tasks_with_output(job)
    starts = [leg.at for leg in following.legs_of(job, runs[0].task if runs else "")]
    started_at = min(filter(None, [job.started_at, *starts]), default=None)
    if not (job.is_final and runs and started_at and job.ended_at):
        return Written("", [], False)
    folder, span = runs[0].folder, {"since": started_at.timestamp() - 0.01, "until": job.ended_at.timestamp() + 1}
    command = _FIND.format(folder=shlex.quote(folder), no_folder=_NO_FOLDER, most=MAX_FILES + 1, **span)
    result = credentials.web_shell(logs.cluster_of(job)).run(command, as_user=job.login)
    if result.status == _NO_FOLDER:
        raise Refused(f"The folder {folder} has been moved or deleted, or is closed to you.")
    entries = [entry.partition(" ") for entry in shown(result.stdout).split("\0")[:-1]]
    writers, own = logs.writers_around(job, started_at), {run.job_id for run in runs}
    neighbours = _neighbours(job, writers, started_at)
    files = []
    for modified, _space, name in entries[:MAX_FILES]:
        path = posixpath.join(folder, name)
        default_log = _DEFAULT_LOG.fullmatch(posixpath.basename(name))
        logged_by = {run.job_id for run in writers.get(path, [])} or ({default_log[1]} if default_log else set())
        if logged_by and logged_by.isdisjoint(own):
            continue
        is_in_doubt = logged_by != own and any(_may_have_written(run, path, float(modified)) for run in neighbours)
        files.append(File(name, path, is_in_doubt))
    files.sort(key=lambda file: re.sub(r"[0-9]+", lambda number: number[0].zfill(12), file.name.lower()))
    return Written(folder, files, len(entries) > MAX_FILES or result.status == _TIMED_OUT)


def _neighbours(job: Job, writers: logs.Writers, since: datetime) -> list[JobStatus]:
    """Return the owner's other runs of about that time, however they were sent."""
    theirs = {"cluster": job.cluster, "user": job.login}
    past = PastRun.objects.filter(**theirs, ended_at__gte=since - _SECOND)
    stored = [
        *QueueEntry.objects.filter(**theirs, state=State.RUNNING).values_list("status", flat=True)[:MAX_NEIGHBOURS],
        *past.order_by("ended_at").values_list("status", flat=True)[:MAX_NEIGHBOURS],
    ]
    runs = [*map(STATUS.validate_python, stored), *(run for found in writers.values() for run in found)]
    others = {(run.record_id, run.started_at): run for run in runs if run.job_id != job.remote_id and run.folder}
    return list(others.values())


def _may_have_written(run: JobStatus, path: str, modified: float) -> bool:
    if run.started_at is None or not path.startswith(run.folder.rstrip("/") + "/"):
        return False
    return run.started_at.timestamp() <= modified <= ((run.ended_at or timezone.now()) + _SECOND).timestamp()
