"""These views manage assignments and lab hours."""

from copy import deepcopy
from functools import partial
from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.views.decorators.http import require_GET, require_http_methods

from accounts import people
from accounts.web import Request, show_validation_errors, submitted
from core import once
from courses import assignments, corrections, lab_hours, members, notebooks, publishing, rights
from courses.forms.teaching import AssignmentForm, LabForm
from courses.handin.rules import visible_assignments
from courses.models import Assignment, Member
from courses.views.overview import course_page, number
from jobs import importing, presets
from jobs.checks.review import Proposal
from schedulers.errors import SchedulerError
from schedulers.slurm import script
from workspace.sessions.forms import SessionForm
from workspace.sessions.models import Session


@require_http_methods(["GET", "POST"])
def assignment(request: Request, course_id: int, assignment_id: int) -> HttpResponse:
    seat = rights.seat(request.user, course_id)
    task = _visible(seat, assignment_id)
    if request.method == "POST":
        if seat.member is None:
            raise PermissionDenied
        notify = partial(messages.warning, request)
        try:
            if "files" in request.POST or task.kind == Assignment.Kind.FILES:
                return redirect(assignments.hand_out(task, seat.member, notify).url("files:browse", task.folder))
            if "form" in request.POST and not task.is_notebook:
                assignments.hand_out(task, seat.member, notify)
                return redirect(f"{reverse('jobs:new')}?template={task.template_id}")
            started = assignments.start(task, seat.member, once.key(request), notify)
            return redirect(started.opening_url if isinstance(started, Session) else started)
        except SchedulerError as error:
            messages.error(request, str(error))
    context: dict[str, Any] = {"task": task, "files": task.files.values_list("path", flat=True)}
    context["is_setting_up"] = seat.member and members.is_setting_up(seat.member)  # A launch leads straight here.
    if seat.member and seat.course.supports.login_node and people.cluster_for(request.user, seat.course.cluster):
        context |= _what_runs(task, seat.member)
    context["shows_token"] = seat.is_staff and presets.holds_token(task.template)
    return course_page(request, seat, "courses/assignment.html", **context, **_corrections(seat, task))


@require_GET
def assignment_corrections(request: Request, course_id: int, assignment_id: int) -> HttpResponse:
    seat = rights.seat(request.user, course_id)
    task = _visible(seat, assignment_id)
    return course_page(request, seat, "courses/corrections.html", task=task, **_corrections(seat, task))


@require_http_methods(["GET", "POST"])
def edit_assignment(request: Request, course_id: int, assignment_id: int | None = None) -> HttpResponse:
    seat = _lead_with_shell(request, course_id)
    task, initial = Assignment(course=seat.course), dict[str, object](locked=["gpu", "size", "time"])
    if assignment_id is not None:
        task = get_object_or_404(seat.course.assignments, pk=assignment_id)
        initial = vars(task.template) | {"instructions": task.instructions}
        if "delete" in request.POST:
            with show_validation_errors(request):
                assignments.delete(task, request.user)
                return redirect(seat.course)
            return redirect(request.path)
    form = AssignmentForm(request.user, submitted(request), request.FILES or None, initial=initial, task=task)
    if form.is_valid():
        with show_validation_errors(request, form):
            publishing.check(task, request.user, form.cleaned_data, form.typed)
            saved = deepcopy(task)  # A refusal leaves the page's own as it was.
            change = assignments.save(saved, form.cleaned_data, form.typed, request.user)
            if change.changes_files:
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


def _visible(seat: rights.Seat, assignment_id: int) -> Assignment:
    return get_object_or_404(visible_assignments(seat), pk=assignment_id)


def _what_runs(task: Assignment, member: Member) -> dict[str, Any]:
    if task.kind == Assignment.Kind.FILES or (task.is_notebook and notebooks.why_not_offered(task.course)):
        return {}
    form, context = assignments.form_of(task, member), {}
    if isinstance(form, SessionForm):
        proposal = Proposal(form.user, form.choices.cluster, form.script(notebooks.opening(task)))
        recipe, offer = form.recipe(), form.choices.offer
        gpu_words = offer.stock.type.count_of(recipe.gpus) if offer else ""
        context = {"recipe": recipe, "gpu_words": gpu_words, "session": notebooks.running(task, member)}
    else:
        proposal = importing.proposal_of(form)
    return context | {"script": proposal.script, "job_form": form, "fit": proposal.fit(script.scan(proposal.script)[0])}


def _corrections(seat: rights.Seat, task: Assignment) -> dict[str, Any]:
    if not task.revision:
        return {}
    if seat.oversees:
        return {"corrections": task.corrections.all(), "progress": corrections.progress(task)}
    is_behind = task.hand_outs.filter(member=seat.member, revision__lt=task.revision).exists()
    return {"corrections": task.corrections.all(), "is_behind": is_behind}


def _lead_with_shell(request: Request, course_id: int) -> rights.Seat:
    seat = rights.seat(request.user, course_id, "leads")
    if not seat.course.supports.login_node:
        raise Http404
    return seat
