"""This view shows a course's space and its teams' spaces."""

from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.db.models import Exists, OuterRef
from django.http import HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods
from django_htmx.http import HttpResponseClientRefresh

from accounts.web import Request
from core import once
from courses import rights
from courses.models import Course
from courses.views.overview import course_page
from schedulers.errors import SchedulerError
from workspace.files.place import Place
from workspace.spaces import filling, folders, tending
from workspace.spaces.forms import ModelForm
from workspace.spaces.models import Space


@require_http_methods(["GET", "POST"])
def space(request: Request, course_id: int) -> HttpResponse:
    seat = rights.seat(request.user, course_id)
    course, form = seat.course, ModelForm(request.POST if "model" in request.POST else None)
    if course.state != Course.State.APPROVED:
        raise PermissionDenied
    spaces = Space.objects.open_to(request.user) if not seat.oversees else Space.objects.all()
    teams = spaces.filter(parent=course.space).exclude(path="").order_by("title") if course.space else spaces.none()
    access = course.space.accesses.filter(user=request.user).first() if course.space else None
    if request.method == "POST" and not form.is_bound:
        if course.space and (access or seat.oversees):
            tending.ask(course.space, *teams)
            messages.success(request, _("The portal is looking. This page shows the result when it has one."))
        return redirect(request.path)
    if form.is_bound:
        target = filling.target(request.user, course.space_id or 0)
        if form.is_valid():
            try:
                return redirect(filling.start(request.user, target, form.recipe(target), once.key(request)))
            except SchedulerError as error:
                form.add_error(None, str(error))
    context: dict[str, Any] = {
        "space": course.space,
        "why_none": folders.why_none(course.config),
        "access": access,
        "teams": teams.defer("contents").annotate(has_team=Exists(course.teams.filter(space=OuterRef("pk")))),
        "place": course.config and Place(request.user, course.config),
        "is_trial": course.config and course.config.transport == "local",
    }
    can_fill = "yes" if access and access.is_staff else "no"
    context["live_url"] = f"{request.path}?can_fill={can_fill}"
    if request.htmx and request.method == "GET":
        if request.GET.get("can_fill", can_fill) != can_fill:  # The forms beside the live part come or go.
            return HttpResponseClientRefresh()
        return course_page(request, seat, "spaces/state.html", **context)
    return course_page(request, seat, "spaces/page.html", form=form, **context)
