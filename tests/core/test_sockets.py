"""uvicorn refuses to send on a socket that it has closed for a missed ping, which takes 40 s to bring about."""

import asyncio

import pytest

from core.live import sign_ins, sockets

SCOPE = {"headers": [(b"host", b"localhost"), (b"origin", b"http://localhost")]}


def serve(send):
    async def receive():
        return {"type": "websocket.connect"}

    asyncio.run(sockets.serve(None, SCOPE, receive, send))


def test_a_closed_socket_is_passed_over_but_a_fault_of_the_portal_is_not(monkeypatch):
    tried = []

    async def refuse(message):
        tried.append(message["type"])
        raise RuntimeError("The socket is closed.")

    def fail(_key):
        raise RuntimeError("A fault.")

    monkeypatch.setattr(sign_ins, "find", lambda _key: None)
    serve(refuse)
    assert tried == ["websocket.accept", "websocket.close"]
    monkeypatch.setattr(sign_ins, "find", fail)
    with pytest.raises(RuntimeError, match="A fault"):
        serve(refuse)
