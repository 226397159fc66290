"""A request to a session's app ends when it is cut, or the portal would go on relaying it and could not stop."""

import asyncio
import socket
from contextlib import suppress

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
