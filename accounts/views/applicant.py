"""These pages lead an applicant from the checklist to the connect page."""

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from accounts import applying, connecting, provisioning
from accounts.checklist import Checklist
from accounts.forms.access import AskForm
from accounts.models import AccessRequest
from accounts.web import Request, form_page, limit_rate, needs_cluster, show_validation_errors, submitted


@require_http_methods(["GET", "POST"])
def access(request: Request) -> HttpResponse:
    """Show the checklist. A POST says that they have run the command that proves an account theirs."""
    if request.method == "POST":
        with show_validation_errors(request):
            limit_rate(request, "dry_run")
            provisioning.schedule_provisioning(request.user)
        return redirect("accounts:access")
    return render(
        request, "accounts/standing.html" if request.htmx else "accounts/access.html", {"list": Checklist(request.user)}
    )


@require_http_methods(["GET", "POST"])
def policy(request: Request) -> HttpResponse:
    if request.POST.get("version") == applying.policy_version():
        applying.accept_policy(request.user)
        return redirect("accounts:access")
    if request.method == "POST":
        messages.warning(request, _("The policy has just changed. Read it again."))
    context = {"text": applying.policy_text(), "version": applying.policy_version()}
    return form_page(request, "accounts/policy.html", accepted=applying.has_accepted_policy(request.user), **context)


@require_http_methods(["GET", "POST"])
def ask(request: Request, kind: str) -> HttpResponse:
    if kind not in AccessRequest.Kind.values:
        raise Http404
    form = AskForm(request.user, kind, submitted(request))
    if form.is_valid():
        with show_validation_errors(request, form):
            limit_rate(request, "access_request")
            applying.ask(request.user, kind=kind, **form.cleaned_data)
            return redirect("accounts:access")
    return form_page(request, "accounts/ask.html", form=form, kind=kind, obstacle=applying.obstacle(request.user))


@require_POST
def renew(request: Request, grant_id: int) -> HttpResponse:
    grant = get_object_or_404(request.user.grants, pk=grant_id)
    with show_validation_errors(request):
        limit_rate(request, "access_request")
        applying.renew(grant)
        messages.success(request, _("You have asked to renew it. The reviewers have been told."))
    return redirect("accounts:access")


@require_GET
@needs_cluster
def connect(request: Request) -> HttpResponse:
    directions = [connecting.directions(request.user, cluster) for cluster in request.clusters]
    return render(request, "accounts/connect.html", {"directions": directions, "list": Checklist(request.user)})
