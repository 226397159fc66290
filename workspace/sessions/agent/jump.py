"""Join standard input and output to the user's newest SSH session, as a ProxyCommand on the login node."""

import glob
import json
import os
import socket
import sys
from contextlib import suppress
from typing import Any, Dict

from .wire import in_background


def run(reports: str) -> None:
    for path in sorted(glob.glob(os.path.join(glob.escape(reports), "*.json")), key=os.path.getmtime, reverse=True):
        try:
            with open(path) as file:
                report = json.load(file)
            server = _connect(report)
        except (OSError, ValueError, KeyError):
            continue
        server.settimeout(None)
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        in_background(_send, server)
        with suppress(OSError):
            for data in iter(lambda: server.recv(2**16), b""):  # noqa: B023
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()
        return
    sys.exit("You have no SSH session running. Start one on the portal's Sessions page.")


def _connect(report: Dict[str, Any]) -> socket.socket:
    try:
        return socket.create_connection((report["node"], report["ssh_port"]), 5)
    except socket.gaierror:  # Slurm's name for a node need not be a host name.
        return socket.create_connection((report["host"], report["ssh_port"]), 5)


def _send(server: socket.socket) -> None:
    with suppress(OSError):
        for data in iter(lambda: os.read(0, 2**16), b""):
            server.sendall(data)
        server.shutdown(socket.SHUT_WR)
