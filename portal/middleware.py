import logging
import re
import secrets
import time
from collections.abc import Callable
from typing import Any

from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.http import HttpRequest, HttpResponseBase
from django.utils.functional import SimpleLazyObject
from django_htmx.http import HttpResponseClientRefresh

from operations import logs, request_metrics

logger = logging.getLogger("portal.requests")

_REQUEST_ID = re.compile(r"[0-9a-f-]{16,36}")


class SignInRequired(LoginRequiredMiddleware):
    """Every view needs a signed-in user unless it says otherwise."""

    def handle_no_permission(self, request: HttpRequest, view_func: Callable[..., HttpResponseBase]) -> Any:
        if getattr(request, "htmx", False):  # Else the sign-in page would be swapped into a corner of the old one.
            return HttpResponseClientRefresh()
        return super().handle_no_permission(request, view_func)


def observe_requests(
    get_response: Callable[[HttpRequest], HttpResponseBase],
) -> Callable[[HttpRequest], HttpResponseBase]:
    """Give each request its id, and count and log it, with no query."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        given = request.META.get("HTTP_X_REQUEST_ID", "")  # Reuse the proxy's, so that the two logs can be joined.
        vars(request)["id"] = given if _REQUEST_ID.fullmatch(given) else secrets.token_hex(16)
        logs.current_request.set(request)
        began = time.perf_counter()
        return _record(request, get_response(request), began)

    return middleware


def _record(request: HttpRequest, response: HttpResponseBase, began: float) -> HttpResponseBase:
    seconds, match = time.perf_counter() - began, request.resolver_match
    response["X-Request-ID"] = vars(request)["id"]
    request_metrics.count(match.view_name if match else "other", response.status_code, seconds)
    if match and logger.isEnabledFor(logging.INFO):
        user = vars(request).get("user")
        if type(user) is SimpleLazyObject:  # Name the user only if they have been loaded already.
            user = vars(request).get("_cached_user")
        details = {"method": request.method, "route": logs.route_of(request), "status": response.status_code}
        details |= {"ms": round(seconds * 1000), "user": getattr(user, "pk", None)}
        logger.info("request", extra={"details": details})
    logs.current_request.set(None)
    return response
