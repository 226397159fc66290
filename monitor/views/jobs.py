"""These views show the queue, one job in it, and a job's readings."""

from typing import Any
from uuid import UUID

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils.translation import gettext as _
from django.views.decorators.http import require_GET, require_http_methods

from accounts import credentials, people
from accounts.web import Request, needs_cluster, submitted
from clusters import gpus
from clusters.models import PastRun, QueueEntry
from clusters.site import Cluster
from core import clock
from core.live import topics
from jobs import logs
from jobs.views.lookup import own_job
from monitor import admin_actions, gpu_use, queue
from monitor.forms import ActionForm
from monitor.views.common import asked, show, viewer_of
from schedulers.errors import SchedulerError
from schedulers.readings import sampling
from schedulers.types import Action, JobStatus, State

SHORTEST_CHART_SECONDS, LONGEST_CHART_SECONDS = 6, 60


@require_GET
@needs_cluster
def index(request: Request) -> HttpResponse:
    viewer = viewer_of(request)
    wanted = asked(request)
    page, rows = queue.page(viewer, wanted)
    context: dict[str, Any] = {
        "page": page,
        "rows": rows,
        "tabs": queue.TABS,
        "sorts": queue.sorts(viewer),
        "asked": wanted,
    }
    context["held"], context["held_count"] = queue.held_back(viewer, wanted)
    partitions = [] if "partitions" in viewer.private else viewer.catalog.partitions
    tab = wanted["show"] if wanted.get("show") in queue.TABS else "all"
    only_own = tab == "mine" or bool(wanted.get("own"))
    context["topics"] = [viewer.queue_topic(only_own=only_own), topics.jobs(request.user.pk)]
    if tab == "history" and not viewer.sees_only_own_history:
        context["topics"].append(topics.history(viewer.cluster.name))
    # The table is drawn once for all who see the same rows, with the same ones as their own.
    context["shared_by"] = (viewer.level, viewer.state.queue_at, [(row.record.pk, row.is_own) for row in rows])
    template = "monitor/queue_list.html" if request.htmx else "monitor/queue.html"
    return show(request, template, viewer, **context, tab=tab, partitions=partitions)


@require_http_methods(["GET", "POST"])
@needs_cluster
def entry(request: Request, record_id: int) -> HttpResponse:
    viewer = viewer_of(request)
    record = viewer.visible(QueueEntry.objects.filter(record_id=min(record_id, 2**62))).first()
    listed = f"{reverse('monitor:queue')}?cluster={viewer.cluster.name}"
    if record is None:
        messages.info(request, _("That job is not in the queue now."))
        return redirect(f"{listed}&show=history&q={record_id}")
    row = queue.Row.of(viewer, record)
    held = [Action.RELEASE if "held" in row.status.reason.lower() else Action.HOLD] * (row.status.state is State.QUEUED)
    actions = [
        action for action in (*held, Action.EXTEND) if viewer.is_admin and action in viewer.cluster.supports.actions
    ]
    actions += [Action.CANCEL] * (viewer.is_admin or row.is_own)
    form = ActionForm(submitted(request), actions, needs_reason=viewer.is_admin)
    if form.is_valid():
        given = form.cleaned_data
        try:
            report = admin_actions.change_job(
                request.user, viewer.cluster, row.status, given["action"], given["reason"], given["time"]
            )
        except SchedulerError as error:
            form.add_error(None, str(error))
        else:
            messages.success(request, report)
            return redirect(listed)
    return show(request, "monitor/job.html", viewer, row=row, form=form, actions=actions, **_readings_of(row))


@require_GET
@needs_cluster
def past_run(request: Request, run_id: int) -> HttpResponse:
    viewer = viewer_of(request)
    row = queue.Row.of(viewer, get_object_or_404(viewer.visible(PastRun.objects.all()), pk=run_id))
    return show(request, "monitor/job.html", viewer, row=row, **_readings_of(row))


@require_GET
def job_use(request: Request, job_id: UUID) -> HttpResponse:
    job = own_job(request, job_id)
    run = next((task for task in logs.started_tasks(job) if request.GET.get("task", "") in ("", task.task)), None)
    cluster = people.cluster_for(request.user, job.cluster)
    if (
        run is None
        or cluster is None
        or not cluster.supports.login_node
        or people.login_name(request.user, cluster) != job.login
    ):
        return HttpResponse()
    context = _readings(cluster, run, is_own=True) | {"is_live": not run.state.is_final}
    # Readings never stop coming, so the charts are outdated once the run is a quarter longer than they show.
    lifetime = min(max(clock.age(run.started_at).total_seconds() / 4, SHORTEST_CHART_SECONDS), LONGEST_CHART_SECONDS)
    return render(request, "monitor/use.html", context | {"lifetime": lifetime})


def _readings_of(row: queue.Row) -> dict[str, Any]:
    may_see = (
        (row.is_own or row.viewer.is_admin) and row.time_used is not None and row.viewer.cluster.supports.login_node
    )
    return _readings(row.viewer.cluster, row.status, is_own=row.is_own) if may_see else {}


def _readings(cluster: Cluster, run: JobStatus, *, is_own: bool) -> dict[str, Any]:
    """Return a run's charts. The sampler's file is in the owner's home folder, so only they are shown it."""
    sampled, exported, problem = [], [], None
    try:
        exported = gpu_use.from_prometheus(cluster, run)
    except SchedulerError:
        problem = _("The cluster's monitoring is not answering.")
    try:
        sampled = sampling.read(credentials.web_shell(cluster), run) if is_own else []
    except SchedulerError as error:
        problem = str(error)
    charts = gpu_use.charts(run, sampled, exported) if sampled or exported else []
    has_slices = any(gpus.describe(cluster, name).is_slice for name in run.gpus)
    return {"charts": charts, "problem": problem, "has_slices": has_slices}
