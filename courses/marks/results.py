"""Read hand-ins with what their grading gave, in a few queries for any number of them."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple
from uuid import UUID

from django.db.models import QuerySet

from core.live import topics
from courses.handin import lateness
from courses.models import Assignment, Course, GradingRun, Member, Submission

_UNDER_WAY = (GradingRun.State.WAITING, GradingRun.State.RUNNING)
_SETTLED = (GradingRun.State.GRADED, GradingRun.State.FAILED)


class Result(NamedTuple):
    """These are the columns of a run, without the grader's output, which can be large."""

    id: int
    state: str
    score: float | None
    figure: float | None
    seconds: float | None
    gpu_type: str


@dataclass(eq=False)
class HandIn:
    submission: Submission
    author_ids: list[int]
    result: Result | None = None  # This is from the latest run that is graded or failed.
    is_waiting: bool = False  # It has yet to be frozen or graded, or is being graded again.

    @property
    def has_failed(self) -> bool:
        return bool(self.result and self.result.state == GradingRun.State.FAILED)

    @property
    def score(self) -> float | None:
        return None if self.result is None or self.has_failed else self.result.score


def students_of(course: Course) -> QuerySet[Member]:
    """Return those who get marks. Staff are not among them, so their trial hand-ins count nowhere."""
    return course.members.filter(state=Member.State.ACTIVE, role=Member.Role.STUDENT)


def topics_of(task: Assignment) -> list[str]:
    """Return every topic under which a change to the assignment's marks or ranks is announced."""
    of_course = (topics.deadlines, topics.hand_ins, topics.grading)
    return [topics.assignment(task.pk), topics.ACCOUNTS, *(topic(task.course_id) for topic in of_course)]


def own_topics(task: Assignment) -> list[str]:
    """Return what a student's own mark follows. Each hand-in of theirs, and its grading, is announced to them."""
    return [topics.assignment(task.pk), topics.deadlines(task.course_id)]


def has_grader(task: Assignment) -> bool:
    return hasattr(task, "grader")


def hand_ins(tasks: Collection[Assignment], of: Collection[Member] | None = None) -> list[HandIn]:
    """Return everyone's hand-ins or only some students', oldest first. One that could not be frozen is left out."""
    by_id = {task.pk: task for task in tasks}
    rows = Submission.objects.filter(assignment__in=by_id, is_trial=False, failed_at=None)
    links = Submission.authors.through.objects
    if of is not None:
        rows = rows.filter(pk__in=links.filter(member__in=of).values("submission"))
    found: dict[UUID, HandIn] = {}
    for submission in rows.only("team", *lateness.TIMED_BY).order_by("handed_in_at", "pk"):
        submission.assignment = task = by_id[submission.assignment_id]
        found[submission.pk] = HandIn(submission, [], is_waiting=has_grader(task) or submission.frozen_at is None)
    # A hand-in that arrives between these queries is left for the next reading.
    for key, author_id in links.filter(submission__in=rows).values_list("submission", "member"):
        if hand_in := found.get(key):
            hand_in.author_ids.append(author_id)
    runs = GradingRun.objects.filter(submission__in=rows, state__in=(*_UNDER_WAY, *_SETTLED)).order_by("pk")
    for key, *columns in runs.values_list("submission", *Result._fields):
        if hand_in := found.get(key):
            run = Result(*columns)
            hand_in.is_waiting = run.state in _UNDER_WAY
            hand_in.result = hand_in.result if hand_in.is_waiting else run
    return list(found.values())


def lateness_of(chosen: Iterable[HandIn]) -> dict[tuple[UUID, int], lateness.Lateness]:
    """Return how late each is, by the ids of the hand-in and an author."""
    by_task: dict[Assignment, dict[Submission, list[int]]] = defaultdict(dict)
    for hand_in in chosen:
        by_task[hand_in.submission.assignment][hand_in.submission] = hand_in.author_ids
    return {
        pair: found
        for task, group in by_task.items()
        for pair, found in lateness.assess_by_id(task.rules, group).items()
    }
