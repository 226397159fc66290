"""Lets a user choose, name, publish and delete job templates."""

from uuid import UUID

from django import forms
from django.contrib import messages
from django.db import transaction
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_GET, require_http_methods

from accounts import audit
from accounts.web import Request, form_page, needs_cluster, submitted
from jobs import presets
from jobs.models import JobTemplate


class TemplateForm(forms.ModelForm):  # type: ignore[type-arg]
    locked = forms.MultipleChoiceField(
        label=_("Lock"),
        required=False,
        widget=forms.CheckboxSelectMultiple,
        choices=[(key, label) for key, (label, _fields) in presets.LOCKS.items()],
        help_text=_("A lock holds in this template's form. Limits on all of a person's jobs belong in their grant."),
    )

    class Meta:
        model = JobTemplate
        fields = ["title", "description", "is_published", "locked"]
        labels = {"title": _("Title"), "description": _("Description"), "is_published": _("Publish to everyone")}


@require_GET
@needs_cluster
def index(request: Request) -> HttpResponse:
    saved = presets.open_to(request.user).defer("typed")
    context = {
        "published": [template for template in saved if template.is_published],
        "own": [template for template in saved if not template.is_published],
        "shipped": presets.shipped().values(),
    }
    return render(request, "jobs/templates.html", context)


@require_http_methods(["GET", "POST"])
@transaction.atomic
def edit(request: Request, template_id: UUID) -> HttpResponse:
    template = get_object_or_404(presets.managed_by(request.user), pk=template_id)
    was_published = template.is_published
    form = TemplateForm(submitted(request), instance=template)
    if not request.user.is_admin:
        del form.fields["is_published"], form.fields["locked"]
    if "delete" in request.POST:
        template.delete()
        messages.success(request, _("The template is deleted."))
    elif form.is_valid():
        form.save()
    else:
        return form_page(request, "jobs/template.html", form=form, saved=template)
    if was_published or template.is_published:
        is_published = template.is_published and template.pk
        audit.record(
            "template.published" if is_published else "template.withdrawn", request.user, request.user, template.title
        )
    return redirect("jobs:templates")
