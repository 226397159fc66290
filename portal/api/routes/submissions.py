"""These routes hand in work, and give its receipts and files."""

from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from django.conf import settings
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404
from ninja import Field, Schema

from accounts.web import Request
from core import arrival
from courses import rights
from courses.handin import copies, handing_in, lateness, receipts, rules, standing
from courses.models import Submission
from portal.api.common import IDEMPOTENCY_KEY, Id, Input, area, binary, paged, request_key

router = area("submissions")
_OF_ASSIGNMENT = "/courses/{course_id}/assignments/{assignment_id}/submissions"
_ONE = "/courses/{course_id}/submissions/{submission_id}"


class DueOut(Schema):
    course_id: int = Field(alias="rules.assignment.course_id")
    assignment_id: int = Field(alias="rules.assignment_id")
    title: str = Field(alias="rules.assignment.template.title")
    folder: str = Field(alias="rules.assignment.folder", description="In your home on the cluster.")
    due_at: datetime | None = Field(alias="times.due_at", description="With your extension.")
    closes_at: datetime | None = Field(alias="times.closes_at")
    attempts_left: int | None = Field(description="Null for no limit.")
    hand_ins: int
    wanted: list[str] = Field(alias="rules.wanted")
    required: list[str] = Field(alias="rules.required")

    @staticmethod
    def resolve_hand_ins(now: standing.Standing) -> int:
        return len(now.accepted)


class HandedFileOut(Schema):
    path: str
    size: int
    sha256: str
    is_program: bool


class AuthorOut(Schema):
    member_id: int
    name: str
    days_late: int
    grace_days: int | None = Field(description="Null for a teammate.")
    penalty: float | None = Field(description="The part of the mark that is lost, from 0 to 1. Null for a teammate.")


class SubmissionOut(Schema):
    id: UUID
    url: str = Field(description="The receipt's page.")
    assignment_id: int
    team_id: int | None
    authors: list[AuthorOut]
    state: Literal["waiting", "frozen", "failed"] = Field(description="It waits until the folder has been copied.")
    fault: str = Field(description="Why it has no copy, or none yet.")
    handed_in_at: datetime
    counts_from: datetime = Field(description="Later than handed_in_at if files changed before they were copied.")
    frozen_at: datetime | None
    uses_attempt: bool
    is_trial: bool
    is_excused: bool
    changed: list[str] = Field(description="What changed between the hand-in and its copy.")
    sha256: str = Field(description="Of the zip.")
    files: list[HandedFileOut]
    left_out: dict[str, str] = Field(description="The reason, by path.")


class ExcuseIn(Input):
    is_excused: bool = True


@router.get("/due", response=list[DueOut])
@paged
def list_due(request: Request) -> list[standing.Standing]:
    """The assignments that you can hand in, in all of your open courses, by due time."""
    return standing.of_user(request.user)


@router.get(_OF_ASSIGNMENT, response=list[SubmissionOut])
@paged
def list_submissions(request: Request, course_id: Id, assignment_id: Id) -> list[dict[str, Any]]:
    """Your own or, for the staff, also all of the students'. The oldest is first."""
    seat = rights.seat(request.user, course_id)
    task = get_object_or_404(rules.visible_assignments(seat), pk=assignment_id)
    rows = handing_in.visible_submissions(seat).filter(assignment=task)
    return _describe(
        seat, list(rows.filter(is_trial=False) | rows.filter(sender=seat.member) if seat.is_staff else rows)
    )


@router.post(_OF_ASSIGNMENT, response={201: SubmissionOut})
def hand_in_folder(request: Request, course_id: Id, assignment_id: Id, key: str = IDEMPOTENCY_KEY) -> dict[str, Any]:
    """Hands in your assignment folder on the cluster. While the state is `waiting`, change none of its files."""
    clicked_at, seat = arrival.first_of(request) or arrival.of(request), rights.seat(request.user, course_id)
    task_rules, member = handing_in.rules_for(seat, assignment_id)
    submission = handing_in.hand_in_folder(task_rules, member, clicked_at=clicked_at, key=request_key(key))
    if submission.failed_at:
        raise ValidationError(submission.fault)
    return _describe(seat, [submission])[0]


@router.post(
    f"{_OF_ASSIGNMENT}/upload",
    response={201: SubmissionOut},
    openapi_extra={"requestBody": binary("application/octet-stream")},
)
def hand_in_upload(request: Request, course_id: Id, assignment_id: Id, key: str = IDEMPOTENCY_KEY) -> dict[str, Any]:
    """Hands in the zip that is the body. Its paths are those below the assignment's folder."""
    clicked_at, seat = arrival.first_of(request) or arrival.of(request), rights.seat(request.user, course_id)
    task_rules, member = handing_in.rules_for(seat, assignment_id)
    packed = copies.from_zip(arrival.body_of(request), task_rules)
    submission = handing_in.hand_in_upload(task_rules, member, packed, clicked_at=clicked_at, key=request_key(key))
    return _describe(seat, [submission])[0]


@router.get(_ONE, response=SubmissionOut)
def get_submission(request: Request, course_id: Id, submission_id: UUID) -> dict[str, Any]:
    seat = rights.seat(request.user, course_id)
    return _describe(seat, [get_object_or_404(handing_in.visible_submissions(seat), pk=submission_id)])[0]


@router.get(f"{_ONE}/archive", openapi_extra={"responses": {200: binary("application/zip")}})
def download_submission(request: Request, course_id: Id, submission_id: UUID) -> HttpResponse:
    """The frozen copy, as a zip."""
    submissions = handing_in.visible_submissions(rights.seat(request.user, course_id))
    if (archive := copies.archive_of(get_object_or_404(submissions, pk=submission_id))) is None:
        raise Http404
    return HttpResponse(archive, content_type="application/zip")


@router.post(f"{_ONE}/excuse", response=SubmissionOut)
def excuse_submission(request: Request, course_id: Id, submission_id: UUID, body: ExcuseIn) -> dict[str, Any]:
    """For its instructors. Lets a hand-in whose files changed before they were copied count from its click."""
    seat = rights.seat(request.user, course_id, "is_staff")
    if not seat.leads:
        raise PermissionDenied
    submission = get_object_or_404(handing_in.visible_submissions(seat), pk=submission_id)
    receipts.excuse(submission, request.user, is_excused=body.is_excused)
    return _describe(seat, [submission])[0]


def _describe(seat: rights.Seat, submissions: list[Submission]) -> list[dict[str, Any]]:
    assessed, found = lateness.assess(submissions), []
    for row in submissions:
        authors = []
        for author in row.authors.all():
            late, is_shown = assessed[row, author], seat.is_staff or author == seat.member
            cost = {"grace_days": late.grace_days, "penalty": late.penalty}
            named = {"member_id": author.pk, "name": str(author), "days_late": late.days}
            authors.append(named | (cost if is_shown else dict.fromkeys(cost)))
        state = "frozen" if row.frozen_at else "failed" if row.failed_at else "waiting"
        url = settings.BASE_URL + row.get_absolute_url()
        found.append(vars(row) | {"authors": authors, "state": state, "url": url, "counts_from": row.counts_from})
    return found
