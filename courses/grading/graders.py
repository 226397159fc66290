"""Save, remove and copy an assignment's grader, and have hand-ins graded again."""

from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import audit
from accounts.models import User
from core import live
from core.dispatch import enqueue
from core.live import topics
from courses import members, rights
from courses.grading import terms
from courses.grading.packing import Packed
from courses.models import Assignment, Course, Grader, GraderZip, GradingRun, Submission
from jobs import cancelling
from jobs.models import Job, JobQuerySet

SETTINGS = ("partition", "gpu_type", "cpus", "memory_mib", "minutes", "environment", "runs_setup", "at_once")
_FROM_ZIP = ("file_name", "has_setup", "gives_time", "gives_figure")


@transaction.atomic
def save(
    assignment: Assignment, by: User, settings: dict[str, Any], packed: Packed | None = None, *, is_first: bool = False
) -> Grader:
    """Store the grader, with a new zip if one is given. Results stay as they are until staff regrade.

    With `is_first`, the caller knows of no grader, so none is overwritten.
    """
    course = _open(assignment)
    grader = Grader.objects.filter(assignment=assignment).first() or Grader(assignment=assignment, version=0)
    if not (grader.pk or packed):
        raise ValidationError(_("Choose the grader's zip."))
    if grader.pk and is_first:
        raise ValidationError(_("Someone has uploaded a grader meanwhile. To replace it, choose your zip again."))
    changed = {name for name, value in settings.items() if getattr(grader, name) != value}
    if packed and not GraderZip.objects.filter(grader=grader.pk, archive=packed.archive).exists():
        changed.add("zip")
    vars(grader).update(settings, **{name: getattr(packed, name) for name in _FROM_ZIP if packed})
    _check(course, grader)
    if is_another := bool(changed - {"at_once"}):
        grader.version += 1
        _call_back(_runs(assignment).filter(state=GradingRun.State.RUNNING))
    if changed & {"zip", "environment", "runs_setup"} or (is_another and grader.state == Grader.State.PREPARING):
        _cancel(Job.objects.filter(pk__in=Grader.objects.filter(assignment=assignment).values("job")))
        grader.state = Grader.State.WAITING
    if grader.state in (Grader.State.WAITING, Grader.State.BROKEN):
        grader.state, grader.folder, grader.setup_output = Grader.State.WAITING, "", ""
        grader.fault, grader.faults, grader.retry_at = "", 0, timezone.now()
    grader.save()
    if packed:
        GraderZip.objects.update_or_create(grader=grader, defaults={"archive": packed.archive})
    _runs(assignment).filter(state=GradingRun.State.WAITING).update(retry_at=timezone.now())
    _record("grader.saved", by, assignment, ", ".join(sorted(changed)) or "no change")
    return grader


@transaction.atomic
def remove(assignment: Assignment, by: User) -> None:
    """Remove the grader and what waits for it. The results that it gave stay."""
    rights.locked(assignment.course)
    unfinished, grader = (
        _runs(assignment).filter(state__in=GradingRun.OPEN),
        Grader.objects.filter(assignment=assignment),
    )
    _call_back(unfinished)
    _cancel(Job.objects.filter(pk__in=grader.values("job")))
    unfinished.delete()
    if grader.delete()[0]:
        _record("grader.removed", by, assignment)


@transaction.atomic
def regrade(assignment: Assignment, by: User, only: Submission | None = None, *, gives_back: bool = False) -> int:
    """Have every hand-in, or one, graded again, and return how many. With `gives_back`, they use no attempt."""
    _open(assignment)
    if not Grader.objects.filter(assignment=assignment).exists():
        raise ValidationError(_("This assignment has no grader. Upload one first."))
    runs = _runs(assignment).filter(**{"submission": only} if only else {})
    if runs.filter(submission__copy=None).exists() and not (runs := runs.exclude(submission__copy=None)).exists():
        raise ValidationError(_("The portal no longer keeps the files that were handed in, so the results stay."))
    runs.filter(state=GradingRun.State.WAITING, faults__gt=0).update(retry_at=timezone.now())
    chosen = Submission.objects.filter(pk__in=runs.values("submission"))
    given_back = chosen.filter(uses_attempt=True).update(uses_attempt=False) if gives_back else 0
    settled = chosen.exclude(runs__state__in=GradingRun.OPEN).values_list("pk", flat=True)
    count = len(GradingRun.objects.bulk_create(GradingRun(submission_id=key, is_regrade=True) for key in settled))
    if count or given_back:
        which = f"hand-in {only.pk}" if only else f"{count} hand-ins"
        _record("grader.regraded", by, assignment, f"{which}, {given_back} attempts given back")
        announce(assignment.course_id, chosen)
    return count


def copy(old: Assignment, new: Assignment) -> None:
    for stored in GraderZip.objects.filter(grader__assignment=old).select_related("grader"):
        kept = {name: getattr(stored.grader, name) for name in (*SETTINGS, *_FROM_ZIP)}
        GraderZip.objects.create(grader=Grader.objects.create(assignment=new, **kept), archive=stored.archive)


def announce(course_id: int, submissions: QuerySet[Submission] | None = None) -> None:
    """Tell the staff's open pages, and those of these hand-ins' authors."""
    authors = () if submissions is None else submissions.order_by().values_list("authors__user", flat=True).distinct()
    live.announce(topics.grading(course_id), *(topics.person(author) for author in authors if author))


def _open(assignment: Assignment) -> Course:
    course = members.open_course(assignment.course)
    if reason := terms.why_not(course):
        raise ValidationError(reason)
    return course


def _check(course: Course, grader: Grader) -> None:
    if (longest := terms.longest(course, grader.partition)) and terms.job_minutes(grader) > longest:
        most = max(longest - terms.SPARE_MINUTES, 0) // grader.programs
        raise ValidationError(_("A job of this course cannot run that long there. Give at most %d minutes.") % most)
    if grader.environment and not (course.space and course.space.materials):
        raise ValidationError(_("The course has no materials yet, so they hold no environment. Leave that empty."))
    if grader.runs_setup and not grader.has_setup:
        raise ValidationError(_("The zip has no setup.sh to run. Add one, or clear that box."))


def _runs(assignment: Assignment) -> QuerySet[GradingRun]:
    return GradingRun.objects.filter(submission__assignment=assignment)


def _call_back(runs: QuerySet[GradingRun]) -> None:
    _cancel(Job.objects.filter(pk__in=runs.values("job")))
    runs.update(state=GradingRun.State.WAITING, job=None)


def _cancel(jobs: JobQuerySet) -> None:
    cancelling.ask_to_cancel(jobs, why=_("Its grader has changed."))


def _record(action: str, by: User, assignment: Assignment, detail: str = "") -> None:
    course = assignment.course
    audit.record(action, by, course.lead, ": ".join(filter(None, [str(course), str(assignment), detail])))
    announce(course.pk)
    enqueue("keep_grading")
