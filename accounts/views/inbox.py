"""These pages list requests for reviewers, and problem reports for admins."""

import re

from django.conf import settings
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db.models import Count, Q
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext as _
from django.utils.translation import ngettext
from django.views.decorators.http import require_GET, require_POST

from accounts import problems, reviewing
from accounts.audit import any_column_contains
from accounts.forms.access import TextForm
from accounts.models import REVIEWING_ROLES, AccessRequest, ProblemReport
from accounts.web import PAGE_SIZE, Request, for_admins, for_reviewers, form_page, page_of, query, submitted


@require_GET
@for_reviewers
def requests(request: Request) -> HttpResponse:
    all_requests = AccessRequest.objects.all()
    views = {
        "mine": (_("Waiting for my vote"), reviewing.waiting_for(request.user)),
        "open": (_("All open"), all_requests.filter(state__in=AccessRequest.OPEN)),
        **{state.value: (state.label, all_requests.filter(state=state)) for state in list(AccessRequest.State)[1:]},
    }
    show = query(request, "show") if query(request, "show") in views else "mine"
    rows = views[show][1].filter(**{name: query(request, name) for name in ("kind", "cluster") if query(request, name)})
    for word in query(request).split()[:8]:
        rows = rows.filter(any_column_contains(("title", "sponsor", "user__name", "user__email"), word))
    counted = Q(votes__reviewer__is_active=True, votes__reviewer__role__in=REVIEWING_ROLES)
    is_open = show in ("mine", "open", "question")
    approvals, declines = (Count("votes", counted & Q(votes__approves=way)) for way in (True, False))
    rows = (
        rows.select_related("user")
        .annotate(approvals=approvals, declines=declines)
        .order_by("pk" if is_open else "-pk")
    )
    context = {
        "page": page_of(request, rows),
        "views": {key: label for key, (label, _rows) in views.items()},
        "show": show,
        "is_open": is_open,
        "kinds": AccessRequest.Kind.choices,
        "quorum": settings.SITE.access.quorum,
    }
    return render(request, "accounts/inbox.html", context)


@require_POST
@for_reviewers
def approve(request: Request) -> HttpResponse:
    """Approve the ticked requests, each given as its id and its terms' version. One refusal holds up no other."""
    picked = request.POST.getlist("only") or request.POST.getlist("picked")[:PAGE_SIZE]
    matches = (re.fullmatch(r"(\d{1,9}):(\d{1,9})", value) for value in picked)
    versions = {int(match[1]): int(match[2]) for match in matches if match}
    approved = waiting = 0
    for item in AccessRequest.objects.filter(pk__in=versions).select_related("user").order_by("pk"):
        try:
            is_open = reviewing.vote(item, request.user, approves=True, version=versions[item.pk]).is_open
        except ValidationError as error:
            messages.error(request, f"{item.user}, {item.title}: {error.messages[0]}")
            continue
        approved, waiting = approved + (not is_open), waiting + is_open
    if approved:
        messages.success(request, ngettext("%d request approved.", "%d requests approved.", approved) % approved)
    if waiting:
        message = ngettext(
            "%d request has your vote and needs more.", "%d requests have your vote and need more.", waiting
        )
        messages.success(request, message % waiting)
    if not versions:
        messages.info(request, _("Tick the requests that you want to approve."))
    return redirect("accounts:inbox")


@require_GET
@for_admins
def reports(request: Request) -> HttpResponse:
    answered = query(request, "show") == "answered"
    rows = ProblemReport.objects.filter(closed_at__isnull=not answered).select_related("user")
    context = {"page": page_of(request, rows.defer("script", "log_tail")), "answered": answered}
    return render(request, "accounts/reports.html", context)


@require_GET
def report(request: Request, report_id: int) -> HttpResponse:
    visible = ProblemReport.objects.all() if request.user.is_admin else request.user.reports.all()
    item = get_object_or_404(visible, pk=report_id)
    return form_page(request, "accounts/report.html", item=item, form=TextForm(_("Your answer"), None))


@require_POST
@for_admins
def answer_report(request: Request, report_id: int) -> HttpResponse:
    item, form = get_object_or_404(ProblemReport, pk=report_id), TextForm(_("Your answer"), submitted(request))
    if form.is_valid():
        if problems.close(item, form.cleaned_data["text"], by=request.user):
            return redirect("accounts:reports")
        form.add_error(None, _("Another admin has just answered, so yours was not sent."))
        item.refresh_from_db()
    return form_page(request, "accounts/report.html", item=item, form=form)
