"""These views manage an assignment's grader, and show one hand-in's result."""

import io
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import FileResponse, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_GET, require_http_methods

from accounts.web import Request, show_validation_errors, submitted
from courses import rights
from courses.grading import backlog, graders, terms
from courses.grading.forms import GraderForm
from courses.handin import handing_in
from courses.models import Grader, GraderZip
from courses.views.overview import course_page


@require_http_methods(["GET", "POST"])
def grader(request: Request, course_id: int, assignment_id: int) -> HttpResponse:
    seat = rights.seat(request.user, course_id, "reads_work" if request.method == "POST" else "oversees")
    task = get_object_or_404(seat.course.assignments, pk=assignment_id)
    if reason := terms.why_not(seat.course):
        return course_page(request, seat, "courses/grading/grader.html", task=task, why_not=reason)
    if "regrade" in request.POST or "remove" in request.POST:
        with show_validation_errors(request):
            if "remove" in request.POST:
                graders.remove(task, request.user)
            else:
                count = graders.regrade(task, request.user, gives_back="gives_back" in request.POST)
                messages.success(request, _("Hand-ins that will be graded again: %d.") % count)
        return redirect(request.path)
    stored = Grader.objects.filter(assignment=task).select_related("job").first()
    context: dict[str, Any] = {"task": task, "grader": stored, "backlog": backlog.of(task)}
    if request.htmx and request.method == "GET":
        return course_page(request, seat, "courses/grading/backlog.html", **context)
    form = GraderForm(seat.course, stored or Grader(), submitted(request), request.FILES or None)
    if form.is_valid():
        with show_validation_errors(request, form):
            graders.save(
                task, request.user, form.settings(), form.cleaned_data["file"], is_first="first" in request.POST
            )
            return redirect(request.path)
    return course_page(request, seat, "courses/grading/grader.html", form=form, **context)


@require_GET
def grader_zip(request: Request, course_id: int, assignment_id: int) -> FileResponse:
    course = rights.seat(request.user, course_id, "reads_work").course
    stored = get_object_or_404(GraderZip, grader__assignment=assignment_id, grader__assignment__course=course)
    name = f"{stored.grader.assignment.slug}-grader.zip"
    return FileResponse(io.BytesIO(stored.archive), as_attachment=True, filename=name)


@require_http_methods(["GET", "POST"])
def result(request: Request, course_id: int, hand_in_id: UUID) -> HttpResponse:
    """Give the live part of a hand-in's page, or regrade that hand-in."""
    seat = rights.seat(request.user, course_id)
    submission = get_object_or_404(handing_in.visible_submissions(seat), pk=hand_in_id)
    if request.method == "GET":
        return render(request, "courses/grading/result.html", {"seat": seat, "submission": submission})
    if not seat.reads_work:
        raise PermissionDenied
    with show_validation_errors(request):
        graders.regrade(submission.assignment, request.user, submission, gives_back="gives_back" in request.POST)
    return redirect(submission)
