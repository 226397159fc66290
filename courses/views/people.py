"""These views manage a course's people: the list, the roster, invitations and the join link."""

from uuid import uuid4

from django.conf import settings
from django.contrib import messages
from django.core.cache import cache
from django.core.exceptions import PermissionDenied
from django.db.models import Count, Q
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods, require_POST

from accounts.models import Account
from accounts.web import Request, form_page, limit_rate, page_of, query, show_validation_errors, submitted
from core.live import topics
from courses import enrolling, members, rights
from courses.forms.teaching import PersonForm, RosterForm
from courses.models import Course, Member
from courses.views.overview import course_page, number

PREVIEW_SECONDS = 3600
State = Member.State


@require_http_methods(["GET", "POST"])
def people(request: Request, course_id: int) -> HttpResponse:
    seat = rights.seat(request.user, course_id, "oversees")
    course, form = seat.course, PersonForm(request.POST if "add" in request.POST else None)
    if request.method == "POST" and not seat.leads:
        raise PermissionDenied
    if request.method == "POST" and (not form.is_bound or form.is_valid()):
        with show_validation_errors(request, form if form.is_bound else None):
            _act(request, course, form)
        if not form.errors:
            return redirect(request.get_full_path())
    listed = course.members.select_related("user", "grant").order_by("-state", "name", "email")
    if word := query(request):
        listed = listed.filter(Q(name__icontains=word) | Q(email__icontains=word) | Q(section__icontains=word))
    shown = request.GET.get("state", "")
    listed = listed.filter(state=shown) if shown in State.values else listed.exclude(state=State.DROPPED)
    settled = Account.objects.filter(cluster=course.cluster, is_ready=True, due_at=None).values("user")
    counts = course.members.aggregate(
        **{state: Count("pk", filter=Q(state=state)) for state in State.values},
        ready=Count("pk", filter=Q(state=State.ACTIVE, is_due=False, user__in=settled)),
        unsent=Count("pk", filter=Q(invite_at__isnull=False, invite_error="")),
        unreached=Count("pk", filter=Q(state=State.INVITED) & ~Q(invite_error="")),
    )
    stuck = Account.objects.filter(cluster=course.cluster, failures__gt=0, user__in=course.members.values("user"))
    link = course.join_secret and settings.BASE_URL + reverse("courses:join", args=[course.join_secret])
    return course_page(
        request,
        seat,
        "courses/progress.html" if request.htmx else "courses/people.html",
        page=page_of(request, listed),
        counts=counts,
        stuck=stuck.count(),
        link=link,
        topics=[topics.ACCOUNTS],
        form=form,
        states=State.choices,
    )


@require_http_methods(["GET", "POST"])
def roster(request: Request, course_id: int) -> HttpResponse:
    """Preview a roster and apply it. The preview is kept on the server, so that what is applied is what was seen."""
    seat = rights.seat(request.user, course_id, "leads")
    course, prefix = seat.course, f"roster-{course_id}-{request.user.pk}-"
    if draft := request.POST.get("draft"):
        if kept := cache.get(prefix + "".join(filter(str.isalnum, draft[:32]))):
            with show_validation_errors(request):
                done = enrolling.apply(course, request.user, kept[0], kept[1] if "drop" in request.POST else set())
                counts = {"added": len(done.added), "changed": len(done.changed), "dropped": len(done.absent)}
                messages.success(request, _("%(added)d invited, %(changed)d changed, %(dropped)d dropped.") % counts)
            return redirect("courses:people", course.pk)
        messages.warning(request, _("That preview is more than an hour old. Send the list again."))
        return redirect("courses:roster", course.pk)
    domains = [domain for domain in settings.SITE.sign_in.allowed_domains if "*" not in domain]
    form = RosterForm(
        submitted(request), request.FILES or None, initial={"domain": domains[0] if len(domains) == 1 else ""}
    )
    if form.is_valid():
        with show_validation_errors(request, form):
            limit_rate(request, "message")  # This comes before the list is read, which is what costs.
            listed = form.read()
            found, draft = enrolling.difference(course, listed), uuid4().hex
            cache.set(prefix + draft, (listed, {member.pk for member in found.absent}), PREVIEW_SECONDS)
            context = {"found": found, "draft": draft, "guessed_encoding": listed.guessed_encoding}
            return render(request, "courses/preview.html", {"seat": seat, "course": course, **context})
    return course_page(request, seat, "courses/roster.html", form=form)


@require_POST
def accept(request: Request, member_id: int) -> HttpResponse:
    get_object_or_404(members.invitations(request.user), pk=member_id)
    with show_validation_errors(request):
        return redirect(members.accept(request.user, member_id))
    return redirect("courses:index")


@require_http_methods(["GET", "POST"])
def join(request: Request, secret: str) -> HttpResponse:
    course = get_object_or_404(Course, join_secret=secret, state=Course.State.APPROVED)
    member = course.members.filter(user=request.user).first()
    if request.method == "POST":
        with show_validation_errors(request):
            members.join(request.user, course)
        return redirect(request.path)
    if member and member.state == State.ACTIVE:
        return redirect(course)
    return form_page(request, "courses/join.html", course=course, member=member)


def _act(request: Request, course: Course, form: PersonForm) -> None:
    given = request.POST
    if form.is_bound:
        members.add(course, request.user, **form.cleaned_data)
    elif "link" in given:
        members.set_link(course, is_on=given["link"] != "off", needs_approval="approval" in given, by=request.user)
    elif "drop" in given:
        members.drop(course, request.user, course.members.filter(pk=number(given["drop"])))
    elif "admit" in given:
        chosen = course.members.all() if given["admit"] == "all" else course.members.filter(pk=number(given["admit"]))
        members.admit(course, request.user, chosen)
    elif "remind" in given:
        limit_rate(request, "access_request")
        members.invite_all(course)
