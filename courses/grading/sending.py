"""Start the job that prepares a grader, or that grades one hand-in. `jobs` sends it once, and follows it."""

import json

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts.models import User
from clusters import gpus
from clusters.site import Cluster
from courses import rights
from courses.grading import folders, graders, metadata, otter, terms
from courses.handin import copies
from courses.models import Grader, GraderZip, GradingRun, Submission
from jobs import submission
from jobs.models import Job
from schedulers.slurm.render import Recipe, render
from schedulers.types import Purpose

SETUP_MINUTES, CHECK_MINUTES = 60, 5


def prepare(cluster: Cluster, user: User, grader: Grader) -> None:
    course = grader.assignment.course
    wanted = SETUP_MINUTES if grader.runs_setup or grader.environment else CHECK_MINUTES
    minutes = min(wanted, terms.longest(course, grader.partition) or wanted)
    plan = _plan(cluster, grader, max(minutes - terms.SPARE_MINUTES, 1), prepared="")
    archive = GraderZip.objects.filter(grader=grader).values_list("archive", flat=True).first() or b""
    folder = folders.fill(cluster, user.cluster_username, grader.assignment, plan | {"work.zip": bytes(archive)})
    with transaction.atomic():
        if (same := _if_unchanged(grader)).exists():
            job = _request(cluster, user, grader, folder, "prepare", minutes)
            same.update(state=Grader.State.PREPARING, job=job, folder=folder)
            graders.announce(course.pk)


def grade(cluster: Cluster, user: User, grader: Grader, run: GradingRun) -> None:
    if (archive := copies.archive_of(run.submission)) is None:
        _give_up(grader, run)
        return
    contents = {"work.zip": archive, "metadata.json": json.dumps(metadata.of(run.submission)).encode()}
    notebook = otter.notebook_to_grade(grader.assignment, archive)
    contents |= _plan(cluster, grader, grader.minutes, prepared=grader.folder, notebook=notebook)
    folder = folders.fill(cluster, user.cluster_username, grader.assignment, contents)
    with transaction.atomic():
        waiting = GradingRun.objects.filter(pk=run.pk, state=GradingRun.State.WAITING)
        if _if_unchanged(grader).exists() and waiting.exists():
            job = _request(cluster, user, grader, folder, "grade", terms.job_minutes(grader))
            waiting.update(
                state=GradingRun.State.RUNNING, job=job, sent_at=timezone.now(), grader_version=grader.version
            )
            graders.announce(grader.assignment.course_id, Submission.objects.filter(pk=run.submission_id))


def _give_up(grader: Grader, run: GradingRun) -> None:
    """End a run whose hand-in has outlived its files. A result that it has already stays."""
    waiting = GradingRun.objects.filter(pk=run.pk, state=GradingRun.State.WAITING)
    waiting.filter(is_regrade=True).delete()
    reason = _("The portal no longer keeps its files.")
    waiting.update(state=GradingRun.State.FAILED, reason=reason, fault="", ended_at=timezone.now())
    graders.announce(grader.assignment.course_id, Submission.objects.filter(pk=run.submission_id))


def _if_unchanged(grader: Grader) -> QuerySet[Grader]:
    """Lock the course, and select the grader unless staff have changed it while the files were being sent."""
    rights.locked(grader.assignment.course)
    return Grader.objects.filter(pk=grader.pk, version=grader.version, state=grader.state)


def _plan(cluster: Cluster, grader: Grader, minutes: int, *, prepared: str, notebook: str = "") -> dict[str, bytes]:
    space = grader.assignment.course.space
    materials = space.materials if space else ""
    plan = {
        "prepared": prepared,  # With none, the job prepares its own folder.
        "notebook": notebook,
        "materials": materials,
        "environment": f"{materials or 'materials'}/{grader.environment}" if grader.environment else "",
        "runs_setup": grader.runs_setup,
        "paths": cluster.grading.paths,
        "seconds": 60 * minutes,
        "cpus": grader.cpus,
        "scratch_mib": grader.memory_mib // 2,
    }
    return {"plan.json": json.dumps(plan).encode()}


def _request(cluster: Cluster, user: User, grader: Grader, folder: str, verb: str, minutes: int) -> Job:
    recipe = Recipe(
        f"exec python3 -I {folders.PROGRAM}",
        name=f"{verb}-{grader.assignment.slug}",
        partition=grader.partition,
        account=grader.assignment.course.account,
        gpu_type="" if grader.gpu_type == gpus.UNTYPED else grader.gpu_type,
        gpus=int(bool(grader.gpu_type)),
        cpus=grader.cpus,
        memory_mib=grader.memory_mib,
        minutes=minutes,
        stdout=folders.LOG,
    )
    return submission.request_as_service(user, cluster, render(recipe), folder, Purpose.GRADING)
