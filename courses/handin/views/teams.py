"""This view shows a course's teams, and changes them."""

from typing import Any

from django.core.exceptions import PermissionDenied, ValidationError
from django.forms import Form
from django.http import HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods

from accounts.web import Request, limit_rate, show_validation_errors
from courses import rights
from courses.handin import rules, teams
from courses.handin.forms import InvitationForm, TeamForm, TeamNameForm, TeamSizeForm
from courses.models import HandInPolicy, Team
from courses.views.overview import course_page, number


@require_http_methods(["GET", "POST"])
def index(request: Request, course_id: int) -> HttpResponse:
    seat = rights.seat(request.user, course_id)
    policy = HandInPolicy.of(seat.course)
    kinds = {"put": TeamForm, "size": TeamSizeForm, "start": TeamNameForm, "invite": InvitationForm}
    sent = next((button for button in kinds if button in request.POST), "")
    forms = {name: kind(request.POST if name == sent else None, initial=vars(policy)) for name, kind in kinds.items()}
    if request.method == "POST" and (not sent or forms[sent].is_valid()):
        with show_validation_errors(request, forms.get(sent)):
            _act(request, seat, forms.get(sent))
            return redirect(request.path)
    visible = list(teams.visible_teams(seat))
    context: dict[str, Any] = {"forms": forms, "policy": policy, "teams": visible}
    if seat.oversees:
        context["alone"] = teams.students(seat.course).filter(teams=None)
    else:
        context["own"] = next((team for team in visible if seat.member in team.members.all()), None)
    return course_page(request, seat, "courses/handin/teams.html", **context)


def _act(request: Request, seat: rights.Seat, form: Form | None) -> None:
    posted, given = request.POST, form.cleaned_data if form else {}
    if ({"put", "take_out"} & set(posted) and not seat.oversees) or ("size" in posted and not seat.leads):
        raise PermissionDenied
    if "put" in posted:
        teams.put(seat.course, seat.user, given["name"], teams.by_address(seat.course, given["addresses"]))
    elif "size" in posted:
        rules.set_policy(seat.course, seat.user, given)
    elif "start" in posted:
        teams.start(seat, given["name"])
    elif "invite" in posted:
        limit_rate(request, "message")
        teams.invite(seat, _team(request, seat), given["address"])
    elif "take_out" in posted:
        people = list(seat.course.members.filter(pk=number(posted["take_out"])))
        teams.take_out(_team(request, seat), seat.user, people)
    elif "accept" in posted:
        teams.accept(seat, _team(request, seat))
    elif "leave" in posted:
        teams.leave(seat, _team(request, seat))
    elif "uninvite" in posted:
        teams.end_invitation(seat, _team(request, seat), number(posted["uninvite"]))


def _team(request: Request, seat: rights.Seat) -> Team:
    if team := teams.visible_teams(seat).filter(pk=number(request.POST.get("team", ""))).first():
        return team
    raise ValidationError(_("That team has changed since you opened this page, so nothing was done."))
