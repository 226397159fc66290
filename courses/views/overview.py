"""These views list courses, ask for one, and show its own page, its terms and its budget."""

from datetime import timedelta
from typing import Any
from urllib.parse import unquote

from django.conf import settings
from django.contrib import messages
from django.db import transaction
from django.http import Http404, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.utils.translation import gettext as _
from django.views.decorators.http import require_GET, require_http_methods, require_POST
from django_htmx.http import HttpResponseClientRefresh

from accounts import applying
from accounts.web import Request, for_admins, form_page, limit_rate, page_of, show_validation_errors, submitted
from courses import approval, at_risk, budgets, lab_hours, members, rights
from courses.forms.course import AskForm, SettingsForm, TermsForm, TopUpForm, zones
from courses.handin.rules import visible_assignments
from courses.models import Course


@require_GET
def index(request: Request) -> HttpResponse:
    user = request.user
    courses = (Course.objects.all() if user.is_admin else rights.courses_of(user)).select_related("lead")
    return render(request, "courses/index.html", {"page": page_of(request, courses), "can_ask": approval.clusters()})


@require_http_methods(["GET", "POST"])
def ask(request: Request, kind: str) -> HttpResponse:
    if kind not in Course.Kind.values or not approval.clusters():
        raise Http404
    today, zone = timezone.localdate(), unquote(request.COOKIES.get("zone", ""))
    initial: dict[str, Any] = {"gpus": 1, "lab_nodes": 0, "lab_hours": 0, "zone": zone if zone in zones() else "UTC"}
    old = rights.seat(request.user, number(request.GET["copy"]), "leads").course if "copy" in request.GET else None
    initial |= vars(old) | {"term": ""} if old else {}
    initial |= {"starts_on": today, "ends_on": today + timedelta(days=settings.SITE.access.default_days)}
    form = AskForm(kind, submitted(request), initial)
    if form.is_valid():
        with show_validation_errors(request, form):
            limit_rate(request, "access_request")
            with transaction.atomic():
                applying.accept_policy(request.user)
                return redirect(approval.ask(request.user, form.cleaned_data | {"kind": kind}, copy_of=old))
    return form_page(request, "courses/ask.html", form=form, kind=kind, old=old)


@require_GET
def home(request: Request, course_id: int) -> HttpResponse:
    return _home(request, rights.seat(request.user, course_id))


@require_http_methods(["GET", "POST"])
@for_admins
def terms(request: Request, course_id: int) -> HttpResponse:
    seat = rights.seat(request.user, course_id)
    course, given = seat.course, request.POST
    is_about_terms = not {"decline", "close", "reopen"} & set(given)
    form = TermsForm(course.kind, submitted(request) if is_about_terms else None, vars(course))
    if not is_about_terms:
        with show_validation_errors(request):
            if "decline" in given:
                approval.decline(
                    course, request.user, " ".join(given.get("answer", "").replace("\0", "").split())[:2000]
                )
            else:
                approval.set_closed(course, request.user, "close" in given)
            return redirect(course)
    elif form.is_valid():
        with show_validation_errors(request, form):
            (approval.approve if "approve" in given else approval.change)(course, request.user, form.cleaned_data)
            return redirect(course)
    return course_page(request, seat, "courses/terms.html", form=form)


@require_POST
def withdraw(request: Request, course_id: int) -> HttpResponse:
    approval.withdraw(rights.seat(request.user, course_id).course, request.user)
    return redirect("courses:index")


@require_http_methods(["GET", "POST"])
def course_settings(request: Request, course_id: int) -> HttpResponse:
    seat = rights.seat(request.user, course_id, "leads")
    form = SettingsForm(submitted(request), initial=vars(seat.course))
    if form.is_valid():
        approval.change(seat.course, request.user, form.cleaned_data)
        return redirect(seat.course)
    return course_page(request, seat, "courses/settings.html", form=form)


@require_POST
def top_up(request: Request, course_id: int) -> HttpResponse:
    seat, form = rights.seat(request.user, course_id), TopUpForm(request.POST)
    if answer := request.POST.get("grant") or request.POST.get("decline"):
        with show_validation_errors(request):
            budgets.answer_top_up(seat, number(answer), grants="grant" in request.POST)
        return redirect(seat.course)
    if form.is_valid():
        with show_validation_errors(request, form):
            limit_rate(request, "message")
            budgets.ask_top_up(seat, **form.cleaned_data)
            messages.success(request, _("You have asked for more hours. You will be told the answer."))
            return redirect(seat.course)
    return _home(request, seat, form)


def course_page(request: Request, seat: rights.Seat, template: str, **context: Any) -> HttpResponse:
    """Render one of a course's pages, whose heading and tabs need the seat and the course."""
    return form_page(request, template, seat=seat, course=seat.course, **context)


def number(text: str) -> int:
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 18 else 0


def _home(request: Request, seat: rights.Seat, asking: TopUpForm | None = None) -> HttpResponse:
    course, member = seat.course, seat.member
    context: dict[str, Any] = {"member": member, "terms": approval.terms_of(course)}
    if course.state != Course.State.APPROVED:
        if request.user.is_admin and course.state == Course.State.ASKED:
            context["form"] = TermsForm(course.kind, None, vars(course))
        return course_page(request, seat, "courses/asked.html", **context)
    asks_for_all = seat.is_staff and seat.leads
    if member and course.is_open and (asks_for_all or member.budget is not None):
        usual = course.gpu_hours if asks_for_all else course.member_hours or 0
        context["asking"] = asking or TopUpForm(initial={"hours": max(round(usual / 4), 1)})
        context["asked"] = course.top_ups.filter(member=None if asks_for_all else member).first()
    if seat.leads:
        waiting = course.top_ups.select_related("asker", "member")
        context["top_ups"] = waiting if request.user.is_admin else waiting.exclude(member=None)
    context |= {
        "assignments": visible_assignments(seat),
        "labs": lab_hours.coming(course)[:2],
        "needs": at_risk.needs(course) if seat.oversees else None,
        "disclosure": members.what_staff_see(course),
        "is_setting_up": member and members.is_setting_up(member),
    }
    if request.htmx and not context["is_setting_up"]:  # The menu and most of the page change with it.
        return HttpResponseClientRefresh()
    return course_page(request, seat, "courses/setting_up.html" if request.htmx else "courses/home.html", **context)
