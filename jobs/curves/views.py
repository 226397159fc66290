"""Shows a run's curves, and runs side by side. These pages read the database, and a worker reads the cluster."""

from typing import Any
from uuid import UUID

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import Http404, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.translation import gettext as _
from django.views.decorators.http import require_GET, require_POST

from accounts import audit
from accounts.web import PAGE_SIZE, Request
from jobs import logs
from jobs.curves import alerts, comparing, drawing, names, reading, stopping, watching
from jobs.curves.models import RunCurves
from jobs.models import Job
from jobs.shell import opening
from jobs.views.lookup import own_job, stored_job
from schedulers.errors import SchedulerError

RENEW_SECONDS = 45  # An open page asks again before `watching.SEEN_FOR` is over.
MAX_LINES = 8
MAX_METRIC_COLUMNS = 5


@require_GET
def curves(request: Request, job_id: UUID) -> HttpResponse:
    job = own_job(request, job_id)
    task, watch = logs.task_to_show(job, request.GET.get("task", "")), watching.note_seen([job]).get(job)
    status = reading.started_runs(job).get(task)
    row = RunCurves.objects.filter(job=job, task=task).first()
    found = row.run.curves() if row else {}
    warnings = []
    if row and status and not row.unread_bytes:
        if loss := alerts.broken_loss(row.results):
            warnings.append(alerts.nan_advice(loss, status))
        if row.needed_seconds and not status.state.is_final:
            warnings.append(alerts.pace_advice(row.needed_seconds, status))
    context = {
        "job": job,
        "task": task,
        "row": row,
        "charts": drawing.of_run(found),
        "results": {name: drawing.written(curve.last) for name, curve in found.items()},
        "warnings": warnings,
        "problem": watch.problem if watch and found else "",
        "is_live": watch and (watch.due_at or not job.is_final),
        "lifetime": RENEW_SECONDS,
    }
    return render(request, "curves/run.html", context)


@require_GET
def compare(request: Request) -> HttpResponse:
    ids = list(dict.fromkeys(request.GET.getlist("job")))
    if not 0 < len(ids) <= comparing.MAX_JOBS:
        messages.info(request, _("Tick the jobs to compare, up to %d.") % comparing.MAX_JOBS)
        return redirect("jobs:index")
    jobs = picked_jobs(request, ids)
    watches = watching.note_seen(jobs).values()
    found = comparing.compare(jobs, metric=request.GET.get("metric", ""), goal=request.GET.get("goal", ""))
    rows = found.sorted_by(request.GET.get("sort", ""))
    if request.GET.get("format") == "csv":
        headers = {"Content-Disposition": 'attachment; filename="runs.csv"'}
        return HttpResponse("\ufeff" + audit.as_csv(found.table(rows)), "text/csv; charset=utf-8", headers=headers)
    page = Paginator(rows, PAGE_SIZE).get_page(request.GET.get("page"))
    metrics = sorted(found.metrics, key=lambda name: name != found.metric)[:MAX_METRIC_COLUMNS]
    columns = {"run": _("Run"), "state": _("State")} | {f"s:{name}": name for name in found.settings}
    context = {
        "jobs": jobs,
        "found": found,
        "page": page,
        "columns": _headings(columns | {f"m:{name}": name for name in metrics}, request.GET.get("sort", "")),
        "lines": [_line(found, row, metrics) for row in page],
        "best": [_line(found, row, [found.metric]) for row in found.best[:1]],
        "passed_over": [(found.label(row), row.flaw) for row in found.passed_over[:3]],
        "problem": next((watch.problem for watch in watches if watch.problem), ""),
        "is_embedded": "embedded" in request.GET and bool(request.htmx),
        "is_live": found.is_open or any(watch.due_at for watch in watches),
        "lifetime": RENEW_SECONDS,
        **_overlay(found),
    }
    return render(request, "curves/comparison.html" if request.htmx else "curves/compare.html", context)


@require_POST
def stop(request: Request, job_id: UUID) -> HttpResponse:
    job = stored_job(request, job_id)
    try:
        was_going = stopping.stop_run(job, request.POST.get("task", ""))
        messages.info(request, _("The run is being stopped.") if was_going else _("The run had already ended."))
    except SchedulerError as error:
        messages.error(request, f"{_('The run may not have been stopped.')} {error}")
    view = request.POST.get("view", "")
    return redirect(f"{reverse('curves:compare')}?{QueryDict(view).urlencode()}" if view else job)


def picked_jobs(request: Request, ids: list[str]) -> list[Job]:
    """Return the user's jobs with these ids, the oldest first, or raise Http404."""
    try:
        keys = set(map(UUID, ids))
    except ValueError:
        raise Http404 from None
    jobs = Job.with_shell.visible_to(request.user).filter(pk__in=keys).order_by("created_at")
    if len(jobs) != len(keys):
        raise Http404
    return [opening.opened(job) for job in jobs]


def _headings(columns: dict[str, str], sort: str) -> list[dict[str, str]]:
    orders = {sort: "ascending"} if not sort.startswith("-") else {sort[1:]: "descending"}
    return [
        {"label": label, "sort": f"-{key}" if key == sort else key, "order": orders.get(key, "")}
        for key, label in columns.items()
    ]


def _line(found: comparing.Comparison, row: comparing.Row, metrics: list[str]) -> dict[str, Any]:
    return {
        "row": row,
        "label": found.label(row),
        "settings": [(name, row.settings.get(name, "")) for name in found.settings],
        "results": [(name, drawing.written(row.results[name]) if name in row.results else "") for name in metrics],
    }


def _overlay(found: comparing.Comparison) -> dict[str, Any]:
    """Lay the leading runs' curves over each other: those of the chosen metric, and of the loss."""
    have = [row for row in found.ranked() if row.stored and row.results]
    going = [row for row in have if not row.state.is_final][: MAX_LINES // 2]  # Only these can still be stopped.
    wanted = {
        (row.job.pk, row.task) for row in [*going, *[row for row in have if row not in going][: MAX_LINES - len(going)]]
    }
    shown = [row for row in found.rows if (row.job.pk, row.task) in wanted]
    stored = RunCurves.objects.in_bulk([row.stored.pk for row in shown if row.stored])
    by_run = {
        _legend(found, row): stored[row.stored.pk].run.curves()
        for row in shown
        if row.stored and row.stored.pk in stored
    }
    losses = sorted(filter(names.is_loss, found.metrics), key=len)
    charts = []
    for name in dict.fromkeys([found.metric, *losses[:1]]):
        lines = {label: run[name] for label, run in by_run.items() if name in run and drawing.is_line(run[name])}
        for unit in sorted({curve.unit for curve in lines.values()}):
            charts.append(drawing.chart(name, {label: curve for label, curve in lines.items() if curve.unit == unit}))
    return {"charts": charts, "drawn": len(shown) if len(have) > len(shown) else 0}


def _legend(found: comparing.Comparison, row: comparing.Row) -> str:
    settings = ", ".join(f"{name} {row.settings[name]}" for name in found.settings if name in row.settings)
    number = "_".join(filter(None, [row.job.remote_id if found.has_several_jobs or not row.task else "", row.task]))
    return f"{number} · {settings or row.job.name}"[:44]
