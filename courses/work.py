"""What a course's staff may read: the scripts and output of jobs charged to it."""

import posixpath
import re
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import QuerySet
from django.utils.translation import gettext as _

from accounts import people
from accounts.models import User
from clusters import snapshots
from clusters.models import PastRun
from courses.models import Course
from files.place import Place, find
from jobs import logs, terminal
from jobs.models import MARKER_PREFIX, Job, JobQuerySet
from schedulers.errors import Refused, SchedulerError
from schedulers.slurm import filenames, script

TAIL_BYTES = 64 * 1024
LATE_WRITES = timedelta(seconds=30)


@dataclass(frozen=True)
class Output:
    path: str
    html: str = ""
    problem: str = ""


def portal_jobs(course: Course) -> JobQuerySet:
    """`account` is what the scheduler has reported, so a job that names the course and is refused is not one."""
    return Job.objects.filter(cluster=course.cluster, account=course.account)


def shell_runs(course: Course) -> QuerySet[PastRun]:
    runs = PastRun.objects.filter(cluster=course.cluster, account=course.account)
    return runs.exclude(status__comment__icontains=MARKER_PREFIX).order_by("-ended_at")


def output_of_job(course: Course, job: Job) -> list[Output]:
    if not job.is_batch:
        return [_read_log(log) for log in logs.logs_of(job).values()]
    others = job.owner.jobs.filter(cluster=job.cluster).exclude(account=course.account)
    later = others.filter(started_at__gte=job.started_at).order_by("started_at")[:50] if job.started_at else []
    reused = {log.path for each in later for log in logs.logs_of(each).values()}
    found = logs.logs_of(job)
    request = script.scan(job.script)[0]
    if request.text("open-mode").lower().startswith("a"):  # It may go on from what any earlier job wrote.
        patterns = dict(zip(("stdout", "stderr"), filenames.output_patterns(request), strict=True))
        reused |= {log.path for stream, log in found.items() if not re.search(r"%\d*[jJA]", patterns[stream])}
    return [_read(course, job.owner, log.path, job.ended_at, log.path in reused) for log in found.values()]


def output_of_run(course: Course, run: PastRun) -> list[Output]:
    """Accounting does not say where it went, so only Slurm's usual name is tried."""
    owner, status = people.with_login(run.user), snapshots.STATUS.validate_python(run.status)
    if owner is None or status.started_at is None:
        return []
    pattern = filenames.output_patterns(script.parse("#!/bin/sh\n" + "#SBATCH --array=0\n" * bool(status.task)))[0]
    return [_read(course, owner, filenames.expand(pattern, status), run.ended_at, False)]


def _read_log(log: logs.Log) -> Output:
    try:
        chunk = log.read(0, TAIL_BYTES, follow=True)
    except SchedulerError as error:
        return Output(log.path, problem=str(error))
    if chunk is None:
        return Output(log.path, problem=_("The cluster no longer has this log."))
    return Output(log.path, terminal.render(chunk.data, terminal.Style())[0])


def _read(course: Course, owner: User, path: str, ended_at: datetime | None, is_reused: bool) -> Output:
    """A file that has been written since the job ended is no longer that job's."""
    name, cluster = posixpath.basename(path), people.cluster_for(owner, course.cluster)
    try:
        if cluster is None:
            raise Refused(_("Its owner no longer has access to the cluster."))
        place = Place(owner, cluster)
        with place.open(name) as disk:
            entry = find(disk, path)
        if entry is None or not entry.is_file:
            raise Refused(_("There is no such file. It was moved, or the job wrote elsewhere."))
        if is_reused or (ended_at and entry.modified > (ended_at + LATE_WRITES).timestamp()):
            raise Refused(_("The file may hold what another job wrote, so it is not shown."))
        tail = place.run(f'tail -c {TAIL_BYTES} -- "$1"', path).stdout
    except SchedulerError as error:
        return Output(name, problem=str(error))
    return Output(name, terminal.render(tail, terminal.Style())[0])
