from functools import wraps
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponseBase, HttpResponseNotAllowed
from django.urls import URLPattern, include, path
from django.views.decorators.csrf import csrf_exempt

from accounts.web import View
from portal.api import errors, reference, views
from portal.api.root import api


def _as_api(view: View) -> View:
    """Wrap a view so that a token replaces the session, and even a wrong method gets the API's kind of error."""

    @login_not_required
    @csrf_exempt
    @wraps(view)
    def wrapper(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
        response = view(request, **arguments)
        if isinstance(response, HttpResponseNotAllowed):
            allowed = response["Allow"]
            return errors.response(405, "wrong_method", f"This route takes {allowed}.", {"Allow": allowed})
        return response

    return wrapper


def _unknown_route(request: HttpRequest, rest: str = "") -> HttpResponseBase:
    return errors.response(404, "not_found", "There is no such route. /api/v1/docs lists them.")


_routes = api.urls
for _pattern in _routes[0]:
    assert isinstance(_pattern, URLPattern)
    _pattern.callback = _as_api(_unknown_route if _pattern.name == "api-root" else _pattern.callback)

_pages = [
    path("", views.index, name="index"),
    path("<int:token_id>/revoke/", views.revoke, name="revoke"),
    path("webhooks/<uuid:webhook_id>/remove/", views.remove_webhook, name="remove_webhook"),
]
urlpatterns = [
    path("tokens/", include((_pages, "tokens"))),
    path("api/v1/docs", reference.page, name="api_docs"),
    path("api/v1/", _routes),
    path("api/v1/<path:rest>", _as_api(_unknown_route), name="api_unknown"),
]
