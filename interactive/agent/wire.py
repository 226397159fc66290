"""How a connection to the agent begins, for both ends. Each proves that it knows the secret, which is never sent."""

import hmac
import json
import secrets
import socket
import threading
import time
from contextlib import suppress
from typing import Any, Callable, Dict, Optional

GREETING_SECONDS = 15
MAX_MESSAGE_BYTES = 2**18


class Stranger(ConnectionError):
    """The far end does not know the secret."""


def greet(connection: socket.socket, secret: str, request: Dict[str, Any]) -> None:
    """The portal's side."""
    connection.settimeout(GREETING_SECONDS)
    ours = secrets.token_hex(16).encode()
    connection.sendall(ours)
    theirs = _exactly(connection, 32)
    if not hmac.compare_digest(_exactly(connection, 32), _proof(secret, b"agent", ours, theirs)):
        raise Stranger("another program holds the session's port")
    connection.sendall(_proof(secret, b"portal", ours, theirs) + encode(request))


def welcome(connection: socket.socket, secret: str) -> Dict[str, Any]:
    """The agent's side. Returns the request."""
    connection.settimeout(GREETING_SECONDS)
    theirs, ours = _exactly(connection, 32), secrets.token_hex(16).encode()
    connection.sendall(ours + _proof(secret, b"agent", theirs, ours))
    if not hmac.compare_digest(_exactly(connection, 32), _proof(secret, b"portal", theirs, ours)):
        raise Stranger("wrong secret")
    request = receive(connection)
    connection.settimeout(None)
    return request


def encode(message: Dict[str, Any]) -> bytes:
    data = json.dumps(message).encode()
    return len(data).to_bytes(4, "big") + data


def receive(connection: socket.socket) -> Dict[str, Any]:
    length = int.from_bytes(_exactly(connection, 4), "big")
    if length > MAX_MESSAGE_BYTES:
        raise ConnectionError("the message is too long")
    return dict(json.loads(_exactly(connection, length)))


def in_background(work: Callable[..., object], *arguments: Any) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


def copy(source: socket.socket, sink: socket.socket, seen: Optional[Callable[[bytes], None]] = None) -> None:
    """Until the source ends, which ends the sink too."""
    with suppress(OSError):
        for data in iter(lambda: source.recv(2**18), b""):
            if seen:
                seen(data)
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def _proof(secret: str, speaker: bytes, first: bytes, second: bytes) -> bytes:
    return hmac.new(secret.encode(), speaker + first + second, "sha256").digest()


def _exactly(connection: socket.socket, length: int) -> bytes:
    data, deadline = b"", time.monotonic() + GREETING_SECONDS
    while len(data) < length:
        if time.monotonic() > deadline:  # The socket's own time-out starts anew with each byte.
            raise ConnectionError("the answer takes too long")
        piece = connection.recv(length - len(data))
        if not piece:
            raise ConnectionError("the connection was closed")
        data += piece
    return data
