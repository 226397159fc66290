"""Notes when a request arrived, before it waits for a turn, a thread, a lock or the database."""

import hashlib
import time
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from core import once

SENDING_SECONDS = 120  # A body that takes longer moves the arrival, or a request could be begun now and filled later.
RESEND_WITHIN = timedelta(minutes=15)
_KEY, _COOKIE, _BODY = "portal.arrived_at", "first_sent", "whole_body"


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


def body_of(request: HttpRequest) -> bytes:
    """Read a body that may be too large for `request.body`, and keep it in case the request is turned away."""
    if _BODY not in vars(request):
        vars(request)[_BODY] = request.read()
    return bytes(vars(request)[_BODY])


def remember(request: HttpRequest, response: HttpResponse) -> HttpResponse:
    """Have the sender keep the time of a request that could not be stored, since the database did not answer."""
    if request.method == "POST" and first_of(request) is None:
        options: dict[str, Any] = {"path": request.path, "secure": settings.SESSION_COOKIE_SECURE, "httponly": True}
        response.set_signed_cookie(_COOKIE, of(request).isoformat(), _salt(request), max_age=RESEND_WITHIN, **options)
    return response


def first_of(request: HttpRequest) -> datetime | None:
    """Return when this very request first arrived, with these very files, if it was turned away then."""
    if _COOKIE not in request.COOKIES:
        return None
    kept = request.get_signed_cookie(_COOKIE, None, _salt(request), RESEND_WITHIN)
    return datetime.fromisoformat(kept) if kept else None


def forget(request: HttpRequest, response: HttpResponse) -> HttpResponse:
    if _COOKIE in request.COOKIES:
        response.delete_cookie(_COOKIE, request.path)
    return response


def _salt(request: HttpRequest) -> str:
    key = request.POST.get(once.FIELD) or request.headers.get("Idempotency-Key")
    is_plain = request.content_type == "application/octet-stream"
    files = hashlib.sha256(body_of(request)).digest() if is_plain else once.file_digests(request)
    return ascii((request.path, key, files))
