"""Admins register learning platforms on these pages."""

from django.contrib import messages
from django.db.models import Count
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods

from accounts.web import Request, for_admins, form_page, show_validation_errors
from core import once
from courses.lti import platforms
from courses.lti.forms import ChangeForm, LinkForm, PlatformForm
from courses.lti.launching import absolute
from courses.lti.models import Platform
from courses.views.overview import number


@require_http_methods(["GET", "POST"])
@for_admins
def index(request: Request) -> HttpResponse:
    given, secret = request.POST, ""
    form = PlatformForm(given if "add" in given else None)
    link_form = LinkForm(given if "make" in given else None, prefix="link")
    if "revoke" in given:
        platforms.revoke_link(number(given["revoke"]), request.user)
        return redirect(request.path)
    if form.is_valid():
        with show_validation_errors(request, form):
            platforms.add(platform := Platform(**form.cleaned_data), request.user)
            return redirect("lti:platform", platform.pk)
    if link_form.is_valid():
        secret, link_form = platforms.make_link(request.user, **link_form.cleaned_data), LinkForm(prefix="link")
        once.note_act(request)
    context = {
        "platforms": Platform.objects.annotate(courses=Count("links")).order_by("name", "pk"),
        "links": platforms.open_links(),
        "addresses": {name: absolute(f"lti:{name}") for name in ("login", "launch", "jwks")},
        "form": form,
        "link_form": link_form,
        "secret": secret,
    }
    return render(request, "lti/platforms.html", context, status=422 if form.errors or link_form.errors else 200)


@require_http_methods(["GET", "POST"])
@for_admins
def detail(request: Request, platform_id: int) -> HttpResponse:
    platform = get_object_or_404(Platform, pk=platform_id)
    if "remove" in request.POST:
        platforms.remove(platform, request.user)
        return redirect("lti:platforms")
    form = ChangeForm(request.POST if request.method == "POST" else None, initial=vars(platform))
    if form.is_valid():
        platforms.change(platform, request.user, **form.cleaned_data)
        messages.success(request, _("The platform is saved."))
        return redirect(request.path)
    links = platform.links.select_related("course").order_by("-pk")[:100]
    return form_page(request, "lti/platform.html", platform=platform, form=form, links=links)
