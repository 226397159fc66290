"""These views show an assignment's leaderboard, and change its settings and the names on it."""

from typing import Any

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods

from accounts.web import PAGE_SIZE, Request, limit_rate, show_validation_errors
from courses import rights
from courses.marks import leaderboards, marking, results, sheet, standings
from courses.marks.forms import LeaderboardForm, NameForm
from courses.views.overview import course_page, number


@require_http_methods(["GET", "POST"])
def leaderboard(request: Request, course_id: int, assignment_id: int) -> HttpResponse:
    seat, sent = rights.seat(request.user, course_id), request.POST
    task = get_object_or_404(sheet.tasks_open_to(seat), pk=assignment_id)
    context: dict[str, Any] = {"task": task, "board": standings.board_of(task), "is_on": standings.is_on(task)}
    if "leave" in sent:
        leaderboards.leave(seat, task)
        messages.success(request, _("You are not on the leaderboard."))
        return redirect(request.path)
    if "reset" in sent and seat.is_staff:
        student = get_object_or_404(results.students_of(seat.course), pk=number(sent["reset"]))
        leaderboards.reset_name(seat, task, student)
        return redirect(request.get_full_path())
    if "name" in sent and (naming := context.setdefault("naming", NameForm(sent))).is_valid():
        with show_validation_errors(request, naming):
            limit_rate(request, "message")
            leaderboards.choose_name(seat, task, naming.cleaned_data["name"])
            return redirect(request.path)
    if "ranks_by" in sent:
        marking.require_instructor(seat)
    if seat.is_staff and seat.leads and not request.htmx:
        form = context["form"] = LeaderboardForm(task, sent if "ranks_by" in sent else None)
        if form.is_valid():
            with show_validation_errors(request, form):
                leaderboards.set_up(seat, task, form.cleaned_data)
                return redirect(request.path)
    if context["is_on"]:
        context["obstacle"] = seat.is_staff and leaderboards.obstacle(task, context["board"])
        found = context["standings"] = standings.standings(seat, task)
        context["page"] = Paginator(found.rows, PAGE_SIZE).get_page(request.GET.get("page"))
        if found.own and seat.member:
            chosen = context["chosen"] = found.own.names.get(seat.member.pk, "")
            suggested = next((name for name in found.own.names.values() if name != chosen), "")
            context["agreed"] = [(member, found.own.names.get(member.pk, "")) for member in found.own.members]
            context.setdefault("naming", NameForm(initial={"name": chosen or suggested}))
    context["topics"] = results.topics_of(task)
    return course_page(request, seat, f"courses/marks/{'ranks' if request.htmx else 'leaderboard'}.html", **context)
