"""Decide which requests are the proxy's, and who gets through."""

import re
import secrets
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import parse_qs, quote, urlencode
from uuid import UUID

from django.conf import settings
from django.urls import reverse
from django.utils.translation import gettext as _

from core.live.sockets import is_own_origin
from workspace.sessions import passes
from workspace.sessions.agent_client import Target
from workspace.sessions.proxy import sockets, web
from workspace.sessions.proxy.common import Browser, Scope, header, run_in_db_thread
from workspace.sessions.proxy.guard import Holder
from workspace.sessions.proxy.headers import browser_cookie_name, cookie_name, set_cookie

Relay = Callable[[Holder, Target, Browser], Awaitable[None]]
# One person can hold this many open in one web process, so that its files and threads suffice for everyone.
MAX_OPEN = {"websocket": 100, "http": 300}  # A page asks for its scripts all at once.
_open = Counter[tuple[str, str]]()
_STREAM = re.compile(r"/sessions/([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})/(terminal|screen)/")


def handler_for(scope: Scope) -> Callable[..., Awaitable[None]] | None:
    """Return the proxy's handler, or None for a request that is Django's."""
    if session_id := passes.session_at(header(scope, b"host")):
        return lambda *asgi: _app(session_id, Browser(*asgi))
    return (lambda *asgi: _stream(Browser(*asgi))) if scope["type"] == "websocket" else None


async def _app(session_id: UUID, browser: Browser) -> None:
    """Handle a request on the session's own origin."""
    scope = browser.scope
    is_visit = scope.get("method") == "GET" and header(scope, b"sec-fetch-dest") == "document"
    is_foreign = header(scope, b"origin") not in ("", passes.origin_of(session_id))
    if is_foreign or (header(scope, b"sec-fetch-site") not in ("", "none", "same-origin") and not is_visit):
        return await browser.answer(403, _("Pages from elsewhere cannot use this session."))
    if scope["path"] == passes.ENTRANCE:
        return await _enter(session_id, browser)
    holder = Holder(session_id, cookie=browser.cookie(cookie_name()))
    if target := await holder.target():
        relay = sockets.to_app if scope["type"] == "websocket" else web.to_app
        return await _relay_within_limit(relay, holder, target, browser)
    if is_visit:
        return await _redirect_for_ticket(session_id, browser.full_path, browser)
    return await browser.answer(403, _("Open this session from the portal: %s") % _open_url(session_id))


async def _enter(session_id: UUID, browser: Browser) -> None:
    query = {name: values[0] for name, values in parse_qs(browser.scope["query_string"].decode("latin-1")).items()}
    path = b"/" + quote(query.get("next", ""), safe="/?&=%+:,;@").lstrip("/").encode()
    if "ticket" not in query:
        return await _redirect_for_ticket(session_id, path, browser)
    secret = browser.cookie(browser_cookie_name())
    value = await run_in_db_thread(lambda: passes.redeem(session_id, query["ticket"], secret))
    if value is None:
        text = _("This link works once, in the browser that asked for it, with cookies on. Open the session again: %s")
        return await browser.answer(403, text % _open_url(session_id))
    return await browser.answer(303, headers=[(b"location", path), set_cookie(cookie_name(), value)])


async def _redirect_for_ticket(session_id: UUID, path: bytes, browser: Browser) -> None:
    """Redirect to the portal, which signs the visitor in and sends the owner back, so a bookmark works."""
    secret = browser.cookie(browser_cookie_name())  # Two tabs may be on their way at once.
    given = [] if secret else [set_cookie(browser_cookie_name(), secret := secrets.token_urlsafe(32))]
    location = f"{_open_url(session_id)}?{urlencode({'browser': passes.digest(secret), 'next': path})}"
    await browser.answer(303, headers=[(b"location", location.encode()), *given])


def _open_url(session_id: UUID) -> str:
    return f"{settings.BASE_URL}{reverse('interactive:open', args=[session_id])}"


async def _relay_within_limit(relay: Relay, holder: Holder, target: Target, browser: Browser) -> None:
    kind = browser.scope["type"]
    if _open[target.login, kind] < MAX_OPEN[kind]:
        _open[target.login, kind] += 1
        try:
            return await relay(holder, target, browser)
        finally:
            _open[target.login, kind] -= 1
    text = _("You have too many connections to sessions open. Close some of their tabs.")
    if kind == "websocket":
        return await sockets.close_with_reason(text, browser)
    return await browser.answer(429, text)


async def _stream(browser: Browser) -> None:
    """Connect a terminal or a desktop, for a page on the portal's own origin."""
    found = _STREAM.fullmatch(browser.scope["path"])
    if found and is_own_origin(header(browser.scope, b"host"), header(browser.scope, b"origin")):
        holder = Holder(UUID(found[1]), sign_in_key=browser.cookie(settings.SESSION_COOKIE_NAME))
        if target := await holder.target():
            verb = "terminal" if found[2] == "terminal" else "app"
            return await _relay_within_limit(partial(sockets.to_stream, verb), holder, target, browser)
    return await browser.answer(403)
