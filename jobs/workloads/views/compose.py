"""Serves the job form for Ray and Kubernetes, and publishes a YAML."""

from contextlib import suppress
from typing import Any

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import Http404, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods, require_POST

from accounts import people
from accounts.web import Request, limit_rate, needs_cluster
from clusters import connections
from clusters.site import Cluster
from core import once
from jobs.fields import editor_data
from jobs.models import Job
from jobs.script_form import warn_if_upload_encoding_guessed
from jobs.views.lookup import earlier_job
from jobs.workloads import launching, on_slurm, presets, publishing, sharing, uploads
from jobs.workloads.forms import DEFAULTS, RunForm, YamlForm
from jobs.workloads.presets import Preset
from schedulers.errors import OutcomeUnknown, Refused, Unavailable


@require_http_methods(["GET", "POST"])
@needs_cluster
def new(request: Request) -> HttpResponse:
    earlier = earlier_job(request)
    if (cluster := _cluster(request, earlier, or_slurm=True)) is None:
        return redirect("jobs:new")
    if request.method == "GET" and _is_kept_for_others(request, cluster):
        return _redirect_to_slurm(request, cluster)
    if request.method == "GET":
        form = RunForm(request.user, cluster, _initial_data(request, cluster, earlier), lenient=True)
        return _page(request, "workloads/new.html", form, cluster, earlier)
    data, trouble = _posted(request), None
    try:
        if files := request.FILES.getlist("upload"):
            named = [(str(file), file.read()) for file in files]
            data["kept"] = uploads.add(request.user, cluster, data.get("kept", ""), named)
    except Refused as error:
        trouble = error
    is_final = not {"attach", "detach", "as_yaml"} & set(request.POST)
    data |= {"kept": ""} if "detach" in request.POST else {}
    form = RunForm(request.user, cluster, data, lenient=not is_final)
    form.is_valid()
    if trouble:
        form.refuse(str(trouble), "upload")
    if not form.errors and (is_final or ("as_yaml" in request.POST and not cluster.supports.batch_scripts)):
        try:
            return _send(request, form) if is_final else _open_as_yaml(request, form)
        except ValidationError as error:
            form.refuse(error.messages[0], error.code)
    return _page(request, "workloads/new.html", form, cluster)


@require_POST
@needs_cluster
def preview(request: Request) -> HttpResponse:
    if (cluster := _cluster(request, or_slurm=True)) is None:
        return HttpResponse()
    form = RunForm(request.user, cluster, _posted(request), lenient=True)
    form.is_valid()
    return render(request, "workloads/preview.html", {"form": form, "cluster": cluster, "is_update": True})


@require_http_methods(["GET", "POST"])
@needs_cluster
def publish(request: Request) -> HttpResponse:
    earlier = earlier_job(request)
    if (cluster := _cluster(request, earlier)) is None:
        return redirect("jobs:paste")
    if request.method == "GET":
        if _is_kept_for_others(request, cluster):
            return _redirect_to_slurm(request, cluster)
        preset = _preset(request, cluster)
        script = earlier.script if earlier else preset.yaml if preset else ""
        return _editor(request, cluster, script, earlier.account if earlier else None, earlier)
    form, passed = YamlForm(request.user, _same_kind_clusters(request, cluster), request.POST, request.FILES), False
    if not form.is_valid():
        return _page(request, "workloads/publish.html", form, cluster)
    given = form.cleaned_data
    if given["upload"] is not None or "open" in request.POST:
        warn_if_upload_encoding_guessed(request)
        return _editor(request, cluster, given["upload"] or given["script"], given["account"])
    asked: dict[str, Any] = {
        "user": request.user,
        "clusters": given["clusters"],
        "source": given["script"],
        "account": given["account"],
        "allow_tokens": given["allow_tokens"],
    }
    try:
        if "dry_run" in request.POST:
            limit_rate(request, "dry_run")
            publishing.dry_run_all(**asked)
            passed = True
        else:
            jobs = publishing.publish(**asked, key=once.key(request))
            if len(jobs) > 1:
                messages.success(request, _("Published to %d clusters.") % len(jobs))
            return redirect("jobs:index" if len(jobs) > 1 else jobs[0])
    except ValidationError as error:
        form.add_error({"cluster": "clusters", "allow_tokens": "allow_tokens"}.get(error.code or ""), error)
    return _page(request, "workloads/publish.html", form, cluster, passed=passed)


def _send(request: Request, form: RunForm) -> HttpResponse:
    code, options = form.archive or None, {"account": form.cleaned_data["account"], "typed": form.typed()}
    try:
        job = launching.send(request.user, form.config, form.run, form.script, code, once.key(request), **options)
    except (Unavailable, OutcomeUnknown) as error:
        raise ValidationError(_("Your code could not be copied to the cluster. %s") % error) from error
    return redirect(job)


def _is_kept_for_others(request: Request, cluster: Cluster) -> bool:
    return bool(cluster.ray) and not sharing.usable_allowances(request.user, cluster)


def _redirect_to_slurm(request: Request, cluster: Cluster) -> HttpResponse:
    """Lead to the same form on Slurm, with the same template or the same earlier job in it."""
    why = sharing.refusal_reason(cluster, request.user)
    if not (others := sharing.own_ray_clusters(request.user)):
        return render(request, "workloads/kept_for_others.html", {"cluster": cluster, "why": why})
    messages.info(request, why)
    query = {name: request.GET[name] for name in ("template", "from") if name in request.GET}
    return redirect(reverse("workloads:new", query={"cluster": others[0].name, **query}))


def _open_as_yaml(request: Request, form: RunForm) -> HttpResponse:
    """Open the editor on the form's YAML, or empty if there is nothing to run yet, for one of the user's own."""
    if form.archive:
        with publishing.as_bad_input():
            uploads.keep(form.user, form.config, form.archive)
    is_begun = form.cleaned_data["command"] or form.archive
    return _editor(request, form.config, form.script if is_begun else "", form.cleaned_data["account"])


def _editor(
    request: Request, cluster: Cluster, script: str, account: str | None, earlier: Job | None = None
) -> HttpResponse:
    """Show the YAML editor. The choice of account starts at the one that the YAML names, if it names one."""
    with suppress(Refused):
        named = connections.describe(cluster, script, is_admin=request.user.is_admin).account
        account = named if named and named in sharing.usable_allowances(request.user, cluster) else account
    chosen = request.POST.getlist("clusters") or [cluster.name]
    data: dict[str, Any] = {"clusters": chosen}
    data |= {} if account is None else {"account": account}
    form = YamlForm(request.user, _same_kind_clusters(request, cluster), data | editor_data("script", script))
    return _page(request, "workloads/publish.html", form, cluster, earlier)


def _page(
    request: Request, template: str, form: RunForm | YamlForm, cluster: Cluster, earlier: Job | None = None, **more: Any
) -> HttpResponse:
    if not form.is_valid() or (earlier and earlier.refusal):
        more["trouble"] = earlier.note if earlier and earlier.refusal else " ".join(map(str, form.non_field_errors()))
    status = 422 if request.method == "POST" and form.errors else 200
    context = {"form": form, "cluster": cluster, "warning": sharing.warning(cluster), **more}
    return render(request, template, context, status=status)


def _cluster(request: Request, earlier: Job | None = None, *, or_slurm: bool = False) -> Cluster | None:
    """Return the cluster meant, or None if the user has only Slurm and names none. `or_slurm` lets them name one."""
    name = request.POST.get("cluster") or request.GET.get("cluster") or (earlier.cluster if earlier else "")
    usable = [cluster for cluster in people.clusters_for(request.user) if not cluster.supports.batch_scripts]
    usable += sharing.own_ray_clusters(request.user) if name and or_slurm else []
    found = next((cluster for cluster in usable if name in ("", cluster.name)), None)
    if name and found is None:
        raise Http404
    return found


def _same_kind_clusters(request: Request, cluster: Cluster) -> list[Cluster]:
    alike = (other for other in people.clusters_for(request.user) if other.transport == cluster.transport)
    return [other for other in alike if other == cluster or not _is_kept_for_others(request, other)]


def _preset(request: Request, cluster: Cluster) -> Preset | None:
    if "template" not in request.GET:
        return None
    if (found := presets.open_to(request.user, cluster).get(request.GET["template"])) is None:
        raise Http404
    return found


def _initial_data(request: Request, cluster: Cluster, earlier: Job | None) -> dict[str, Any]:
    data: dict[str, Any] = dict(DEFAULTS)
    if cluster.kubernetes:
        data |= {"image": cluster.kubernetes.default_image, "memory": "4 GB"}
    elif cluster.supports.batch_scripts:
        data |= {"memory": f"{on_slurm.RAY_MEMORY_MIB // 1024} GB"}
    data |= {name: request.GET[name] for name in ("gpu", "account") if name in request.GET}
    if preset := _preset(request, cluster):
        data |= preset.form
    return data | ((earlier and not earlier.supports.batch_scripts and earlier.typed) or {})


def _posted(request: Request) -> dict[str, Any]:
    return {**request.POST.dict(), **{name: request.POST.getlist(name) for name in ("mail", "secrets")}}
