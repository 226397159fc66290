"""The proxy's handlers share these helpers."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Coroutine, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from django.db import close_old_connections
from django.http import parse_cookie

from workspace.sessions.agent.wire import GREETING_SECONDS
from workspace.sessions.agent_client import Target

T = TypeVar("T")
Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Headers = list[tuple[bytes, bytes]]

# The checks have their own threads, so that a cluster that does not answer cannot hold them up.
_checking = ThreadPoolExecutor(4, "session-check")
# Threads start as they are needed. Only each person's bound counts, so hanging logins use up no shared pool.
_connecting = ThreadPoolExecutor(10_000, "session-connect")
_THREADS_PER_LOGIN = 4
_slots: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()


def header(scope: Scope, name: bytes) -> str:
    return "; ".join(value.decode("latin-1") for key, value in scope["headers"] if key == name)


@dataclass(frozen=True)
class Browser:
    """This is the browser's end of one request or WebSocket."""

    scope: Scope
    receive: Callable[[], Awaitable[Message]]
    send: Callable[[Message], Awaitable[None]]

    @property
    def full_path(self) -> bytes:
        path, query = self.scope["raw_path"], self.scope["query_string"]
        return b"%s?%s" % (path, query) if query else bytes(path)

    def cookie(self, name: str) -> str:
        return parse_cookie(header(self.scope, b"cookie")).get(name, "")

    async def answer(self, status: int, text: str = "", headers: Headers | None = None) -> None:
        """Send the proxy's own reply. A WebSocket is just refused."""
        if self.scope["type"] == "websocket":
            await self.send({"type": "websocket.close"})
            return
        own = [(b"content-type", b"text/plain; charset=utf-8"), (b"cache-control", b"no-store")]
        await self.send({"type": "http.response.start", "status": status, "headers": own + (headers or [])})
        await self.send({"type": "http.response.body", "body": text.encode()})


async def run_in_db_thread(work: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(_checking, _run_and_close_db, work)


async def open_stream(target: Target, verb: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Open a stream to the session's agent, or raise SchedulerError or OSError."""
    options = tls_options(target)
    reader, writer = await asyncio.open_connection(sock=await dial(target), limit=2**18, **options)
    writer.write(target.greeting(verb))
    return reader, writer


def tls_options(target: Target) -> dict[str, Any]:
    return {"ssl": target.tls(), "server_hostname": "session", "ssl_handshake_timeout": GREETING_SECONDS}


async def dial(target: Target) -> socket.socket:
    """Open a socket to the session's agent, or raise SchedulerError."""
    slots = _slots.setdefault(target.login, asyncio.Semaphore(_THREADS_PER_LOGIN))
    await slots.acquire()
    opening = asyncio.get_running_loop().run_in_executor(_connecting, _run_and_close_db, target.dial)

    def release_slot(done: asyncio.Future[socket.socket]) -> None:
        """Free the slot only when the thread has ended, even if the browser left long before."""
        slots.release()
        done.exception()  # Otherwise a failure that nobody waited for would be logged.

    opening.add_done_callback(release_slot)
    connection = await asyncio.shield(opening)
    connection.setblocking(False)
    return connection


async def first_of(*work: Coroutine[Any, Any, Any]) -> None:
    """Wait for the first coroutine to end, and cancel the others."""
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        done, _pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


def _run_and_close_db(work: Callable[[], T]) -> T:
    try:
        return work()
    finally:
        close_old_connections()
