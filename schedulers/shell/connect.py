"""Opens one SSH connection, always checking the host's key."""

import base64
import socket
from dataclasses import dataclass

import paramiko

from schedulers.errors import Unavailable

CONNECT_SECONDS = 10
SSH_ERRORS = (paramiko.SSHException, OSError, EOFError)


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    host_keys: tuple[str, ...]  # Each "TYPE BASE64", as in a .pub file.
    proxy_command: str = ""


@dataclass(frozen=True)
class Credential:
    user: str
    key: paramiko.PKey | None = None
    key_files: tuple[str, ...] = ()
    use_agent: bool = False


def connect(endpoint: Endpoint, credential: Credential) -> paramiko.Transport:
    client = paramiko.SSHClient()  # Its default policy refuses a host whose key is not listed.
    name = endpoint.host if endpoint.port == 22 else f"[{endpoint.host}]:{endpoint.port}"
    for line in endpoint.host_keys:
        kind, blob = line.split()[:2]
        client.get_host_keys().add(name, kind, paramiko.PKey.from_type_string(kind, base64.b64decode(blob)))
    try:
        client.connect(
            endpoint.host,
            endpoint.port,
            username=credential.user,
            pkey=credential.key,
            key_filename=list(credential.key_files),  # type: ignore[arg-type]
            allow_agent=credential.use_agent,
            look_for_keys=False,
            sock=_open_socket(endpoint),
            banner_timeout=CONNECT_SECONDS,
            auth_timeout=CONNECT_SECONDS,
            timeout=CONNECT_SECONDS,
        )
    except (*SSH_ERRORS, ValueError) as error:
        client.close()
        raise Unavailable(_explain(error, endpoint.host, credential.user)) from error
    transport = client.get_transport()
    assert transport is not None
    transport.set_keepalive(30)
    if isinstance(transport.sock, socket.socket):
        transport.sock.settimeout(2)  # paramiko's thread wakes ten times a second otherwise, for each connection.
    return transport


def _open_socket(endpoint: Endpoint) -> socket.socket | paramiko.ProxyCommand:
    if endpoint.proxy_command:
        return paramiko.ProxyCommand(endpoint.proxy_command)
    sock = socket.create_connection((endpoint.host, endpoint.port), CONNECT_SECONDS)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Else each command waits on a delayed ACK.
    return sock


def _explain(error: Exception, host: str, user: str) -> str:
    if isinstance(error, paramiko.BadHostKeyException):
        return f"{host} showed a host key other than the one on record, so nothing was sent to it."
    if isinstance(error, paramiko.AuthenticationException):
        advice = "The account must exist there and accept the key, and a certificate needs the two clocks to agree."
        return f"{host} did not accept the sign-in as {user}. {advice}"
    return f"{host} cannot be reached over SSH: {error}"
