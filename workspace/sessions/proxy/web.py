"""Relay HTTP to a session's app, streamed both ways, over connections that are kept for a while."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any

import httpcore
from django.utils.translation import gettext as _

from gpu_portal_client.causes import cause
from schedulers.errors import SchedulerError
from workspace.sessions import watching
from workspace.sessions.agent_client import Target
from workspace.sessions.proxy import headers, masking
from workspace.sessions.proxy.common import Browser, Message, first_of, header, open_stream, run_in_db_thread
from workspace.sessions.proxy.guard import Holder, until_withdrawn

KEEP_SECONDS = 20
STALL_SECONDS = 120  # This limits the wait for an app that has stopped reading an upload.


class _Stream(httpcore.AsyncNetworkStream):
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return await self._reader.read(max_bytes)

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        try:
            self._writer.write(buffer)
            async with asyncio.timeout(STALL_SECONDS):  # In Python 3.11, wait_for can swallow a cancellation.
                await self._writer.drain()
        except OSError as error:  # Told this, httpcore still reads an answer that came early.
            self._writer.transport.abort()  # Otherwise it would wait for ever on an app that has stalled.
            raise httpcore.WriteError from error

    async def aclose(self) -> None:
        self._writer.transport.abort()

    def get_extra_info(self, info: str) -> Any:
        return self._reader.at_eof() or self._writer.is_closing() if info == "is_readable" else None


class _Upstream(httpcore.AsyncNetworkBackend):
    def __init__(self, target: Target) -> None:
        self._target = target
        self.users = 0
        self.closing: asyncio.Task[None] | None = None
        self.pool = httpcore.AsyncConnectionPool(
            network_backend=self, max_connections=100, max_keepalive_connections=12, keepalive_expiry=KEEP_SECONDS
        )

    async def connect_tcp(self, *_address: Any, **_options: Any) -> _Stream:
        return _Stream(*await open_stream(self._target, "app"))


_upstreams: dict[tuple[object, str], _Upstream] = {}


@contextmanager
def _pool(holder: Holder, target: Target) -> Iterator[httpcore.AsyncConnectionPool]:
    key = (holder.session_id, target.report.secret)
    upstream = _upstreams.get(key) or _upstreams.setdefault(key, _Upstream(target))

    async def close_later() -> None:
        await asyncio.sleep(KEEP_SECONDS)
        await _upstreams.pop(key).pool.aclose()

    if upstream.closing:
        upstream.closing.cancel()
    upstream.users += 1
    try:
        yield upstream.pool
    finally:
        upstream.users -= 1
        if not upstream.users:
            upstream.closing = asyncio.create_task(close_later())


async def to_app(holder: Holder, target: Target, browser: Browser) -> None:
    pieces: asyncio.Queue[Message] = asyncio.Queue(2)
    has_begun = has_left = False

    async def listen() -> None:
        nonlocal has_left
        while (message := await browser.receive())["type"] == "http.request":
            await pieces.put(message)
        has_left = True

    async def body() -> AsyncIterator[bytes]:
        while True:
            message = await pieces.get()
            yield message.get("body", b"")
            if not message.get("more_body"):
                return

    async def relay(pool: httpcore.AsyncConnectionPool) -> None:
        nonlocal has_begun
        scope = browser.scope
        url = httpcore.URL(scheme=b"http", host=b"session", port=80, target=browser.full_path)
        content = body() if header(scope, b"content-length") or header(scope, b"transfer-encoding") else None
        async with pool.stream(scope["method"], url, headers=headers.inward(scope, target), content=content) as reply:
            if not 200 <= reply.status < 600:
                raise httpcore.RemoteProtocolError(f"It answered with the status {reply.status}.")
            has_begun = True
            passed, stream = headers.outward(reply.headers, target), reply.aiter_stream()
            await browser.send({"type": "http.response.start", "status": reply.status, "headers": passed})
            if target.is_for_visitor and target.report.token:
                stream = masking.without(target.report.token.encode(), stream)
            async for piece in stream:
                await browser.send({"type": "http.response.body", "body": piece, "more_body": True})
        await browser.send({"type": "http.response.body"})

    status, text = 403, _("You no longer have access to this session.")
    try:
        with _pool(holder, target) as pool:
            await first_of(relay(pool), listen(), until_withdrawn(holder))
    except (SchedulerError, OSError, httpcore.NetworkError, httpcore.ProtocolError) as error:
        why = str(error) if isinstance(error, SchedulerError) else f"{cause(error).capitalize()}."
        status, text = 502, _("The session does not answer. Its page in the portal says if it has ended. %s") % why
        await run_in_db_thread(lambda: watching.look_soon(holder.session_id))
    if not (has_begun or has_left):  # One that has begun is left unfinished, so the browser knows that it was cut.
        await browser.answer(status, text)
