"""These routes manage a course's members and invitations."""

from typing import Any, Literal

from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _
from ninja import Field, Schema

from accounts.web import Request, limit_rate
from courses import enrolling, members, rights
from courses.forms.teaching import PersonForm, RosterForm
from courses.models import Course, Member
from portal.api.common import Id, Input, Line, Named, area, cleaned, paged
from portal.api.routes.courses import CourseOut, led_course

router = area("courses")


class MemberIn(Input):
    email: Line
    role: Literal["student", "assistant", "instructor"] = Field(
        "student", description="Left out, someone who is in the course keeps theirs."
    )
    section: Line = ""


class MemberOut(Schema):
    id: int
    email: str
    name: str
    section: str
    role: str
    state: str = Field(description="invited, asking, active or dropped.")
    invite_error: str = Field(description="Why the mail server last did not take the invitation. Empty if it did.")
    used_hours: float
    budget: float | None = Field(description="In GPU hours. Null for none of their own.")


class RosterIn(Input):
    text: str = Field(description="An exported class list, as CSV or TSV, or just addresses.")
    domain: Line = Field("", description="For a list that has only usernames.")
    drop_absent: bool = False
    dry_run: bool = False


class SkippedOut(Schema):
    row: int
    text: str
    reason: str


class RosterOut(Schema):
    added: list[str]
    changed: list[str]
    absent: list[str] = Field(description="Students of the course whom the list lacks.")
    dropped: list[str]
    skipped: list[SkippedOut]


class InvitationOut(Schema):
    id: int
    course: Named
    disclosure: str = Field(description="What its staff will see.")

    @staticmethod
    def resolve_disclosure(member: Member) -> str:
        return members.what_staff_see(member.course)


@router.get("courses/{course_id}/members", response=list[MemberOut])
@paged
def list_members(request: Request, course_id: Id) -> QuerySet[Member]:
    """For its staff, everyone. For a student, only themselves."""
    seat = rights.seat(request.user, course_id)
    return seat.course.members.all() if seat.oversees else seat.course.members.filter(user=request.user)


@router.post("courses/{course_id}/members", response={204: None})
def add_member(request: Request, course_id: Id, body: MemberIn) -> None:
    """For its instructors. Invites someone, or changes their role and section."""
    course = led_course(request, course_id)
    members.add(course, request.user, **cleaned(PersonForm(body.model_dump(exclude_unset=True))))


@router.delete("courses/{course_id}/members/{member_id}", response={204: None})
def drop_member(request: Request, course_id: Id, member_id: Id) -> None:
    """For its instructors."""
    course = led_course(request, course_id)
    if get_object_or_404(course.members, pk=member_id).user == course.lead:
        raise ValidationError(_("Its lead cannot be dropped."))
    members.drop(course, request.user, course.members.filter(pk=member_id))


@router.post("courses/{course_id}/members/{member_id}/admit", response=MemberOut)
def admit_member(request: Request, course_id: Id, member_id: Id) -> Member:
    """For its instructors: someone who asks to join."""
    course = led_course(request, course_id)
    members.admit(course, request.user, course.members.filter(pk=member_id))
    return get_object_or_404(course.members, pk=member_id)


@router.post("courses/{course_id}/roster", response=RosterOut)
def apply_roster(request: Request, course_id: Id, body: RosterIn) -> dict[str, Any]:
    """For its instructors. With dry_run, it says what it would do."""
    course = led_course(request, course_id)
    cleaned(form := RosterForm(dict(body)))
    limit_rate(request, "message")
    roster = form.read()
    found = enrolling.difference(course, roster)
    absent, drop = found.absent, found.absent if body.drop_absent else []
    if not body.dry_run:
        found = enrolling.apply(course, request.user, roster, {member.pk for member in drop})
        drop = found.absent
    lists = {"added": found.added, "changed": found.changed, "absent": absent, "dropped": drop}
    return {name: [member.email for member in listed] for name, listed in lists.items()} | {"skipped": found.skipped}


@router.get("invitations", response=list[InvitationOut])
@paged
def list_invitations(request: Request) -> QuerySet[Member]:
    return members.invitations(request.user).select_related("course")


@router.post("invitations/{member_id}/accept", response=CourseOut)
def accept_invitation(request: Request, member_id: Id) -> Course:
    """With it you accept the usage policy."""
    get_object_or_404(members.invitations(request.user), pk=member_id)
    return members.accept(request.user, member_id)
