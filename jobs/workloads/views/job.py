"""Shows a Kubernetes job's events, and removes the job from the cluster."""

from uuid import UUID

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_GET, require_POST

from accounts import people
from accounts.web import Request
from clusters.models import PastRun
from jobs import remote_calls
from jobs.models import Job
from jobs.views.lookup import own_job
from schedulers.errors import Refused, SchedulerError


@require_GET
def events(request: Request, job_id: UUID) -> HttpResponse:
    job = own_job(request, job_id)
    try:
        _require_a_pod(job)
        found = remote_calls.events(job.cluster, job.login, str(job.pk))
        return render(request, "workloads/events.html", {"events": found})
    except SchedulerError as error:
        return render(request, "workloads/events.html", {"problem": error})


@require_POST
def delete(request: Request, job_id: UUID) -> HttpResponse:
    job = own_job(request, job_id)
    try:
        _require_a_pod(job)
        _require_a_recorded_end(job)
        remote_calls.delete(job.cluster, job.login, str(job.pk))
    except SchedulerError as error:
        messages.error(request, str(error))
    else:
        messages.success(request, _("The job is removed from the cluster. The portal keeps its copy of the log."))
    return redirect(job)


def _require_a_pod(job: Job) -> None:
    if not (job.config and people.may_act_as(job.owner, job.cluster, job.login)):
        raise Refused(_("You no longer have access to this cluster."))
    if not (job.config.supports.pods and job.remote_id):
        raise Refused(_("This job is not on Kubernetes."))


def _require_a_recorded_end(job: Job) -> None:
    if not job.is_final:
        raise Refused(_("The job has not ended. Cancel it first."))
    # Budgets are counted from the cluster's record.
    if job.started_at and not PastRun.objects.filter(cluster=job.cluster, record_id=job.remote_id).exists():
        raise Refused(_("The portal is still reading this job's record. Try again in a minute."))
