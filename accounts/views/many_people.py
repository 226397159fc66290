"""On this page an admin grants access, or does another thing to many people at once."""

from typing import Any, NamedTuple

from django import forms
from django.conf import settings
from django.core.exceptions import ValidationError
from django.http import Http404, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_http_methods

from accounts import many_people
from accounts.forms.many_people import GrantForm, LastDayForm, RoleForm, SuspendForm, WhichGrantForm
from accounts.models import User
from accounts.views.people import SHOWS, searched
from accounts.web import MAX_PICKED, Request, for_admins, form_page, picked_ids, query, submitted
from core import once


class Choice(NamedTuple):
    label: Any
    act: many_people.Act
    form: type[forms.Form]


CHOICES = {
    "grant": Choice(_("Grant access"), many_people.grant, GrantForm),
    "last-day": Choice(_("Set the last day"), many_people.set_last_day, LastDayForm),
    "end": Choice(_("End access"), many_people.end_access, WhichGrantForm),
    "role": Choice(_("Set the role"), many_people.set_role, RoleForm),
    "suspend": Choice(_("Suspend"), many_people.suspend, SuspendForm),
    "restore": Choice(_("Restore"), many_people.restore, forms.Form),
}


@require_http_methods(["GET", "POST"])
@for_admins
def act(request: Request) -> HttpResponse:
    clusters = [cluster for cluster in settings.SITE.clusters if cluster.takes_requests]
    choices = {key: choice for key, choice in CHOICES.items() if clusters or key != "grant"}
    action = query(request, "action") or next(iter(choices))
    cluster = next((cluster for cluster in clusters if query(request, "cluster") in ("", cluster.name)), None)
    if action not in choices or (action == "grant" and cluster is None):
        raise Http404
    choice, data = choices[action], submitted(request)
    form = GrantForm(cluster, data) if cluster and action == "grant" else choice.form(data)
    picked = picked_ids(request.POST if request.method == "POST" else request.GET)
    if form.is_valid() and not picked:
        form.add_error(None, ValidationError(_("Tick at least one person.")))
    if form.is_valid():
        chosen = User.objects.filter(pk__in=picked).order_by("name", "email", "pk")
        outcomes = many_people.apply(choice.act, chosen, by=request.user, **form.cleaned_data)
        once.note_act(request)
        context = {"heading": choice.label, "outcomes": outcomes, "back": reverse("accounts:people")}
        return render(request, "outcomes.html", context)
    rows = searched(request).exclude(pk=request.user.pk).exclude(username__startswith="erased:")
    if named := picked_ids(request.GET):
        rows = rows.filter(pk__in=named)
    return form_page(
        request,
        "accounts/many_people.html",
        rows=rows[:MAX_PICKED],
        count=rows.count(),
        picked=picked,
        form=form,
        choices=choices,
        action=action,
        label=choice.label,
        clusters=clusters,
        cluster=cluster,
        views=SHOWS,
    )
