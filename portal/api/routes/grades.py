"""These routes read, adjust and release marks."""

from datetime import datetime
from typing import Annotated, Literal
from uuid import UUID

from django.core.exceptions import ValidationError
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _
from ninja import Field, Schema

from accounts.web import Request
from courses import rights
from courses.marks import marking, released, results, sheet
from courses.marks.forms import MarkingForm
from courses.marks.sheet import Line as MarkLine
from courses.models import Assignment, Marking, Member
from courses.rights import Seat
from portal.api.common import Id, Input, Line, Named, Prose, area, cleaned, paged

router = area("grades")
ASSIGNMENT = "/courses/{course_id}/assignments/{assignment_id}"


class GradeIn(Input):
    adjustment: float = Field(0, description="Points to add after the late penalty.")
    by_hand: float | None = Field(None, description="It takes the place of the grader's score. Null removes it.")
    takes_penalty: bool = Field(True, description="Whether a late penalty comes off the mark by hand.")
    comment: Prose = ""
    to_team: bool = Field(False, description="Give the same to every author of the student's newest hand-in.")
    versions: list[Line] = Field(
        [], max_length=100, description="The `version` of each mark to change. If one has moved on, the answer is 409."
    )


class GradeOut(Schema):
    course_id: int = Field(alias="task.course_id")
    assignment_id: int = Field(alias="task.pk")
    student_id: int = Field(alias="member.pk", description="As in the course's `members`.")
    student: Named = Field(alias="member")
    email: str = Field(alias="member.email")
    status: Named = Field(description="marked, waiting, failed, unmarked, outdated or missing.")
    points: float | None = Field(description="Null unless the status is marked.")
    out_of: float
    submission_id: UUID | None = Field(description="The hand-in that counts, or that keeps the mark open.")
    handed_in_at: datetime | None
    score: float | None = Field(description="The grader's own.")
    penalty: float = Field(description="The part of the mark that lateness takes, from 0 to 1.")
    adjustment: float = Field(alias="mark.adjustment")
    by_hand: float | None = Field(alias="mark.by_hand")
    takes_penalty: bool = Field(alias="mark.takes_penalty")
    comment: str = Field(alias="mark.comment")
    released_at: datetime | None = Field(alias="marking.released_at")
    version: str

    @staticmethod
    def resolve_submission_id(line: MarkLine) -> UUID | None:
        return line.counted.submission.pk if line.counted else None

    @staticmethod
    def resolve_version(line: MarkLine) -> str:
        return marking.version(line)


class MarkingIn(Input):
    counts: Literal["latest", "best", "best_graded"] = "latest"
    full_score: Annotated[float, Field(gt=0)] | None = Field(None, description="The grader's score for all the points.")
    missing_is_zero: bool = False


class MarkingOut(Schema):
    counts: Named
    full_score: float | None
    missing_is_zero: bool
    released_at: datetime | None


@router.get("/grades", response=list[GradeOut])
@paged
def list_grades(request: Request, course_id: Id | None = None, assignment_id: Id | None = None) -> list[MarkLine]:
    """Your own released marks. For a course on whose staff you are, `course_id` gives every student's."""
    seat = None if course_id is None else rights.seat(request.user, course_id, "member")
    if seat and seat.is_staff:
        tasks = [task for task in sheet.marked_tasks(seat.course) if assignment_id in (None, task.pk)]
        return sheet.lines(tasks, list(results.students_of(seat.course)))
    enrolled = request.user.memberships.filter(state=Member.State.ACTIVE).select_related("course").order_by("pk")
    own = [line for member in enrolled if course_id in (None, member.course_id) for line in released.own_lines(member)]
    return [line for line in own if assignment_id in (None, line.task.pk)]


@router.patch(ASSIGNMENT + "/grades/{student_id}", response=GradeOut)
def change_grade(request: Request, course_id: Id, assignment_id: Id, student_id: Id, body: GradeIn) -> MarkLine:
    """For its staff. What is left out stays."""
    seat, task = _staff_task(request, course_id, assignment_id)
    student = get_object_or_404(results.students_of(seat.course), pk=student_id)
    changes = body.model_dump(exclude_unset=True, include=set(marking.GIVEN))
    marking.give(seat, task, student, changes, to_team=body.to_team, seen=body.versions or None)
    return marking.line_of(task, student)


@router.get(ASSIGNMENT + "/marking", response=MarkingOut)
def get_marking(request: Request, course_id: Id, assignment_id: Id) -> Marking:
    """For its staff: how the assignment's marks are worked out, and whether they are released."""
    return sheet.marking_of(_staff_task(request, course_id, assignment_id)[1])


@router.patch(ASSIGNMENT + "/marking", response=MarkingOut)
def change_marking(request: Request, course_id: Id, assignment_id: Id, body: MarkingIn) -> Marking:
    """For its instructors. What is left out stays."""
    seat, task = _staff_task(request, course_id, assignment_id)
    cleaned(MarkingForm(dict(body)))
    marking.set_up(seat, task, body.model_dump(exclude_unset=True))
    return get_marking(request, course_id, assignment_id)


@router.put(ASSIGNMENT + "/release", response=MarkingOut)
def release_grades(request: Request, course_id: Id, assignment_id: Id) -> Marking:
    """For its instructors. Students then see their marks and, once nobody can hand in, the hidden tests."""
    marking.set_released(*_staff_task(request, course_id, assignment_id), True)
    return get_marking(request, course_id, assignment_id)


@router.delete(ASSIGNMENT + "/release", response=MarkingOut)
def take_back_grades(request: Request, course_id: Id, assignment_id: Id) -> Marking:
    """For its instructors."""
    marking.set_released(*_staff_task(request, course_id, assignment_id), False)
    return get_marking(request, course_id, assignment_id)


def _staff_task(request: Request, course_id: int, assignment_id: int) -> tuple[Seat, Assignment]:
    seat = rights.seat(request.user, course_id, "is_staff")
    task = get_object_or_404(sheet.tasks_open_to(seat), pk=assignment_id)
    if not hasattr(task, "rules"):
        raise ValidationError(_("This assignment is not handed in, so it has no marks. Give it rules for handing in."))
    return seat, task
