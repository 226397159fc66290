"""The ASGI application serves live pages' socket, the proxy for users' web apps, and Django behind two limits."""

import gc
import json
import os
from typing import Any

import django
from asgiref.sync import sync_to_async
from django.conf import settings
from django.core.handlers.asgi import ASGIHandler
from django.http import HttpRequest, HttpResponseBase
from django.urls import get_resolver


class _Handler(ASGIHandler):
    """Every view and middleware is synchronous, so a request changes to its thread once, and not for each of them."""

    def __init__(self) -> None:
        self.load_middleware(is_async=False)

    async def get_response_async(self, request: HttpRequest) -> HttpResponseBase:
        return await sync_to_async(self.get_response)(request)


os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.settings")
django.setup(set_prefix=False)
_django = _Handler()
get_resolver().reverse_dict  # noqa: B018  This loads every view now, and not while the first visitor waits.

from core import arrival  # noqa: E402
from core.live import hub, sockets  # noqa: E402
from jobs import log_watching  # noqa: E402
from portal import callers  # noqa: E402
from workspace.sessions import passes  # noqa: E402
from workspace.sessions.proxy import router  # noqa: E402
from workspace.sessions.proxy.common import header  # noqa: E402

RETRY_SECONDS = 5
_callers = callers.Callers()
_hub = hub.Hub(log_watching.size_of)

gc.freeze()  # What is loaded stays, so the collector need not walk it again.
gc.set_threshold(10_000)  # Most of what a request makes is gone before that many objects are.


async def application(scope: Any, receive: Any, send: Any) -> None:
    is_live = scope["type"] == "websocket" and scope["path"] == sockets.PATH
    if is_live and not passes.session_at(header(scope, b"host")):
        await sockets.serve(_hub, scope, receive, send)
    else:
        await (router.handler_for(scope) or _pages)(scope, receive, send)


async def _pages(scope: Any, receive: Any, send: Any) -> None:
    """Call Django within the limits. It stores a whole body unseen, so one that is too large is stopped here."""
    receive = arrival.stamp(scope, receive)
    limit, received = settings.MAX_REQUEST_BYTES, 0
    declared = dict(scope.get("headers", [])).get(b"content-length", b"0")

    async def refuse_size() -> dict[str, str]:
        detail = f"A request can hold {limit // 2**20} MB at most."
        if not scope["path"].startswith("/api/"):
            detail += " Go back, and send large files from the Files page."
        await _refuse(scope, send, 413, "too_large", detail)
        return {"type": "http.disconnect"}

    async def receive_within_limit() -> Any:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        return message if received <= limit else await refuse_size()

    if declared.isdigit() and int(declared) > limit:
        await refuse_size()
        return
    try:
        await _callers.answer(_django, scope, receive_within_limit, send)
    except callers.TooMany:
        detail = f"{callers.MAX_OPEN} of your requests are still being answered. Try again in {RETRY_SECONDS} s."
        await _refuse(scope, send, 429, "too_many", detail, (b"retry-after", b"%d" % RETRY_SECONDS))


async def _refuse(scope: Any, send: Any, status: int, code: str, detail: str, *headers: tuple[bytes, bytes]) -> None:
    body, kind = detail, b"text/plain"
    if scope["path"].startswith("/api/"):
        body, kind = json.dumps({"code": code, "detail": detail}), b"application/json"
    await send({"type": "http.response.start", "status": status, "headers": [(b"content-type", kind), *headers]})
    await send({"type": "http.response.body", "body": body.encode()})
