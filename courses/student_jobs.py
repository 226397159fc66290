"""Fetch what a course's staff may read: the scripts and output of jobs charged to it."""

import posixpath
from copy import copy
from dataclasses import dataclass
from typing import Any

from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from accounts import people
from accounts.models import User
from clusters import snapshots
from clusters.models import PastRun
from courses.models import Course
from jobs import logs, retrying, terminal
from jobs.models import MARKER_PREFIX, Job, JobQuerySet
from jobs.secrets import hiding
from jobs.shell import opening
from schedulers.errors import Refused, SchedulerError
from schedulers.slurm import filenames, script
from schedulers.types import JobStatus, Purpose
from workspace.files.place import Place, find

TAIL_BYTES = 64 * 1024


@dataclass(frozen=True)
class Output:
    path: str
    html: str = ""
    problem: str = ""


def charged_jobs(course: Course) -> JobQuerySet:
    """Return the jobs that the scheduler has charged to the course. One that names it and is refused is not one."""
    jobs = Job.with_shell.exclude(purpose=Purpose.GRADING)  # These are on the page of their grader.
    return jobs.filter(cluster=course.cluster, account=course.account, created_at__gte=course.counts_from)


def shell_runs(course: Course) -> QuerySet[PastRun]:
    runs = PastRun.objects.filter(cluster=course.cluster, account=course.account, ended_at__gte=course.counts_from)
    runs = runs.exclude(user=course.grader_login) if course.grader_login else runs  # Slurm may not keep the comment.
    return runs.exclude(status__comment__icontains=MARKER_PREFIX).order_by("-ended_at")


def job_page(course: Course, job: Job, task: str) -> dict[str, Any]:
    """Return what staff see of a job. Of a sweep that is the task asked for, or else the one that was diagnosed."""
    job = opening.opened(job)
    task = logs.task_to_show(job, task)
    diagnosis = job.task_diagnoses.get(task, job.diagnosis)
    quoted = logs.logs_of(job, diagnosis.get("task", "")).values() if diagnosis else ()
    if any(log.is_fixed and (log.is_appended or _is_shared_outside(course, log)) for log in quoted):
        diagnosis = diagnosis | {"evidence": []}  # Its lines may be another job's.
    masker = hiding.best_masker(job)
    if diagnosis:  # A secret may have been stored since it was made.
        diagnosis = diagnosis | {"evidence": list(map(masker.mask, diagnosis["evidence"]))}
    masked = copy(job)
    masked.script = masker.mask(job.script)  # A sweep's values are read from it too.
    return {
        "job": job,
        "script": masked.script,
        "task": task,
        "tasks": retrying.tasks(masked),
        "diagnosis": diagnosis,
        "outputs": _output_of_job(course, job, task),
    }


def _output_of_job(course: Course, job: Job, task: str) -> list[Output]:
    found = logs.logs_of(job, task).values()
    if not job.supports.log_files:
        return [_read_log(log) for log in found]
    if job.config and people.login_name(job.owner, job.config) != job.login:
        return [
            Output(posixpath.basename(log.path), problem=_("Its Unix account is no longer theirs.")) for log in found
        ]
    return [_read_file(course, job.owner, log.path, log.run, _may_hold_other_output(course, log)) for log in found]


def output_of_run(course: Course, run: PastRun) -> list[Output]:
    """Return a run's output. Accounting does not say where it went, so only Slurm's usual name is tried."""
    owner, status = people.with_login(run.user), snapshots.STATUS.validate_python(run.status)
    if owner is None or status.started_at is None:
        return []
    request = script.parse("#!/bin/sh\n" + "#SBATCH --array=0\n" * bool(status.task))
    return [_read_file(course, owner, filenames.output_paths(request, status)[0], status, False)]


def _may_hold_other_output(course: Course, log: logs.Log) -> bool:
    """Say whether a job that is not the course's may have written to the same file, which staff must not read."""
    if log.is_fixed and log.is_appended:  # It may go on from what any earlier job wrote.
        return True
    others = _jobs_outside(course, log.job).with_known_logs()
    later = others.filter(started_at__gte=log.job.started_at).order_by("started_at")[:50]
    if log.path in {other.path for job in later for other in logs.logs_of(job).values()}:
        return True
    return log.is_overwritten(0) or _is_shared_outside(course, log)


def _is_shared_outside(course: Course, log: logs.Log) -> bool:
    if log.job.from_shell and log.is_fixed and log.run:  # Where an unopened job beside it writes is not known.
        beside = Q(ended_at=None) | Q(ended_at__gt=log.run.started_at)
        unopened = _jobs_outside(course, log.job).filter(from_shell=True, origin__isnull=True)
        if unopened.filter(beside, started_at__lte=logs.last_write(log.run)).exists():
            return True
    return any(run.account != course.account for run in log.other_writers())


def _jobs_outside(course: Course, job: Job) -> JobQuerySet:
    return Job.with_shell.filter(owner=job.owner_id, cluster=job.cluster).exclude(account=course.account)


def _read_log(log: logs.Log) -> Output:
    try:
        chunk = log.read(0, TAIL_BYTES, follow=True)
    except SchedulerError as error:
        return Output(log.path, problem=str(error))
    if chunk is None:
        return Output(log.path, problem=_("The cluster no longer has this log."))
    tail = hiding.best_masker(log.job).mask_tail(chunk.data, is_cut=chunk.start > 0)
    return Output(log.path, terminal.render(tail, terminal.Style())[0])


def _read_file(course: Course, owner: User, path: str, run: JobStatus | None, is_reused: bool) -> Output:
    """Read the end of a log. A file that has been written since the job ended is no longer that job's."""
    name, cluster = posixpath.basename(path), people.cluster_for(owner, course.cluster)
    try:
        if cluster is None:
            raise Refused(_("Its owner no longer has access to the cluster."))
        place = Place(owner, cluster)
        with place.open(name) as disk:
            entry = find(disk, path)
        if entry is None or not entry.is_file:
            raise Refused(_("There is no such file. It was moved, or the job wrote elsewhere."))
        if is_reused or (run and entry.modified > logs.last_write(run).timestamp()):
            raise Refused(_("The file may hold what another job wrote, so it is not shown."))
        tail = place.run(f'tail -c {TAIL_BYTES} -- "$1"', path).stdout
        tail = hiding.masker_of(owner, cluster, is_expected=True).mask_tail(tail, is_cut=len(tail) == TAIL_BYTES)
    except SchedulerError as error:
        return Output(name, problem=str(error))
    return Output(name, terminal.render(tail, terminal.Style())[0])
