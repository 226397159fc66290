"""These routes ask for a course or a project, and manage its terms and its budget."""

from datetime import date, datetime
from typing import Literal

from django.db import transaction
from django.db.models import QuerySet
from ninja import Field, Schema

from accounts.web import Request, limit_rate
from courses import approval, budgets, rights
from courses.forms.course import AskForm, SettingsForm, TermsForm, TopUpForm
from courses.models import Course, TopUp
from portal.api.common import Id, Input, Line, Named, Prose, TextIn, area, cleaned, paged, require_admin

router = area("courses")


class CourseTermsIn(Input):
    starts_on: date | None = None
    ends_on: date | None = None
    gpu_hours: int | None = None
    member_hours: float | None = Field(None, description="Each student's budget. Null for none.")
    gpus: int | None = Field(None, description="At once, for each member.")
    all_gpus: int | None = None
    job_hours: int | None = None
    lab_nodes: int | None = None
    lab_hours: int | None = None


class CourseTermsChangeIn(CourseTermsIn):
    is_closed: bool | None = Field(None, description="True ends everyone's access through it now. False undoes that.")


class CourseIn(CourseTermsIn):
    kind: Literal["course", "project"]
    title: Line
    term: Line = Field("", description="Needed for a course.")
    cluster: Line
    zone: Line = "UTC"
    purpose: Prose = ""
    starts_on: date
    ends_on: date
    gpu_hours: int
    gpus: int = 1
    lab_nodes: int = 0
    lab_hours: int = 0
    copy_of: Id | None = Field(None, description="A course of yours whose staff, assignments and labs are copied.")


class CourseSettingsIn(Input):
    title: Line = ""
    member_hours: float | None = None
    mails_weekly: bool = True


class CourseOut(Schema):
    id: int
    kind: str
    state: str = Field(description="asked, approved or declined.")
    title: str
    term: str
    lead: Named
    cluster: str
    account: str = Field(description="What its jobs are charged to.")
    space_id: int | None = Field(description="Its shared space, once it has one.")
    starts_on: date
    ends_on: date
    closed_at: datetime | None
    gpu_hours: int
    used_hours: float
    member_hours: float | None
    gpus: int
    all_gpus: int | None
    job_hours: int | None
    answer: str = Field(description="The admin's reason for declining.")


class TopUpIn(Input):
    hours: int
    reason: Line = ""


class TopUpAnswerIn(Input):
    grants: bool


class TopUpOut(Schema):
    id: int
    member_id: int | None = Field(description="Null where it is for the whole course.")
    hours: int
    reason: str


@router.get("", response=list[CourseOut])
@paged
def list_courses(request: Request) -> QuerySet[Course]:
    """Your courses and projects or, for an admin, all."""
    return (Course.objects.all() if request.user.is_admin else rights.courses_of(request.user)).select_related("lead")


@router.post("", response={201: CourseOut})
def ask_for_course(request: Request, body: CourseIn) -> Course:
    """Accept the policy first. An admin decides."""
    old = None if body.copy_of is None else led_course(request, body.copy_of)
    fields = cleaned(AskForm(body.kind, dict(body), {}))
    limit_rate(request, "access_request")
    return approval.ask(request.user, fields | {"kind": body.kind}, copy_of=old)


@router.get("/{course_id}", response=CourseOut)
def get_course(request: Request, course_id: Id) -> Course:
    return rights.seat(request.user, course_id).course


@router.patch("/{course_id}", response=CourseOut)
def change_course(request: Request, course_id: Id, body: CourseSettingsIn) -> Course:
    """For its instructors. What is left out stays."""
    course = led_course(request, course_id)
    approval.change(course, request.user, cleaned(SettingsForm(vars(course) | body.model_dump(exclude_unset=True))))
    return get_course(request, course_id)


@router.delete("/{course_id}", response={204: None})
def withdraw_course(request: Request, course_id: Id) -> None:
    """Your own, unless it has been approved."""
    approval.withdraw(rights.seat(request.user, course_id).course, request.user)


@router.patch("/{course_id}/terms", response=CourseOut)
def change_course_terms(request: Request, course_id: Id, body: CourseTermsChangeIn) -> Course:
    """For admins. What is left out stays."""
    require_admin(request)
    course = get_course(request, course_id)
    form = TermsForm(course.kind, vars(course) | body.model_dump(exclude_unset=True), {})
    with transaction.atomic():
        approval.change(course, request.user, cleaned(form))
        if body.is_closed is not None:
            approval.set_closed(course, request.user, body.is_closed)
    return get_course(request, course_id)


@router.post("/{course_id}/approve", response=CourseOut)
def approve_course(request: Request, course_id: Id) -> Course:
    """For admins."""
    course = get_course(request, course_id)
    approval.approve(course, request.user, {})
    return get_course(request, course_id)


@router.post("/{course_id}/decline", response=CourseOut)
def decline_course(request: Request, course_id: Id, body: TextIn) -> Course:
    """For admins. The applicant reads the text."""
    approval.decline(get_course(request, course_id), request.user, body.text.strip())
    return get_course(request, course_id)


@router.get("/{course_id}/top-ups", response=list[TopUpOut])
@paged
def list_top_ups(request: Request, course_id: Id) -> QuerySet[TopUp]:
    """For its instructors: the open requests for more hours."""
    return led_course(request, course_id).top_ups.all()


@router.post("/{course_id}/top-ups", response={204: None})
def ask_for_top_up(request: Request, course_id: Id, body: TopUpIn) -> None:
    """A student asks the instructors, and an instructor asks the admins."""
    seat, fields = rights.seat(request.user, course_id), cleaned(TopUpForm(dict(body)))
    limit_rate(request, "message")
    budgets.ask_top_up(seat, **fields)


@router.post("/{course_id}/top-ups/{top_up_id}/answer", response={204: None})
def answer_top_up(request: Request, course_id: Id, top_up_id: Id, body: TopUpAnswerIn) -> None:
    budgets.answer_top_up(rights.seat(request.user, course_id, "leads"), top_up_id, grants=body.grants)


def led_course(request: Request, course_id: int) -> Course:
    """Return the course, provided that the caller is one of its instructors."""
    return rights.seat(request.user, course_id, "leads").course
