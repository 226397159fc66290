"""This module keeps one browser or API token from filling a web process with its requests.

A few of each caller's requests are worked on at a time. The others wait in the event loop, where they hold no thread.
"""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings
from django.http.cookie import parse_cookie

AT_ONCE = 6  # A browser sends this many to one host over HTTP/1.1.
MAX_OPEN = 100  # This includes those that wait.


class TooMany(Exception):
    """The caller has MAX_OPEN requests open already."""


@dataclass
class _Queue:
    slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(AT_ONCE))
    length: int = 0


class Callers:
    def __init__(self) -> None:
        self._queues: dict[str, _Queue] = {}

    async def answer(self, application: Any, scope: Any, receive: Any, send: Any) -> None:
        """Call an ASGI application in the caller's turn. The turn ends once the answer starts, however long that is."""
        caller = _caller(scope)
        if not caller:
            await application(scope, receive, send)
            return
        queue = self._queues.setdefault(caller, _Queue())
        if queue.length >= MAX_OPEN:
            raise TooMany

        async def end_turn_and_send(message: Any) -> None:
            await turn.aclose()
            await send(message)

        async with AsyncExitStack() as turn:
            queue.length += 1
            turn.callback(self._leave, caller)
            await turn.enter_async_context(queue.slots)
            await application(scope, receive, end_turn_and_send)

    def _leave(self, caller: str) -> None:
        self._queues[caller].length -= 1
        if not self._queues[caller].length:
            del self._queues[caller]


def _caller(scope: Any) -> str:
    """Return the request's token or session key. It is unchecked, so it may only count against whoever knows it."""
    headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
    if scope["path"].startswith("/api/"):
        return str(headers.get(b"authorization", ""))
    if scope["path"].startswith(settings.STATIC_URL):
        return ""
    return parse_cookie(headers.get(b"cookie", "")).get(settings.SESSION_COOKIE_NAME, "")
