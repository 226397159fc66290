"""What the proxy's handlers share."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Coroutine, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from django.db import close_old_connections
from django.http import parse_cookie

from workspace.sessions.agent.wire import GREETING_SECONDS
from workspace.sessions.reaching import Target

T = TypeVar("T")
Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Headers = list[tuple[bytes, bytes]]

# Apart, so that a cluster that does not answer cannot hold up the checks.
_checking = ThreadPoolExecutor(4, "session-check")
# Threads start as they are needed. Only each person's bound counts, so hanging logins use up no shared pool.
_connecting = ThreadPoolExecutor(10_000, "session-connect")
_THREADS_EACH = 4
_turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()


def header(scope: Scope, name: bytes) -> str:
    return "; ".join(value.decode("latin-1") for key, value in scope["headers"] if key == name)


def cookie(scope: Scope, name: str) -> str:
    return parse_cookie(header(scope, b"cookie")).get(name, "")


async def from_database(work: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(_checking, _tidily, work)


async def open_stream(target: Target, verb: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Raises SchedulerError or OSError."""
    options = tls_options(target)
    reader, writer = await asyncio.open_connection(sock=await dial(target), limit=2**18, **options)
    writer.write(target.greeting(verb))
    return reader, writer


def tls_options(target: Target) -> dict[str, Any]:
    return {"ssl": target.tls(), "server_hostname": "session", "ssl_handshake_timeout": GREETING_SECONDS}


async def dial(target: Target) -> socket.socket:
    """Raises SchedulerError."""
    turns = _turns.setdefault(target.login, asyncio.Semaphore(_THREADS_EACH))
    await turns.acquire()
    opening = asyncio.get_running_loop().run_in_executor(_connecting, _tidily, target.dial)

    def give_way(done: asyncio.Future[socket.socket]) -> None:
        """Only when the thread has ended, even if the browser left long before."""
        turns.release()
        done.exception()  # Else a failure that nobody waited for would be logged.

    opening.add_done_callback(give_way)
    connection = await asyncio.shield(opening)
    connection.setblocking(False)
    return connection


async def first_of(*work: Coroutine[Any, Any, Any]) -> None:
    """The others are cancelled."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


async def answer(scope: Scope, send: Send, status: int, text: str = "", headers: Headers | None = None) -> None:
    """The proxy's own reply. A WebSocket is just refused."""
    if scope["type"] == "websocket":
        await send({"type": "websocket.close"})
        return
    own = [(b"content-type", b"text/plain; charset=utf-8"), (b"cache-control", b"no-store")]
    await send({"type": "http.response.start", "status": status, "headers": own + (headers or [])})
    await send({"type": "http.response.body", "body": text.encode()})


def _tidily(work: Callable[[], T]) -> T:
    try:
        return work()
    finally:
        close_old_connections()
