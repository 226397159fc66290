"""Give the marks that students may see."""

from dataclasses import dataclass
from datetime import datetime

from courses.marks import sheet
from courses.models import Assignment, Marking, Member


@dataclass(frozen=True)
class ReleasedMark:
    member: Member
    points: float
    out_of: float
    comment: str
    handed_in_at: datetime | None


def is_released(assignment: Assignment) -> bool:
    return Marking.objects.filter(assignment=assignment, released_at__isnull=False).exists()


def marks_of(assignment: Assignment) -> list[ReleasedMark]:
    """Return one for each enrolled student who has a mark, once the assignment's marks are released.

    Someone whose hand-in is being graded, or needs the staff, has none until that is settled.
    """
    task = sheet.marked_tasks(assignment.course).filter(pk=assignment.pk, marking__released_at__isnull=False).first()
    return [
        ReleasedMark(line.member, line.points, line.out_of, line.mark.comment, line.handed_in_at)
        for line in (sheet.of_class(task) if task else [])
        if line.points is not None
    ]


def own_lines(member: Member) -> list[sheet.Line]:
    """Return a student's lines for the assignments that they can see and whose marks are released."""
    tasks = sheet.marked_tasks(member.course).open_to_students().filter(marking__released_at__isnull=False)
    return [] if member.is_staff else sheet.lines(list(tasks), [member])
