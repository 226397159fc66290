"""Relay WebSockets to a session's app, or to the plain stream of a terminal or a desktop."""

import asyncio
from contextlib import suppress

import websockets
from websockets.asyncio import client

from schedulers.errors import SchedulerError
from workspace.sessions import watching
from workspace.sessions.agent_client import Target
from workspace.sessions.proxy import headers
from workspace.sessions.proxy.common import Browser, dial, first_of, header, open_stream, run_in_db_thread, tls_options
from workspace.sessions.proxy.guard import Holder, until_withdrawn

MAX_MESSAGE_BYTES = 32 * 2**20
TRY_LATER = 1013
_LOST = (OSError, websockets.WebSocketException)


async def to_app(holder: Holder, target: Target, browser: Browser) -> None:
    await browser.receive()
    scope, path = browser.scope, browser.full_path.decode("latin-1")
    passed = [(name.decode(), value.decode("latin-1")) for name, value in headers.inward(scope, target)]

    class Greeting(client.ClientConnection):
        def connection_made(self, transport: asyncio.BaseTransport) -> None:
            """Greet the agent after TLS has begun, and before the WebSocket's handshake."""
            super().connection_made(transport)
            self.transport.write(target.greeting("app"))

    try:
        app = await client.connect(
            f"wss://{header(scope, b'host')}/{path.lstrip('/')}",
            **tls_options(target),
            sock=await dial(target),  # Given a socket, it follows no redirect and uses no proxy.
            create_connection=Greeting,
            additional_headers=[pair for pair in passed if not pair[0].startswith(("host", "sec-websocket-"))],
            subprotocols=scope.get("subprotocols") or None,
            user_agent_header=None,
            compression=None,
            ping_interval=None,
            open_timeout=90,  # Jupyter answers once the kernel has started.
            close_timeout=1,
            max_size=MAX_MESSAGE_BYTES,
            max_queue=1,
        )
    except (SchedulerError, ValueError, *_LOST):
        return await browser.answer(502)

    async def inward() -> None:
        while (message := await browser.receive())["type"] == "websocket.receive":
            await app.send(message["text"] if message.get("text") is not None else message["bytes"])

    async def outward() -> None:
        async for data in app:
            await browser.send({"type": "websocket.send", "text" if isinstance(data, str) else "bytes": data})

    async with app:
        with suppress(*_LOST):
            await browser.send({"type": "websocket.accept", "subprotocol": app.subprotocol})
            await first_of(inward(), outward(), until_withdrawn(holder))
        # 1005 and 1006 cannot be sent. JupyterLab connects again after any code but 1000 and 1001.
        await _close(browser, {None: 1008, 1005: 1000, 1006: 1011}.get(app.close_code, app.close_code or 1011))


async def to_stream(verb: str, holder: Holder, target: Target, browser: Browser) -> None:
    await browser.receive()
    try:
        reader, writer = await open_stream(target, verb)
    except (SchedulerError, OSError):
        await run_in_db_thread(lambda: watching.look_soon(holder.session_id))
        return await browser.answer(502)

    async def inward() -> None:
        while (message := await browser.receive())["type"] == "websocket.receive":
            writer.write(message.get("bytes") or (message.get("text") or "").encode())
            await writer.drain()

    async def outward() -> None:
        while data := await reader.read(2**16):
            await browser.send({"type": "websocket.send", "bytes": data})

    try:
        with suppress(OSError):
            await browser.send({"type": "websocket.accept"})
            await first_of(inward(), outward(), until_withdrawn(holder))
    finally:
        writer.transport.abort()
    await _close(browser, 1000)


async def close_with_reason(reason: str, browser: Browser) -> None:
    """Accept a WebSocket and close it with the reason, since a page cannot learn why one was refused."""
    await browser.receive()
    with suppress(OSError):
        await browser.send({"type": "websocket.accept"})
    await _close(browser, TRY_LATER, reason)


async def _close(browser: Browser, code: int, reason: str = "") -> None:
    with suppress(OSError, RuntimeError):  # The browser may have gone first.
        await browser.send({"type": "websocket.close", "code": code, "reason": reason})
