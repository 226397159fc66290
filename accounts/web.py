"""Every app's views share these small functions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from allauth.core import ratelimit
from django.contrib import messages
from django.core.exceptions import PermissionDenied, ValidationError
from django.core.paginator import Page, Paginator
from django.db.models import QuerySet
from django.forms import Form
from django.http import HttpRequest, HttpResponse, HttpResponseBase, QueryDict
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from django_htmx.middleware import HtmxDetails

from accounts import people
from accounts.models import REVIEWING_ROLES, Role, User
from clusters.site import Cluster

View = Callable[..., HttpResponseBase]
PAGE_SIZE = 50
MAX_PICKED = 500  # Django takes a form of up to 1,000 fields.


class Request(HttpRequest):
    """This request has passed the middleware that demands a signed-in user."""

    user: User
    htmx: HtmxDetails
    clusters: list[Cluster]  # `needs_cluster` sets this.


def needs_cluster(view: View) -> View:
    """Send someone with no cluster to the home page, which says how to get one."""

    @wraps(view)
    def guarded(request: Request, **arguments: Any) -> HttpResponseBase:
        request.clusters = request.user.open_clusters = people.clusters_for(request.user)
        request.user.entitlements = {}
        return view(request, **arguments) if request.clusters else redirect("home")

    return guarded


def _for_roles(*roles: str) -> Callable[[View], View]:
    def decorate(view: View) -> View:
        @wraps(view)
        def guarded(request: Request, **arguments: Any) -> HttpResponseBase:
            if request.user.role not in roles:
                raise PermissionDenied
            return view(request, **arguments)

        return guarded

    return decorate


for_admins = _for_roles(Role.ADMIN)
for_reviewers = _for_roles(*REVIEWING_ROLES)


@contextmanager
def show_validation_errors(request: Request, form: Form | None = None) -> Iterator[None]:
    """End the block at a ValidationError, and show it on the form or, with none, as a message."""
    try:
        yield
    except ValidationError as error:
        if form:
            form.add_error(None, error)
        else:
            messages.error(request, " ".join(error.messages))


def limit_rate(request: Request, action: str) -> None:
    """Raise ValidationError if the user is over the limit for `action`, a key of ACCOUNT_RATE_LIMITS."""
    if not ratelimit.consume(request, action=action, user=request.user):
        raise ValidationError(_("That is too many in a short time. Wait a while, then send it again."), code="rate")


def submitted(request: Request) -> Any:
    return request.POST if request.method == "POST" else None


def form_page(request: Request, template: str, **context: Any) -> HttpResponse:
    """Render a page with a form. A POST that ends here was not accepted, so it gets status 422."""
    return render(request, template, context, status=422 if request.method == "POST" else 200)


def page_of(request: Request, rows: QuerySet[Any]) -> "Page[Any]":
    return Paginator(rows, PAGE_SIZE).get_page(request.GET.get("page"))


def query(request: Request, name: str = "q") -> str:
    return "".join(filter(str.isprintable, request.GET.get(name, "")[:200])).strip()


def picked_ids(fields: QueryDict) -> set[int]:
    """Return the ids of the rows that are ticked."""
    return {int(value) for value in fields.getlist("picked") if value.isdecimal() and len(value) < 16}
