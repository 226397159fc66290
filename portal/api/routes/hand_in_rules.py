"""These routes manage the rules for handing in, and extensions."""

from datetime import datetime

from django.db.models import QuerySet
from django.http import Http404
from django.shortcuts import get_object_or_404
from ninja import Field, Schema

from accounts.web import Request
from courses import rights
from courses.handin import rules
from courses.handin.forms import ExtensionForm, GraceForm, RulesForm, TeamSizeForm
from courses.models import Assignment, Extension, HandInPolicy, HandInRules
from portal.api.common import Id, Input, Line, area, cleaned, paged

router = area("courses")
_ASSIGNMENT = "/{course_id}/assignments/{assignment_id}"
_ZONE = "With no offset, it is in the course's zone."


class RulesIn(Input):
    opens_at: datetime | None = Field(None, description=_ZONE)
    due_at: datetime | None = Field(None, description=_ZONE)
    closes_at: datetime | None = Field(None, description=_ZONE)
    points: float = 100
    by_team: bool = False
    late_percent: float = Field(0, description="Of the mark, for each day that has begun.")
    max_grace_days: int | None = None
    attempts: int | None = None
    wanted: list[Line] = Field([], max_length=50, description="Patterns of the files that go. With none, all do.")
    required: list[Line] = Field([], max_length=50)


class RulesOut(Schema):
    opens_at: datetime | None
    due_at: datetime | None
    closes_at: datetime | None
    points: float
    by_team: bool
    late_percent: float
    max_grace_days: int | None
    attempts: int | None
    wanted: list[str]
    required: list[str]


class HandInPolicyIn(Input):
    grace_days: int = 0
    team_size: int | None = Field(None, description="Null if only the staff form teams.")


class HandInPolicyOut(Schema):
    grace_days: int
    team_size: int | None


class ExtensionIn(Input):
    member_id: Id | None = None
    team_id: Id | None = Field(None, description="In place of member_id: each who is in the team now.")
    due_at: datetime | None = Field(None, description=_ZONE)
    extra_attempts: int | None = None


class ExtensionOut(Schema):
    id: int
    member_id: int
    due_at: datetime | None
    extra_attempts: int


@router.get(f"{_ASSIGNMENT}/rules", response=RulesOut)
def get_hand_in_rules(request: Request, course_id: Id, assignment_id: Id) -> HandInRules:
    """An assignment that is not handed in has none."""
    if found := rules.rules_of(_assignment(request, course_id, assignment_id)):
        return found
    raise Http404


@router.patch(f"{_ASSIGNMENT}/rules", response=RulesOut)
def set_hand_in_rules(request: Request, course_id: Id, assignment_id: Id, body: RulesIn) -> HandInRules:
    """For its instructors. What is left out stays. The first call makes the assignment one that is handed in."""
    task = _assignment(request, course_id, assignment_id, "leads")
    given = vars(rules.rules_of(task) or HandInRules()) | body.model_dump(exclude_unset=True)
    given |= {name: "\n".join(given[name]) for name in ("wanted", "required")}
    return rules.save(task, request.user, cleaned(RulesForm(task.course, given)))


@router.delete(f"{_ASSIGNMENT}/rules", response={204: None})
def remove_hand_in_rules(request: Request, course_id: Id, assignment_id: Id) -> None:
    """For its instructors, until a student has handed in."""
    rules.remove(_assignment(request, course_id, assignment_id, "leads"), request.user)


@router.get(f"{_ASSIGNMENT}/extensions", response=list[ExtensionOut])
@paged
def list_extensions(request: Request, course_id: Id, assignment_id: Id) -> QuerySet[Extension]:
    """For its staff."""
    return _assignment(request, course_id, assignment_id, "oversees").extensions.all()


@router.post(f"{_ASSIGNMENT}/extensions", response={204: None})
def give_extension(request: Request, course_id: Id, assignment_id: Id, body: ExtensionIn) -> None:
    """For its instructors. What is left out stays."""
    task = _assignment(request, course_id, assignment_id, "leads")
    who = f"member-{body.member_id}" if body.team_id is None else f"team-{body.team_id}"
    data = {"extension-who": who, "extension-due_at": body.due_at, "extension-extra_attempts": body.extra_attempts}
    given = cleaned(ExtensionForm(task.course, data), {"who": "member_id or team_id"})
    rules.extend(task, request.user, given["who"], given["due_at"], given["extra_attempts"])


@router.delete(f"{_ASSIGNMENT}/extensions/{{extension_id}}", response={204: None})
def end_extension(request: Request, course_id: Id, assignment_id: Id, extension_id: Id) -> None:
    """For its instructors."""
    extensions = _assignment(request, course_id, assignment_id, "leads").extensions
    rules.end_extension(get_object_or_404(extensions, pk=extension_id), request.user)


@router.get("/{course_id}/hand-in-policy", response=HandInPolicyOut)
def get_hand_in_policy(request: Request, course_id: Id) -> HandInPolicy:
    return HandInPolicy.of(rights.seat(request.user, course_id).course)


@router.patch("/{course_id}/hand-in-policy", response=HandInPolicyOut)
def set_hand_in_policy(request: Request, course_id: Id, body: HandInPolicyIn) -> HandInPolicy:
    """For its instructors. What is left out stays."""
    course = rights.seat(request.user, course_id, "leads").course
    given = vars(HandInPolicy.of(course)) | body.model_dump(exclude_unset=True)
    return rules.set_policy(course, request.user, cleaned(GraceForm(given)) | cleaned(TeamSizeForm(given)))


def _assignment(request: Request, course_id: int, assignment_id: int, needs: str = "") -> Assignment:
    return get_object_or_404(rules.visible_assignments(rights.seat(request.user, course_id, needs)), pk=assignment_id)
