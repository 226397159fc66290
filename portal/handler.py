"""Django behind ASGI, at the cost of a synchronous server.

Every view and middleware here is synchronous. Django's own handler would start a thread for each request, change to it
and back for each middleware, and leave the database connection to whatever follows a client's leaving.
"""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from typing import IO, Any

from asgiref.sync import sync_to_async
from django.core import signals
from django.core.exceptions import RequestAborted
from django.core.handlers.asgi import ASGIHandler
from django.db import close_old_connections
from django.http import FileResponse, HttpResponseBase

from core.waiting import before_a_wait
from portal import callers, turns

MAX_THREADS = 400  # Started as needed. So many, because requests that wait for a dead cluster each hold one.


class Handler(ASGIHandler):
    def __init__(self) -> None:
        self.load_middleware(is_async=False)
        self._threads = ThreadPoolExecutor(MAX_THREADS, "request")
        self.turns = turns.Turns()
        self._callers = callers.Callers()

    async def handle(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            body = await self.read_body(receive)
        except RequestAborted:
            return
        scope["arrived_at"] = time.perf_counter()
        with body:
            try:
                async with self._callers.place(scope):
                    response = await self._work(scope, body)
            except callers.TooMany as refusal:
                response = refusal.response
            if response is None:
                await leave_as_it_is(send)
            elif response.streaming:
                await self._stream(response, receive, send)
            else:
                await self.send_response(response, send)

    async def _work(self, scope: Any, body: IO[bytes]) -> HttpResponseBase | None:
        """Return None for a live update that did not get its turn."""
        loop, context, rank = asyncio.get_running_loop(), Context(), _rank(scope)
        try:
            async with asyncio.timeout(turns.UPDATE_WAITS_SECONDS if rank == turns.UPDATE else None):
                end_turn = await self.turns.take(rank)
        except TimeoutError:
            return None
        context.run(before_a_wait.set, lambda: loop.call_soon_threadsafe(end_turn))
        try:
            return await loop.run_in_executor(self._threads, context.run, self._answer, scope, body)
        finally:
            end_turn()

    def _answer(self, scope: Any, body: IO[bytes]) -> HttpResponseBase:
        try:
            signals.request_started.send(sender=type(self), scope=scope)
            request, refusal = self.create_request(scope, body)
            response = self.get_response(request) if request else refusal
            assert response is not None
            if not response.streaming:
                response.close()
            return response
        finally:
            close_old_connections()

    async def _stream(self, response: HttpResponseBase, receive: Any, send: Any) -> None:
        """Until it ends, or the client leaves."""
        if isinstance(response, FileResponse):
            response.block_size = self.chunk_size
        tasks = (sending := asyncio.create_task(self.send_response(response, send)), asyncio.create_task(receive()))
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await sync_to_async(response.close)()
        if not sending.cancelled():
            sending.result()


async def leave_as_it_is(send: Any) -> None:
    """The answer to a live page that is not drawn anew."""
    await send({"type": "http.response.start", "status": 204, "headers": [(b"cache-control", b"no-store")]})
    await send({"type": "http.response.body"})


def _rank(scope: Any) -> int:
    headers = dict(scope["headers"])
    return turns.UPDATE if headers.get(b"live-stamp") else turns.TYPING if b"hx-request" in headers else turns.CLICK
