"""This page lists a person's tokens and webhooks. A secret is shown once, in the answer to the form that made it."""

from typing import Any
from uuid import UUID

from django.conf import settings
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods, require_POST

from accounts import second_factor, tokens
from accounts.models import ApiToken
from accounts.web import Request, show_validation_errors, submitted
from core import once
from jobs.webhooks import sending as webhooks
from portal.api.forms import TokenForm, WebhookForm


@never_cache
@require_http_methods(["GET", "POST"])
def index(request: Request) -> HttpResponse:
    user, is_webhook = request.user, "url" in request.POST
    form = TokenForm(None if is_webhook else submitted(request))
    webhook_form = WebhookForm(request.POST if is_webhook else None)
    context: dict[str, Any] = {"is_webhook": is_webhook}
    if form.is_valid():
        with show_validation_errors(request, form):
            context["secret"] = tokens.issue_token(
                user,
                name=form.cleaned_data["name"],
                scopes=form.scopes,
                days=form.cleaned_data["days"],
                by=user,
                is_vouched=second_factor.is_required(user),
            )
            form = TokenForm(None)
    if webhook_form.is_valid():
        with show_validation_errors(request, webhook_form):
            context["secret"] = webhooks.add(user, **webhook_form.cleaned_data).secret
            webhook_form = WebhookForm(None)
    if "secret" in context:
        once.note_act(request)
    context |= {"form": form, "webhook_form": webhook_form, "login": f"gpu-portal login {settings.BASE_URL}"}
    context |= {"tokens": ApiToken.objects.filter(user=user), "webhooks": user.webhooks.all()}
    return render(request, "api/tokens.html", context, status=422 if form.errors or webhook_form.errors else 200)


@require_POST
def revoke(request: Request, token_id: int) -> HttpResponse:
    tokens.revoke_token(get_object_or_404(ApiToken, user=request.user, pk=token_id))
    messages.success(request, _("The token is revoked. It no longer works."))
    return redirect("tokens:index")


@require_POST
def remove_webhook(request: Request, webhook_id: UUID) -> HttpResponse:
    webhooks.remove(get_object_or_404(request.user.webhooks, pk=webhook_id))
    messages.success(request, _("The webhook is removed."))
    return redirect("tokens:index")
