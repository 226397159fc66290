"""Notes when a request arrived, before it waits for a turn, a thread, a lock or the database."""

import time
from datetime import datetime, timedelta
from typing import Any

from django.http import HttpRequest
from django.utils import timezone

SENDING_SECONDS = 120  # A body that takes longer moves the arrival, or a request could be begun now and filled later.
_KEY = "portal.arrived_at"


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
