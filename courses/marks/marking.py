"""Change marks, choose how they are worked out, and release them."""

import hashlib
import math
from typing import Any

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.db.models import Max
from django.http import Http404
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import audit
from accounts.models import User
from accounts.notices import notify_many
from core import live
from core.live import topics
from courses import rights
from courses.lti import syncing
from courses.marks import results, sheet
from courses.marks.sheet import Line
from courses.models import Assignment, GradingRun, Leaderboard, Mark, Marking, Member
from courses.rights import Seat

GIVEN = ("adjustment", "by_hand", "takes_penalty", "comment")
SETTINGS = ("counts", "full_score", "missing_is_zero")
STALE = "stale"  # This is the code of the error for a mark that is no longer as its marker saw it.


def line_of(task: Assignment, student: Member) -> Line:
    return sheet.lines([task], [student])[0]


def co_authors(line: Line) -> list[Line]:
    """Return the lines of the other students whose newest hand-in is this student's too."""
    if line.newest is None or len(line.newest.author_ids) < 2:
        return []
    others = results.students_of(line.task.course).filter(pk__in=line.newest.author_ids).exclude(pk=line.member.pk)
    found = sheet.lines([line.task], list(others))
    return [other for other in found if other.newest and other.newest.submission == line.newest.submission]


def version(line: Line) -> str:
    """Return a word that changes when staff change this mark, or when its student hands in again."""
    facts = (line.member.pk, line.newest and line.newest.submission.pk, [getattr(line.mark, name) for name in GIVEN])
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


@transaction.atomic
def give(
    seat: Seat,
    task: Assignment,
    student: Member,
    changes: dict[str, Any],
    *,
    to_team: bool = False,
    seen: list[str] | None = None,
) -> None:
    """Change what `changes` has of GIVEN. `seen`, if given, must have the `version` of each mark that it is for."""
    if not seat.is_staff:
        raise PermissionDenied
    line = line_of(task := _locked(task), student)
    chosen = [line, *co_authors(line)] if to_team else [line]
    if seen is not None and any(version(each) not in seen for each in chosen):
        message = _("Nothing was saved, because the mark has changed or a new hand-in has come since you read it.")
        raise ValidationError(message, code=STALE)
    is_judged = bool({"adjustment", "by_hand"} & set(changes))  # A comment alone does not vouch for a newer hand-in.
    for each in chosen:
        before = {name: getattr(each.mark, name) for name in GIVEN}
        after = before | changes
        _check(each, after)
        if after == before and not (is_judged and each.status == sheet.Status.OUTDATED):
            continue
        stamp: dict[str, Any] = {"marker": seat.user, "changed_at": timezone.now()}
        if is_judged:
            stamp["covers_until"] = each.newest and each.newest.submission.handed_in_at
        Mark.objects.update_or_create(assignment=task, student=each.member.user, defaults=after | stamp)
        who = each.member.email or f"member {each.member.pk}"
        record(seat, "mark.changed", task, f"for {who}: {differences(before, after) or 'kept for a new hand-in'}")


@transaction.atomic
def set_up(seat: Seat, task: Assignment, changes: dict[str, Any]) -> None:
    """Change what `changes` has of SETTINGS."""
    require_instructor(seat)
    task = _locked(task)
    marking = task.marking = sheet.marking_of(task)
    before = {name: getattr(marking, name) for name in SETTINGS}
    if changed := differences(before, before | changes):
        vars(marking).update(changes)
        if marking.released_at:
            _check_scale(task)
        marking.save()
        record(seat, "marks.set_up", task, changed)


@transaction.atomic
def set_released(seat: Seat, task: Assignment, is_released: bool) -> None:
    """Release the marks, or take the release back. Students are told of the first release only."""
    require_instructor(seat)
    task = _locked(task)
    marking = sheet.marking_of(task)
    if is_released == bool(marking.released_at):
        return
    if is_released and not task.course.assignments.open_to_students().filter(pk=task.pk).exists():
        raise ValidationError(_("Students cannot see this assignment. It must be published and have opened first."))
    if is_released:
        _check_scale(task)
    if not marking.is_announced:
        students = User.objects.filter(pk__in=results.students_of(task.course).values("user"), is_active=True)
        subject = _("Marks are out for %(task)s in %(course)s") % {"task": task, "course": task.course}
        path = reverse("courses:marks", args=[task.course_id, task.pk])
        notify_many(students, subject, _("Sign in to see yours."), path=path)
    marking.released_at, marking.is_announced = timezone.now() if is_released else None, True
    marking.save()
    record(seat, "marks.released" if is_released else "marks.taken_back", task)


def scale_doubt(task: Assignment) -> str:
    """Say why the grader's points cannot be taken for the assignment's, if staff have not given its full score."""
    if sheet.marking_of(task).full_score:
        return ""
    points = task.rules.points
    for run in _best_runs(task):
        total = sum(test.get("max_score") or 0 for test in (run.results or {}).get("tests") or [])
        if not (math.isclose(total, points) if total else (run.score or 0) <= points):
            return _(
                "The grader gives up to %(total)g, but the assignment has %(points)g points. Set the grader's full "
                "score: %(total)g to scale its scores to the assignment, or %(points)g to take them as they are. If "
                "the grader has changed since, regrade all hand-ins instead."
            ) % {"total": total or run.score, "points": points}
    return ""


def copy_settings(old: Assignment, new: Assignment) -> None:
    """Copy how an assignment is marked and ranked, but no mark, release or name."""
    if marking := Marking.objects.filter(assignment=old).values(*SETTINGS).first():
        Marking.objects.create(assignment=new, **marking)
    if board := Leaderboard.objects.filter(assignment=old).first():
        board.assignment = new
        board.save(force_insert=True)


def require_instructor(seat: Seat) -> None:
    if not (seat.is_staff and seat.leads):
        raise PermissionDenied


def record(seat: Seat, action: str, task: Assignment, detail: str = "") -> None:
    """Audit a change and tell open pages. It is filed under its maker, as a student can export what is under them."""
    audit.record(action, seat.user, seat.user, f"{task} in {task.course} {detail}".strip())
    live.announce(topics.assignment(task.pk))
    syncing.marks_changed(task.course_id)


def differences(before: dict[str, Any], after: dict[str, Any]) -> str:
    changed = [name for name in before if before[name] != after[name]]
    return ", ".join(name if name == "comment" else f"{name} from {before[name]} to {after[name]}" for name in changed)


def _locked(task: Assignment) -> Assignment:
    """Wait for the course's other changes, and return the assignment as it then is."""
    found = sheet.marked_tasks(rights.locked(task.course)).filter(pk=task.pk).first()
    if found is None:
        raise Http404
    return found


def _best_runs(task: Assignment) -> list[GradingRun]:
    """Return the best run of each version of the grader that marks rest on. It has got through the most tests.

    A trial shows a version's scale as well as any hand-in does. With no student's result, the present version counts.
    """
    runs = GradingRun.objects.filter(submission__assignment=task).exclude(state__in=GradingRun.OPEN)
    scored = runs.filter(state=GradingRun.State.GRADED, score__isnull=False)
    latest = runs.filter(submission__is_trial=False).order_by().values("submission").annotate(last=Max("pk"))
    used = scored.filter(pk__in=latest.values("last")).order_by("grader_version")
    versions = list(used.values_list("grader_version", flat=True).distinct())
    if not versions and results.has_grader(task):
        versions = [task.grader.version]
    best = (scored.filter(grader_version=version).order_by("-score", "-pk").first() for version in versions)
    return [run for run in best if run]


def _check_scale(task: Assignment) -> None:
    """Let no mark out while a score of 9 could mean 9 of 10 as well as 9 of 100."""
    if doubt := scale_doubt(task):
        raise ValidationError(doubt)
    if results.has_grader(task) and not (sheet.marking_of(task).full_score or _best_runs(task)):
        raise ValidationError(_("Nothing is graded yet, so the grader's scale is not known. Set its full score first."))


def _check(line: Line, given: dict[str, Any]) -> None:
    by_hand, adjustment, most = given["by_hand"], given["adjustment"], 2 * line.out_of
    if by_hand is not None and adjustment:
        raise ValidationError(_("Give an adjustment or a mark by hand, but not both."))
    if adjustment and not (line.hand_ins and (results.has_grader(line.task) or line.score is not None)):
        raise ValidationError(_("There is no score from a grader to adjust. Give a mark by hand."))
    if by_hand is not None and not 0 <= by_hand <= most:
        raise ValidationError(_("A mark by hand must be from 0 to %g, which is twice the full mark.") % most)
    if abs(adjustment) > most:
        raise ValidationError(_("An adjustment can add or take at most %g, which is twice the full mark.") % most)
