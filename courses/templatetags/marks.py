"""These filters show marks and questions on any page."""

from django import template

from courses.help import questions
from courses.marks import released, results, sheet
from courses.marks.sheet import Line, Status
from courses.models import Assignment
from courses.rights import Seat

register = template.Library()
register.filter("own_topics", results.own_topics)
register.filter("waiting_questions", questions.waiting_for)
_BADGES = {Status.MARKED: "good", Status.WAITING: "running", Status.FAILED: "error", Status.MISSING: ""}


@register.filter
def own_line(task: Assignment, seat: Seat) -> Line | None:
    """Return the student's mark, if the assignment's marks are released."""
    if seat.member is None or seat.is_staff or not released.is_released(task):
        return None
    return sheet.lines([task], [seat.member])[0]


@register.filter
def figure(value: float | None) -> str:
    """Format a mark or a score with no needless zeros."""
    return "–" if value is None else f"{value:z.12g}"


@register.filter
def points(value: float | None) -> str:
    return figure(None if value is None else round(value, 2))


@register.filter
def as_percent(part: float) -> str:
    return f"{points(100 * part)} %"


@register.filter
def status_class(status: Status) -> str:
    return _BADGES.get(status, "warning")
