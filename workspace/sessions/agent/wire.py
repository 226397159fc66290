"""Both ends of a connection to the agent share this code.

A connection is TLS, and the portal trusts only the certificate in the agent's report. Its first message holds the
secret from that report, and a verb.
"""

import json
import threading
import time
from contextlib import suppress
from socket import SHUT_RDWR, socket
from typing import Any, Callable, Dict, Optional, Union

from .tls import Connection

GREETING_SECONDS = 15
MAX_MESSAGE_BYTES = 2**18
NOT_PRIVATE = 113  # The agent exits with this where it cannot keep the node's other users from the app's port.

Stream = Union[socket, Connection]


def encode(message: Dict[str, Any]) -> bytes:
    data = json.dumps(message).encode()
    return len(data).to_bytes(4, "big") + data


def receive(connection: Stream) -> Dict[str, Any]:
    length = int.from_bytes(_read_exactly(connection, 4), "big")
    if length > MAX_MESSAGE_BYTES:
        raise ConnectionError("the message is too long")
    return dict(json.loads(_read_exactly(connection, length)))


def in_background(work: Callable[..., object], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def copy(source: Stream, sink: Stream, on_data: Optional[Callable[[bytes], None]] = None) -> None:
    """Copy until the source ends, which ends the sink too."""
    with suppress(OSError):
        for data in iter(lambda: source.recv(2**18), b""):
            if on_data:
                on_data(data)
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(SHUT_RDWR)


def _read_exactly(connection: Stream, length: int) -> bytes:
    data, deadline = b"", time.monotonic() + GREETING_SECONDS
    while len(data) < length:
        if time.monotonic() > deadline:  # The socket's own time-out starts anew with each byte.
            raise ConnectionError("the answer takes too long")
        piece = connection.recv(length - len(data))
        if not piece:
            raise ConnectionError("the connection was closed")
        data += piece
    return data
