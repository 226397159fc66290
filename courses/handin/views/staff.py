"""These views set an assignment's rules, and show the staff who has handed it in."""

from collections import Counter
from typing import Any

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.utils.http import content_disposition_header
from django.utils.translation import gettext as _
from django.views.decorators.http import require_GET, require_http_methods

from accounts import audit
from accounts.web import PAGE_SIZE, Request, query, show_validation_errors
from courses import rights
from courses.handin import progress, rules
from courses.handin.forms import ExtensionForm, GraceForm, RulesForm
from courses.handin.views.submissions import DOWNLOAD_HEADERS
from courses.models import HandInPolicy, HandInRules
from courses.views.overview import course_page, number
from workspace.files.downloading import iterate_async


@require_http_methods(["GET", "POST"])
def edit_rules(request: Request, course_id: int, assignment_id: int) -> HttpResponse:
    seat = rights.seat(request.user, course_id, "leads")
    course, task = seat.course, get_object_or_404(rules.visible_assignments(seat), pk=assignment_id)
    present, policy = rules.rules_of(task), HandInPolicy.of(course)

    def sent_by(button: str) -> Any:
        return request.POST if button in request.POST else None

    form = RulesForm(course, sent_by("save"), initial=vars(present or HandInRules(late_percent=10)))
    extension, grace = ExtensionForm(course, sent_by("extend")), GraceForm(sent_by("grace"), initial=vars(policy))
    with show_validation_errors(request, extension if extension.is_bound else None):
        if form.is_valid():
            rules.save(task, request.user, form.cleaned_data)
            messages.success(request, _("The rules are saved."))
            return redirect(request.path)
        if grace.is_valid():
            rules.set_policy(course, request.user, grace.cleaned_data)
            return redirect(request.path)
        if extension.is_valid():
            given = extension.cleaned_data
            rules.extend(task, request.user, given["who"], given["due_at"], given["extra_attempts"])
            return redirect(request.path)
        if "end" in request.POST:
            for row in task.extensions.filter(pk=number(request.POST["end"])):
                rules.end_extension(row, request.user)
            return redirect(request.path)
        if "remove" in request.POST:
            rules.remove(task, request.user)
            return redirect("courses:assignment", course_id, assignment_id)
    context = {"task": task, "rules": present, "policy": policy, "extensions": task.extensions.select_related("member")}
    return course_page(
        request, seat, "courses/handin/rules.html", form=form, extension=extension, grace=grace, **context
    )


@require_GET
def hand_ins(request: Request, course_id: int, assignment_id: int) -> HttpResponse:
    seat = rights.seat(request.user, course_id, "is_staff")
    task = get_object_or_404(rules.visible_assignments(seat), pk=assignment_id)
    rows, words, state = progress.rows(task), query(request).casefold(), query(request, "state")
    counts = Counter(row.state for row in rows) + Counter(look=sum(row.needs_a_look for row in rows))
    shown = [
        row
        for row in rows
        if (state in ("", row.state) or (state == "look" and row.needs_a_look))
        and words in f"{row.member.name} {row.member.email} {row.member.section}".casefold()
    ]
    page = Paginator(shown, PAGE_SIZE).get_page(request.GET.get("page"))
    template = "courses/handin/hand_ins_list.html" if request.htmx else "courses/handin/hand_ins.html"
    return course_page(request, seat, template, task=task, rules=rules.rules_of(task), page=page, counts=counts)


@require_GET
def download_all(request: Request, course_id: int, assignment_id: int) -> HttpResponseBase:
    seat = rights.seat(request.user, course_id, "is_staff")
    task = get_object_or_404(rules.visible_assignments(seat), pk=assignment_id)
    audit.record("hand_in.downloaded", request.user, request.user, f"{task} in {seat.course}")
    headers = DOWNLOAD_HEADERS | {"Content-Disposition": content_disposition_header(True, f"{task.slug}.zip") or ""}
    pieces = iterate_async(progress.zip_pieces(task))
    return StreamingHttpResponse(pieces, content_type="application/zip", headers=headers)
