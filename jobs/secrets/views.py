"""Serves the page on which a person stores and deletes their secrets."""

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_http_methods

from accounts.web import Request, form_page, needs_cluster, show_validation_errors
from core import masking
from jobs.secrets import storing
from jobs.secrets.forms import SecretForm
from schedulers.errors import SchedulerError
from schedulers.slurm.render import secret_line


@sensitive_post_parameters()
@require_http_methods(["GET", "POST"])
@needs_cluster
def index(request: Request) -> HttpResponse:
    user, clusters, trouble = request.user, storing.clusters_for(request.user), None
    cluster = next((each for each in clusters if request.GET.get("cluster", "") in ("", each.name)), None)
    if cluster is None:
        raise Http404
    form = SecretForm(request.POST if request.method == "POST" and "delete" not in request.POST else None)
    if not storing.is_offered(cluster):
        return render(request, "problem.html", {"problem": storing.why_not_storable(user, cluster)}, status=404)
    try:
        with show_validation_errors(request, form if form.is_bound else None):
            if "delete" in request.POST:
                storing.delete(user, cluster, request.POST["delete"])
                messages.success(request, _("The secret is deleted. Jobs that are running still have it."))
                return redirect(request.get_full_path())
            if form.is_valid():
                secret = storing.store(user, cluster, **form.cleaned_data)
                messages.success(request, _("%s is stored. Tick it in the form of a job that needs it.") % secret.name)
                return redirect(request.get_full_path())
            storing.refresh(user, cluster)
    except SchedulerError as error:
        trouble = error
    return form_page(
        request,
        "secrets/index.html",
        form=form,
        cluster=cluster,
        clusters=list(filter(storing.is_offered, clusters)),
        refusal=storing.why_not_storable(user, cluster),
        secrets=storing.stored(user, cluster),
        usual=masking.SHAPES,
        line=secret_line("HF_TOKEN"),
        trouble=trouble,
        courses_note=storing.shared_namespace_reason(),
    )
