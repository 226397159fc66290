"""Work out marks. None is stored, so a regrade, an extension or a changed rule shows at once, everywhere."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from django.db import models
from django.db.models import QuerySet
from django.utils.functional import cached_property
from django.utils.translation import gettext_lazy as _

from courses.handin import lateness
from courses.handin.rules import visible_assignments
from courses.marks import results
from courses.marks.results import HandIn
from courses.models import Assignment, Course, Mark, Marking, Member
from courses.models.teaching import AssignmentQuerySet
from courses.rights import Seat

FEW = 200  # With more students than this, reading the whole class's rows is quicker than naming each student.


class Status(models.TextChoices):
    MARKED = "marked", _("Marked")
    WAITING = "waiting", _("Being graded")
    FAILED = "failed", _("Grading failed")
    UNMARKED = "unmarked", _("To be marked")
    OUTDATED = "outdated", _("To be marked again")
    MISSING = "missing", _("Not handed in")


NEED_STAFF = (Status.FAILED, Status.UNMARKED, Status.OUTDATED)


@dataclass(frozen=True)
class Line:
    """A line is one student's mark for one assignment. It has points only when nothing about it is still open."""

    task: Assignment
    marking: Marking
    member: Member
    hand_ins: list[HandIn]  # The oldest is first.
    penalties: dict[HandIn, float]  # It has those that may count, in the same order.
    mark: Mark
    has_time_left: bool  # It is worked out only where a missing hand-in gives 0.

    @property
    def out_of(self) -> float:
        return self.task.rules.points

    @property
    def newest(self) -> HandIn | None:
        return self.hand_ins[-1] if self.hand_ins else None

    @cached_property
    def counted(self) -> HandIn | None:
        """Return the hand-in that counts, or the one that keeps the mark open."""
        latest = next(reversed(self.penalties), None)
        if self.marking.counts == Marking.Counts.LATEST:
            return latest
        scored = [each for each in self.penalties if each.score is not None]
        best = max(scored, key=self._after_penalty, default=latest)
        if self.mark.by_hand is not None:  # It waits for no grading.
            return best
        skips_failed = self.marking.counts == Marking.Counts.BEST_GRADED
        waiting = [each for each in self.penalties if each.is_waiting]
        unscored = [each for each in self.penalties if each.score is None and not (skips_failed and each.has_failed)]
        return next(reversed(waiting or unscored), best)

    @property
    def handed_in_at(self) -> datetime | None:
        return self.counted.submission.handed_in_at if self.counted else None

    @property
    def score(self) -> float | None:
        """Return the grader's own score."""
        return None if self.counted is None or self.counted.is_waiting else self.counted.score

    @property
    def scaled(self) -> float | None:
        """Return the grader's score in the assignment's points."""
        return None if self.score is None else self._scale(self.score)

    @property
    def penalty(self) -> float:
        """Return the part of the mark, from 0 to 1, that lateness takes."""
        is_waived = self.mark.by_hand is not None and not self.mark.takes_penalty
        return 0 if self.counted is None or is_waived else self.penalties[self.counted]

    @cached_property
    def status(self) -> Status:
        if self.mark.by_hand is not None:
            return Status.OUTDATED if self._came_after_marking(self.newest) else Status.MARKED
        if self.counted is None:
            return Status.MARKED if self.marking.missing_is_zero and not self.has_time_left else Status.MISSING
        if self.counted.is_waiting:
            return Status.WAITING if results.has_grader(self.task) else Status.UNMARKED
        if self.score is None:
            return Status.FAILED if self.counted.has_failed else Status.UNMARKED
        return Status.OUTDATED if self.mark.adjustment and self._came_after_marking(self.counted) else Status.MARKED

    @cached_property
    def points(self) -> float | None:
        if self.status != Status.MARKED:
            return None
        earned = self.scaled if self.mark.by_hand is None else self.mark.by_hand
        return round(max((earned or 0) * (1 - self.penalty) + self.mark.adjustment, 0.0), 2)

    def _scale(self, score: float) -> float:
        full = self.marking.full_score
        return max(score * self.out_of / full if full else score, 0)

    def _after_penalty(self, hand_in: HandIn) -> float:
        return self._scale(hand_in.score or 0) * (1 - self.penalties[hand_in])

    def _came_after_marking(self, hand_in: HandIn | None) -> bool:
        until = self.mark.covers_until
        return hand_in is not None and (until is None or hand_in.submission.handed_in_at > until)


def marked_tasks(course: Course) -> AssignmentQuerySet:
    return course.assignments.filter(rules__isnull=False).select_related("template", "rules", "marking", "grader")


def tasks_open_to(seat: Seat) -> QuerySet[Assignment]:
    return visible_assignments(seat).select_related("rules", "marking", "grader", "leaderboard")


def marking_of(task: Assignment) -> Marking:
    return getattr(task, "marking", None) or Marking(assignment_id=task.pk)


def lines(tasks: Collection[Assignment], students: Collection[Member]) -> list[Line]:
    """Return a line for each student and each of these assignments, which must have rules, student by student."""
    is_few, markings = len(students) <= FEW, {task.pk: marking_of(task) for task in tasks}
    own: dict[tuple[int, int], list[HandIn]] = defaultdict(list)
    for hand_in in results.hand_ins(tasks, students if is_few else None):
        for author_id in hand_in.author_ids:
            own[hand_in.submission.assignment_id, author_id].append(hand_in)
    may_count = {key: _may_count(markings[key[0]], found) for key, found in own.items()}
    assessed = results.lateness_of(hand_in for found in may_count.values() for hand_in in found)
    not_due = {task.pk: lateness.with_time_left(task.rules) for task in tasks if markings[task.pk].missing_is_zero}

    def penalties(task: Assignment, student: Member) -> dict[HandIn, float]:
        """One from after the closing time earns nothing, so it takes no other's place."""
        late = {each: assessed[each.submission.pk, student.pk] for each in may_count.get((task.pk, student.pk), [])}
        in_time = {each: found for each, found in late.items() if not found.is_after_closing}
        return {each: found.penalty for each, found in (in_time or late).items()}

    given = Mark.objects.filter(assignment__in=tasks)
    given = given.filter(student__in=[student.user_id for student in students]) if is_few else given
    marks: dict[tuple[int, int | None], Mark] = {(mark.assignment_id, mark.student_id): mark for mark in given}
    untouched = Mark()
    return [
        Line(
            task,
            markings[task.pk],
            student,
            own.get((task.pk, student.pk), []),
            penalties(task, student),
            marks.get((task.pk, student.user_id), untouched),
            student.pk in not_due.get(task.pk, ()),
        )
        for student in students
        for task in tasks
    ]


def of_class(task: Assignment) -> list[Line]:
    return lines([task], list(results.students_of(task.course)))


def _may_count(marking: Marking, found: list[HandIn]) -> list[HandIn]:
    return found[-1:] if marking.counts == Marking.Counts.LATEST and not found[-1].submission.is_in_doubt else found
