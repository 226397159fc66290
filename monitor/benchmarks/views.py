from datetime import UTC, datetime, time, timedelta
from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods

from accounts.web import Request, needs_cluster
from clusters import gpus, snapshots
from clusters.site import Cluster
from core import once
from monitor.benchmarks import comparing, running
from monitor.benchmarks.forms import StartForm, UploadForm
from monitor.benchmarks.metrics import METRICS
from monitor.benchmarks.models import Result, Run, Schedule
from monitor.charts import chart
from monitor.views.common import show, viewer_of
from schedulers.errors import Refused

MAX_LINES = 12


@require_http_methods(["GET", "POST"])
@needs_cluster
def index(request: Request) -> HttpResponse:
    viewer, action = viewer_of(request), request.POST.get("action")
    cluster = viewer.cluster
    if request.method == "POST" and not viewer.is_admin:
        raise PermissionDenied
    stocks, runs = gpus.stock(cluster, snapshots.inventory(cluster).nodes), Run.objects.filter(cluster=cluster.name)
    last_plan = runs.filter(job__owner=request.user).values_list("plan", flat=True).first()
    start = StartForm(stocks, request.POST if action == "start" else None, initial=last_plan)
    upload = UploadForm(stocks, *((request.POST, request.FILES) if action == "upload" else ()))
    schedules = Schedule.objects.filter(cluster=cluster.name)
    if "stop" in request.POST:
        schedules.filter(pk__in=[plan.pk for plan in schedules if str(plan.pk) == request.POST["stop"]]).delete()
    if "stop" in request.POST or _started(request, cluster, start) or _uploaded(request, cluster, upload):
        return redirect(request.get_full_path())
    context: dict[str, Any] = {"start": start, "upload": upload, "schedules": schedules}
    context["runs"] = runs.select_related("job")[:15]
    context["is_waiting"] = runs.filter(is_read=False).exists()
    context |= _comparison(cluster, request.GET.get("metric", ""))
    if "nodes" in viewer.private:
        context |= {"runs": [], "flags": [], "charts": context.get("charts", [])[:1], "more_lines": False}
    return show(request, "benchmarks/results.html" if request.htmx else "benchmarks/index.html", viewer, **context)


@require_http_methods(["GET", "POST"])
@needs_cluster
def run(request: Request, run_id: int) -> HttpResponse:
    viewer = viewer_of(request)
    found = get_object_or_404(Run, cluster=viewer.cluster.name, pk=run_id)
    if "nodes" in viewer.private:
        raise Http404
    if request.method == "POST":
        if not viewer.is_admin:
            raise PermissionDenied
        found.delete()
        return redirect(f"{reverse('benchmarks:index')}?cluster={viewer.cluster.name}")
    results = {result.metric: result for result in found.results.all()}
    rows = [(metric, results[name]) for name, metric in METRICS.items() if name in results]
    return show(request, "benchmarks/run.html", viewer, run=found, rows=rows)


def _started(request: Request, cluster: Cluster, form: StartForm) -> bool:
    if not form.is_valid():
        return False
    try:
        runs = running.start(request.user, cluster, form.plan(), once.key(request))
    except Refused as error:
        form.add_error(error.field if error.field in form.fields else None, str(error))
        return False
    if days := form.cleaned_data["every_days"]:
        later = {"every_days": days, "due_at": timezone.now() + timedelta(days=days)}
        Schedule.objects.update_or_create(cluster=cluster.name, owner=request.user, plan=form.plan(), defaults=later)
    messages.success(request, _("Jobs submitted: %d. The results appear here when they end.") % len(runs))
    return True


def _uploaded(request: Request, cluster: Cluster, form: UploadForm) -> bool:
    if not form.is_valid():
        return False
    given = form.cleaned_data
    gpu_type = "" if given["gpu"] == gpus.UNTYPED else given["gpu"]
    at = min(datetime.combine(given["day"], time(12), UTC), timezone.now())
    running.store(Run(cluster=cluster.name, gpu_type=gpu_type, node=given["node"], measured_at=at), given["log"])
    messages.success(
        request, _("Read from the log: %s.") % ", ".join(str(METRICS[name].title) for name in given["log"].values)
    )
    return True


def _comparison(cluster: Cluster, wanted: str) -> dict[str, Any]:
    present = set(Result.objects.filter(run__cluster=cluster.name).values_list("metric", flat=True).distinct())
    measured = {name: metric for name, metric in METRICS.items() if name in present}
    if not measured:
        return {}
    name = wanted if wanted in measured else next(iter(measured))
    metric, groups, flags = METRICS[name], comparing.groups(cluster, name), comparing.flags(cluster, list(measured))
    flagged = {node for node, _words in flags}
    lines = sorted(
        ((node, group, results) for group in groups for node, results in group.by_node.items()),
        key=lambda line: line[0] not in flagged,
    )
    over_time = {
        f"{node or '?'} · {group.label}": [(result.run.measured_at.timestamp(), result.median) for result in results]
        for node, group, results in lines[:MAX_LINES]
    }
    by_type = {metric.title: [(group.label, group.value) for group in groups]}
    charts = [
        chart(_("By GPU type"), metric.unit, by_type, bars=True),
        chart(_("Each node over time"), metric.unit, over_time),
    ]
    return {
        "measured": measured,
        "name": name,
        "metric": metric,
        "groups": groups,
        "flags": flags,
        "charts": charts,
        "more_lines": len(lines) > MAX_LINES,
    }
