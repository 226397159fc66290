import gc
import json
import os
from typing import Any

import django
from django.conf import settings
from django.urls import get_resolver

from portal.handler import Handler, leave_as_it_is

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.settings")
django.setup(set_prefix=False)
_django = Handler()
get_resolver().reverse_dict  # noqa: B018  Loads every view now, and not while the first visitor waits.

from interactive.proxy import router  # noqa: E402  These need the apps loaded.
from portal.resting import Doorman  # noqa: E402

_doorman = Doorman()
LONG_LINE = 3  # With more requests waiting, a live page is left as it is until it asks again.

gc.freeze()  # What is loaded stays, so the collector need not walk it again.
gc.set_threshold(10_000)  # Most of what a request makes is gone before that many objects are.


async def application(scope: Any, receive: Any, send: Any) -> None:
    await (router.handler_for(scope) or _pages)(scope, receive, send)


async def _pages(scope: Any, receive: Any, send: Any) -> None:
    """Django stores a whole request body before anything looks at it, so one that is too large is stopped here."""
    limit, received = settings.MAX_REQUEST_BYTES, 0
    headers = dict(scope.get("headers", []))
    declared, stamp = headers.get(b"content-length", b"0"), headers.get(b"live-stamp", b"")

    async def refuse() -> dict[str, str]:
        words, kind = f"A request can hold {limit // 2**20} MB at most.", b"text/plain"
        if scope["path"].startswith("/api/"):
            words, kind = json.dumps({"code": "too_large", "detail": words}), b"application/json"
        else:
            words += " Go back, and send large files from the Files page."
        await send({"type": "http.response.start", "status": 413, "headers": [(b"content-type", kind)]})
        await send({"type": "http.response.body", "body": words.encode()})
        return {"type": "http.disconnect"}

    async def counted() -> Any:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        return message if received <= limit else await refuse()

    if declared.isdigit() and int(declared) > limit:
        await refuse()
    elif stamp and (
        _django.turns.waiting > LONG_LINE or _doorman.may_rest(stamp.decode("latin-1"), _django.turns.occupied())
    ):
        await leave_as_it_is(send)
    else:
        await _django(scope | {"is_crowded": _doorman.is_busy()}, counted, send)
