"""These routes read and set up an assignment's leaderboard, and change the names on it."""

from datetime import datetime
from typing import Any, Literal

from django.shortcuts import get_object_or_404
from ninja import Field, Schema

from accounts.web import Request, limit_rate
from courses import rights
from courses.marks import leaderboards, marking, results, sheet, standings
from courses.marks.forms import LeaderboardForm, NameForm
from courses.models import Assignment
from courses.rights import Seat
from portal.api.common import Id, Input, Line, Named, area, cleaned

router = area("grades")
BOARD = "/{course_id}/assignments/{assignment_id}/leaderboard"


class LeaderboardIn(Input):
    ranks_by: Literal["nothing", "highest", "lowest", "time"] = "nothing"
    heading: Line = Field("", description="What the score is called.")
    gpu_type: Line = Field("", description="Empty for the one that timed most hand-ins.")
    least_score: float | None = Field(None, description="A hand-in with less from the tests is not ranked.")
    takes_late: bool = False


class LeaderboardNameIn(Input):
    name: Line


class RankedStudentOut(Schema):
    id: int
    name: str
    email: str


class RankOut(Schema):
    rank: int | None = Field(description="Null for those who are not listed, whom only staff are shown.")
    name: str
    figure: float | None = Field(description="A score, or seconds.")
    is_regrading: bool
    is_own: bool
    students: list[RankedStudentOut] = Field(description="Empty except for staff.")
    handed_in_at: datetime | None = Field(description="Null except for staff.")


class LeaderboardOut(Schema):
    ranks_by: Named
    heading: str
    gpu_type: str = Field(description="The one on which times are compared.")
    least_score: float | None
    takes_late: bool
    own_name: str = Field(description="The name that you have chosen, if any.")
    own_figure: float | None = Field(description="Your best, even if you are not listed.")
    rows: list[RankOut]


@router.get(BOARD, response=LeaderboardOut)
def get_leaderboard(request: Request, course_id: Id, assignment_id: Id) -> dict[str, Any]:
    seat, task = _task(request, course_id, assignment_id)
    found = standings.standings(seat, task) if standings.is_on(task) else standings.Standings("", [], None)
    return {name: getattr(standings.board_of(task), name) for name in leaderboards.SETTINGS} | {
        "gpu_type": found.gpu_type,
        "own_name": found.own.names.get(seat.member.pk, "") if found.own and seat.member else "",
        "own_figure": found.own.figure if found.own else None,
        "rows": found.rows,
    }


@router.patch(BOARD, response=LeaderboardOut)
def change_leaderboard(request: Request, course_id: Id, assignment_id: Id, body: LeaderboardIn) -> dict[str, Any]:
    """For its instructors. What is left out stays."""
    seat, task = _task(request, course_id, assignment_id)
    marking.require_instructor(seat)
    given = cleaned(LeaderboardForm(task, dict(body)))
    leaderboards.set_up(seat, task, {name: given[name] for name in body.model_fields_set})
    return get_leaderboard(request, course_id, assignment_id)


@router.put(BOARD + "/name", response=LeaderboardOut)
def join_leaderboard(request: Request, course_id: Id, assignment_id: Id, body: LeaderboardNameIn) -> dict[str, Any]:
    """For its students: be listed under this name. A team is listed once all its members have chosen the same."""
    seat, task = _task(request, course_id, assignment_id)
    limit_rate(request, "message")
    leaderboards.choose_name(seat, task, cleaned(NameForm(dict(body)))["name"])
    return get_leaderboard(request, course_id, assignment_id)


@router.delete(BOARD + "/name", response={204: None})
def leave_leaderboard(request: Request, course_id: Id, assignment_id: Id) -> None:
    leaderboards.leave(*_task(request, course_id, assignment_id))


@router.delete(BOARD + "/names/{student_id}", response={204: None})
def reset_leaderboard_name(request: Request, course_id: Id, assignment_id: Id, student_id: Id) -> None:
    """For its staff: take a student, or their team, off until they choose a name again."""
    seat, task = _task(request, course_id, assignment_id, "is_staff")
    leaderboards.reset_name(seat, task, get_object_or_404(results.students_of(seat.course), pk=student_id))


def _task(request: Request, course_id: int, assignment_id: int, needs: str = "") -> tuple[Seat, Assignment]:
    seat = rights.seat(request.user, course_id, needs)
    return seat, get_object_or_404(sheet.tasks_open_to(seat), pk=assignment_id)
