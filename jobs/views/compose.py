"""Writing and submitting a job."""

from typing import Any
from uuid import uuid4

from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.utils.http import content_disposition_header
from django.views.decorators.http import require_http_methods, require_POST

from accounts.web import Request, needs_cluster
from jobs import submission
from jobs.fields import under_home
from jobs.forms import DEFAULTS, JobForm, ScriptForm, SubmitForm
from jobs.models import Job
from jobs.views.lookup import own_job
from schedulers.errors import Refused
from schedulers.slurm.render import render as render_script


@require_http_methods(["GET", "POST"])
@needs_cluster
def new(request: Request) -> HttpResponse:
    if request.method == "GET":
        earlier = _earlier_job(request)
        data = QueryDict(mutable=True)
        blank = {name: [value] for name, value in (DEFAULTS | _linked(request)).items()}
        for name, values in ((earlier and earlier.typed) or blank).items():
            data.setlist(name, values)
        data["key"] = uuid4().hex
        form = JobForm(request.user, data, lenient=True)
        return _page(request, "jobs/new.html", form, _refusal_of(earlier), **_preview(form))
    form, refusal = JobForm(request.user, request.POST), None
    if form.is_valid():
        script = render_script(form.recipe())
        if "download" in request.POST:
            return script_download(script, form.cleaned_data["name"])
        typed = {name: request.POST.getlist(name) for name in form.fields if name in request.POST}
        try:
            return _submit(request, form, script, typed=typed)
        except Refused as error:
            refusal = error
    return _page(request, "jobs/new.html", form, refusal, **_preview(form))


@require_POST
@needs_cluster
def preview(request: Request) -> HttpResponse:
    form = JobForm(request.user, request.POST, lenient=True)
    context = {"form": form, "redraw": form.shape != request.POST.get("shape"), **_preview(form)}
    return render(request, "jobs/preview_update.html", context)


@require_http_methods(["GET", "POST"])
@needs_cluster
def paste(request: Request) -> HttpResponse:
    if request.method == "GET":
        earlier = _earlier_job(request)
        data = earlier and {"script": earlier.script, "folder": earlier.folder, "cluster": earlier.cluster}
        form = ScriptForm(request.user, data and data | {"key": uuid4().hex})
        return _page(request, "jobs/paste.html", form, _refusal_of(earlier))
    form, refusal = ScriptForm(request.user, request.POST), None
    if form.is_valid():
        try:
            return _submit(
                request, form, form.cleaned_data["script"], folder=under_home(form.cleaned_data["folder"], "")
            )
        except Refused as error:
            refusal = error
    return _page(request, "jobs/paste.html", form, refusal)


def script_download(script: str, name: str) -> HttpResponse:
    disposition = content_disposition_header(True, f"{''.join(filter(str.isprintable, name))}.sh") or ""
    return HttpResponse(
        script, content_type="text/x-shellscript; charset=utf-8", headers={"Content-Disposition": disposition}
    )


def _submit(request: Request, form: SubmitForm, script: str, folder: str = "", typed: Any = None) -> HttpResponse:
    cluster = form.cleaned_data["cluster"]
    key = form.request_key(cluster, script, folder)
    job = submission.request_job(
        user=request.user, cluster_name=cluster, script=script, key=key, folder=folder, typed=typed
    )
    return redirect(job)


def _linked(request: Request) -> dict[str, str]:
    """A link may pick the hardware, never the command."""
    return {name: request.GET[name] for name in ("cluster", "gpu") if name in request.GET}


def _earlier_job(request: Request) -> Job | None:
    return own_job(request, request.GET["from"]) if "from" in request.GET else None


def _refusal_of(job: Job | None) -> Refused | None:
    return Refused(job.note, **job.refusal) if job and job.refusal else None


def _preview(form: JobForm) -> dict[str, Any]:
    recipe = form.recipe()
    gpu_words = form.choices.offer.stock.type.count_of(recipe.gpus) if form.choices.offer else ""
    return {"recipe": recipe, "script": render_script(recipe), "choices": form.choices, "gpu_words": gpu_words}


def _page(request: Request, template: str, form: SubmitForm, refusal: Refused | None, **context: Any) -> HttpResponse:
    if refusal and refusal.field in form.fields and refusal.field not in form.errors:
        form.add_error(refusal.field, str(refusal))
    status = 422 if request.method == "POST" else 200
    return render(request, template, {"form": form, "refusal": refusal, **context}, status=status)
