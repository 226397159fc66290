"""Store the outcome of each grading job that has ended, and put back what the cluster has failed."""

from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from clusters import gpus
from clusters.ledger.prices import Prices
from clusters.site import Cluster
from core import clock
from courses import members, rights
from courses.grading import folders, graders, outcomes
from courses.models import Course, CourseGrading, Grader, GradingRun, Submission
from courses.models.grading import Retried
from jobs.models import Job
from schedulers.types import LIVE_STATES, State

FIRST_RETRY, LAST_RETRY = timedelta(seconds=10), timedelta(minutes=30)
FAULTS_BEFORE_NOTICE, NOTICE_EVERY = 3, timedelta(hours=6)
REPORT_DELAY = timedelta(seconds=70)  # NFS may hide a new file from the login node for a minute.
_HAS_ENDED = ~Q(job__state__in=LIVE_STATES)


def ended_runs() -> QuerySet[GradingRun]:
    return GradingRun.objects.filter(_HAS_ENDED, state=GradingRun.State.RUNNING)


def ended_preparations() -> QuerySet[Grader]:
    return Grader.objects.filter(_HAS_ENDED, state=Grader.State.PREPARING)


def collect(cluster: Cluster, course: Course) -> None:
    for grader in ended_preparations().filter(assignment__course=course).select_related("job"):
        _collect(cluster, course, grader)
    for run in ended_runs().filter(submission__assignment__course=course).select_related("job", "submission"):
        _collect(cluster, course, run)


def tell_staff(course: Course, fault: str) -> None:
    """Tell the instructors that the cluster holds grading up, unless they were told lately."""
    state = CourseGrading.objects.filter(course=course)
    if clock.age(state.values_list("told_at", flat=True).first()) > NOTICE_EVERY:
        state.update(told_at=timezone.now())
        body = _("No hand-in is lost, and it is tried again by itself. Pass the cause on to an admin: %s") % fault
        members.notify_instructors(course, _("Grading is held up in %s") % course, body)


def _collect(cluster: Cluster, course: Course, work: Grader | GradingRun) -> None:
    job = work.job
    report, log = folders.report(cluster, job) if job and job.remote_id else (None, "")
    if job and report is None and job.state == State.COMPLETED and clock.age(job.ended_at) < REPORT_DELAY:
        return
    with transaction.atomic():
        rights.locked(course)
        row: QuerySet[Any] = type(work).objects.filter(pk=work.pk, state=work.state, job=job)
        if not row.exists():  # Staff have changed the grader meanwhile.
            return
        try:
            if job is None:
                raise outcomes.ClusterFault(_("Its job is no longer on record."))
            if isinstance(work, Grader):
                _store_preparation(course, work, outcomes.of_preparation(job, report, log))
            else:
                _store_run(cluster, work, job, report, log)
        except outcomes.ClusterFault as fault:
            row.update(**_retry_fields(work, str(fault)))
            if work.faults + 1 >= FAULTS_BEFORE_NOTICE:
                tell_staff(course, str(fault))
        is_run = isinstance(work, GradingRun)
        graders.announce(course.pk, Submission.objects.filter(runs=work.pk) if is_run else None)


def _store_preparation(course: Course, grader: Grader, fields: dict[str, Any]) -> None:
    is_broken = fields["state"] == Grader.State.BROKEN
    Grader.objects.filter(pk=grader.pk).update(**fields, folder="" if is_broken else grader.folder)
    if is_broken:
        body = _("%s Hand-ins wait until you save the grader again.") % fields["fault"]
        members.notify_instructors(course, _("The grader of %s does not work") % grader.assignment, body)


def _store_run(cluster: Cluster, run: GradingRun, job: Job, report: outcomes.Report | None, log: str) -> None:
    grader = Grader.objects.get(assignment=run.submission.assignment_id)
    if report and report.get("is_unprepared") and not (grader.job and grader.job.created_at > job.created_at):
        Grader.objects.filter(pk=grader.pk).update(state=Grader.State.WAITING, folder="")
    fields = outcomes.of_run(job, report, log, grader)
    held = [kind for record in job.statuses for kind in Prices(cluster).identify(record).gpus]
    gpu_type = (held[0] or gpus.UNTYPED)[:64] if held else ""
    before = run.submission.runs.exclude(state__in=GradingRun.OPEN).last()
    # A hand-in that only a mended grader can grade was not at fault.
    was_wronged = before and before.state == GradingRun.State.FAILED and before.grader_version != run.grader_version
    if was_wronged and fields["state"] == GradingRun.State.GRADED:
        Submission.objects.filter(pk=run.submission_id).update(uses_attempt=False)
    GradingRun.objects.filter(pk=run.pk).update(**fields, gpu_type=gpu_type, ended_at=timezone.now())


def _retry_fields(work: Retried, fault: str) -> dict[str, Any]:
    pause = min(FIRST_RETRY * 2 ** min(work.faults, 12), LAST_RETRY)
    return {"state": "waiting", "fault": fault[:1000], "faults": work.faults + 1, "retry_at": timezone.now() + pause}
