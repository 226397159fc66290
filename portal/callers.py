"""Keeps one browser or API token from filling a web process with its requests.

A few of each caller's requests are worked on at a time. The others wait in the event loop, where they hold no thread.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings
from django.http import HttpResponse, JsonResponse
from django.http.cookie import parse_cookie

AT_ONCE = 6  # As many as a browser sends to one host over HTTP/1.1.
MAX_OPEN = 100  # With those that wait.
RETRY_SECONDS = 5


class TooMany(Exception):
    def __init__(self, path: str) -> None:
        words = f"{MAX_OPEN} of your requests are still being answered. Try again in {RETRY_SECONDS} s."
        options: dict[str, Any] = {"status": 429, "headers": {"Retry-After": str(RETRY_SECONDS)}}
        self.response = (
            JsonResponse({"code": "too_many", "detail": words}, **options)
            if path.startswith("/api/")
            else HttpResponse(words, content_type="text/plain", **options)
        )


@dataclass
class _Line:
    places: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(AT_ONCE))
    length: int = 0


class Callers:
    def __init__(self) -> None:
        self._lines: dict[str, _Line] = {}

    @asynccontextmanager
    async def place(self, scope: Any) -> AsyncIterator[None]:
        caller = _caller(scope)
        if not caller:
            yield
            return
        line = self._lines.setdefault(caller, _Line())
        if line.length >= MAX_OPEN:
            raise TooMany(scope["path"])
        line.length += 1
        try:
            async with line.places:
                yield
        finally:
            line.length -= 1
            if not line.length:
                del self._lines[caller]


def _caller(scope: Any) -> str:
    """Return the request's token or session key. It is unchecked, so it may only count against whoever knows it."""
    headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
    if scope["path"].startswith("/api/"):
        return str(headers.get(b"authorization", ""))
    if scope["path"].startswith(settings.STATIC_URL):
        return ""
    return parse_cookie(headers.get(b"cookie", "")).get(settings.SESSION_COOKIE_NAME, "")
