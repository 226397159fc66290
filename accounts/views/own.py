"""These pages show a person's own profile and notices, and help."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_GET, require_http_methods

from accounts import people
from accounts.forms.own import NameForm
from accounts.web import Request, form_page, page_of, submitted


@require_http_methods(["GET", "POST"])
def profile(request: Request) -> HttpResponse:
    form = NameForm(submitted(request), initial={"name": request.user.name})
    if form.is_valid():
        people.rename(request.user, form.cleaned_data["name"])
        messages.success(request, _("Your name is saved."))
        return redirect("accounts:profile")
    return form_page(request, "accounts/profile.html", form=form)


@require_GET
def notices(request: Request) -> HttpResponse:
    page = page_of(request, request.user.notices.all())
    request.user.notices.filter(pk__in=[notice.pk for notice in page if not notice.is_read]).update(is_read=True)
    return render(request, "accounts/notices.html", {"page": page})


@require_GET
def help_page(request: Request) -> HttpResponse:
    return render(request, "accounts/help.html", {"reports": request.user.reports.defer("script", "log_tail")[:10]})
