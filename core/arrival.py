"""Notes when a request arrived, before it waits for a turn, a thread, a lock or the database."""

import time
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from core import once

SENDING_SECONDS = 120  # A body that takes longer moves the arrival, or a request could be begun now and filled later.
RESEND_WITHIN = timedelta(minutes=15)
_KEY, _COOKIE = "portal.arrived_at", "first_sent"


def stamp(scope: dict[str, Any], receive: Any) -> Any:
    """Note the time in an ASGI scope, and return the `receive` to go on with."""
    scope[_KEY] = arrived_at = timezone.now()
    waited = 0.0

    async def receive_and_count() -> Any:
        nonlocal waited
        began = time.monotonic()
        message = await receive()
        if message["type"] == "http.request":
            waited += time.monotonic() - began
            scope[_KEY] = arrived_at + timedelta(seconds=max(waited - SENDING_SECONDS, 0))
        return message

    return receive_and_count


def of(request: HttpRequest) -> datetime:
    return getattr(request, "scope", {}).get(_KEY) or timezone.now()


def remember(request: HttpRequest, response: HttpResponse) -> HttpResponse:
    """Have the browser keep the time of a form that could not be stored, since the database did not answer."""
    if request.method == "POST" and first_of(request) is None:
        options: dict[str, Any] = {"path": request.path, "secure": settings.SESSION_COOKIE_SECURE, "httponly": True}
        response.set_signed_cookie(_COOKIE, of(request).isoformat(), _salt(request), max_age=RESEND_WITHIN, **options)
    return response


def first_of(request: HttpRequest) -> datetime | None:
    """Return when this very form first arrived, if it was turned away then."""
    kept = request.get_signed_cookie(_COOKIE, None, _salt(request), RESEND_WITHIN)
    return datetime.fromisoformat(kept) if kept else None


def forget(request: HttpRequest, response: HttpResponse) -> HttpResponse:
    if _COOKIE in request.COOKIES:
        response.delete_cookie(_COOKIE, request.path)
    return response


def _salt(request: HttpRequest) -> str:
    return f"{request.path} {request.POST.get(once.FIELD)}"
