"""Admins set the look on this page. Everyone's browser gets its logo and its colour from here."""

from django.contrib import messages
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods, require_safe

from accounts import applying, look_editing
from accounts.forms.look import LookForm, QuestionForms
from accounts.web import Request, for_admins, form_page, submitted
from clusters.look import logos, palette
from clusters.look.models import Look, default_questions


@require_http_methods(["GET", "POST"])
@for_admins
def edit(request: Request) -> HttpResponse:
    look, _is_new = Look.objects.get_or_create(pk=1)  # Only a stored row can show that a form is stale.
    initial = {"colour": look.colour, "welcome": look.welcome, "policy": applying.policy_text()}
    form = LookForm(submitted(request), request.FILES or None, initial=initial)
    questions = QuestionForms(submitted(request), initial=look.questions, prefix="faq")
    if form.is_valid() and questions.is_valid():
        typed = [entry for entry in questions.cleaned_data if entry.get("question")]
        faq = default_questions() if "default_faq" in request.POST else typed
        if look_editing.change(by=request.user, faq=faq, **form.cleaned_data):
            messages.success(request, _("The look is saved. People must accept the new policy to get new access."))
        else:
            messages.success(request, _("The look is saved."))
        return redirect("accounts:look")
    return form_page(request, "accounts/look.html", look=look, form=form, questions=questions)


@login_not_required
@require_safe
def logo(request: HttpRequest) -> HttpResponse:
    look = Look.current()
    if not look.logo_digest:
        return HttpResponse(status=204)
    headers = logos.HEADERS | _caching(request, look.logo_digest)
    return HttpResponse(bytes(look.logo), content_type=look.logo_type, headers=headers)


@login_not_required
@require_safe
def colour(request: HttpRequest) -> HttpResponse:
    chosen = Look.current().colour
    sheet = palette.style_sheet(chosen) if chosen else ""
    return HttpResponse(sheet, content_type="text/css", headers=_caching(request, chosen.removeprefix("#")))


def _caching(request: HttpRequest, version: str) -> dict[str, str]:
    """Pages name the version that they want, so a browser can keep it."""
    return {"Cache-Control": "public, max-age=604800" if request.GET.get("v") == version else "no-cache"}
