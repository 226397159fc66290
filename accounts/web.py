"""Small things that every app's views share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django_htmx.middleware import HtmxDetails

from accounts import people
from accounts.models import User

View = Callable[..., HttpResponse]


class Request(HttpRequest):
    """A request that has passed the middleware that demands a signed-in user."""

    user: User
    htmx: HtmxDetails


def needs_cluster(view: View) -> View:
    """Someone with no cluster goes to the home page, which says how to get one."""

    @wraps(view)
    def guarded(request: Request, **arguments: Any) -> HttpResponse:
        return view(request, **arguments) if people.clusters_for(request.user) else redirect("home")

    return guarded
