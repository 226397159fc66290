"""This page shows a course's staff its link to a learning platform, its roster and its marks."""

from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.db.models import Count, Q
from django.http import HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods

from accounts import audit
from accounts.web import Request, limit_rate, page_of, picked_ids, show_validation_errors
from courses import rights
from courses.lti import linking, marks, roster, syncing
from courses.lti.models import Link, Platform, SentMark
from courses.models import Member
from courses.views.overview import course_page, number

MAX_MISSING_SHOWN = 500  # Django takes a form of up to 1,000 fields.


@require_http_methods(["GET", "POST"])
def page(request: Request, course_id: int) -> HttpResponse:
    seat = rights.seat(request.user, course_id, "oversees")
    link = Link.objects.filter(course=seat.course).select_related("platform", "course").first()
    if request.method == "POST":
        if not seat.leads:
            raise PermissionDenied
        if link and link.pk == number(request.POST.get("link", "")):
            with show_validation_errors(request):
                _act(request, link)
        return redirect(request.path)
    context = _state(request, link) if link else {"platforms": Platform.objects.filter(is_on=True)}
    return course_page(request, seat, "lti/state.html" if request.htmx else "lti/course.html", link=link, **context)


def _state(request: Request, link: Link) -> dict[str, Any]:
    is_enrolled = Q(marks__member__state=Member.State.ACTIVE)
    counts = {state: Count("marks", filter=is_enrolled & Q(marks__state=state)) for state in SentMark.State.values}
    counts["sent"] = Count("marks", filter=Q(marks__state=SentMark.State.SENT, marks__score__isnull=False))
    unsent = marks.unsent(link).select_related("member", "column__assignment__template")
    return {
        "columns": link.columns.annotate(**counts).select_related("assignment__template").order_by("assignment", "pk"),
        "page": page_of(request, unsent.order_by("state", "column", "member")),
        "missing": roster.missing(link).select_related("member").order_by("member")[:MAX_MISSING_SHOWN],
    }


def _act(request: Request, link: Link) -> None:
    given, user = request.POST, request.user
    if "unlink" in given:
        linking.unlink(link, user)
    elif "follow" in given:
        syncing.follow_roster(link, given["follow"] == "on")
    elif "drop" in given:
        roster.drop_missing(link, list(picked_ids(given)), user)
    elif "stop" in given:
        for column in link.columns.filter(pk=number(given["stop"])):
            audit.record("lti.column_removed", user, user, f"{column} in {link}")
            column.delete()
    elif "read" in given:
        limit_rate(request, "dry_run")
        syncing.read_roster_now(link)
        messages.info(request, _("The roster is being read. This page shows the outcome."))
    elif "send" in given:
        limit_rate(request, "dry_run")
        syncing.send_marks_now(link, user, again=given["send"] == "again")
        messages.info(request, _("The marks are being sent. This page shows the outcome."))
