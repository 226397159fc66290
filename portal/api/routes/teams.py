"""These routes form a course's teams."""

from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from ninja import Field, Schema

from accounts.web import Request, limit_rate
from courses import rights
from courses.handin import teams
from courses.handin.forms import TeamForm, TeamNameForm
from courses.models import Team
from portal.api.common import Id, Input, Line, area, cleaned, paged

router = area("courses")
_TEAM = "/{course_id}/teams/{team_id}"


class TeamIn(Input):
    name: Line = ""
    addresses: list[Line] = Field([], max_length=100, description="For the staff: the students to put into it.")


class TeamInvitationIn(Input):
    address: Line = ""


class TeammateOut(Schema):
    id: int
    name: str
    email: str


class TeamOut(Schema):
    id: int
    name: str
    members: list[TeammateOut]
    invited: list[TeammateOut]


@router.get("/{course_id}/teams", response=list[TeamOut])
@paged
def list_teams(request: Request, course_id: Id) -> QuerySet[Team]:
    """A student gets their own team, and those that have invited them."""
    return teams.visible_teams(rights.seat(request.user, course_id))


@router.post("/{course_id}/teams", response={201: TeamOut})
def add_team(request: Request, course_id: Id, body: TeamIn) -> Team:
    """The staff make the team of this name or add to it. A student starts one, where the course allows that."""
    seat = rights.seat(request.user, course_id)
    if seat.oversees:
        given = cleaned(TeamForm({"name": body.name, "addresses": " ".join(body.addresses)}))
        return teams.put(seat.course, request.user, given["name"], teams.by_address(seat.course, given["addresses"]))
    if body.addresses:
        raise PermissionDenied
    return teams.start(seat, cleaned(TeamNameForm(dict(body)))["name"])


@router.delete(f"{_TEAM}/members/{{member_id}}", response={204: None})
def remove_teammate(request: Request, course_id: Id, team_id: Id, member_id: Id) -> None:
    """The staff take anyone out, and a student only themselves. A team whose last member goes is deleted."""
    seat, team = _team(request, course_id, team_id)
    if seat.oversees:
        teams.take_out(team, request.user, list(team.members.filter(pk=member_id)))
    elif seat.member and seat.member.pk == member_id:
        teams.leave(seat, team)
    else:
        raise PermissionDenied


@router.post(f"{_TEAM}/invitations", response={204: None})
def invite_teammate(request: Request, course_id: Id, team_id: Id, body: TeamInvitationIn) -> None:
    """For the team's members."""
    seat, team = _team(request, course_id, team_id)
    limit_rate(request, "message")
    teams.invite(seat, team, body.address)


@router.delete(f"{_TEAM}/invitations/{{member_id}}", response={204: None})
def end_team_invitation(request: Request, course_id: Id, team_id: Id, member_id: Id) -> None:
    """Declines your own invitation, or takes back one of your team's."""
    teams.end_invitation(*_team(request, course_id, team_id), member_id)


@router.post(f"{_TEAM}/accept", response={204: None})
def join_team(request: Request, course_id: Id, team_id: Id) -> None:
    """For a student whom the team has invited."""
    teams.accept(*_team(request, course_id, team_id))


def _team(request: Request, course_id: int, team_id: int) -> tuple[rights.Seat, Team]:
    seat = rights.seat(request.user, course_id)
    return seat, get_object_or_404(teams.visible_teams(seat), pk=team_id)
