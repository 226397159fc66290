"""These views manage assignments and lab hours."""

from copy import deepcopy
from functools import partial
from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.views.decorators.http import require_http_methods

from accounts import people
from accounts.web import Request, show_validation_errors, submitted
from core import once
from courses import assignments, lab_hours, rights
from courses.forms.teaching import AssignmentForm, LabForm
from courses.handin.rules import visible_assignments
from courses.models import Assignment
from courses.views.overview import course_page, number
from jobs import importing, presets
from schedulers.errors import SchedulerError
from schedulers.slurm import script


@require_http_methods(["GET", "POST"])
def assignment(request: Request, course_id: int, assignment_id: int) -> HttpResponse:
    seat = rights.seat(request.user, course_id)
    task = get_object_or_404(visible_assignments(seat), pk=assignment_id)
    if request.method == "POST":
        if seat.member is None:
            raise PermissionDenied
        notify = partial(messages.warning, request)
        try:
            if "files" in request.POST:
                return redirect(assignments.hand_out(task, seat.member, notify).url("files:browse", task.folder))
            if "form" in request.POST:
                assignments.hand_out(task, seat.member, notify)
                return redirect(f"{reverse('jobs:new')}?template={task.template_id}")
            return redirect(assignments.start(task, seat.member, once.key(request), notify))
        except SchedulerError as error:
            messages.error(request, str(error))
    context: dict[str, Any] = {"task": task, "files": task.files.values_list("path", flat=True)}
    if seat.member and seat.course.supports.login_node and people.cluster_for(request.user, seat.course.cluster):
        form = assignments.form_of(task, seat.member)
        proposal = importing.proposal_of(form)
        context |= {"script": proposal.script, "job_form": form, "fit": proposal.fit(script.scan(proposal.script)[0])}
    return course_page(request, seat, "courses/assignment.html", **context)


@require_http_methods(["GET", "POST"])
def edit_assignment(request: Request, course_id: int, assignment_id: int | None = None) -> HttpResponse:
    seat = _lead_with_shell(request, course_id)
    task, initial = Assignment(course=seat.course), {"locked": ["gpu", "size", "time"], "is_published": True}
    if assignment_id is not None:
        task = get_object_or_404(seat.course.assignments, pk=assignment_id)
        initial = vars(task.template) | {"instructions": task.instructions}
        if "delete" in request.POST:
            with show_validation_errors(request):
                assignments.delete(task)
                return redirect(seat.course)
            return redirect(request.path)
    form = AssignmentForm(request.user, submitted(request), request.FILES or None, initial=initial, task=task)
    if form.is_valid():
        source = presets.find(request.user, form.cleaned_data["source"])
        with show_validation_errors(request, form):
            typed = assignments.job_from(seat.course, source) if source else None
            saved = deepcopy(task)  # A refusal leaves the page's own as it was.
            change = assignments.save(saved, form.cleaned_data, typed)
            if change.added or change.replaced or change.removed:
                messages.success(request, str(change))
            return redirect("courses:assignment", course_id, saved.pk)
    return course_page(request, seat, "courses/edit_assignment.html", form=form, task=task)


@require_http_methods(["GET", "POST"])
def labs(request: Request, course_id: int) -> HttpResponse:
    seat = _lead_with_shell(request, course_id)
    course, form = seat.course, LabForm(seat.course, submitted(request))
    if "remove" in request.POST:
        course.labs.filter(pk=number(request.POST["remove"])).delete()
        return redirect(request.path)
    if form.is_valid():
        with show_validation_errors(request, form):
            lab_hours.add(course, request.user, **form.cleaned_data)
            return redirect(request.path)
    return course_page(request, seat, "courses/labs.html", form=form, allowed=list(lab_hours.allowed(course)))


def _lead_with_shell(request: Request, course_id: int) -> rights.Seat:
    seat = rights.seat(request.user, course_id, "leads")
    if not seat.course.supports.login_node:
        raise Http404
    return seat
