"""Shows a Kubernetes job's events, and removes the job from the cluster."""

from uuid import UUID

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_GET, require_POST

from accounts.web import Request
from jobs.views.lookup import own_job
from jobs.workloads import pods
from schedulers.errors import SchedulerError


@require_GET
def events(request: Request, job_id: UUID) -> HttpResponse:
    job = own_job(request, job_id)
    try:
        return render(request, "workloads/events.html", {"events": pods.events(job)})
    except SchedulerError as error:
        return render(request, "workloads/events.html", {"problem": error})


@require_POST
def delete(request: Request, job_id: UUID) -> HttpResponse:
    job = own_job(request, job_id)
    try:
        pods.delete(job)
    except SchedulerError as error:
        messages.error(request, str(error))
    else:
        messages.success(request, _("The job is removed from the cluster. The portal keeps its copy of the log."))
    return redirect(job)
