"""These routes give the same figures of use as the report pages."""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import Literal

from django.utils import timezone
from ninja import Field, Schema

from accounts.web import Request
from clusters.history import TERM
from courses import reporting, rights
from courses.forms.course import RangeForm
from courses.models import Course
from portal.api.common import Id, area, cleaned, paged, require_admin

router = area("reports")


class UseOut(Schema):
    label: str
    details: list[str] = Field(description="The further columns of the report's page.")
    gpu_hours: float = Field(description="A slice counts as its share of a card.")
    is_estimate: bool = Field(description="Some of the GPU hours are on a type whose share of a card is not known.")
    cpu_hours: float
    jobs: int
    failures: int
    mean_wait_seconds: float | None
    efficiency: float | None = Field(description="Per cent of the cores held that were busy. Null if not measured.")

    @staticmethod
    def resolve_mean_wait_seconds(line: reporting.Line) -> float | None:
        return None if line.wait is None else line.wait.total_seconds()


@router.get("/courses", response=list[UseOut])
@paged
def report_on_all_courses(
    request: Request,
    by: Literal["course", "gpu", "week"] = "course",
    first: date | None = None,
    last: date | None = None,
) -> list[reporting.Line]:
    """For admins. By default, over the last term."""
    require_admin(request)
    courses, today = Course.objects.filter(state=Course.State.APPROVED).select_related("lead"), timezone.localdate()
    return reporting.of_all(_span(list(courses), first or today - TERM, last or today + timedelta(days=1)))[by].lines


@router.get("/courses/{course_id}", response=list[UseOut])
@paged
def report_on_course(
    request: Request,
    course_id: Id,
    by: Literal["student", "section", "assignment", "week", "gpu"] = "student",
    first: date | None = None,
    last: date | None = None,
) -> list[reporting.Line]:
    """For its staff. By default, all of its use."""
    course = rights.seat(request.user, course_id, "oversees").course
    return reporting.of_course(_span([course], first or date(2000, 1, 1), last or course.today))[by].lines


def _span(courses: Sequence[Course], first: date, last: date) -> reporting.Span:
    return reporting.Span(courses, **cleaned(RangeForm({"first": first, "last": last})))
