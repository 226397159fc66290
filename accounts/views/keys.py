"""These views serve the page of SSH keys, and the route that sshd asks."""

import hmac

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from accounts import keys, people
from accounts.forms.own import KeyForm
from accounts.models import SshKey, User, Withdrawal
from accounts.provisioning import withdrawals
from accounts.web import Request, form_page, limit_rate, show_validation_errors, submitted
from schedulers.shell.ssh import USERNAME

MIN_TOKEN_LENGTH = 20


@sensitive_post_parameters()
@never_cache
@require_http_methods(["GET", "POST"])
def index(request: Request) -> HttpResponse:
    form = KeyForm(submitted(request), request.FILES or None)
    if form.is_valid():
        with show_validation_errors(request, form):
            limit_rate(request, "ssh_key")
            given = form.cleaned_data
            key = keys.add(request.user, given["text"], label=given["label"], expires_on=given["expires_on"])
            messages.success(request, _("The key %s is added.") % key.fingerprint)
            return redirect("accounts:keys" if people.clusters_for(request.user) else "accounts:access")
    form.forget_secrets()
    return form_page(
        request,
        "accounts/keys_on_cluster.html" if request.htmx else "accounts/keys.html",
        form=form,
        keys=request.user.keys.all(),
        faults=[account.keys_fault for account in request.user.accounts.all() if account.keys_fault],
        withdrawals=withdrawals.pending(request.user).filter(kind=Withdrawal.Kind.KEY),
    )


@require_POST
def remove(request: Request, key_id: int) -> HttpResponse:
    key = get_object_or_404(SshKey.objects.all() if request.user.is_admin else request.user.keys.all(), pk=key_id)
    keys.remove(key, by=request.user)
    messages.success(request, _("The key is removed from the portal."))
    return redirect("accounts:keys") if key.user == request.user else redirect("accounts:person", key.user_id)


@login_not_required
@never_cache
@require_GET
def authorized(request: HttpRequest, cluster_name: str, username: str) -> HttpResponse:
    """Answer sshd's AuthorizedKeysCommand. Someone unknown and someone with no access both get an empty list."""
    if not _has_token(request, cluster_name):
        return HttpResponse("Send the cluster's keys token as a bearer token.\n", "text/plain", status=403)
    user = User.objects.filter(cluster_username=username).first() if USERNAME.fullmatch(username) else None
    found = SshKey.objects.usable().filter(user=user) if user and people.cluster_for(user, cluster_name) else ()
    return HttpResponse("".join(f"{key.line}\n" for key in found), "text/plain")


def _has_token(request: HttpRequest, cluster_name: str) -> bool:
    cluster = settings.SITE.cluster(cluster_name)
    path = cluster and cluster.provisioning and cluster.provisioning.keys_token_file
    token = path.read_bytes().strip() if path else b""
    given = request.headers.get("Authorization", "").encode(errors="replace")
    return len(token) >= MIN_TOKEN_LENGTH and hmac.compare_digest(given, b"Bearer " + token)
