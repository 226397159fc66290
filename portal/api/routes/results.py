"""This route gives what an assignment's grader made of a hand-in."""

from typing import Any
from uuid import UUID

from django.shortcuts import get_object_or_404
from ninja import Field, Schema

from accounts.web import Request
from courses import rights
from courses.grading import showing
from courses.handin import handing_in
from portal.api.common import Id, area

router = area("submissions")


class GradedTestOut(Schema):
    number: str
    name: str
    score: float | None
    max_score: float | None
    has_passed: bool | None
    output: str


class ResultOut(Schema):
    state: str = Field(description="graded or failed.")
    reason: str = Field(description="Why it failed.")
    score: float | None = Field(description="Null while a part of the result is hidden from you.")
    out_of: float | None
    has_hidden: bool
    output: str
    tests: list[GradedTestOut]
    figure: float | None = Field(description="For the leaderboard.")
    seconds: float | None
    entry_reason: str = Field(description="Why it has no figure and no time.")


class GradingOut(Schema):
    is_waiting: bool = Field(description="A result, or a new one, is still to come.")
    result: ResultOut | None


@router.get("/courses/{course_id}/submissions/{submission_id}/result", response=GradingOut)
def get_result(request: Request, course_id: Id, submission_id: UUID) -> dict[str, Any]:
    """The grader's latest result, with as much in it as the receipt's page shows you."""
    seat = rights.seat(request.user, course_id)
    submission = get_object_or_404(handing_in.visible_submissions(seat), pk=submission_id)
    found = showing.latest(submission, seat)
    return {"is_waiting": found.is_waiting, "result": found.shown}
