"""A request to a session's app ends when it is cut, or the portal would go on relaying it and could not stop."""

import asyncio
import socket
from contextlib import suppress

import httpcore
import pytest

from workspace.sessions.proxy import web


@pytest.mark.parametrize("turns", range(1, 5))
def test_a_request_that_is_cut_as_it_is_written_waits_for_no_answer(turns):
    async def cut(ours):
        stream = web._Stream(*await asyncio.open_connection(sock=ours))

        async def ask():
            await stream.write(b"GET / HTTP/1.1\r\n\r\n")
            await stream.read(100)

        asking = asyncio.create_task(ask())
        for _turn in range(turns):
            await asyncio.sleep(0)
        asking.cancel()
        await asyncio.wait([asking], timeout=5)
        was_cut = asking.cancelled()
        await stream.aclose()
        with suppress(asyncio.CancelledError):
            await asking
        return was_cut

    ours, silent_app = socket.socketpair()
    with ours, silent_app:
        assert asyncio.run(cut(ours))


@pytest.mark.parametrize(("early_answer", "outcome"), [(b"", "lost"), (b"HTTP/1.1 413 Too large\r\n\r\n", 413)])
def test_an_upload_that_the_app_has_stopped_reading_ends(early_answer, outcome, monkeypatch):
    """The browser's leaving is not seen behind the part of its upload that waits, so only the limit can end this."""

    async def upload():
        async with asyncio.timeout(5), web._Upstream(None).pool as pool:
            try:
                return (await pool.request("PUT", "http://session/", content=bytes(2**22))).status
            except httpcore.RemoteProtocolError:
                return "lost"

    ours, stuck_app = socket.socketpair()
    monkeypatch.setattr(web, "STALL_SECONDS", 0.1)
    monkeypatch.setattr(web, "open_stream", lambda *_: asyncio.open_connection(sock=ours))
    with ours, stuck_app:
        stuck_app.sendall(early_answer)
        assert asyncio.run(upload()) == outcome
