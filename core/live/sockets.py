"""The WebSocket over which a page says what it shows, and is told which parts of that are outdated."""

import asyncio
import json
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.core.signing import BadSignature
from django.db import DatabaseError
from django.http import parse_cookie
from django.http.request import split_domain_port

from core.live import sign_ins
from core.live.hub import Hub, Page, from_database
from core.live.watches import Watch

PATH = "/live/"
TRY_LATER, SIGNED_OUT = 1013, 4401
MAX_PAGES_PER_USER, MAX_WATCHES, MAX_MESSAGE_CHARACTERS = 100, 50, 100_000


async def serve(hub: Hub, scope: Any, receive: Any, send: Any) -> None:
    headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
    await receive()

    async def send_if_open(message: dict[str, Any]) -> None:
        with suppress(OSError, RuntimeError):  # The browser has left, or uvicorn has closed on an unanswered ping.
            await send(message)

    if not is_own_origin(headers.get(b"host", ""), headers.get(b"origin", "")):
        await send_if_open({"type": "websocket.close"})
        return
    await send_if_open({"type": "websocket.accept"})
    key = parse_cookie(headers.get(b"cookie", "")).get(settings.SESSION_COOKIE_NAME, "")
    if code := await _send_updates(hub, key, receive, send_if_open):
        await send_if_open({"type": "websocket.close", "code": code})


def is_own_origin(host: str, origin: str) -> bool:
    """A browser sends its cookies with a WebSocket that any other site opens, so only the origin tells them apart."""
    is_portal = split_domain_port(host)[0] in settings.ALLOWED_HOSTS
    return is_portal and origin == f"{urlsplit(settings.BASE_URL).scheme}://{host}"


async def _send_updates(hub: Hub, key: str, receive: Any, send: Any) -> int | None:
    """Return the code to close the socket with, or None if the browser has closed it."""
    try:
        sign_in = await from_database(sign_ins.find, key)
    except DatabaseError:
        return TRY_LATER
    if sign_in is None:
        return SIGNED_OUT
    if sum(page.sign_in.user_id == sign_in.user_id for page in hub.pages) >= MAX_PAGES_PER_USER:
        return TRY_LATER
    page = Page(sign_in)
    listening = asyncio.create_task(_listen(page, receive))
    listening.add_done_callback(lambda _task: page.outbox.put_nowait(None))
    try:
        with hub.connected(page):
            while (message := await page.outbox.get()) and not listening.done():
                await send({"type": "websocket.send", "text": json.dumps(message)})
        return listening.result() if listening.done() else TRY_LATER
    finally:
        listening.cancel()


async def _listen(page: Page, receive: Any) -> int | None:
    """Keep the page's watches up to date. Each message lists all the tokens that the page now holds."""
    while (message := await receive())["type"] == "websocket.receive":
        try:
            tokens = json.loads(message["text"][:MAX_MESSAGE_CHARACTERS])["watch"][:MAX_WATCHES]
            page.watches = {
                token: page.watches.get(token) or Watch.from_token(token, page.sign_in.user_id) for token in tokens
            }
        except (BadSignature, ValueError, TypeError, KeyError, AttributeError, RecursionError):
            return SIGNED_OUT  # The page was drawn for someone else, or by another release, and must be loaded anew.
        page.has_new_watches = True
    return None
