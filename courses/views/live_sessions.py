"""These views serve a course's staff on the night of a deadline."""

from typing import Any
from uuid import UUID

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import path
from django.utils import timezone
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods

from accounts.web import Request, show_validation_errors, submitted
from courses import lab_hours, live_sessions, rights
from courses.forms.live_sessions import ReserveForm, ShortenForm, StopForm
from courses.views.overview import course_page, number


@require_http_methods(["GET", "POST"])
def index(request: Request, course_id: int) -> HttpResponse:
    seat = rights.seat(request.user, course_id, "oversees")
    course, user, given = seat.course, request.user, request.POST
    if request.htmx:
        return course_page(request, seat, "courses/sessions/list.html", overview=live_sessions.overview(course))
    if "lift" in given:
        for period in course.short_sessions.filter(pk=number(given["lift"])):
            live_sessions.lift(period, user)
        return redirect(request.path)
    if "release" in given:
        lab_hours.release(course, user, number(given["release"]))
        return redirect(request.path)
    shortening = ShortenForm(course, given if "shorten" in given else None)
    reserving = ReserveForm(course, given if "reserve" in given else None)
    if shortening.is_valid():
        with show_validation_errors(request, shortening):
            live_sessions.shorten(course, user, **shortening.cleaned_data)
            return redirect(request.path)
    if reserving.is_valid():
        with show_validation_errors(request, reserving):
            lab_hours.reserve(course, user, **reserving.cleaned_data)
            return redirect(request.path)
    context: dict[str, Any] = {
        "overview": live_sessions.overview(course),
        "shortening": shortening,
        "periods": course.short_sessions.filter(ends_at__gt=timezone.now()),
        "reserving": reserving,
        "cannot_reserve": lab_hours.why_not_offered(course),
        "evenings": [evening for evening in course.evenings.all() if evening.ends_at > timezone.now()],
        "allowed": lab_hours.allowed_evenings(course),
    }
    return course_page(request, seat, "courses/sessions/index.html", **context)


@require_http_methods(["GET", "POST"])
def stop(request: Request, course_id: int, session_id: UUID) -> HttpResponse:
    seat, form = rights.seat(request.user, course_id, "oversees"), StopForm(submitted(request))
    session = get_object_or_404(live_sessions.charged(seat.course), pk=session_id)
    if form.is_valid():
        with show_validation_errors(request):
            live_sessions.stop(seat.course, session, request.user, form.cleaned_data["reason"])
            messages.success(request, _("The session is being stopped, and %s has been told why.") % session.owner)
        return redirect("courses:sessions", course_id)
    return course_page(request, seat, "courses/sessions/stop.html", form=form, session=session)


urlpatterns = [
    path("", index, name="sessions"),
    path("<uuid:session_id>/stop/", stop, name="stop_session"),
]
