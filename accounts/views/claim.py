"""On this page someone who has an account on an adopted cluster shows that it is theirs."""

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_http_methods

from accounts import residents
from accounts.provisioning import ownership
from accounts.web import Request, form_page, limit_rate, show_validation_errors, submitted
from schedulers.errors import SchedulerError


class ClaimForm(forms.Form):
    username = forms.CharField(
        label=_("Your username on the cluster"), max_length=64, widget=forms.TextInput({"autocapitalize": "off"})
    )


@require_http_methods(["GET", "POST"])
def claim(request: Request) -> HttpResponse:
    form = ClaimForm(submitted(request), initial={"username": request.user.claimed_username})
    if form.is_valid():
        with show_validation_errors(request, form):
            limit_rate(request, "dry_run")
            try:
                residents.link_by_proof(request.user, form.cleaned_data["username"])
            except SchedulerError as error:
                raise ValidationError(str(error)) from error
            messages.success(request, _("You are linked to the account %s.") % form.cleaned_data["username"])
            return redirect("home")
    return form_page(request, "accounts/claim.html", form=form, command=ownership.proof_command(request.user))
